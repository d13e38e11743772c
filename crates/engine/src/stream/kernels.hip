// The kernels behind stream calls. The host has checked their arguments.
// Compile with: -DALL_MAPPED
// Compile with: -DOXSHMEM_TRACE_KERNELS
#include <oxshmem/device/reduce.hpp>

using namespace oxshmem;
using namespace oxshmem::device;

#define CALL "a call on a stream"
#define KERNEL __global__ __launch_bounds__(1024) void

// A kernel may start while its stream's last one is running, which hides most of its launch.
__device__ inline void await_predecessor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// The library's own context, so that a stream call completes nothing of the program's by accident.
__device__ inline ContextHandle own_context() { return {COLLECTIVE_CONTEXT, 0, 1, ~0u}; }

// Stores to mapped memory are complete when the kernel ends.
__device__ inline void complete(int pe) {
  if (ring::exists() && is_leader(Scope::Workgroup)) quiet(CALL, own_context(), &pe);
}

KERNEL stream_put(void* dest, const void* source, size_t bytes, int pe, uint64_t* signal,
                  uint64_t value, int op) {
  await_predecessor();
  if (signal) {
    put_signal(CALL, Scope::Workgroup, own_context(), dest, source, bytes, signal, value, op, pe,
               Completion::NonBlocking);
  } else {
    put(CALL, Scope::Workgroup, own_context(), dest, source, bytes, pe, Completion::NonBlocking);
  }
  complete(pe);
}

KERNEL stream_get(void* dest, const void* source, size_t bytes, int pe) {
  await_predecessor();
  get(CALL, Scope::Workgroup, own_context(), dest, source, bytes, pe, Completion::Blocking);
}

KERNEL stream_wait(const uint64_t* signal, int compare, uint64_t value) {
  await_predecessor();
  wait_until(CALL, signal, NumberKind::U64, compare, value);
}

// With no team, it only completes the context.
KERNEL stream_sync(const void* team, uint32_t context) {
  await_predecessor();
  if (team) {
    sync(context == INVALID_CONTEXT ? "sync_on_stream" : "barrier_on_stream", Scope::Thread, team, context);
  } else if (context != INVALID_CONTEXT) {
    quiet(CALL, {context, 0, 1, ~0u}, nullptr);
  }
}

// Takes the place of a barrier made of stream memory operations.
KERNEL stream_barrier(const void* team, Signature signature) {
  await_predecessor();
  const auto kind = CollectiveKind(signature.kind);
  const char* const call = kind == CollectiveKind::Broadcast  ? "broadcast_on_stream"
                           : kind == CollectiveKind::Gather   ? "all_gather_on_stream"
                           : kind == CollectiveKind::AllToAll ? "alltoall_on_stream"
                           : kind == CollectiveKind::Reduce   ? "reduce_on_stream"
                                                              : CALL;
  sync(Scope::Thread, team_of(call, team), Step::Only, INVALID_CONTEXT, signature);
}

// Lets the team's next collective begin on another stream. The closing sync has completed all else.
__device__ inline void leave_ticket(const void* team, uint64_t ticket) {
  if (ticket == NO_TICKET || !is_leader(Scope::Workgroup)) return;
  shim::store<shim::Order::Relaxed>(&state().teams[uintptr_t(team) - 1].finished.word, 8, ticket);
}

KERNEL stream_broadcast(const void* team, void* dest, const void* source, size_t bytes, int root,
                        uint64_t ticket) {
  await_predecessor();
  broadcast("broadcast_on_stream", Scope::Workgroup, team, dest, source, bytes, UNTYPED, root);
  leave_ticket(team, ticket);
}

KERNEL stream_send_blocks(const void* team, void* dest, const void* source, size_t bytes, bool is_all_to_all,
                         uint64_t ticket) {
  await_predecessor();
  send_blocks(is_all_to_all ? "alltoall_on_stream" : "all_gather_on_stream", Scope::Workgroup, team, dest, source, bytes,
              UNTYPED, is_all_to_all);
  leave_ticket(team, ticket);
}

KERNEL stream_reduce(const void* handle, void* dest, const void* source, size_t count, NumberKind kind,
                     ReduceOp op, uint64_t ticket) {
  const char* const call = "reduce_on_stream";
#if defined(ALL_MAPPED)
  // Without the checks and the routes for a network it spills no register, and is a tenth quicker.
  const Team team = team_of(call, handle);
  const size_t bytes = count * width_of(kind);
  const Signature signature = reduction(dest, source, bytes, kind, op, false);
  const Share share = own_share(team, dest, source, bytes);
  await_predecessor();
  OXSHMEM_TRACED(call, Scope::Workgroup, Activity::Collective, bytes);
  begin(Scope::Workgroup, team, signature);
  combine_mapped(lanes(Scope::Workgroup), team, share, kind, op);
  finish(Scope::Workgroup, team);
#else
  await_predecessor();
  reduce(call, Scope::Workgroup, handle, dest, source, count, kind, op, false);
#endif
  leave_ticket(handle, ticket);
}

// This PE's share of an all-reduce, by a whole grid, between two barriers.
KERNEL stream_reduce_share(const void* handle, void* dest, const void* source, size_t count,
                           NumberKind kind, ReduceOp op) {
  await_predecessor();
  const Team team = team_of(CALL, handle);
  const Lanes grid{blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x};
  combine_mapped(grid, team, own_share(team, dest, source, count * width_of(kind)), kind, op);
}
