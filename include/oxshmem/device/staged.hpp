// The staged algorithm: a stream's large collective on buffers that need not be symmetric, for a team
// of few.
//
// Each workgroup takes pieces of the data, and syncs with the members' workgroups on its channel. It
// copies a piece into its own bank, from which they pull it. A broadcast or a long all-reduce pulls
// one share into the other bank, and then every member's share. A PE writes to no peer but for its
// reports, so no fence is at system scope.
//
// What is written before a sync lies in the bank of that sync's number. A member has read it by the
// time it reports in the next.
//
// A source that lies in the heap is not copied: its owner offers its place instead. Each member decides
// that for itself.
#pragma once

#include <oxshmem/device/direct.hpp>

namespace oxshmem::device::staged {

// What `pull.rs` calls the same.
struct Plan {
  // For each channel, a line of words, and then two banks.
  char* staging;
  size_t bank_bytes;
  // How much of each block, or share, a piece has.
  size_t each;
  // The source's heap offset plus one, or zero.
  uint64_t offer;
  // Whether it is a broadcast, or an all-reduce in two hops.
  bool has_shares;
};

// The staging of the workgroup's channel.
struct Channel {
  const Team& team;
  const Plan& plan;

  OXSHMEM_DEVICE char* start() const { return plan.staging + team.channel * (sizeof(Flag) + 2 * plan.bank_bytes); }
  OXSHMEM_DEVICE const char* bank(uint32_t sync) const { return start() + sizeof(Flag) + sync % 2 * plan.bank_bytes; }
  // A word for each rank, which alternate as the banks do.
  OXSHMEM_DEVICE uint64_t* words(uint32_t sync) const { return reinterpret_cast<uint64_t*>(start()) + sync % 2 * Team::FEW; }
  OXSHMEM_DEVICE const char* on(int rank, const void* own) const {
    return static_cast<const char*>(transport::peer_address(own, team.offset_of(rank)));
  }
};

// The bit of a report that carries a yes or no of its sender's.
constexpr uint64_t SAYS = uint64_t(1) << 63;

// The program's buffers pass through once, so they should be the first to leave the cache.
OXSHMEM_DEVICE Vector read_once(const Vector* at) {
#if defined(OXSHMEM_CUDA)
  Vector value;
  asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.word[0]), "=r"(value.word[1]), "=r"(value.word[2]), "=r"(value.word[3])
               : "l"(__cvta_generic_to_global(at)));
  return value;
#else
  return shim::read(at);
#endif
}

OXSHMEM_DEVICE void write_once(Vector* at, Vector value) {
#if defined(OXSHMEM_CUDA)
  asm volatile("st.global.cs.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(at)), "r"(value.word[0]),
               "r"(value.word[1]), "r"(value.word[2]), "r"(value.word[3]));
#else
  shim::write(at, value);
#endif
}

// `base` plus a `stride` for each rank.
struct Strided {
  const char* base;
  size_t stride;
  static constexpr bool IS_STAGED = false;

  OXSHMEM_DEVICE const char* operator[](int rank) const { return base + rank * stride; }
  OXSHMEM_DEVICE size_t bits() const { return uintptr_t(base) | stride; }
};

// An aligned address for each rank, in the workgroup's shared memory.
struct Listed {
  const char* const* of;
  static constexpr bool IS_STAGED = true;

  OXSHMEM_DEVICE const char* operator[](int rank) const { return of[rank]; }
  OXSHMEM_DEVICE size_t bits() const { return 0; }
};

// The lengths of a piece's parts. Those of the last piece of an array may be short or empty.
struct Lengths {
  int left, shrinks_by, most;
  // A rank whose part is left out, or -1.
  int except;

  OXSHMEM_DEVICE unsigned operator[](int rank) const {
    const int bytes = rank == except ? 0 : left - rank * shrinks_by;
    return unsigned(bytes < 0 ? 0 : bytes < most ? bytes : most);
  }

  OXSHMEM_DEVICE bool has_tails() const { return left % int(sizeof(Vector)) != 0; }
};

template <int width, class To, class From, class Sizes>
OXSHMEM_DEVICE void copy_vectors(Lanes lane, Ranks<width> ranks, To to, From from, Sizes lengths) {
  direct::in_batches<width, direct::IN_FLIGHT / width>(
      lane, unsigned(lengths.most) / sizeof(Vector), ranks.size,
      [&](int rank, unsigned at) {
        const Vector* const there = direct::as_vectors(from[rank]) + at;
        return at >= lengths[rank] / sizeof(Vector) ? Vector{} : From::IS_STAGED ? shim::read(there) : read_once(there);
      },
      [&](unsigned at, Vector(&held)[width]) {
        ranks.each([&](int index, int) {
          if (ranks.has(index) && at < lengths[index] / sizeof(Vector)) {
            Vector* const there = const_cast<Vector*>(direct::as_vectors(to[index])) + at;
            From::IS_STAGED ? write_once(there, held[index]) : shim::write(there, held[index]);
          }
        });
      });
}

OXSHMEM_OUT_OF_LINE void copy_part(Scope scope, const char* to, const char* from, unsigned bytes) {
  if (to != from) copy(scope, const_cast<char*>(to), from, bytes);
}

// Copies a part for each of `size` ranks.
template <class To, class From, class Sizes>
OXSHMEM_DEVICE void copy_parts(Scope scope, int size, To to, From from, Sizes lengths) {
  const Lanes lane = lanes(scope);
  if ((to.bits() | from.bits()) % sizeof(Vector) != 0) {
    OXSHMEM_UNROLL(1)
    for (int rank = 0; rank < size; ++rank) copy_part(scope, to[rank], from[rank], lengths[rank]);
    return;
  }
  if (size == 1) {
    copy_vectors(lane, Ranks<1>{1}, to, from, lengths);
  } else {
    OXSHMEM_WITH_RANKS(size, copy_vectors(lane, ranks, to, from, lengths));
  }
  if (!lengths.has_tails()) return;
  OXSHMEM_UNROLL(1)
  for (unsigned item = lane.rank; item < unsigned(size) * sizeof(Vector); item += lane.size) {
    const int rank = int(item / sizeof(Vector));
    const size_t at = lengths[rank] / sizeof(Vector) * sizeof(Vector) + item % sizeof(Vector);
    if (at < lengths[rank]) shim::write(const_cast<char*>(to[rank]) + at, shim::read(from[rank] + at));
  }
}

// Where a result goes. Either may be null.
struct Results {
  const char *bank, *dest;
};

// Combines `count` vectors of each member's in rank order.
template <int width, class Math>
OXSHMEM_DEVICE void combine_vectors(Lanes lane, Ranks<width> ranks, Math math, Results to, Listed from, unsigned count) {
  direct::in_batches<width, direct::IN_FLIGHT / width>(
      lane, count, ranks.size, [&](int rank, unsigned at) { return shim::read(direct::as_vectors(from[rank]) + at); },
      [&](unsigned at, Vector(&held)[width]) {
        const Vector result = math.combine(held, ranks.size);
        if (to.bank) shim::write(const_cast<Vector*>(direct::as_vectors(to.bank)) + at, result);
        if (to.dest) shim::write(const_cast<Vector*>(direct::as_vectors(to.dest)) + at, result);
      });
}

// It rounds `bytes` up to whole vectors, none of which leaves its page.
OXSHMEM_DEVICE void combine(Scope scope, int size, const Call& call, Results to, Listed from, unsigned bytes) {
  const unsigned count = (bytes + unsigned(sizeof(Vector)) - 1) / sizeof(Vector);
  if (is_common(call.number(), call.op())) {
    OXSHMEM_WITH_COMMON_MATH(call.number(), OXSHMEM_WITH_RANKS(size, combine_vectors(lanes(scope), ranks, math, to, from, count)));
  } else {
    OXSHMEM_WITH_ANY_MATH(call.number(), call.op(), combine_vectors(lanes(scope), Ranks<Team::FEW>{size}, math, to, from, count));
  }
}

// A sync on the group's channel. Once a member has reported, one lane calls `arrived` with its rank and
// what it `says`.
template <class Arrived>
OXSHMEM_DEVICE void sync_channel(Scope scope, const Team& team, Report report, Shows shows, bool says, Arrived arrived) {
  const uint64_t* const slots = team.area->reports[team.channel][report.number % 2];
  const int me = team.shape.rank, first = int(lanes(scope).rank), step = int(lanes(scope).size);
  const uint64_t word = (report.word() & ~SAYS) | (says ? SAYS : 0);
  shim::compiler_barrier();
  group_sync(scope);
  if (first < team.shape.size) publish_stores(team, shows);
  OXSHMEM_UNROLL(1)
  for (int rank = first; rank < team.shape.size; rank += step) {
    if (rank != me) transport::put_word_directly(transport::peer_address(slots + me, team.offset_of(rank)), 8, word);
  }
  OXSHMEM_UNROLL(1)
  for (int rank = first; rank < team.shape.size; rank += step) {
    arrived(rank, (rank == me ? word : await_report(scope, team, slots + rank, rank, report, SAYS)) & SAYS);
  }
  group_sync(scope);
  shim::compiler_barrier();
}

// A workgroup's part of a call. `offers` and `places` are its shared memory, with an entry for each rank.
template <bool combines>
OXSHMEM_DEVICE void run(Scope scope, const Team& team, const Call& call, const Plan& plan, uint64_t* offers, const char** places) {
  const int size = team.shape.size, me = team.shape.rank;
  const bool has_shares = plan.has_shares, is_broadcast = !combines && has_shares;
  const bool sends_one = !has_shares && !call.scatters(), sends = !is_broadcast || me == call.root();
  const Channel channel{team, plan};
  const size_t stride = has_shares ? plan.each : call.bytes(), step = has_shares ? plan.each * size : plan.each;
  // An aligned part that only this PE reads stays where it is.
  const bool keeps_own = (uintptr_t(call.source) | (sends_one ? 0 : stride)) % sizeof(Vector) == 0;

  claim(scope, team);
  uint32_t number = last_sync(team.area, team.channel);
  const uint32_t opening = number + 1;
  uint64_t* const own_offer = channel.words(opening);
  if (is_leader(scope) && plan.offer != 0) shim::write(own_offer, plan.offer);
  OXSHMEM_UNROLL(1)
  for (size_t origin = team.channel * step; origin < call.bytes() || number + 1 == opening; origin += team.channels * step) {
    const size_t rest = origin < call.bytes() ? call.bytes() - origin : 0;
    const int left = int(rest < step ? rest : step), each = int(plan.each);
    const Lengths lengths{left, has_shares ? each : 0, left < each ? left : each, -1};
    const Strided source{call.source + origin, sends_one ? 0 : stride}, dest{call.dest + origin, stride};
    const Strided slots{channel.bank(++number), sends_one ? 0 : plan.each};
    if (sends && plan.offer == 0) {
      copy_parts(scope, sends_one ? 1 : size, slots, source, Lengths{left, lengths.shrinks_by, lengths.most, keeps_own && !sends_one ? me : -1});
    }
    const Report report{number, number == opening ? Step::First : Step::Later, call.signature};
    sync_channel(scope, team, report, Shows::OwnHeap, plan.offer != 0, [&](int rank, bool has_offer) {
      if (number == opening) offers[rank] = has_offer ? shim::read(reinterpret_cast<const uint64_t*>(channel.on(rank, own_offer))) : 0;
      const char* const offered = advance(state().heap, offers[rank] - 1 + origin + me * source.stride);
      places[rank] = rank == me && keeps_own ? source[me] : channel.on(rank, offers[rank] != 0 ? offered : slots[me]);
    });

    const char* const result = channel.bank(number + 1);
    const char* const own_dest = dest[has_shares ? me : 0];
    // Whole vectors of this PE's own result go straight to where they belong.
    const bool is_direct = combines && (uintptr_t(own_dest) | lengths[me]) % sizeof(Vector) == 0;
    if constexpr (combines) {
      combine(scope, size, call, {has_shares || !is_direct ? result : nullptr, is_direct ? own_dest : nullptr}, {places}, lengths[me]);
      if (!has_shares && !is_direct) {
        group_sync(scope);
        copy_part(scope, own_dest, result, lengths[me]);
        group_sync(scope);
      }
      if (!has_shares) continue;
    } else if (is_broadcast) {
      copy_part(scope, result, places[call.root()], lengths[me]);
    }
    if (has_shares) {
      sync_channel(scope, team, {++number, Step::Later, {}}, Shows::OwnHeap, false,
                   [&](int rank, bool) { places[rank] = channel.on(rank, result); });
    }
    if (!is_broadcast || !sends || call.dest != call.source) {
      copy_parts(scope, size, dest, Listed{places}, Lengths{left, lengths.shrinks_by, lengths.most, is_direct ? me : -1});
    }
  }

  // An offered source is its owner's again only once all have read it.
  bool is_borrowed = false;
  OXSHMEM_UNROLL(1)
  for (int rank = 0; rank < size && !has_shares; ++rank) is_borrowed |= offers[rank] != 0;
  if (is_borrowed) sync_channel(scope, team, {++number, Step::Later, {}}, Shows::None, false, [](int, bool) {});
  if (is_leader(scope)) count_sync(team.area, team.channel, number);
}

}  // namespace oxshmem::device::staged
