// Barriers and collectives. One thread, wave or workgroup of each member calls, and those that run
// at the same time each use a team of their own. With ROCSHMEM_TEAM_INVALID a call does nothing,
// and one that has a status gives ROCSHMEM_ERROR.
#pragma once

#include <rocshmem/types.hpp>

namespace rocshmem {
inline namespace OXSHMEM_SIDES {

// A sync waits for the team. A barrier completes the context's operations first.
#define OXSHMEM_SYNC(API, NAME, PARAMETERS, SCOPE, TEAM, COMPLETE) \
  API void rocshmem_##NAME PARAMETERS { oxshmem::untyped::sync(__func__, oxshmem::SCOPE, TEAM, COMPLETE); }

#define OXSHMEM_SYNCS(API, SUFFIX, SCOPE, WORLD)                                                  \
  OXSHMEM_SYNC(API, barrier_all##SUFFIX, (), SCOPE, WORLD, oxshmem::DEFAULT_CONTEXT)              \
  OXSHMEM_SYNC(API, barrier##SUFFIX, (), SCOPE, WORLD, oxshmem::DEFAULT_CONTEXT)                  \
  OXSHMEM_SYNC(API, sync_all##SUFFIX, (), SCOPE, WORLD, oxshmem::INVALID_CONTEXT)                 \
  OXSHMEM_SYNC(API, team_sync##SUFFIX, (rocshmem_team_t team), SCOPE, team,                       \
               oxshmem::INVALID_CONTEXT)                                                          \
  OXSHMEM_SYNC(API, ctx_barrier##SUFFIX, (rocshmem_ctx_t ctx, rocshmem_team_t team), SCOPE, team, \
               ctx.id)                                                                            \
  OXSHMEM_SYNC(API, ctx_sync##SUFFIX, (rocshmem_ctx_t, rocshmem_team_t team), SCOPE, team,        \
               oxshmem::INVALID_CONTEXT)

OXSHMEM_EACH_SCOPE(OXSHMEM_SYNCS, OXSHMEM_TEAM_IN(WORLD_SLOT))

#if !defined(OXSHMEM_C_NAMES)  // C has no overloads.
OXSHMEM_SYNC(OXSHMEM_API, barrier, (rocshmem_team_t team), Scope::Thread, team,
             oxshmem::DEFAULT_CONTEXT)
#endif

// Of the collectives that combine nothing, only the _wave forms have a status.
#define OXSHMEM_RESULT void
#define OXSHMEM_RESULT_wave int
#define OXSHMEM_RESULT_wg void
#define OXSHMEM_MOVING(API, SUFFIX, NAME, PARAMETERS, ...)                                     \
  OXSHMEM_WITH_AND_WITHOUT_CTX(API, OXSHMEM_RESULT##SUFFIX, NAME##SUFFIX, PARAMETERS,          \
                               oxshmem::untyped::__VA_ARGS__;                                  \
                               return OXSHMEM_RESULT##SUFFIX(team == nullptr))

#define OXSHMEM_ROOTLESS(API, SUFFIX, SCOPE, NAME, UNTYPED, T, SIZE)                               \
  OXSHMEM_MOVING(API, SUFFIX, NAME, (rocshmem_team_t team, T* dest, const T* source, int nelems),  \
                 UNTYPED(__func__, oxshmem::SCOPE, team, dest, source,                             \
                         oxshmem::times(size_t(nelems), SIZE), oxshmem::ElementOf<T>::value))

// A broadcast writes the root's `dest` too. An all-to-all sends `nelems` to each member. Both
// collects join the members' sources in rank order, and for fcollect they are of one length.
#define OXSHMEM_EVEN_COLLECTIVES(API, SUFFIX, SCOPE, TYPE, MEM, T, SIZE)                           \
  OXSHMEM_MOVING(API, SUFFIX, TYPE##broadcast##MEM,                                                \
                 (rocshmem_team_t team, T* dest, const T* source, int nelems, int pe_root),        \
                 broadcast(__func__, oxshmem::SCOPE, team, dest, source,                           \
                           oxshmem::times(size_t(nelems), SIZE), oxshmem::ElementOf<T>::value, pe_root)) \
  OXSHMEM_ROOTLESS(API, SUFFIX, SCOPE, TYPE##alltoall##MEM, all_to_all, T, SIZE)                   \
  OXSHMEM_ROOTLESS(API, SUFFIX, SCOPE, TYPE##fcollect##MEM, all_gather, T, SIZE)                   \
  OXSHMEM_ROOTLESS(API, SUFFIX, SCOPE, TYPE##collect##MEM, collect, T, SIZE)

#define OXSHMEM_ALLTOALLV(API, SUFFIX, SCOPE, TYPE, T)                                            \
  OXSHMEM_MOVING(API, SUFFIX, TYPE##alltoallv,                                                    \
                 (rocshmem_team_t team, T* dest, const size_t dest_nelems[],                      \
                  const size_t dest_displs[], T* source, const size_t source_nelems[],            \
                  const size_t source_displs[]),                                                  \
                 all_to_all_uneven(__func__, oxshmem::SCOPE, team, {dest, dest_nelems, dest_displs}, \
                                   {source, source_nelems, source_displs}, sizeof(T)))

// Every member gets the same bits. For a reduce-scatter, `nreduce` is the length of each one's part.
#define OXSHMEM_REDUCE_AS(API, NAME, SCOPE, T, OP, SCATTER)                                       \
  API int rocshmem_ctx_##NAME(rocshmem_ctx_t, rocshmem_team_t team, T* dest, const T* source,     \
                              int nreduce) {                                                      \
    return oxshmem::untyped::reduce(__func__, oxshmem::SCOPE, team, dest, source, nreduce,        \
                                    oxshmem::KindOf<T>::value, oxshmem::ReduceOp::OP, SCATTER);   \
  }

#define OXSHMEM_REDUCE_IN(API, SUFFIX, SCOPE, NAME, T, OP)   \
  OXSHMEM_REDUCE_AS(API, NAME##SUFFIX, SCOPE, T, OP, false) \
  OXSHMEM_REDUCE_AS(API, NAME##_scatter##SUFFIX, SCOPE, T, OP, true)

#define OXSHMEM_REDUCTION(NAME, T, OP) OXSHMEM_EACH_SCOPE(OXSHMEM_REDUCE_IN, NAME, T, OP)

#define OXSHMEM_COLLECTIVES(TYPE, T)                                \
  OXSHMEM_EACH_SCOPE(OXSHMEM_EVEN_COLLECTIVES, TYPE, , T, sizeof(T)) \
  OXSHMEM_EACH_SCOPE(OXSHMEM_ALLTOALLV, TYPE, T)

OXSHMEM_TYPES(OXSHMEM_COLLECTIVES)
OXSHMEM_EACH_SCOPE(OXSHMEM_EVEN_COLLECTIVES, , mem, void, 1)
OXSHMEM_REDUCTIONS

#if defined(OXSHMEM_HOST_SIDE)
// A host's broadcast among `pe_size` PEs from `pe_start`, which leaves the root's `dest` alone. Unless
// they are all PEs, `p_sync` is symmetric, and holds ROCSHMEM_BCAST_SYNC_SIZE words of ROCSHMEM_SYNC_VALUE.
#define OXSHMEM_ACTIVE_SET_BROADCAST(TYPE, T)                                                          \
  inline void rocshmem_ctx_##TYPE##broadcast(rocshmem_ctx_t, T* dest, const T* source, int nelems,     \
                                             int pe_root, int pe_start, int log_pe_stride, int pe_size, \
                                             long* p_sync) {                                           \
    using namespace oxshmem;                                                                           \
    const void* set = OXSHMEM_TEAM_IN(WORLD_SLOT);                                                     \
    if (pe_start != 0 || log_pe_stride != 0 || pe_size != oxshmem_job_shape(__func__).size)            \
      set = oxshmem_active_set(__func__, pe_start, log_pe_stride, pe_size, p_sync);                    \
    oxshmem_broadcast_to_others(__func__, set, dest, source, times(size_t(nelems), sizeof(T)), pe_root); \
  }
OXSHMEM_TYPES(OXSHMEM_ACTIVE_SET_BROADCAST)
#undef OXSHMEM_ACTIVE_SET_BROADCAST
#endif

#undef OXSHMEM_COLLECTIVES
#undef OXSHMEM_REDUCTION
#undef OXSHMEM_REDUCE_IN
#undef OXSHMEM_REDUCE_AS
#undef OXSHMEM_ALLTOALLV
#undef OXSHMEM_EVEN_COLLECTIVES
#undef OXSHMEM_ROOTLESS
#undef OXSHMEM_MOVING
#undef OXSHMEM_RESULT_wg
#undef OXSHMEM_RESULT_wave
#undef OXSHMEM_RESULT
#undef OXSHMEM_SYNCS
#undef OXSHMEM_SYNC

}  // namespace OXSHMEM_SIDES
}  // namespace rocshmem
