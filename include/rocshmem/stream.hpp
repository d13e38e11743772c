// Calls that the host queues on a stream. Each returns at once, keeps the stream's order and can be
// captured in a graph. Null is stream 0. With ROCSHMEM_TEAM_INVALID, nothing is queued.
#pragma once

#include <rocshmem/types.hpp>

#if defined(OXSHMEM_HOST_SIDE)

// The device's own handles. The CPU device uses HIP's, and a unit that knows of none takes any.
#if defined(OXSHMEM_CUDA) || defined(CUDART_VERSION) || defined(__HIP_PLATFORM_NVIDIA__)
using oxshmem_stream_t = struct CUstream_st*;
using oxshmem_module_t = struct CUmod_st*;
#elif defined(OXSHMEM_KERNEL_SIDE) || defined(__HIP_PLATFORM_AMD__)
using oxshmem_stream_t = struct ihipStream_t*;
using oxshmem_module_t = struct ihipModule_t*;
#else
using oxshmem_stream_t = void*;
using oxshmem_module_t = void*;
#endif

namespace rocshmem {

// Readies a module that was loaded at run time: in the order of `stream`, or at once if it is null.
inline int rocshmem_hipmodule_init(oxshmem_module_t module,
                                   oxshmem_stream_t stream = nullptr) {
  return oxshmem::oxshmem_init_module(__func__, module, stream);
}

inline void rocshmem_putmem_on_stream(void* dest, const void* source, size_t nelems, int pe,
                                      oxshmem_stream_t stream) {
  oxshmem::oxshmem_stream_put(__func__, stream, dest, source, nelems, pe);
}

inline void rocshmem_getmem_on_stream(void* dest, const void* source, size_t nelems, int pe,
                                      oxshmem_stream_t stream) {
  oxshmem::oxshmem_stream_get(__func__, stream, dest, source, nelems, pe);
}

inline void rocshmem_putmem_signal_on_stream(void* dest, const void* source, size_t nelems,
                                             uint64_t* sig_addr, uint64_t signal, int sig_op, int pe,
                                             oxshmem_stream_t stream) {
  oxshmem::oxshmem_stream_put_signal(__func__, stream, dest, source, nelems, sig_addr, signal,
                                     sig_op, pe);
}

inline void rocshmem_signal_set_on_stream(uint64_t* sig_addr, uint64_t signal, int pe, oxshmem_stream_t stream) {
  oxshmem::oxshmem_stream_put_signal(__func__, stream, sig_addr, sig_addr, 0, sig_addr, signal, ROCSHMEM_SIGNAL_SET, pe);
}

inline void rocshmem_signal_add_on_stream(uint64_t* sig_addr, uint64_t signal, int pe, oxshmem_stream_t stream) {
  oxshmem::oxshmem_stream_put_signal(__func__, stream, sig_addr, sig_addr, 0, sig_addr, signal, ROCSHMEM_SIGNAL_ADD, pe);
}

inline void rocshmem_signal_wait_until_on_stream(uint64_t* sig_addr, int cmp, uint64_t value,
                                                 oxshmem_stream_t stream) {
  oxshmem::oxshmem_stream_wait_until(__func__, stream, sig_addr, cmp, value);
}

inline void rocshmem_quiet_on_stream(oxshmem_stream_t stream) {
  oxshmem::oxshmem_stream_quiet(__func__, stream);
}

inline void rocshmem_barrier_all_on_stream(oxshmem_stream_t stream) {
  oxshmem::oxshmem_stream_sync(__func__, stream, OXSHMEM_TEAM_IN(WORLD_SLOT), true);
}

inline void rocshmem_sync_all_on_stream(oxshmem_stream_t stream) {
  oxshmem::oxshmem_stream_sync(__func__, stream, OXSHMEM_TEAM_IN(WORLD_SLOT), false);
}

inline void rocshmem_barrier_on_stream(rocshmem_team_t team, oxshmem_stream_t stream) {
  oxshmem::oxshmem_stream_sync(__func__, stream, team, true);
}

inline void rocshmem_team_sync_on_stream(rocshmem_team_t team, oxshmem_stream_t stream) {
  oxshmem::oxshmem_stream_sync(__func__, stream, team, false);
}

// `size` bytes go to each member.
inline void rocshmem_alltoallmem_on_stream(rocshmem_team_t team, void* dest, const void* source,
                                           size_t size, oxshmem_stream_t stream) {
  oxshmem::oxshmem_stream_all_to_all(__func__, stream, team, dest, source, size);
}

// Joins the members' `size` bytes, in rank order.
inline void rocshmem_fcollectmem_on_stream(rocshmem_team_t team, void* dest, const void* source,
                                           size_t size, oxshmem_stream_t stream) {
  oxshmem::oxshmem_stream_all_gather(__func__, stream, team, dest, source, size);
}

inline void rocshmem_broadcastmem_on_stream(rocshmem_team_t team, void* dest, const void* source,
                                            size_t nelems, int pe_root,
                                            oxshmem_stream_t stream) {
  oxshmem::oxshmem_stream_broadcast(__func__, stream, team, dest, source, nelems, pe_root);
}

// A reduce-scatter's source has `nreduce` numbers for each member.
#define OXSHMEM_REDUCTION(NAME, T, OP)                                                              \
  inline int rocshmem_ctx_##NAME##_on_stream(rocshmem_ctx_t, rocshmem_team_t team, T* dest,         \
                                             const T* source, int nreduce,                          \
                                             oxshmem_stream_t stream) {                             \
    oxshmem::oxshmem_stream_reduce(__func__, stream, team, dest, source, size_t(nreduce),           \
                                   oxshmem::KindOf<T>::value, oxshmem::ReduceOp::OP);               \
    return team == nullptr;                                                                         \
  }                                                                                                 \
  inline int rocshmem_ctx_##NAME##_scatter_on_stream(rocshmem_ctx_t, rocshmem_team_t team, T* dest, \
                                                     const T* source, int nreduce,                  \
                                                     oxshmem_stream_t stream) {                     \
    oxshmem::oxshmem_stream_reduce_scatter(__func__, stream, team, dest, source, size_t(nreduce),   \
                                           oxshmem::KindOf<T>::value, oxshmem::ReduceOp::OP);       \
    return team == nullptr;                                                                         \
  }
OXSHMEM_REDUCTIONS
#undef OXSHMEM_REDUCTION

}  // namespace rocshmem
#endif
