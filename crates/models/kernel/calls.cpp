// The device headers' calls, for models to make. Each of loom's threads is one lane.
#define OXSHMEM_KERNELS_ONLY
#define OXSHMEM_LINKED_UNIT
#define OXSHMEM_GDA
#include <oxshmem/platform.hpp>

// Loom's threads share one of the system's, so what is a lane's own cannot be thread_local.
extern "C" {
__attribute__((const)) uint3 model_lane();
__attribute__((const)) uint3 model_lanes();
__attribute__((const)) uint3 model_workgroup();
__attribute__((const)) uint3 model_workgroups();
__attribute__((const)) size_t model_radix();
__attribute__((const)) oxshmem::KernelState* model_state();
void model_syncthreads();
}
#define threadIdx model_lane()
#define blockDim model_lanes()
#define blockIdx model_workgroup()
#define gridDim model_workgroups()
#define SYNC_RADIX model_radix()
#define oxshmem_state *model_state()
#define __syncthreads model_syncthreads
#undef OXSHMEM_UNROLL
#define OXSHMEM_UNROLL(N)

// For the switches that build.rs sets.
#define WEAKENED ::oxshmem::shim::model_is_weakened({})
inline void no_fence(uint32_t, int) {}

#include <kernels.hip>
#undef CALL

namespace {

constexpr Scope GROUP = Scope::Workgroup;
constexpr char CALL[] = "a model's call";

ContextHandle handle(uint32_t context) { return {context, 0, 1, ~0u}; }
const void* team_in(uint32_t slot) { return reinterpret_cast<const void*>(uintptr_t(slot) + 1); }

}  // namespace

extern "C" {

void kernel_put(uint32_t context, void* dest, const void* source, size_t bytes, int pe, Completion how) {
  put(CALL, GROUP, handle(context), dest, source, bytes, pe, how);
}

void kernel_put_signal(uint32_t context, void* dest, const void* source, size_t bytes,
                       uint64_t* signal, SignalOp op, int pe, Completion how) {
  put_signal(CALL, GROUP, handle(context), dest, source, bytes, signal, 1, int(op), pe, how);
}

void kernel_get(uint32_t context, void* dest, const void* source, size_t bytes, int pe, Completion how) {
  get(CALL, GROUP, handle(context), dest, source, bytes, pe, how);
}

uint64_t kernel_atomic(uint32_t context, void* word, AtomicOp op, uint64_t operand, int pe, bool fetch) {
  if (fetch) return fetch_atomic(CALL, handle(context), word, 8, op, operand, 0, pe);
  post_atomic(CALL, handle(context), word, 8, op, operand, pe);
  return 0;
}

void kernel_fence(uint32_t context) { fence(CALL, handle(context), nullptr); }
void kernel_quiet(uint32_t context) { quiet(CALL, handle(context), nullptr); }

void kernel_wait(const void* word, uint64_t value) {
  wait_until(CALL, word, NumberKind::U64, int(Compare::Eq), value);
}

size_t kernel_wait_any(const void* words, size_t count, uint64_t value) {
  const WatchedWords watch{words, count, nullptr, int(Compare::Eq), NumberKind::U64, value, nullptr, nullptr};
  return watch_words(CALL, watch, Quorum::Any, true);
}

void kernel_sync(uint32_t slot, uint32_t complete) { sync(CALL, GROUP, team_in(slot), complete); }

void kernel_broadcast(void* dest, const void* source, size_t bytes, int root) {
  broadcast(CALL, GROUP, team_in(WORLD_SLOT), dest, source, bytes, UNTYPED, root);
}

void kernel_all_to_all(void* dest, const void* source, size_t bytes) {
  all_to_all(CALL, GROUP, team_in(WORLD_SLOT), dest, source, bytes, UNTYPED);
}

void kernel_collect(void* dest, const void* source, size_t bytes) {
  collect(CALL, GROUP, team_in(WORLD_SLOT), dest, source, bytes, UNTYPED);
}

void kernel_sum(void* dest, const void* source, size_t count) {
  reduce(CALL, GROUP, team_in(WORLD_SLOT), dest, source, count, NumberKind::U64, ReduceOp::Sum, false);
}

bool kernel_serve_copies(const CopyQueueState* queue) {
  return copy_queue::serve<copy_queue::Server::Wait>(*queue, copy_queue::OneLane(), true);
}

void kernel_sum_scatter(void* dest, const void* source, size_t count) {
  reduce(CALL, GROUP, team_in(WORLD_SLOT), dest, source, count, NumberKind::U64, ReduceOp::Sum, true);
}

// One workgroup of a stream's collective on WORLD, with the argument that `plan.rs` would give it.
void kernel_launch(CollectiveKind kind, Algorithm algorithm, char* dest, const char* source, size_t bytes, uint64_t ticket) {
  const bool combines = kind >= CollectiveKind::Reduce;
  const uint64_t detail = combines ? uint64_t(ReduceOp::Sum) << 8 | uint64_t(NumberKind::U64) : 0;
  const Call call{signature_of(kind, bytes, detail, dest, source), dest, source};
  Launch launch{state().predefined_teams[WORLD_SLOT], {}, state().teams + WORLD_SLOT, call, ticket, algorithm, true, false};
  for (int rank = 0; rank < Team::FEW; ++rank) launch.peer_offsets[rank] = state().peer_offsets[rank];
  if (algorithm == Algorithm::Direct) return combines ? stream_combine_directly(launch) : stream_move_directly(launch);
  combines ? stream_combine_by_shots(launch) : stream_move_by_shots(launch);
}

// A group's collective on WORLD, by a lone lane, in pieces of one vector for each member.
void kernel_staged(CollectiveKind kind, char* dest, const char* source, size_t bytes, char* staging, bool offers, bool has_shares) {
  const bool combines = kind >= CollectiveKind::Reduce;
  const uint64_t detail = combines ? uint64_t(ReduceOp::Sum) << 8 | uint64_t(NumberKind::U64) : 0;
  const Call call{signature_of(kind, bytes, detail), dest, source};
  const Team team = team_of(CALL, team_in(WORLD_SLOT));
  const staged::Plan plan{staging, team.shape.size * sizeof(Vector), sizeof(Vector), offers ? heap_offset(source) + 1 : 0, has_shares};
  uint64_t offered[Team::FEW];
  const char* places[Team::FEW];
  combines ? staged::run<true>(GROUP, team, call, plan, offered, places) : staged::run<false>(GROUP, team, call, plan, offered, places);
}

uint32_t kernel_take_context() { return take_context(CALL); }
void kernel_release_context(uint32_t context) { release_context(context); }
}
