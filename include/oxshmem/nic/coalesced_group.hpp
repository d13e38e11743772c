// Coalesced groups: the lanes of one wave that make the same request at once, and share its cost.
#pragma once

#include <oxshmem/device/group.hpp>

namespace oxshmem::device::nic {

#if defined(OXSHMEM_CUDA) || defined(OXSHMEM_HIP)

// Each takes a set of lanes that all make the call.
#if defined(OXSHMEM_CUDA)
using LaneSet = unsigned;
OXSHMEM_DEVICE LaneSet lanes_here() { return __activemask(); }
OXSHMEM_DEVICE unsigned count_of(LaneSet set) { return unsigned(__popc(set)); }
OXSHMEM_DEVICE unsigned rank_in(LaneSet set) {
  unsigned lower;
  asm("mov.u32 %0, %%lanemask_lt;" : "=r"(lower));
  return count_of(set & lower);
}
OXSHMEM_DEVICE uint32_t from_first(LaneSet set, LaneSet among, uint32_t value) {
  return __shfl_sync(set, value, __ffs(int(among)) - 1);
}
OXSHMEM_DEVICE void sync_lanes(LaneSet set) { __syncwarp(set); }
#else
using LaneSet = uint64_t;
OXSHMEM_DEVICE unsigned count_of(LaneSet set) { return unsigned(__builtin_popcountll(set)); }
OXSHMEM_DEVICE unsigned rank_in(LaneSet set) {
  return __builtin_amdgcn_mbcnt_hi(unsigned(set >> 32), __builtin_amdgcn_mbcnt_lo(unsigned(set), 0));
}
OXSHMEM_DEVICE LaneSet those_of(LaneSet, bool holds) {
  constexpr int NOT_EQUAL = 33;
  return __builtin_amdgcn_uicmp(unsigned(holds), 0, NOT_EQUAL);
}
OXSHMEM_DEVICE LaneSet lanes_here() { return those_of(0, true); }
OXSHMEM_DEVICE uint32_t from_first(LaneSet, LaneSet among, uint32_t value) {
  return uint32_t(__builtin_amdgcn_readlane(int(value), __builtin_ctzll(among)));
}
OXSHMEM_DEVICE void sync_lanes(LaneSet) { group_sync(Scope::Wave); }
#endif

struct CoalescedGroup {
  LaneSet members;
  unsigned rank, size;

  // Each member's earlier accesses then count as every other's.
  OXSHMEM_DEVICE void sync() const { sync_lanes(members); }

  OXSHMEM_DEVICE uint64_t from_leader(uint64_t value) const {
    return uint64_t(from_first(members, members, uint32_t(value >> 32))) << 32 |
           from_first(members, members, uint32_t(value));
  }
};

// Calls `body` once in each lane, in groups of at most `most` whose keys are equal.
template <class Body>
OXSHMEM_DEVICE void in_coalesced_groups(uint32_t key, unsigned most, Body body) {
  const LaneSet here = lanes_here();
#if defined(OXSHMEM_CUDA)
  // Lanes are scheduled independently, so all groups go at once. They must: a lane that waits to
  // shuffle with the whole set, while a group spins and syncs under its own mask, hangs or wakes early.
  const unsigned place = rank_in(__match_any_sync(here, key));
  const LaneSet members = __match_any_sync(here, uint64_t(place / most) << 32 | key);
  body(CoalescedGroup{members, place % most, count_of(members)});
#else
  // One group is done before the next begins, so a wave that runs in lockstep never waits for itself.
  bool is_waiting = true;
  OXSHMEM_UNROLL(1)
  for (LaneSet left = here; left != 0;) {
    const bool is_alike = (key == from_first(here, left, key)) & is_waiting;
    const unsigned rank = rank_in(those_of(here, is_alike));
    const bool joins = is_alike && rank < most;
    const LaneSet members = those_of(here, joins);
    if (joins) body(CoalescedGroup{members, rank, count_of(members)});
    is_waiting &= !joins;
    left &= ~members;
  }
#endif
}

#else  // The CPU device's lanes run one at a time, so none arrives with another.

struct CoalescedGroup {
  static constexpr unsigned rank = 0, size = 1;
  void sync() const {}
  uint64_t from_leader(uint64_t value) const { return value; }
};

template <class Body>
void in_coalesced_groups(uint32_t, unsigned, Body body) {
  body(CoalescedGroup());
}

#endif

}  // namespace oxshmem::device::nic
