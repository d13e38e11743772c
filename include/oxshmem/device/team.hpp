// Teams and the context pool, as kernels see them.
#pragma once

#include <oxshmem/device/rma.hpp>

namespace oxshmem::device {

// The PE of `rank` in the team that has this `shape` and `area`.
OXSHMEM_DEVICE int pe_of(TeamShape shape, const TeamArea* area, int rank) {
  return __builtin_expect(shape.stride != 0, 1) ? shape.start + rank * shape.stride : area->listed.pes[rank];
}

// A team that this PE is in, and the call that uses it.
//
// A stream's collective is a workgroup on each of `channels` channels. Each works on its own slice
// of the data, and syncs with the members' workgroups on the same channel. A kernel's call has one.
struct Team : TeamInfo {
  const char* call;
  TeamArea* area;
  unsigned channel, channels;
  // The members' peer offsets, `offsets_step` entries apart, if there are few.
  const int64_t* offsets;
  int offsets_step;

  // The rank `steps` after this PE's, wrapping around. `steps` is at most the size.
  OXSHMEM_DEVICE int after(int steps) const {
    const int rank = shape.rank + steps;
    return rank < shape.size ? rank : rank - shape.size;
  }

  // `rank`'s copy of a place, reached through the collectives' context.
  OXSHMEM_DEVICE transport::Remote on(int rank, const void* own) const {
    return {COLLECTIVE_CONTEXT, pe_of(shape, area, rank), own};
  }

  // Whether loads and stores reach every member.
  OXSHMEM_DEVICE bool is_mapped() const { return __builtin_expect(placement.nodes == 1, 1); }

  // The address of `rank`'s copy of a place, if they do. A check maps no PE, so its team is this one.
  template <class T>
  OXSHMEM_DEVICE T* address(int rank, const void* own) const {
    return static_cast<T*>(OXSHMEM_IS_PROBED() ? const_cast<void*>(own) : transport::mapped(on(rank, own)));
  }

  // Loops over a team of up to `FEW` members are unrolled.
  static constexpr int FEW = int(SYNC_PEERS) + 1;

  // Whether the members are mapped and few, so that each reports to all others in one step.
  OXSHMEM_DEVICE bool is_few() const { return __builtin_expect(placement.nodes == 1 && placement.sync_steps <= 1, 1); }

  // The bytes from an address of this PE's to the same place on `rank`, in a team of few.
  OXSHMEM_DEVICE int64_t offset_of(int rank) const { return OXSHMEM_IS_PROBED() ? 0 : offsets[rank * offsets_step]; }

  // The size of a block for each member. It saturates, with no division.
  OXSHMEM_DEVICE size_t for_all(size_t bytes) const { return bytes >> 47 ? ~size_t(0) : bytes * unsigned(shape.size); }
};

// The ranks of a team of few, in a loop that unrolls to `width` steps with no branch between them.
template <int width>
struct Ranks {
  int size;

  // Calls `work(index, rank)`. On a GPU the last rank repeats, with a higher index, to fill the width.
  template <class Work>
  OXSHMEM_DEVICE void each(Work work) const {
#if defined(OXSHMEM_CPU)
    for (int rank = 0; rank < size; ++rank) work(rank, rank);
#else
    OXSHMEM_UNROLL(8)
    for (int index = 0; index < width; ++index) work(index, has(index) ? index : size - 1);
#endif
  }

  OXSHMEM_DEVICE bool has(int index) const {
#if defined(OXSHMEM_CPU)
    return index < size;
#else
    return index == 0 || (width > 2 && index <= width / 2) || index < size;
#endif
  }
};

// Makes `CALL` with `ranks` as the narrowest `Ranks` that holds `SIZE`. NVRTC refuses a generic lambda.
#define OXSHMEM_WITH_WIDTH(WIDTH, SIZE, CALL) { const ::oxshmem::device::Ranks<WIDTH> ranks{SIZE}; CALL; }
#if defined(OXSHMEM_CPU)
#define OXSHMEM_WITH_RANKS(SIZE, CALL) do OXSHMEM_WITH_WIDTH(Team::FEW, SIZE, CALL) while (false)
#else
#define OXSHMEM_WITH_RANKS(SIZE, CALL)                             \
  do {                                                             \
    if ((SIZE) <= 2) OXSHMEM_WITH_WIDTH(2, SIZE, CALL)             \
    else if ((SIZE) <= 4) OXSHMEM_WITH_WIDTH(4, SIZE, CALL)        \
    else OXSHMEM_WITH_WIDTH(Team::FEW, SIZE, CALL)                 \
  } while (false)
#endif

// This thread's place among those of all the channels.
OXSHMEM_DEVICE Lanes all_lanes(Scope scope, const Team& team) {
  return {team.channel * lanes(scope).size + lanes(scope).rank, team.channels * lanes(scope).size};
}

// A function that is out of line is given these few words, and loads the rest again.
OXSHMEM_DEVICE Team team_in(const char* call, TeamArea* area, unsigned channel = 0, unsigned channels = 1) {
  const TeamShape shape = area->info.shape;
  const int64_t* const offsets = shape.stride != 0 ? state().peer_offsets + shape.start : area->listed.peer_offsets;
  return {area->info, call, area, channel, channels, offsets, shape.stride != 0 ? shape.stride : 1};
}

// `handle` is not null. WORLD costs no load from global memory, nor does SHARED in all but the largest jobs.
OXSHMEM_DEVICE Team team_of(const char* call, const void* handle) {
  const uint32_t slot = uint32_t(uintptr_t(handle) % (1u << TEAM_SLOT_BITS)) - 1;
  require(slot < state().team_slots, call, "the team handle", (long long)uintptr_t(handle),
          " names no team: pass one that a split gave");
  if (slot > SHARED_SLOT) return team_in(call, state().teams + slot);
  const TeamInfo& info = state().predefined_teams[slot];
  if (slot == WORLD_SLOT) return {info, call, state().teams + slot, 0, 1, state().inline_peer_offsets, 1};
  const int64_t* const offsets = state().n_pes <= int(INLINE_PES) ? state().inline_peer_offsets : state().peer_offsets;
  return {info, call, state().teams + slot, 0, 1, offsets + info.shape.start, info.shape.stride};
}

OXSHMEM_DEVICE TeamShape shape_of(const char* call, const void* handle) {
  return handle ? team_of(call, handle).shape : TeamShape{0, 1, -1, -1};
}

OXSHMEM_DEVICE TeamShape job_shape(const char* call) {
  require_init(call);
  return {0, 1, state().n_pes, state().my_pe};
}

OXSHMEM_DEVICE ContextHandle* array_context(const char* call, size_t index) {
  require(index < state().contexts, call, "there is no entry", (long long)index,
          ": raise ROCSHMEM_MAX_NUM_CONTEXTS");
  return state().context_array + index;
}

// Called by a whole workgroup. It gives an id of the pool, or INVALID_CONTEXT if all are taken.
OXSHMEM_DEVICE uint32_t take_context(const char* call) {
  require_init(call);
  uint32_t id = INVALID_CONTEXT;
  if (is_leader(Scope::Workgroup)) {
    // Workgroups start their search apart, so each usually gets the first that it tries.
    const unsigned home = workgroup_number();
    for (unsigned tried = 0; tried < state().contexts && id == INVALID_CONTEXT; ++tried) {
      const unsigned index = (home + tried) % state().contexts;
      // Pairs with the quiet in `release_context`.
      if (shim::update<shim::Order::Acquire>(state().context_taken + index, 4, AtomicOp::Swap, 1) == 0) {
        id = state().first_pooled_context + index;
      }
    }
    // The caller may retry until another workgroup releases one.
    if (id == INVALID_CONTEXT) shim::relax();
  }
  return uint32_t(from_leader(Scope::Workgroup, id));
}

// Called by a whole workgroup, whose threads may share `context`. It says whether it succeeded.
OXSHMEM_DEVICE bool create_context(const char* call, const void* handle, ContextHandle* context) {
  const TeamShape team = shape_of(call, handle);
  const uint32_t id = handle ? take_context(call) : INVALID_CONTEXT;
  const bool made = id != INVALID_CONTEXT;
  *context = made ? ContextHandle{id, team.start, team.stride, uint32_t(team.size)}
                  : ContextHandle{id, 0, 1, 0};
  group_sync(Scope::Workgroup);
  return made;
}

// Called by a whole workgroup. It completes the context's operations. Any id from outside the
// pool, such as the default or the invalid one, is not released.
OXSHMEM_DEVICE void release_context(uint32_t id) {
  group_sync(Scope::Workgroup);
  if (is_leader(Scope::Workgroup) && id != INVALID_CONTEXT) {
    transport::quiet(id, transport::ALL_PES);
    const uint32_t index = id - state().first_pooled_context;
    if (index < state().contexts) {
      shim::store<shim::Order::Relaxed>(state().context_taken + index, 4, 0);
    }
  }
  group_sync(Scope::Workgroup);
}

}  // namespace oxshmem::device
