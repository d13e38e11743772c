// The staged algorithm for an all-to-all whose sizes only each pair of members knows.
//
// Every workgroup has its share of every block, and moves a piece of each between two syncs. Its report
// says whether it has more to send, and it goes on until no member has.
#pragma once

#include <oxshmem/device/staged.hpp>

namespace oxshmem::device::staged {

// One side of an exchange. `pull.rs` has it too.
struct Side {
  const char* starts[Team::FEW];
  size_t bytes[Team::FEW];
  // The largest size; and all the addresses, and all the sizes, joined by "or".
  size_t longest, start_bits, size_bits;
};

// The workgroup's shared memory, with an entry for each rank.
struct Scratch {
  const char *own[Team::FEW], *theirs[Team::FEW];
  unsigned lengths[Team::FEW];
  bool has_more[Team::FEW];
};

// The pieces of the program's blocks.
struct Pieces {
  const char* const* of;
  size_t start_bits;
  static constexpr bool IS_STAGED = false;

  OXSHMEM_DEVICE const char* operator[](int rank) const { return of[rank]; }
  OXSHMEM_DEVICE size_t bits() const { return start_bits; }
};

struct UnevenLengths {
  const unsigned* of;
  int most;
  bool is_ragged;

  OXSHMEM_DEVICE unsigned operator[](int rank) const { return of[rank]; }
  OXSHMEM_DEVICE bool has_tails() const { return is_ragged; }
};

OXSHMEM_OUT_OF_LINE void refuse_sizes(const char* call, int rank, unsigned long long sent, unsigned long long expected) {
  OXSHMEM_FAIL(call, "rank %d sends %llu bytes where this PE expects %llu: give both ends the same size", rank, sent, expected);
}

// A workgroup's part of a call.
OXSHMEM_DEVICE void exchange(Scope scope, const Team& team, Signature signature, const Plan& plan, const Side& sent,
                             const Side& received, Scratch& scratch) {
  const int size = team.shape.size, me = team.shape.rank;
  const Channel channel{team, plan};
  const auto piece_of = [&](const Side& side, int rank, size_t done) {
    const Range share = slice(team, {0, side.bytes[rank]});
    const size_t left = share.bytes > done ? share.bytes - done : 0;
    scratch.lengths[rank] = unsigned(left < plan.each ? left : plan.each);
    return side.starts[rank] + share.start + done;
  };
  // No workgroup has more of any block than the first has of the longest.
  const auto most_left = [&](const Side& side, size_t done) {
    const size_t share = Range{0, side.longest}.part(0, team.channels).bytes;
    return share > done ? share - done : 0;
  };
  const auto lengths_of = [&](const Side& side, size_t done) {
    const size_t left = most_left(side, done);
    return UnevenLengths{scratch.lengths, int(left < plan.each ? left : plan.each), side.size_bits % sizeof(Vector) != 0};
  };

  claim(scope, team);
  uint32_t number = last_sync(team.area, team.channel);
  uint64_t* const sizes = channel.words(number + 1);
  bool goes_on = true;
  OXSHMEM_UNROLL(1)
  for (size_t done = 0; goes_on; done += plan.each) {
    const bool compares = done == 0 && team.channel == 0;
    const Strided slots{channel.bank(++number), plan.each};
    OXSHMEM_UNROLL(1)
    for (int rank = int(lanes(scope).rank); rank < size; rank += int(lanes(scope).size)) {
      scratch.own[rank] = piece_of(sent, rank, done);
      if (rank == me) scratch.lengths[rank] = 0;
      if (compares) shim::write<uint64_t>(sizes + rank, sent.bytes[rank]);
    }
    group_sync(scope);
    copy_parts(scope, size, slots, Pieces{scratch.own, sent.start_bits}, lengths_of(sent, done));
    const Report report{number, done == 0 ? Step::First : Step::Later, signature};
    sync_channel(scope, team, report, Shows::OwnHeap, most_left(sent, done) > plan.each, [&](int rank, bool has_more) {
      const uint64_t theirs = compares ? shim::read(reinterpret_cast<const uint64_t*>(channel.on(rank, sizes + me))) : 0;
      if (compares && theirs != received.bytes[rank]) refuse_sizes(team.call, rank, theirs, received.bytes[rank]);
      // This PE's own block is not staged.
      scratch.theirs[rank] = rank == me ? scratch.own[me] : channel.on(rank, slots[me]);
      scratch.own[rank] = piece_of(received, rank, done);
      scratch.has_more[rank] = has_more;
    });
    const Pieces dests{scratch.own, received.start_bits | uintptr_t(sent.starts[me])};
    copy_parts(scope, size, dests, Listed{scratch.theirs}, lengths_of(received, done));
    goes_on = false;
    OXSHMEM_UNROLL(1)
    for (int rank = 0; rank < size; ++rank) goes_on |= scratch.has_more[rank];
    group_sync(scope);
  }
  if (is_leader(scope)) count_sync(team.area, team.channel, number);
}

}  // namespace oxshmem::device::staged
