// Puts and gets, with and without a signal.
#pragma once

#include <rocshmem/types.hpp>

namespace rocshmem {
inline namespace OXSHMEM_SIDES {

#define OXSHMEM_TRANSFERS_UNTIL(API, SUFFIX, SCOPE, COMPLETION, TYPE, MEM, T, SIZE)                \
  OXSHMEM_WITH_AND_WITHOUT_CTX(                                                                    \
      API, void, TYPE##put##MEM##SUFFIX, (T* dest, const T* source, size_t nelems, int pe),        \
      oxshmem::untyped::put(__func__, oxshmem::SCOPE, ctx, dest, source,                           \
                            oxshmem::times(nelems, SIZE), pe, oxshmem::Completion::COMPLETION))    \
  OXSHMEM_WITH_AND_WITHOUT_CTX(                                                                    \
      API, void, TYPE##get##MEM##SUFFIX, (T* dest, const T* source, size_t nelems, int pe),        \
      oxshmem::untyped::get(__func__, oxshmem::SCOPE, ctx, dest, source,                           \
                            oxshmem::times(nelems, SIZE), pe, oxshmem::Completion::COMPLETION))    \
  OXSHMEM_WITH_AND_WITHOUT_CTX(                                                                    \
      API, void, TYPE##put##MEM##_signal##SUFFIX,                                                  \
      (T* dest, const T* source, size_t nelems, uint64_t* sig_addr, uint64_t signal, int sig_op,   \
       int pe),                                                                                    \
      oxshmem::untyped::put_signal(__func__, oxshmem::SCOPE, ctx, dest, source,                    \
                                   oxshmem::times(nelems, SIZE), sig_addr, signal, sig_op, pe,     \
                                   oxshmem::Completion::COMPLETION))

#define OXSHMEM_TRANSFERS(API, SUFFIX, SCOPE, ...)                    \
  OXSHMEM_TRANSFERS_UNTIL(API, SUFFIX, SCOPE, Blocking, __VA_ARGS__) \
  OXSHMEM_TRANSFERS_UNTIL(API, _nbi##SUFFIX, SCOPE, NonBlocking, __VA_ARGS__)

#define OXSHMEM_RMA(TYPE, T)                                                                       \
  OXSHMEM_EACH_SCOPE(OXSHMEM_TRANSFERS, TYPE, , T, sizeof(T))                                      \
  OXSHMEM_WITH_AND_WITHOUT_CTX(                                                                    \
      OXSHMEM_API, void, TYPE##p, (T* dest, T value, int pe),                                      \
      oxshmem::untyped::put_word(__func__, ctx, dest, sizeof(T), oxshmem::to_word(value), pe))     \
  OXSHMEM_WITH_AND_WITHOUT_CTX(                                                                    \
      OXSHMEM_API, T, TYPE##g, (const T* source, int pe),                                          \
      return oxshmem::from_word<T>(oxshmem::untyped::get_word(__func__, ctx, source, sizeof(T), pe)))

OXSHMEM_TYPES(OXSHMEM_RMA)
OXSHMEM_EACH_SCOPE(OXSHMEM_TRANSFERS, , mem, void, 1)

#undef OXSHMEM_RMA
#undef OXSHMEM_TRANSFERS
#undef OXSHMEM_TRANSFERS_UNTIL

// The address at which `pe`'s copy of `dest` is loaded and stored, or null if there is none.
OXSHMEM_API void* rocshmem_ptr(const void* dest, int pe) {
  return oxshmem::untyped::peer_pointer(dest, pe);
}

// These calls' copies need no shared memory. oxshmem::Bulk is for those that should go through it.
OXSHMEM_API size_t rocshmem_query_lds_stage_bytes() { return 0; }
OXSHMEM_API size_t rocshmem_query_tdm_lds_bytes() { return 0; }

#if defined(OXSHMEM_KERNEL_SIDE)
OXSHMEM_KERNEL_API void rocshmem_set_lds_stage(void*, size_t) { oxshmem::device::group_sync(oxshmem::Scope::Workgroup); }
OXSHMEM_KERNEL_API void rocshmem_set_tdm_lds(void* lds, size_t bytes) { rocshmem_set_lds_stage(lds, bytes); }
#endif

}  // namespace OXSHMEM_SIDES
}  // namespace rocshmem
