// How every call begins: each rank sends each other a header and then a flag, and waits for theirs.
//
// Calls are numbered on the device, so a graph can replay them. A rank sends call n only once it has
// received call n - 2. All ranks had sent that, and so had received call n - 4. So the slot of call n - 4
// is free everywhere, and nothing is ever acknowledged or cleared.
//
// All ranks see all headers, so all fail at the same call. They then skip every call until a reset.
#pragma once

#include "lanes.hpp"

namespace oxshmem::moe {

// Whether the group spans nodes. One that does not has no code for the network.
constexpr bool HAS_NETWORK = MOE_HAS_NETWORK;
constexpr int NOBODY = 0x7fffffff;

OXSHMEM_DEVICE bool is_local(const View& view, int rank) { return !HAS_NETWORK || view.peers[rank].is_local; }
OXSHMEM_DEVICE bool is_masked(const View& view, int rank) { return view.mask && rank != view.rank && view.mask[rank]; }

// The same place on another rank of this node.
template <class T>
OXSHMEM_DEVICE T* on_rank(const View& view, T* own, int rank) {
  return reinterpret_cast<T*>(uintptr_t(own) + view.peers[rank].offset);
}

// Something for `rank`'s copy of `place`. It is written there at once, or else to `staging` and then put.
template <class T>
struct Message {
  T *place, *staging;
  int rank;

  OXSHMEM_DEVICE T* data(const View& view) const { return is_local(view, rank) ? on_rank(view, place, rank) : staging; }

  // One thread calls it, once the message is written.
  OXSHMEM_DEVICE void send(const View& view, size_t count) const {
    if (!is_local(view, rank)) rocshmem_putmem_nbi(place, staging, count * sizeof(T), view.peers[rank].pe);
  }
};

// Sets `pe`'s copy of a flag, after all that this workgroup has written there before its last sync.
OXSHMEM_DEVICE void raise(uint64_t* flag, uint64_t value, int pe) {
  rocshmem_fence(pe);
  rocshmem_uint64_p(flag, value, pe);
}

// Waits for `rank`'s flag, or masks that rank and gives false. With a mask, only one workgroup may wait.
OXSHMEM_DEVICE bool await_or_mask(const View& view, int rank, uint64_t* flag, uint64_t value) {
  if (!view.mask || rank == view.rank) {
    rocshmem_uint64_wait_until(flag, ROCSHMEM_CMP_GE, value);
    return true;
  }
  const uint64_t start = device::ticks();
  while (!view.mask[rank] && !rocshmem_uint64_test(flag, ROCSHMEM_CMP_GE, value)) {
    if (device::ticks() - start > view.patience) view.mask[rank] = 1;
  }
  return !view.mask[rank];
}

// One thread tells the host. Only the first failure since a reset counts.
OXSHMEM_DEVICE void report(const View& view, int rank, const Header& theirs, const Header& mine, bool is_local) {
  Fault& fault = *view.fault;
  const uint64_t stamp = *view.resets + 1;
  if (shim::load<shim::Order::Relaxed>(&fault.stamp, 8) == stamp) return;
  fault.rank = rank, fault.is_local = is_local, fault.theirs = theirs, fault.mine = mine;
  // Pairs with the host's acquire.
  shim::store<shim::Order::Release>(&fault.stamp, 8, stamp);
#if !defined(OXSHMEM_CPU)
  using namespace device;
  OXSHMEM_PRINT("oxshmem: a MoE call has failed on rank %d: its buffer's next call says why\n", view.rank);
#endif
}

// What a workgroup learns from the headers. It lies in shared memory.
struct Outcome {
  int culprit, most_tokens;
};

// One call, as each thread of its kernel has it.
struct Exchange {
  const Call& call;
  const View& view;
  uint64_t number;
  bool is_skipped;
  // The number of the call that made this one's handle or plan.
  int origin;

  OXSHMEM_DEVICE explicit Exchange(const Call& call, int origin = 0)
      : call(call),
        view(call.view),
        number(call.phases & SEND ? view.counters->sent + 1 : view.counters->pending[call.lane]),
        is_skipped(view.counters->has_failed),
        origin(origin) {}

  OXSHMEM_DEVICE int slot() const { return int(number % SLOTS); }
  OXSHMEM_DEVICE Header* headers() const { return view.headers + slot() * view.ranks; }
  OXSHMEM_DEVICE int tokens_of(int rank) const { return is_masked(view, rank) ? 0 : headers()[rank].tokens; }

  OXSHMEM_DEVICE Header own_header() const {
    Header header = call.header;
    header.terms[ORIGIN_TERM] = origin;
    return header;
  }

  // One thread sends `rank` its header.
  OXSHMEM_DEVICE void announce(int rank, Status status = Status::Fine, int64_t value = 0) const {
    if (is_masked(view, rank)) return;
    Header header = own_header();
    if (status != Status::Fine) header.status = status, header.value = value;
    if (const int64_t expert = view.counters->bad_expert) header.status = Status::NoSuchExpert, header.value = expert;
    const Message<Header> message{headers() + view.rank, headers() + SLOTS * view.ranks + rank, rank};
    *message.data(view) = header;
    message.send(view, 1);
  }

  // Every workgroup calls it when it has sent its part. The last one raises the flags.
  OXSHMEM_DEVICE void finish_sending() const {
    Counters& counters = *view.counters;
    int pe = lane() < view.ranks && wave() == 0 ? view.peers[lane()].pe : 0;
    sync();
    if (wave() != 0) return;
    int is_last = 0;
    if (lane() == 0) {
      // Pairs with the last workgroup's acquire, whose own fence then covers all stores. The memory model
      // does not promise that it covers another workgroup's puts too.
      HAS_NETWORK ? rocshmem_fence() : shim::fence_within_gpu<shim::Order::Release>();
      is_last =
          shim::update<shim::Order::Acquire>(&counters.arrived, 8, AtomicOp::Add, 1) + 1 == unsigned(workgroups());
    }
    if (!device::from_leader(Scope::Wave, is_last)) return;
    if (lane() == 0) counters.arrived = 0, counters.sent = counters.pending[call.lane] = number;
    MOE_BY_LANES(rank, view.ranks) {
      if (rank != lane()) pe = view.peers[rank].pe;
      if (!is_masked(view, rank)) raise(view.flags + view.rank, number, pe);
    }
  }

  // The workgroup waits for all ranks' flags, unless an earlier kernel has.
  OXSHMEM_DEVICE void await(Outcome& outcome, int64_t* costs = nullptr) const {
    if (thread() == 0) outcome = {NOBODY, 0};
    if (call.phases & WAIT) {
      const bool is_timed = costs && workgroup() == 0;
      const uint64_t start = is_timed ? device::ticks() : 0;
      MOE_BY_THREADS(rank, view.ranks) {
        await_or_mask(view, rank, view.flags + rank, number);
        if (is_timed) costs[rank] += int64_t(device::ticks() - start);
      }
    }
    sync();
  }

  // Reads the headers. `outcome` is whole after the next sync.
  OXSHMEM_DEVICE void inspect(Outcome& outcome) const {
    const Header mine = own_header();
    MOE_BY_THREADS(rank, view.ranks) {
      if (is_masked(view, rank)) continue;
      const Header theirs = headers()[rank];
      int difference = 0;
      OXSHMEM_UNROLL(12)
      for (size_t i = 0; i < TERMS; ++i) difference |= theirs.terms[i] ^ mine.terms[i];
      // A rank that knows its own mistake explains any difference.
      if (theirs.status != Status::Fine) shared_min(outcome.culprit, rank);
      if (difference != 0) shared_min(outcome.culprit, view.ranks + rank);
      shared_max(outcome.most_tokens, theirs.tokens);
    }
  }

  OXSHMEM_DEVICE bool has_failed(const Outcome& outcome) const {
    if (__builtin_expect(outcome.culprit == NOBODY, 1)) return false;
    if (workgroup() == 0 && thread() == 0) {
      const int rank = outcome.culprit % view.ranks;
      view.counters->has_failed = 1;
      report(view, rank, headers()[rank], own_header(), false);
    }
    return true;
  }

  // The three above, for a caller with nothing to do between them.
  OXSHMEM_DEVICE bool agrees(Outcome& outcome, int64_t* costs = nullptr) const {
    await(outcome, costs);
    inspect(outcome);
    sync();
    return !has_failed(outcome);
  }

  // All of the above, for a call that sends only headers before it goes on.
  OXSHMEM_DEVICE bool opens(Outcome& outcome, Status status = Status::Fine, int64_t value = 0) const {
    if (is_skipped) return false;
    MOE_BY_THREADS(rank, workgroup() == 0 ? view.ranks : 0) announce(rank, status, value);
    finish_sending();
    return agrees(outcome);
  }

  // Completes this rank's puts, so that their sources can be written again.
  OXSHMEM_DEVICE void complete_puts() const {
    if (HAS_NETWORK && workgroup() == 0 && thread() == 0) rocshmem_quiet();
  }
};

}  // namespace oxshmem::moe
