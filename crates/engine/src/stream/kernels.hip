// The kernels behind stream calls. The host has checked their arguments.
// Compile with: -DALL_MAPPED
// Compile with: -DOXSHMEM_TRACE_KERNELS
#include <oxshmem/device/collective.hpp>
#include <oxshmem/device/predecessor.hpp>
#include <oxshmem/device/staged_exchange.hpp>

using namespace oxshmem;
using namespace oxshmem::device;

#define CALL "a call on a stream"
#if defined(ALL_MAPPED)
constexpr bool IS_ONE_NODE = true;
#else
constexpr bool IS_ONE_NODE = false;
#endif

// Clang gives a function the registers that its callers' bounds allow, and a kernel the most that any
// of its callees may need. So on AMD GPUs all kernels have the largest bound.
#if defined(OXSHMEM_HIP)
#define KERNEL(...) __global__ __launch_bounds__(1024) void
#else
#define KERNEL(...) __global__ __launch_bounds__(__VA_ARGS__) void
#endif

// The library's own context, so that a stream call completes nothing of the program's by accident.
__device__ inline ContextHandle own_context() { return {COLLECTIVE_CONTEXT, 0, 1, ~0u}; }

KERNEL(1024) stream_put(void* dest, const void* source, size_t bytes, int pe, uint64_t* signal,
                        uint64_t value, int op) {
  await_predecessor();
  if (signal) {
    put_signal(CALL, Scope::Workgroup, own_context(), dest, source, bytes, signal, value, op, pe,
               Completion::NonBlocking);
  } else {
    put(CALL, Scope::Workgroup, own_context(), dest, source, bytes, pe, Completion::NonBlocking);
  }
  // In a graph, before an early launch and under HIP, a kernel's end shows its stores only to this GPU.
  if (is_leader(Scope::Workgroup)) quiet(CALL, own_context(), &pe);
}

KERNEL(1024) stream_get(void* dest, const void* source, size_t bytes, int pe) {
  await_predecessor();
  get(CALL, Scope::Workgroup, own_context(), dest, source, bytes, pe, Completion::Blocking);
}

KERNEL(1024) stream_wait(const uint64_t* signal, int compare, uint64_t value) {
  await_predecessor();
  wait_until(CALL, signal, NumberKind::U64, compare, value);
}

// With no team, it only completes the context.
KERNEL(32) stream_sync(const void* team, uint32_t context) {
  await_predecessor();
  if (team) {
    sync(context == INVALID_CONTEXT ? "sync_on_stream" : "barrier_on_stream", Scope::Workgroup, team, context);
  } else if (context != INVALID_CONTEXT && is_leader(Scope::Workgroup)) {
    quiet(CALL, {context, 0, 1, ~0u}, nullptr);
  }
}

// By `CollectiveKind`. The names are those of `mismatch.rs` too.
static __device__ const char NAMES[][32] = {CALL, CALL, "broadcast_on_stream", "all_gather_on_stream", "alltoall_on_stream",
                                            "reduce_on_stream", "reduce_scatter_on_stream"};

// One of the two barriers around a collective's work. The first keeps that work from starting
// early, or its workgroups would hold the GPU while this PE waits.
KERNEL(32) stream_barrier(const void* team, Signature signature, bool is_first) {
  await_predecessor(!is_first);
  sync(Scope::Workgroup, team_of(NAMES[signature.kind], team), Step::First, INVALID_CONTEXT, signature,
       is_first ? grid::EARLIER_KERNELS : Shows::All);
}

// What `plan.rs` calls the same.
struct Launch {
  TeamInfo info;
  int64_t peer_offsets[Team::FEW];
  TeamArea* area;
  Call call;
  uint64_t ticket;
  Algorithm algorithm;
  bool syncs, lets_next_start;
};

// Has `work` do this workgroup's part of a call.
template <bool is_mapped, class Work>
OXSHMEM_DEVICE void collective(const Launch& launch, Work work) {
  constexpr Scope scope = Scope::Workgroup;
  const Call& call = launch.call;
  Team team{launch.info, NAMES[call.signature.kind], launch.area, blockIdx.x, gridDim.x, launch.peer_offsets, 1};
  // As a constant, it spares the kernel the code for a network.
  if (is_mapped) team.placement.nodes = 1;
  await_predecessor(launch.lets_next_start);
  OXSHMEM_TRACED(team.channel == 0 ? team.call : nullptr, scope, Activity::Collective, call.bytes());
  OXSHMEM_PROBE_COLLECTIVE(call.signature);
  OXSHMEM_PROBE_BUFFERS(call.dest, call.dest_bytes(team), call.source, call.source_bytes(team));
  work(scope, team, call);
}

// Lets the team's next collective begin on another stream. Only the last workgroup calls it.
__device__ inline void leave_ticket(const Launch& launch) {
  group_sync(Scope::Workgroup);
  if (launch.ticket == NO_TICKET || !is_leader(Scope::Workgroup)) return;
  shim::fence_within_gpu<shim::Order::Release>();
  shim::store<shim::Order::Relaxed>(&launch.area->finished.word, 8, launch.ticket);
}

template <bool combines>
OXSHMEM_DEVICE void by_shots(const Launch& launch) {
  bool is_last = false;
  collective<IS_ONE_NODE>(launch, [&](Scope scope, const Team& team, const Call& call) {
    shots::run<combines>(scope, team, call, launch.algorithm, false);
    is_last = launch.ticket != NO_TICKET && grid::is_last(scope, team);
  });
  if (is_last) leave_ticket(launch);
}

template <bool combines>
OXSHMEM_DEVICE void directly(const Launch& launch) {
  bool is_last = false;
  collective<true>(launch, [&](Scope scope, const Team& team, const Call& call) {
    is_last = direct::run_in_grid<combines>(scope, team, call, launch.syncs, launch.ticket != NO_TICKET);
  });
  if (is_last) leave_ticket(launch);
}

template <bool combines>
OXSHMEM_DEVICE void through_staging(const Launch& launch, const staged::Plan& plan) {
  __shared__ uint64_t offers[Team::FEW];
  __shared__ const char* places[Team::FEW];
  bool is_last = false;
  collective<true>(launch, [&](Scope scope, const Team& team, const Call& call) {
    staged::run<combines>(scope, team, call, plan, offers, places);
    is_last = launch.ticket != NO_TICKET && grid::is_last(scope, team);
  });
  if (is_last) leave_ticket(launch);
}

// Two workgroups of each fit on a compute unit. `plan.rs` has their sizes too.
KERNEL(256, 2) stream_move_by_shots(Launch launch) { by_shots<false>(launch); }
KERNEL(256, 2) stream_combine_by_shots(Launch launch) { by_shots<true>(launch); }
KERNEL(512, 2) stream_move_directly(Launch launch) { directly<false>(launch); }
KERNEL(512, 2) stream_combine_directly(Launch launch) { directly<true>(launch); }
KERNEL(512, 2) stream_move_staged(Launch launch, staged::Plan plan) { through_staging<false>(launch, plan); }
KERNEL(512, 2) stream_combine_staged(Launch launch, staged::Plan plan) { through_staging<true>(launch, plan); }

KERNEL(512, 2) stream_exchange_staged(Launch launch, staged::Plan plan, staged::Side sent, staged::Side received) {
  __shared__ staged::Scratch scratch;
  bool is_last = false;
  collective<true>(launch, [&](Scope scope, const Team& team, const Call& call) {
    staged::exchange(scope, team, call.signature, plan, sent, received, scratch);
    is_last = launch.ticket != NO_TICKET && grid::is_last(scope, team);
  });
  if (is_last) leave_ticket(launch);
}

// Each workgroup copies one of a block's `parts`.
KERNEL(512, 2) stream_copy_blocks(char* dest, size_t dest_stride, const char* source, size_t source_stride, size_t bytes,
                                  unsigned parts) {
  await_predecessor();
  const Range part = Range{0, bytes}.part(blockIdx.x % parts, parts);
  const size_t block = blockIdx.x / parts;
  staged::copy_part(Scope::Workgroup, dest + block * dest_stride + part.start, source + block * source_stride + part.start,
                    unsigned(part.bytes));
}

KERNEL(256, 2) stream_across_nodes(Launch launch) {
  if (IS_ONE_NODE) return;
  bool is_last = false;
  collective<false>(launch, [&](Scope scope, const Team& team, const Call& call) {
    run_across_nodes(scope, team, call, launch.algorithm);
    is_last = launch.ticket != NO_TICKET && grid::is_last(scope, team);
  });
  if (is_last) leave_ticket(launch);
}
