// The kernels that carry no tokens.
#pragma once

#include "exchange.hpp"

namespace oxshmem::moe {

// Takes the place of a call that the host has refused, so that no other rank waits for ever.
__global__ __launch_bounds__(MOE_THREADS, 1) void refuse(const Call call) {
  const Exchange exchange(call);
  if (exchange.is_skipped) return;
  MOE_BY_THREADS(rank, call.view.ranks) exchange.announce(rank);
  exchange.finish_sending();
}

// It first completes the puts that a failed call has left.
OXSHMEM_DEVICE void barrier(const View& view, uint64_t number) {
  sync();
  if (thread() == 0) rocshmem_quiet();
  sync();
  MOE_BY_THREADS(rank, view.ranks) {
    if (!is_masked(view, rank)) raise(view.barriers + view.rank, number, view.peers[rank].pe);
  }
  MOE_BY_THREADS(rank, view.ranks) await_or_mask(view, rank, view.barriers + rank, number);
  sync();
}

// One workgroup. Ranks that have come to different calls all count from the first again.
__global__ __launch_bounds__(MOE_THREADS, 1) void reset(const Call call) {
  const View& view = call.view;
  const uint64_t passed = view.counters->barriers;
  barrier(view, passed + 1);
  MOE_BY_THREADS(rank, view.ranks) view.flags[rank] = 0;
  MOE_BY_THREADS(i, MAX_WORKGROUPS * view.ranks) view.steps[i] = 0;
  barrier(view, passed + 2);
  if (thread() != 0) return;
  *view.counters = {};
  view.counters->barriers = passed + 2;
  ++*view.resets;
}

}  // namespace oxshmem::moe
