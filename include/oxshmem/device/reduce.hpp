// The kernels' reductions. Each member combines one share in rank order, so all get the same bits.
// No other member reads or writes that share, which is why they work in place.
#pragma once

#include <oxshmem/device/collective.hpp>

namespace oxshmem::device {

// A share of a reduction: `bytes` at `source` on all members, combined into `dest`.
struct Share {
  char* dest;
  const char* source;
  size_t bytes;
  bool to_all;  // The result goes to every member, not to this PE alone.
};

template <NumberKind kind, size_t count>
struct alignas(count * width_of(kind)) Pack {
  Number<kind> number[count];
};

// Combines the bytes from `begin` to `end` of a share, `count` numbers an access.
template <NumberKind kind, size_t count>
OXSHMEM_DEVICE void combine_packs(Lanes lanes, const Team& team, Share share, ReduceOp op,
                                  size_t begin, size_t end) {
  using Packed = Pack<kind, count>;
  const auto on = [&](int rank, const char* own) {
    return static_cast<Packed*>(transport::mapped(team.on(rank, own)));
  };
  const size_t step = size_t(lanes.size) * sizeof(Packed);
  for (size_t at = begin + lanes.rank * sizeof(Packed); at < end; at += step) {
    Packed result = shim::read(on(0, share.source + at));
    for (int rank = 1; rank < team.shape.size; ++rank) {
      const Packed operand = shim::read(on(rank, share.source + at));
      OXSHMEM_UNROLL(16)
      for (size_t i = 0; i < count; ++i) {
        result.number[i] = combine<kind>(result.number[i], op, operand.number[i]);
      }
    }
    for (int steps = share.to_all ? 1 : team.shape.size; steps <= team.shape.size; ++steps) {
      shim::write(on(team.after(steps), share.dest + at), result);
    }
  }
}

OXSHMEM_DEVICE bool has_far_member(const Team& team) {
  if (!ring::exists()) return false;
  OXSHMEM_UNROLL(1)
  for (int rank = 0; rank < team.shape.size; ++rank) {
    if (transport::is_far(team.on(rank, nullptr).pe)) return true;
  }
  return false;
}

// This thread's part of a share, straight from and to the members' memory if all of that is mapped.
// Else the proxy stages the share on the host, in pieces far larger than a team's scratch.
template <NumberKind kind>
OXSHMEM_DEVICE void combine_share(Lanes lanes, const Team& team, Share share, ReduceOp op) {
  if (has_far_member(team)) {
    if (lanes.rank != 0 || share.bytes == 0) return;
    const int receivers = share.to_all ? transport::ALL_PES : state().my_pe;
    ring::combine(ring::head(Verb::Combine, COLLECTIVE_CONTEXT, receivers, 0, size_t(kind), unsigned(op)),
                  team.shape, heap_offset(share.dest), heap_offset(share.source), share.bytes);
    return;
  }
  constexpr size_t wide = sizeof(Vector);
  const bool aligned = (uintptr_t(share.dest) | uintptr_t(share.source)) % wide == 0;
  const size_t body = aligned ? share.bytes / wide * wide : 0;
  combine_packs<kind, wide / width_of(kind)>(lanes, team, share, op, 0, body);
  combine_packs<kind, 1>(lanes, team, share, op, body, share.bytes);
}

// This PE's share of an all-reduce. Shares meet at cache lines.
OXSHMEM_DEVICE Share own_share(const Team& team, void* dest, const void* source, size_t bytes) {
  constexpr size_t grain = sizeof(Flag);
  const size_t each = ((bytes + team.shape.size - 1) / team.shape.size + grain - 1) / grain * grain;
  const size_t start = each * team.shape.rank < bytes ? each * team.shape.rank : bytes;
  const size_t length = each < bytes - start ? each : bytes - start;
  return {static_cast<char*>(dest) + start, advance(source, start), length, true};
}

// An all-reduce of `count` numbers, or with `scatter`, of a block of that many for each member, of
// which each gets its own.
template <NumberKind kind>
OXSHMEM_DEVICE void reduce(const char* call, Scope scope, const void* handle, void* dest,
                           const void* source, size_t count, ReduceOp op, bool scatter) {
  if (!handle) return;
  const Team team = team_of(call, handle);
  const size_t bytes = times(count, width_of(kind));
  const size_t all = scatter ? times(bytes, team.shape.size) : bytes;
  require_symmetric(call, dest, bytes);
  require_symmetric(call, source, all);
  if (dest != source) require_apart(call, dest, bytes, source, all);
  tally(scope, Activity::Collective, all);

  Share share = own_share(team, dest, source, bytes);
  if (scatter) {
    // In place, rank 0 is still reading the first block, and only this PE reads its own.
    const size_t own_block = team.shape.rank * bytes;
    char* const first_stop = static_cast<char*>(dest) + (dest == source ? own_block : 0);
    share = {first_stop, advance(source, own_block), bytes, false};
  }
  sync(scope, team);
  combine_share<kind>(lanes(scope), team, share, op);
  finish(scope, team);
  if (scatter && share.dest != dest) {
    copy(scope, dest, share.dest, bytes);
    meet(scope);
  }
}

}  // namespace oxshmem::device
