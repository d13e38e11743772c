// Sync and barrier in kernels: the host's algorithm, on counters of their own in the team's area.
//
// In each round a PE reports to up to seven others and waits for as many reports. Reports are added
// to a counter that never resets, since adds may land in any order and stores may not.
#pragma once

#include <oxshmem/device/team.hpp>
#include <oxshmem/device/wait.hpp>

namespace oxshmem::device {

// Completes the operations of the context `complete`, unless that is INVALID_CONTEXT, and then
// waits for all members. They see the group's earlier stores.
OXSHMEM_DEVICE void sync(Scope scope, const Team& team, uint32_t complete = INVALID_CONTEXT) {
  meet(scope);
  if (leads(scope)) {
    if (complete != INVALID_CONTEXT) {
      transport::quiet_and_fence(complete);
    } else {
      transport::fence(COLLECTIVE_CONTEXT, transport::ALL_PES);
    }
    const int size = team.shape.size;
    uint64_t syncs = 0;
    OXSHMEM_UNROLL(1)
    for (int round = 0, distance = 1; distance < size; ++round, distance *= int(SYNC_RADIX)) {
      // Passes on the stores that this thread learnt of in earlier rounds.
      if (round > 0) transport::fence(COLLECTIVE_CONTEXT, transport::ALL_PES);
      const uint64_t* const counter = &team.area->arrivals[round].word;
      unsigned peers = 0;
      OXSHMEM_UNROLL(1)
      for (int steps = distance; steps < size && peers < SYNC_RADIX - 1; steps += distance, ++peers) {
        transport::post_atomic(team.on(team.after(steps), counter), 8, AtomicOp::Add, 1);
      }
      // Counted here, where the load overlaps the reports' flight.
      if (round == 0) shim::write(&team.area->syncs.word, syncs = shim::read(&team.area->syncs.word) + 1);
      await(team.call, counter, NumberKind::U64, Compare::Ge, syncs * peers);
    }
  }
  meet(scope);
}

// With the invalid team it returns at once.
OXSHMEM_DEVICE void sync(const char* call, Scope scope, const void* handle, uint32_t complete) {
  if (!handle) return;
  tally(scope, Activity::Sync);
  OXSHMEM_TRACED(call, scope, Activity::Sync);
  const Team team = team_of(call, handle);
  OXSHMEM_MEETING(probe::Meeting::Sync, 0, 0, complete);
  sync(scope, team, complete);
}

}  // namespace oxshmem::device
