/* The one table of the standard's calls.
 *
 * Whoever expands it defines OXSHMEM_CALL(result, name without "shmem_", parameters, body), to
 * declare each call or to define it. Bodies use the functions of the library's own front, and
 * there `ctx` is the call's context. A typed call also lists its arguments, for C++'s overloads. */
#pragma once

#include <oxshmem/openshmem/types.h>
#include <oxshmem/type_lists.h>

#define OXSHMEM_UNPACK(...) __VA_ARGS__

/* A call, and its form that takes a context first. */
#define OXSHMEM_CTX_CALL(RESULT, NAME, PARAMETERS, ...)                                          \
  OXSHMEM_CALL(RESULT, NAME, PARAMETERS, const shmem_ctx_t ctx = SHMEM_CTX_DEFAULT; __VA_ARGS__) \
  OXSHMEM_CALL(RESULT, ctx_##NAME, (shmem_ctx_t ctx, OXSHMEM_UNPACK PARAMETERS), __VA_ARGS__)

#define OXSHMEM_TYPED(RESULT, TYPE, NAME, PARAMETERS, ARGUMENTS, ...)                      \
  OXSHMEM_TYPED_FORM(OXSHMEM_CALL, RESULT, TYPE, NAME, PARAMETERS, ARGUMENTS, __VA_ARGS__)

#define OXSHMEM_CTX_TYPED(RESULT, TYPE, NAME, PARAMETERS, ARGUMENTS, ...)                      \
  OXSHMEM_TYPED_FORM(OXSHMEM_CTX_CALL, RESULT, TYPE, NAME, PARAMETERS, ARGUMENTS, __VA_ARGS__)

#define OXSHMEM_TYPED_FORM(CALL, RESULT, TYPE, NAME, PARAMETERS, ARGUMENTS, ...) \
  CALL(RESULT, TYPE##NAME, PARAMETERS, __VA_ARGS__)

/* Puts and gets. A name has a TYPE before its verb, or a SIZE after it. */

#define OXSHMEM_C_TRANSFERS_UNTIL(TYPE, SIZE, T, BYTES, NBI, UNTIL)                               \
  OXSHMEM_CTX_TYPED(void, TYPE, put##SIZE##NBI,                                                   \
      (T* dest, const T* source, size_t nelems, int pe), (dest, source, nelems, pe),              \
      put(__func__, ctx, dest, source, times(nelems, BYTES), pe, UNTIL))                          \
  OXSHMEM_CTX_TYPED(void, TYPE, get##SIZE##NBI,                                                   \
      (T* dest, const T* source, size_t nelems, int pe), (dest, source, nelems, pe),              \
      get(__func__, ctx, dest, source, times(nelems, BYTES), pe, UNTIL))                          \
  OXSHMEM_CTX_TYPED(void, TYPE, put##SIZE##_signal##NBI,                                          \
      (T* dest, const T* source, size_t nelems, uint64_t* sig_addr, uint64_t signal, int sig_op,  \
       int pe), (dest, source, nelems, sig_addr, signal, sig_op, pe),                             \
      put_signal(__func__, ctx, dest, source, times(nelems, BYTES), sig_addr, signal, sig_op, pe, \
       UNTIL))

#define OXSHMEM_CONTIGUOUS(TYPE, SIZE, T, BYTES)                               \
  OXSHMEM_C_TRANSFERS_UNTIL(TYPE, SIZE, T, BYTES, , Completion::Blocking)      \
  OXSHMEM_C_TRANSFERS_UNTIL(TYPE, SIZE, T, BYTES, _nbi, Completion::NonBlocking)

#define OXSHMEM_STRIDED(TYPE, SIZE, T, BYTES)                                                    \
  OXSHMEM_CONTIGUOUS(TYPE, SIZE, T, BYTES)                                                       \
  OXSHMEM_CTX_TYPED(void, TYPE, iput##SIZE,                                                      \
      (T* dest, const T* source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe),           \
      (dest, source, dst, sst, nelems, pe),                                                      \
      in_blocks<put>(__func__, ctx, dest, source, dst, sst, 1, nelems, BYTES, pe))               \
  OXSHMEM_CTX_TYPED(void, TYPE, iget##SIZE,                                                      \
      (T* dest, const T* source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe),           \
      (dest, source, dst, sst, nelems, pe),                                                      \
      in_blocks<get>(__func__, ctx, dest, source, dst, sst, 1, nelems, BYTES, pe))               \
  OXSHMEM_CTX_TYPED(void, TYPE, ibput##SIZE,                                                     \
      (T* dest, const T* source, ptrdiff_t dst, ptrdiff_t sst, size_t bsize, size_t nblocks, int \
       pe), (dest, source, dst, sst, bsize, nblocks, pe),                                        \
      in_blocks<put>(__func__, ctx, dest, source, dst, sst, bsize, nblocks, BYTES, pe))          \
  OXSHMEM_CTX_TYPED(void, TYPE, ibget##SIZE,                                                     \
      (T* dest, const T* source, ptrdiff_t dst, ptrdiff_t sst, size_t bsize, size_t nblocks, int \
       pe), (dest, source, dst, sst, bsize, nblocks, pe),                                        \
      in_blocks<get>(__func__, ctx, dest, source, dst, sst, bsize, nblocks, BYTES, pe))

#define OXSHMEM_STANDARD_RMA(TYPE, T)                                             \
  OXSHMEM_STRIDED(TYPE, , T, sizeof(T))                                           \
  OXSHMEM_CTX_TYPED(void, TYPE, p, (T* dest, T value, int pe), (dest, value, pe), \
      put_value(__func__, ctx, dest, value, pe))                                  \
  OXSHMEM_CTX_TYPED(T, TYPE, g, (const T* source, int pe), (source, pe),          \
      return get_value(__func__, ctx, source, pe))

/* Atomics. */

#define OXSHMEM_UPDATES(TYPE, T, POSTING, FETCHING, OP)                                 \
  OXSHMEM_CTX_TYPED(void, TYPE, POSTING, (T* dest, T value, int pe), (dest, value, pe), \
      post(__func__, ctx, dest, pe, AtomicOp::OP, value))                               \
  OXSHMEM_CTX_TYPED(T, TYPE, FETCHING, (T* dest, T value, int pe), (dest, value, pe),   \
      return fetch(__func__, ctx, dest, pe, AtomicOp::OP, value))                       \
  OXSHMEM_CTX_TYPED(void, TYPE, FETCHING##_nbi, (T* fetched, T* dest, T value, int pe), \
      (fetched, dest, value, pe),                                                       \
      fetch_later(__func__, ctx, fetched, dest, pe, AtomicOp::OP, value))

#define OXSHMEM_EXTENDED_ATOMICS(TYPE, T)                                                \
  OXSHMEM_UPDATES(TYPE, T, atomic_set, atomic_swap, Swap)                                \
  OXSHMEM_CTX_TYPED(T, TYPE, atomic_fetch, (const T* source, int pe), (source, pe),      \
      return fetch(__func__, ctx, source, pe, AtomicOp::Fetch, (T)0))                    \
  OXSHMEM_CTX_TYPED(void, TYPE, atomic_fetch_nbi, (T* fetched, const T* source, int pe), \
      (fetched, source, pe),                                                             \
      fetch_later(__func__, ctx, fetched, source, pe, AtomicOp::Fetch, (T)0))

#define OXSHMEM_STANDARD_ATOMICS(TYPE, T)                                                      \
  OXSHMEM_UPDATES(TYPE, T, atomic_add, atomic_fetch_add, Add)                                  \
  OXSHMEM_CTX_TYPED(void, TYPE, atomic_inc, (T* dest, int pe), (dest, pe),                     \
      post(__func__, ctx, dest, pe, AtomicOp::Add, (T)1))                                      \
  OXSHMEM_CTX_TYPED(T, TYPE, atomic_fetch_inc, (T* dest, int pe), (dest, pe),                  \
      return fetch(__func__, ctx, dest, pe, AtomicOp::Add, (T)1))                              \
  OXSHMEM_CTX_TYPED(void, TYPE, atomic_fetch_inc_nbi, (T* fetched, T* dest, int pe),           \
      (fetched, dest, pe), fetch_later(__func__, ctx, fetched, dest, pe, AtomicOp::Add, (T)1)) \
  OXSHMEM_CTX_TYPED(T, TYPE, atomic_compare_swap, (T* dest, T cond, T value, int pe),          \
      (dest, cond, value, pe),                                                                 \
      return fetch(__func__, ctx, dest, pe, AtomicOp::CompareSwap, value, cond))               \
  OXSHMEM_CTX_TYPED(void, TYPE, atomic_compare_swap_nbi,                                       \
      (T* fetched, T* dest, T cond, T value, int pe), (fetched, dest, cond, value, pe),        \
      fetch_later(__func__, ctx, fetched, dest, pe, AtomicOp::CompareSwap, value, cond))

#define OXSHMEM_C_BITWISE_ATOMICS(TYPE, T)                    \
  OXSHMEM_UPDATES(TYPE, T, atomic_and, atomic_fetch_and, And) \
  OXSHMEM_UPDATES(TYPE, T, atomic_or, atomic_fetch_or, Or)    \
  OXSHMEM_UPDATES(TYPE, T, atomic_xor, atomic_fetch_xor, Xor)

#define OXSHMEM_OLD_EXTENDED_ATOMICS(TYPE, T)                                       \
  OXSHMEM_TYPED(T, TYPE, fetch, (const T* source, int pe), (source, pe),            \
      return fetch(__func__, SHMEM_CTX_DEFAULT, source, pe, AtomicOp::Fetch, (T)0)) \
  OXSHMEM_TYPED(void, TYPE, set, (T* dest, T value, int pe), (dest, value, pe),     \
      post(__func__, SHMEM_CTX_DEFAULT, dest, pe, AtomicOp::Swap, value))           \
  OXSHMEM_TYPED(T, TYPE, swap, (T* dest, T value, int pe), (dest, value, pe),       \
      return fetch(__func__, SHMEM_CTX_DEFAULT, dest, pe, AtomicOp::Swap, value))

#define OXSHMEM_OLD_ATOMICS(TYPE, T)                                                           \
  OXSHMEM_TYPED(T, TYPE, cswap, (T* dest, T cond, T value, int pe), (dest, cond, value, pe),   \
      return fetch(__func__, SHMEM_CTX_DEFAULT, dest, pe, AtomicOp::CompareSwap, value, cond)) \
  OXSHMEM_TYPED(T, TYPE, finc, (T* dest, int pe), (dest, pe),                                  \
      return fetch(__func__, SHMEM_CTX_DEFAULT, dest, pe, AtomicOp::Add, (T)1))                \
  OXSHMEM_TYPED(void, TYPE, inc, (T* dest, int pe), (dest, pe),                                \
      post(__func__, SHMEM_CTX_DEFAULT, dest, pe, AtomicOp::Add, (T)1))                        \
  OXSHMEM_TYPED(T, TYPE, fadd, (T* dest, T value, int pe), (dest, value, pe),                  \
      return fetch(__func__, SHMEM_CTX_DEFAULT, dest, pe, AtomicOp::Add, value))               \
  OXSHMEM_TYPED(void, TYPE, add, (T* dest, T value, int pe), (dest, value, pe),                \
      post(__func__, SHMEM_CTX_DEFAULT, dest, pe, AtomicOp::Add, value))

/* Waits and tests. WANTED is the type of the last parameter: one value, or an array of them. */

#define OXSHMEM_ARRAY_WATCHES(TYPE, T, ALL, VERB, WAITS, VECTOR, WANTED)                        \
  OXSHMEM_TYPED(ALL, TYPE, VERB##_all##VECTOR,                                                  \
      (T* ivars, size_t nelems, const int* status, int cmp, WANTED wanted),                     \
      (ivars, nelems, status, cmp, wanted),                                                     \
      return (ALL)watch(__func__, Quorum::All, WAITS, ivars, nelems, nullptr, status, cmp,      \
       wanted))                                                                                 \
  OXSHMEM_TYPED(size_t, TYPE, VERB##_any##VECTOR,                                               \
      (T* ivars, size_t nelems, const int* status, int cmp, WANTED wanted),                     \
      (ivars, nelems, status, cmp, wanted),                                                     \
      return watch_any(__func__, WAITS, ivars, nelems, status, cmp, wanted))                    \
  OXSHMEM_TYPED(size_t, TYPE, VERB##_some##VECTOR,                                              \
      (T* ivars, size_t nelems, size_t* indices, const int* status, int cmp, WANTED wanted),    \
      (ivars, nelems, indices, status, cmp, wanted),                                            \
      return watch(__func__, Quorum::Some, WAITS, ivars, nelems, indices, status, cmp, wanted))

#define OXSHMEM_C_WATCHES(TYPE, T)                                                                \
  OXSHMEM_TYPED(void, TYPE, wait_until, (T* ivar, int cmp, T cmp_value), (ivar, cmp, cmp_value),  \
      wait_until(__func__, ivar, cmp, cmp_value))                                                 \
  OXSHMEM_TYPED(int, TYPE, test, (T* ivar, int cmp, T cmp_value), (ivar, cmp, cmp_value),         \
      return (int)watch(__func__, Quorum::All, false, ivar, 1, nullptr, nullptr, cmp, cmp_value)) \
  OXSHMEM_ARRAY_WATCHES(TYPE, T, void, wait_until, true, , T)                                     \
  OXSHMEM_ARRAY_WATCHES(TYPE, T, void, wait_until, true, _vector, const T*)                       \
  OXSHMEM_ARRAY_WATCHES(TYPE, T, int, test, false, , T)                                           \
  OXSHMEM_ARRAY_WATCHES(TYPE, T, int, test, false, _vector, const T*)

#define OXSHMEM_OLD_WAIT(TYPE, T)                          \
  OXSHMEM_CALL(void, TYPE##wait, (T* ivar, T cmp_value),   \
      wait_until(__func__, ivar, SHMEM_CMP_NE, cmp_value))

/* Deprecated. In C++ an overload has its name. */
#define OXSHMEM_UNTYPED_WAIT                                            \
  OXSHMEM_CALL(void, wait_until, (long* ivar, int cmp, long cmp_value), \
      wait_until(__func__, ivar, cmp, cmp_value))

/* Collectives on teams. Each gives 0, or 1 for the invalid team. */

#define OXSHMEM_C_COLLECTIVES(TYPE, MEM, T, BYTES)                                                \
  OXSHMEM_TYPED(int, TYPE, broadcast##MEM,                                                        \
      (shmem_team_t team, T* dest, const T* source, size_t nelems, int PE_root),                  \
      (team, dest, source, nelems, PE_root),                                                      \
      return broadcast(__func__, team, dest, source, times(nelems, BYTES), PE_root))              \
  OXSHMEM_TYPED(int, TYPE, collect##MEM,                                                          \
      (shmem_team_t team, T* dest, const T* source, size_t nelems), (team, dest, source, nelems), \
      return send_blocks<oxshmem_collect>(__func__, team, dest, source, times(nelems, BYTES)))    \
  OXSHMEM_TYPED(int, TYPE, fcollect##MEM,                                                         \
      (shmem_team_t team, T* dest, const T* source, size_t nelems), (team, dest, source, nelems), \
      return send_blocks<oxshmem_all_gather>(__func__, team, dest, source, times(nelems, BYTES))) \
  OXSHMEM_TYPED(int, TYPE, alltoall##MEM,                                                         \
      (shmem_team_t team, T* dest, const T* source, size_t nelems), (team, dest, source, nelems), \
      return send_blocks<oxshmem_all_to_all>(__func__, team, dest, source, times(nelems, BYTES))) \
  OXSHMEM_TYPED(int, TYPE, alltoalls##MEM,                                                        \
      (shmem_team_t team, T* dest, const T* source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems), \
      (team, dest, source, dst, sst, nelems),                                                     \
      return all_to_all_strided(__func__, team, dest, source, dst, sst, nelems, BYTES))

#define OXSHMEM_TYPED_COLLECTIVES(TYPE, T) OXSHMEM_C_COLLECTIVES(TYPE, , T, sizeof(T))

#define OXSHMEM_FOLD(TYPE, T, NAME, OP, RANKS)                                                 \
  OXSHMEM_TYPED(int, TYPE, NAME, (shmem_team_t team, T* dest, const T* source, size_t nelems), \
      (team, dest, source, nelems),                                                            \
      return reduce<ReduceOp::OP, Ranks::RANKS>(__func__, team, dest, source, nelems))

#define OXSHMEM_ARITHMETIC_FOLDS(TYPE, T)          \
  OXSHMEM_FOLD(TYPE, T, sum_reduce, Sum, All)      \
  OXSHMEM_FOLD(TYPE, T, prod_reduce, Prod, All)    \
  OXSHMEM_FOLD(TYPE, T, sum_inscan, Sum, UpToOwn)  \
  OXSHMEM_FOLD(TYPE, T, sum_exscan, Sum, BelowOwn)

#define OXSHMEM_ORDER_FOLDS(TYPE, T)          \
  OXSHMEM_FOLD(TYPE, T, max_reduce, Max, All) \
  OXSHMEM_FOLD(TYPE, T, min_reduce, Min, All)

#define OXSHMEM_BITWISE_FOLDS(TYPE, T)        \
  OXSHMEM_FOLD(TYPE, T, and_reduce, And, All) \
  OXSHMEM_FOLD(TYPE, T, or_reduce, Or, All)   \
  OXSHMEM_FOLD(TYPE, T, xor_reduce, Xor, All)

/* The deprecated collectives on active sets. */

#define OXSHMEM_SET_PARAMETERS int PE_start, int logPE_stride, int PE_size
#define OXSHMEM_SET active_set(__func__, PE_start, logPE_stride, PE_size, pSync)

#define OXSHMEM_SET_COLLECTIVES(BITS)                                                             \
  OXSHMEM_CALL(void, broadcast##BITS,                                                             \
      (void* dest, const void* source, size_t nelems, int PE_root, OXSHMEM_SET_PARAMETERS, long*  \
       pSync),                                                                                    \
      broadcast_to_others(__func__, OXSHMEM_SET, dest, source, times(nelems, BITS / 8), PE_root)) \
  OXSHMEM_CALL(void, collect##BITS,                                                               \
      (void* dest, const void* source, size_t nelems, OXSHMEM_SET_PARAMETERS, long* pSync),       \
      send_blocks<oxshmem_collect>(__func__, OXSHMEM_SET, dest, source, times(nelems, BITS / 8))) \
  OXSHMEM_CALL(void, fcollect##BITS,                                                              \
      (void* dest, const void* source, size_t nelems, OXSHMEM_SET_PARAMETERS, long* pSync),       \
      send_blocks<oxshmem_all_gather>(__func__, OXSHMEM_SET, dest, source, times(nelems, BITS / 8))) \
  OXSHMEM_CALL(void, alltoall##BITS,                                                              \
      (void* dest, const void* source, size_t nelems, OXSHMEM_SET_PARAMETERS, long* pSync),       \
      send_blocks<oxshmem_all_to_all>(__func__, OXSHMEM_SET, dest, source, times(nelems, BITS / 8))) \
  OXSHMEM_CALL(void, alltoalls##BITS,                                                             \
      (void* dest, const void* source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems,               \
       OXSHMEM_SET_PARAMETERS, long* pSync),                                                      \
      all_to_all_strided(__func__, OXSHMEM_SET, dest, source, dst, sst, nelems, BITS / 8))

#define OXSHMEM_TO_ALL(NAME, T, OP)                                                          \
  OXSHMEM_CALL(void, NAME,                                                          \
      (T* dest, const T* source, int nreduce, OXSHMEM_SET_PARAMETERS, T* pWrk, long* pSync), \
      (void)pWrk; reduce<ReduceOp::OP, Ranks::All>(__func__, OXSHMEM_SET, dest, source,      \
       (size_t)nreduce))

#define OXSHMEM_ARITHMETIC_TO_ALL(TYPE, T)                              \
  OXSHMEM_TO_ALL(TYPE##sum_to_all, T, Sum) OXSHMEM_TO_ALL(TYPE##prod_to_all, T, Prod)

#define OXSHMEM_REAL_TO_ALL(TYPE, T)                                                               \
  OXSHMEM_ARITHMETIC_TO_ALL(TYPE, T) \
  OXSHMEM_TO_ALL(TYPE##max_to_all, T, Max) OXSHMEM_TO_ALL(TYPE##min_to_all, T, Min)

#define OXSHMEM_BITWISE_TO_ALL(TYPE, T)    \
  OXSHMEM_TO_ALL(TYPE##and_to_all, T, And) \
  OXSHMEM_TO_ALL(TYPE##or_to_all, T, Or)   \
  OXSHMEM_TO_ALL(TYPE##xor_to_all, T, Xor)

/* Calls that have no type in their names. */

#define OXSHMEM_JOB_CALLS                                                                 \
  OXSHMEM_CALL(void, init, (void), init(__func__, SHMEM_THREAD_SERIALIZED))               \
  OXSHMEM_CALL(int, init_thread, (int requested, int* provided),                          \
      init(__func__, requested); store(provided, job.thread_level); return 0)             \
  OXSHMEM_CALL(void, query_thread, (int* provided), store(provided, job.thread_level))    \
  OXSHMEM_CALL(void, query_initialized, (int* initialized),                               \
      store(initialized, (int)(job.starts > 0)))                                          \
  OXSHMEM_CALL(void, finalize, (void), finalize(__func__))                                \
  OXSHMEM_CALL(void, global_exit, (int status), oxshmem_global_exit(status))              \
  OXSHMEM_CALL(int, my_pe, (void), return world(__func__).rank)                           \
  OXSHMEM_CALL(int, n_pes, (void), return world(__func__).size)                           \
  OXSHMEM_CALL(int, pe_accessible, (int pe), return pe >= 0 && pe < world(__func__).size) \
  OXSHMEM_CALL(int, addr_accessible, (const void* addr, int pe),                          \
      return pe >= 0 && pe < world(__func__).size && oxshmem_is_symmetric(__func__,       \
       in_heap(addr)))                                                                    \
  OXSHMEM_CALL(void*, ptr, (const void* dest, int pe), return pointer(dest, pe))          \
  OXSHMEM_CALL(void, info_get_version, (int* major, int* minor),                          \
      store(major, SHMEM_MAJOR_VERSION); store(minor, SHMEM_MINOR_VERSION))               \
  OXSHMEM_CALL(void, info_get_name, (char* name), strcpy(name, SHMEM_VENDOR_STRING))      \
  OXSHMEM_CALL(void, pcontrol, (int level, ...), (void)level)

#define OXSHMEM_MEMORY_CALLS                                                                     \
  OXSHMEM_CALL(void*, malloc, (size_t size), return allocate(__func__, size))                    \
  OXSHMEM_CALL(void*, malloc_with_hints, (size_t size, long hints),                              \
      (void)hints; return allocate(__func__, size))                                              \
  OXSHMEM_CALL(void*, calloc, (size_t count, size_t size),                                       \
      return allocate(__func__, times(count, size), sizeof(void*), true))                        \
  OXSHMEM_CALL(void*, align, (size_t alignment, size_t size),                                    \
      return allocate(__func__, size, alignment))                                                \
  OXSHMEM_CALL(void*, realloc, (void* ptr, size_t size), return reallocate(__func__, ptr, size)) \
  OXSHMEM_CALL(void, free, (void* ptr), release(__func__, ptr))

#define OXSHMEM_TEAM_CALLS                                                                   \
  OXSHMEM_CALL(int, team_my_pe, (shmem_team_t team),                                         \
      return oxshmem_shape_of(__func__, team).rank)                                          \
  OXSHMEM_CALL(int, team_n_pes, (shmem_team_t team),                                         \
      return oxshmem_shape_of(__func__, team).size)                                          \
  OXSHMEM_CALL(int, team_get_config,                                                         \
      (shmem_team_t team, long config_mask, shmem_team_config_t* config),                    \
      return get_config(__func__, team, config_mask, config))                                \
  OXSHMEM_CALL(int, team_translate_pe,                                                       \
      (shmem_team_t src_team, int src_pe, shmem_team_t dest_team),                           \
      return translate(__func__, src_team, src_pe, dest_team))                               \
  OXSHMEM_CALL(int, team_split_strided,                                                      \
      (shmem_team_t parent_team, int start, int stride, int size, const shmem_team_config_t* \
       config, long config_mask, shmem_team_t* new_team),                                    \
      return split_strided(__func__, parent_team, start, stride, size, {config, config_mask, \
       new_team}))                                                                           \
  OXSHMEM_CALL(int, team_split_2d,                                                           \
      (shmem_team_t parent_team, int xrange, const shmem_team_config_t* xaxis_config, long   \
       xaxis_mask, shmem_team_t* xaxis_team, const shmem_team_config_t* yaxis_config, long   \
       yaxis_mask, shmem_team_t* yaxis_team),                                                \
      return split_2d(__func__, parent_team, xrange, {xaxis_config, xaxis_mask, xaxis_team}, \
       {yaxis_config, yaxis_mask, yaxis_team}))                                              \
  OXSHMEM_CALL(void, team_destroy, (shmem_team_t team), destroy_team(__func__, team))        \
  OXSHMEM_CALL(void*, team_ptr, (shmem_team_t team, const void* dest, int pe),               \
      return pointer(dest, translate(__func__, team, pe, SHMEM_TEAM_WORLD)))                 \
  OXSHMEM_CALL(int, ctx_create, (long options, shmem_ctx_t* ctx),                            \
      (void)options; return create_context(__func__, SHMEM_TEAM_WORLD, ctx))                 \
  OXSHMEM_CALL(int, team_create_ctx, (shmem_team_t team, long options, shmem_ctx_t* ctx),    \
      (void)options; return create_context(__func__, team, ctx))                             \
  OXSHMEM_CALL(void, ctx_destroy, (shmem_ctx_t ctx), destroy_context(__func__, ctx))         \
  OXSHMEM_CALL(int, ctx_get_team, (shmem_ctx_t ctx, shmem_team_t* team),                     \
      store(team, team_of(ctx)); return ctx == SHMEM_CTX_INVALID)

#define OXSHMEM_ORDERING_CALLS                                                                    \
  OXSHMEM_CALL(void, fence, (void), fence(__func__, SHMEM_CTX_DEFAULT))                           \
  OXSHMEM_CALL(void, ctx_fence, (shmem_ctx_t ctx), fence(__func__, ctx))                          \
  OXSHMEM_CALL(void, quiet, (void), quiet(__func__, SHMEM_CTX_DEFAULT))                           \
  OXSHMEM_CALL(void, ctx_quiet, (shmem_ctx_t ctx), quiet(__func__, ctx))                          \
  OXSHMEM_CTX_CALL(void, pe_quiet, (const int* target_pes, size_t npes),                          \
      for (size_t i = 0; i < npes; ++i) quiet(__func__, ctx, target_pes + i))                     \
  OXSHMEM_CTX_CALL(void, signal_set, (uint64_t* sig_addr, uint64_t signal, int pe),               \
      post(__func__, ctx, sig_addr, pe, AtomicOp::Swap, signal))                                  \
  OXSHMEM_CTX_CALL(void, signal_add, (uint64_t* sig_addr, uint64_t signal, int pe),               \
      post(__func__, ctx, sig_addr, pe, AtomicOp::Add, signal))                                   \
  OXSHMEM_CALL(uint64_t, signal_fetch, (const uint64_t* sig_addr),                                \
      return oxshmem_signal_fetch(__func__, in_heap(sig_addr)))                                   \
  OXSHMEM_CALL(uint64_t, signal_wait_until, (uint64_t* sig_addr, int cmp, uint64_t cmp_value),    \
      return wait_until(__func__, sig_addr, cmp, cmp_value))                                      \
  OXSHMEM_CALL(void, barrier_all, (void),                                                         \
      oxshmem_sync(__func__, SHMEM_TEAM_WORLD, DEFAULT_CONTEXT))                                  \
  OXSHMEM_CALL(void, sync_all, (void), oxshmem_sync(__func__, SHMEM_TEAM_WORLD, INVALID_CONTEXT)) \
  OXSHMEM_CALL(int, team_sync, (shmem_team_t team),                                               \
      oxshmem_sync(__func__, team, INVALID_CONTEXT); return !team)                                \
  OXSHMEM_CALL(void, barrier, (OXSHMEM_SET_PARAMETERS, long* pSync),                              \
      oxshmem_sync(__func__, OXSHMEM_SET, DEFAULT_CONTEXT))                                       \
  OXSHMEM_CALL(void, sync, (OXSHMEM_SET_PARAMETERS, long* pSync),                                 \
      oxshmem_sync(__func__, OXSHMEM_SET, INVALID_CONTEXT))                                       \
  OXSHMEM_CALL(void, set_lock, (long* lock), oxshmem_take_lock(__func__, in_heap(lock), true))    \
  OXSHMEM_CALL(int, test_lock, (long* lock),                                                      \
      return !polled(__func__, oxshmem_take_lock(__func__, in_heap(lock), false)))                \
  OXSHMEM_CALL(void, clear_lock, (long* lock), oxshmem_release_lock(__func__, in_heap(lock)))

/* Deprecated. Caches are coherent, so there is nothing for them to do. */
#define OXSHMEM_CACHE_CALLS                                          \
  OXSHMEM_CALL(void, clear_cache_inv, (void), )                      \
  OXSHMEM_CALL(void, set_cache_inv, (void), )                        \
  OXSHMEM_CALL(void, udcflush, (void), )                             \
  OXSHMEM_CALL(void, clear_cache_line_inv, (void* dest), (void)dest) \
  OXSHMEM_CALL(void, set_cache_line_inv, (void* dest), (void)dest)   \
  OXSHMEM_CALL(void, udcflush_line, (void* dest), (void)dest)

/* Deprecated names with no prefix, for OXSHMEM_BARE_CALL. */
#define OXSHMEM_BARE_CALLS                                                              \
  OXSHMEM_BARE_CALL(void, start_pes, (int npes), (void)npes; init_until_exit(__func__)) \
  OXSHMEM_BARE_CALL(int, _my_pe, (void), return world(__func__).rank)                   \
  OXSHMEM_BARE_CALL(int, _num_pes, (void), return world(__func__).size)                 \
  OXSHMEM_BARE_CALL(void*, shmalloc, (size_t size), return allocate(__func__, size))    \
  OXSHMEM_BARE_CALL(void*, shmemalign, (size_t alignment, size_t size),                 \
      return allocate(__func__, size, alignment))                                       \
  OXSHMEM_BARE_CALL(void*, shrealloc, (void* ptr, size_t size),                         \
      return reallocate(__func__, ptr, size))                                           \
  OXSHMEM_BARE_CALL(void, shfree, (void* ptr), release(__func__, ptr))

/* Which types have which calls. */

#define OXSHMEM_REAL_TYPES(X) OXSHMEM_INTEGER_TYPES(X) OXSHMEM_FLOATING_TYPES(X)
#define OXSHMEM_FLOATING_TYPES(X) OXSHMEM_WIDE_FLOAT_TYPES(X) X(longdouble_, long double)
#define OXSHMEM_COMPLEX_TYPES(X) X(complexf_, oxshmem_complexf) X(complexd_, oxshmem_complexd)
#define OXSHMEM_OLD_INTEGER_TYPES(X) X(int_, int) X(long_, long) X(longlong_, long long)

#define OXSHMEM_STANDARD_CALLS                                                                 \
  OXSHMEM_JOB_CALLS OXSHMEM_MEMORY_CALLS OXSHMEM_TEAM_CALLS OXSHMEM_ORDERING_CALLS             \
  OXSHMEM_CACHE_CALLS                                                                          \
  OXSHMEM_REAL_TYPES(OXSHMEM_STANDARD_RMA) OXSHMEM_CONTIGUOUS(, mem, void, 1)                  \
  OXSHMEM_STRIDED(, 8, void, 1) OXSHMEM_STRIDED(, 16, void, 2) OXSHMEM_STRIDED(, 32, void, 4)  \
  OXSHMEM_STRIDED(, 64, void, 8) OXSHMEM_STRIDED(, 128, void, 16)                              \
  OXSHMEM_INTEGER_ATOMIC_TYPES(OXSHMEM_EXTENDED_ATOMICS)                                       \
  OXSHMEM_WIDE_FLOAT_TYPES(OXSHMEM_EXTENDED_ATOMICS)                                           \
  OXSHMEM_INTEGER_ATOMIC_TYPES(OXSHMEM_STANDARD_ATOMICS)                                       \
  OXSHMEM_BITWISE_ATOMIC_TYPES(OXSHMEM_C_BITWISE_ATOMICS)                                      \
  OXSHMEM_OLD_INTEGER_TYPES(OXSHMEM_OLD_EXTENDED_ATOMICS)                                      \
  OXSHMEM_WIDE_FLOAT_TYPES(OXSHMEM_OLD_EXTENDED_ATOMICS)                                       \
  OXSHMEM_OLD_INTEGER_TYPES(OXSHMEM_OLD_ATOMICS)                                               \
  OXSHMEM_INTEGER_ATOMIC_TYPES(OXSHMEM_C_WATCHES)                                              \
  OXSHMEM_C_WATCHES(short_, short) OXSHMEM_C_WATCHES(ushort_, unsigned short)                  \
  OXSHMEM_INTEGER_ATOMIC_TYPES(OXSHMEM_OLD_WAIT) OXSHMEM_OLD_WAIT(, long)                      \
  OXSHMEM_OLD_WAIT(short_, short) OXSHMEM_OLD_WAIT(ushort_, unsigned short)                    \
  OXSHMEM_REAL_TYPES(OXSHMEM_TYPED_COLLECTIVES) OXSHMEM_C_COLLECTIVES(, mem, void, 1)          \
  OXSHMEM_REAL_TYPES(OXSHMEM_ARITHMETIC_FOLDS) OXSHMEM_COMPLEX_TYPES(OXSHMEM_ARITHMETIC_FOLDS) \
  OXSHMEM_REAL_TYPES(OXSHMEM_ORDER_FOLDS) OXSHMEM_INTEGER_TYPES(OXSHMEM_BITWISE_FOLDS)         \
  OXSHMEM_SET_COLLECTIVES(32) OXSHMEM_SET_COLLECTIVES(64)                                      \
  OXSHMEM_REAL_TYPES(OXSHMEM_REAL_TO_ALL) OXSHMEM_COMPLEX_TYPES(OXSHMEM_ARITHMETIC_TO_ALL)     \
  OXSHMEM_INTEGER_TYPES(OXSHMEM_BITWISE_TO_ALL)
