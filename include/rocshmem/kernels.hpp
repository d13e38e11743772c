// Kernels that make one call each, for a program to launch with one workgroup.
#pragma once

#include <rocshmem/atomic.hpp>
#include <rocshmem/collective.hpp>
#include <rocshmem/context.hpp>
#include <rocshmem/rma.hpp>
#include <rocshmem/wait.hpp>

#if defined(OXSHMEM_KERNEL_SIDE) && defined(OXSHMEM_HOST_SIDE)

// A GPU's compiler builds every kernel that is no template. Each unit has its own, as it has its own state.
#if defined(OXSHMEM_CPU)
#define OXSHMEM_KERNEL static inline void
#else
#define OXSHMEM_KERNEL template <int = 0> static __global__ void
#endif
#define OXSHMEM_IS_FIRST (oxshmem::device::is_leader(oxshmem::Scope::Workgroup))

namespace rocshmem {

OXSHMEM_KERNEL rocshmem_barrier_all_kernel() { rocshmem_barrier_all_wg(); }
OXSHMEM_KERNEL rocshmem_sync_all_kernel() { rocshmem_sync_all_wg(); }
OXSHMEM_KERNEL rocshmem_quiet_kernel() { rocshmem_quiet(); }
OXSHMEM_KERNEL rocshmem_team_sync_kernel(rocshmem_team_t team) { rocshmem_team_sync_wg(team); }

OXSHMEM_KERNEL rocshmem_barrier_kernel(rocshmem_team_t team) {
  rocshmem_ctx_barrier_wg({OXSHMEM_DEFAULT_CTX}, team);
}

OXSHMEM_KERNEL rocshmem_putmem_kernel(void* dest, const void* source, size_t bytes, int pe) {
  rocshmem_putmem_wg(dest, source, bytes, pe);
}

OXSHMEM_KERNEL rocshmem_getmem_kernel(void* dest, const void* source, size_t bytes, int pe) {
  rocshmem_getmem_wg(dest, source, bytes, pe);
}

OXSHMEM_KERNEL rocshmem_putmem_signal_kernel(void* dest, const void* source, size_t bytes, uint64_t* sig_addr,
                                             uint64_t signal, int sig_op, int pe) {
  rocshmem_putmem_signal_wg(dest, source, bytes, sig_addr, signal, sig_op, pe);
}

OXSHMEM_KERNEL rocshmem_signal_set_kernel(uint64_t* sig_addr, uint64_t signal, int pe) {
  if (OXSHMEM_IS_FIRST) rocshmem_signal_set(sig_addr, signal, pe);
}

OXSHMEM_KERNEL rocshmem_signal_add_kernel(uint64_t* sig_addr, uint64_t signal, int pe) {
  if (OXSHMEM_IS_FIRST) rocshmem_signal_add(sig_addr, signal, pe);
}

OXSHMEM_KERNEL rocshmem_signal_wait_until_kernel(uint64_t* sig_addr, int cmp, uint64_t value) {
  if (OXSHMEM_IS_FIRST) rocshmem_signal_wait_until(sig_addr, cmp, value);
}

OXSHMEM_KERNEL rocshmem_alltoallmem_kernel(rocshmem_team_t team, void* dest, const void* source, size_t bytes) {
  oxshmem::untyped::all_to_all(__func__, oxshmem::Scope::Workgroup, team, dest, source, bytes, oxshmem::UNTYPED);
}

OXSHMEM_KERNEL rocshmem_broadcastmem_kernel(rocshmem_team_t team, void* dest, const void* source, size_t bytes,
                                            int pe_root) {
  oxshmem::untyped::broadcast(__func__, oxshmem::Scope::Workgroup, team, dest, source, bytes, oxshmem::UNTYPED, pe_root);
}

template <class T, ROCSHMEM_OP op>
#if !defined(OXSHMEM_CPU)
__global__
#endif
static void rocshmem_reduce_on_stream_kernel(rocshmem_team_t team, T* dest, const T* source, int nreduce) {
  static_assert(op != ROCSHMEM_REPLACE, "ROCSHMEM_REPLACE is no reduction");
  oxshmem::untyped::reduce(__func__, oxshmem::Scope::Workgroup, team, dest, source, nreduce, oxshmem::KindOf<T>::value,
                           oxshmem::ReduceOp(op), false);
}

}  // namespace rocshmem

#undef OXSHMEM_IS_FIRST
#undef OXSHMEM_KERNEL
#endif
