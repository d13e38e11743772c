// The kernels that carry no tokens.
#pragma once

#include "exchange.hpp"

namespace oxshmem::moe {

__global__ __launch_bounds__(MOE_THREADS, 1) void barrier(const Call call) {
  __shared__ Outcome outcome;
  const Exchange exchange(call);
  exchange.opens(outcome);
  exchange.complete_puts();
}

// One workgroup takes the place of a call that the host has refused, and of the next, which another rank may
// send and wait for first. Their slots are free once all ranks have sent the last call.
__global__ __launch_bounds__(MOE_THREADS, 1) void refuse(const Call call) {
  const View& view = call.view;
  Exchange exchange(call);
  if (exchange.is_skipped) return;
  MOE_BY_THREADS(rank, view.ranks) await_or_mask(view, rank, view.flags + rank, exchange.number - 1);
  for (int turn = 0; turn < 2; ++turn, ++exchange.number) {
    sync();
    MOE_BY_THREADS(rank, view.ranks) exchange.announce(rank);
    exchange.finish_sending();
  }
}

// One workgroup. Ranks that have come to different calls all count from the first again.
//
// A rank that was masked has missed resets, or left one half done, so two ranks share no count of them.
// Each waits instead for the echo of its own number, which shows that the other is here now.
__global__ __launch_bounds__(MOE_THREADS, 1) void reset(const Call call, int heals) {
  const View& view = call.view;
  if (view.counters->has_failed && !heals) return;
  const uint64_t number = view.counters->greetings + 1;
  Greeting& mine = view.greetings[view.rank];
  const auto each_rank = [&](auto step) {
    MOE_BY_THREADS(rank, view.ranks) {
      if (!is_masked(view, rank)) step(rank, view.greetings[rank], view.peers[rank].pe);
    }
  };
  // A failed call has left its puts incomplete.
  if (thread() == 0) rocshmem_quiet();
  sync();

  each_rank([&](int, Greeting&, int pe) { raise(&mine.hello, number, pe); });
  each_rank([&](int rank, Greeting& theirs, int pe) {
    if (await_or_mask(view, rank, &theirs.hello, theirs.answered + 1))
      raise(&mine.echo, rocshmem_signal_fetch(&theirs.hello), pe);
  });
  each_rank([&](int rank, Greeting& theirs, int pe) {
    if (!await_or_mask(view, rank, &theirs.echo, number)) return;
    // The first hello may have been of a reset that the other has given up.
    theirs.answered = rocshmem_signal_fetch(&theirs.hello);
    raise(&mine.echo, theirs.answered, pe);
    view.flags[rank] = 0;
    for (int i = 0; i < MAX_WORKGROUPS; ++i) view.steps[i * view.ranks + rank] = 0;
    raise(&mine.done, theirs.answered, pe);
  });
  each_rank([&](int rank, Greeting& theirs, int) { await_or_mask(view, rank, &theirs.done, number); });

  sync();
  if (thread() != 0) return;
  *view.counters = {};
  view.counters->greetings = number;
  ++*view.resets;
}

}  // namespace oxshmem::moe
