// The CPU device's branch of the coalesced groups' primitives, which a test inserts into oxshmem/nic/coalesced_group.hpp.
#if defined(OXSHMEM_CPU)
// A lane may now be waiting for one of its own wave.
#define stall relax
using LaneSet = uint64_t;
inline LaneSet lanes_here() { return __activemask(); }
inline unsigned count_of(LaneSet set) { return unsigned(__builtin_popcountll(set)); }
inline unsigned rank_in(LaneSet set) { return count_of(set & ((LaneSet(1) << __lane_id()) - 1)); }
inline LaneSet those_of(LaneSet set, bool holds) { return __ballot_sync(set, holds); }
inline uint32_t from_first(LaneSet set, LaneSet among, uint32_t value) {
  return __shfl_sync(set, value, unsigned(__builtin_ctzll(among)));
}
inline void sync_lanes(LaneSet set) { __syncwarp(set); }
