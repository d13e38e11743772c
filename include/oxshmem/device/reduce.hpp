// The kernels' reductions. Only one member computes each final value, so all get the same bits.
#pragma once

#include <oxshmem/device/collective.hpp>
#include <oxshmem/device/total.hpp>

namespace oxshmem::device {

// A share of a reduction: `bytes` at `source` on all members, combined into `dest`.
struct Share {
  char* dest;
  const char* source;
  size_t bytes;
  bool to_all;  // The result goes to every member, not to this PE alone.
};

// Combines a share whose members are all mapped: a vector an access as far as its alignment
// allows, and then a number an access.
template <bool widened>
OXSHMEM_DEVICE void combine_units(Lanes lanes, const Team& team, Share share, NumberKind kind, ReduceOp op) {
  const size_t width = width_of(kind);
  const bool aligned = (uintptr_t(share.dest) | uintptr_t(share.source)) % sizeof(Vector) == 0;
  const size_t vectors = aligned ? share.bytes / sizeof(Vector) : 0;
  const size_t units = vectors + (share.bytes - vectors * sizeof(Vector)) / width;
  OXSHMEM_UNROLL(1)
  for (size_t unit = lanes.rank; unit < units; unit += lanes.size) {
    const bool whole = unit < vectors;
    const size_t at = whole ? unit * sizeof(Vector) : vectors * sizeof(Vector) + (unit - vectors) * width;
    const auto read = [&](int rank) {
      const void* const from = transport::mapped(team.on(rank, share.source + at));
      if (whole) return shim::read(static_cast<const Vector*>(from));
      const uint64_t number = transport::read_word(from, width);
      return Vector{{uint32_t(number), uint32_t(number >> 32), 0, 0}};
    };
    const Vector first = read(0);
    Vector next = team.shape.size > 1 ? read(1) : first;
    Total<widened> total(kind, first);
    OXSHMEM_UNROLL(1)
    for (int rank = 1; rank < team.shape.size; ++rank) {
      const Vector operand = next;
      if (rank + 1 < team.shape.size) next = read(rank + 1);
      total.add(kind, op, operand);
    }
    const Vector result = total.result(kind);
    OXSHMEM_UNROLL(1)
    for (int steps = share.to_all ? 1 : team.shape.size; steps <= team.shape.size; ++steps) {
      void* const to = transport::mapped(team.on(team.after(steps), share.dest + at));
      if (whole) {
        shim::write(static_cast<Vector*>(to), result);
      } else {
        transport::write_word(to, width, uint64_t(result.word[1]) << 32 | result.word[0]);
      }
    }
  }
}

// Widened numbers have a loop of their own, so that the others do not pay for their registers.
OXSHMEM_DEVICE void combine_mapped(Lanes lanes, const Team& team, Share share, NumberKind kind, ReduceOp op) {
  if (is_widened(kind)) return combine_units<true>(lanes, team, share, kind, op);
  combine_units<false>(lanes, team, share, kind, op);
}

OXSHMEM_DEVICE bool has_inter_node_member(const Team& team) {
  if (!ring::exists()) return false;
  OXSHMEM_UNROLL(1)
  for (int rank = 0; rank < team.shape.size; ++rank) {
    if (transport::is_inter_node(team.on(rank, nullptr).pe)) return true;
  }
  return false;
}

// The proxy stages the share on the host, in pieces far larger than a team's scratch.
OXSHMEM_DEVICE void combine_by_proxy(Lanes lanes, TeamShape team, Share share, NumberKind kind, ReduceOp op) {
  if (lanes.rank != 0 || share.bytes == 0) return;
  const int receivers = share.to_all ? transport::ALL_PES : state().my_pe;
  ring::combine(ring::head(Verb::Combine, COLLECTIVE_CONTEXT, receivers, 0, size_t(kind), unsigned(op)),
                team, heap_offset(share.dest), heap_offset(share.source), share.bytes);
}

// This thread's part of a share, straight from and to the members' memory if all of that is mapped.
OXSHMEM_DEVICE void combine_share(Lanes lanes, const Team& team, Share share, NumberKind kind,
                                  ReduceOp op) {
  if (has_inter_node_member(team)) return combine_by_proxy(lanes, team.shape, share, kind, op);
  // A vector is not the program's type, and the compiler must not reorder on that ground.
  shim::compiler_barrier();
  combine_mapped(lanes, team, share, kind, op);
  shim::compiler_barrier();
}

// This PE's share of an all-reduce. Shares begin at cache lines.
OXSHMEM_DEVICE Share own_share(const Team& team, void* dest, const void* source, size_t bytes) {
  constexpr size_t grain = sizeof(Flag);
  const size_t each = ((bytes + team.shape.size - 1) / team.shape.size + grain - 1) / grain * grain;
  const size_t start = each * team.shape.rank < bytes ? each * team.shape.rank : bytes;
  const size_t length = each < bytes - start ? each : bytes - start;
  return {static_cast<char*>(dest) + start, advance(source, start), length, true};
}

// Combines `bytes` into rank 0's `dest`, up a tree, with a sync after each level. A parent and its
// children are evenly spaced, so they are a team to the proxy.
OXSHMEM_DEVICE void tree_reduce(Scope scope, const Team& team, Share all, NumberKind kind, ReduceOp op) {
  const TeamShape shape = team.shape;
  OXSHMEM_UNROLL(1)
  for (int distance = 1; distance < shape.size; distance *= int(SYNC_RADIX), all.source = all.dest) {
    if ((shape.rank & (distance * int(SYNC_RADIX) - 1)) == 0) {
      const int left = (shape.size - shape.rank + distance - 1) / distance;
      const TeamShape subtree{state().my_pe, shape.stride * distance, left < int(SYNC_RADIX) ? left : int(SYNC_RADIX), 0};
      combine_by_proxy(lanes(scope), subtree, all, kind, op);
    }
    sync(scope, team, Step::Middle, COLLECTIVE_CONTEXT);
  }
}

OXSHMEM_DEVICE Signature reduction(void* dest, const void* source, size_t bytes, NumberKind kind, ReduceOp op,
                                   bool scatter) {
  return signature_of(scatter ? CollectiveKind::ReduceScatter : CollectiveKind::Reduce, bytes,
                      uint64_t(op) << 8 | uint64_t(kind), scatter ? nullptr : dest, source);
}

// An all-reduce of `count` numbers, or with `scatter`, of a block of that many for each member, of
// which each gets its own.
OXSHMEM_DEVICE void reduce(const char* call, Scope scope, const void* handle, void* dest,
                           const void* source, size_t count, NumberKind kind, ReduceOp op,
                           bool scatter) {
  if (!handle) return;
  const Team team = team_of(call, handle);
  const size_t bytes = times(count, width_of(kind));
  const size_t all = scatter ? times(bytes, team.shape.size) : bytes;
  require_symmetric(call, dest, bytes);
  require_symmetric(call, source, all);
  if (dest != source) require_disjoint(call, dest, bytes, source, all);
  OXSHMEM_RECORD(call, scope, Activity::Collective, all);
  const Signature signature = reduction(dest, source, bytes, kind, op, scatter);
  OXSHMEM_PROBE_COLLECTIVE(signature);
  OXSHMEM_PROBE_BUFFERS(dest, bytes, source, all);

  Share share = own_share(team, dest, source, bytes);
  if (scatter) {
    // In place, rank 0 is still reading the first block, and only this PE reads its own.
    const size_t own_block = team.shape.rank * bytes;
    char* const first_stop = static_cast<char*>(dest) + (dest == source ? own_block : 0);
    share = {first_stop, advance(source, own_block), bytes, false};
  }
  begin(scope, team, signature);
  // With less than a share for each member, a few would talk to all. But a tree rounds at each level.
  if (!scatter && needs_tree(team) && !is_widened(kind) && bytes <= team.shape.size * sizeof(Flag)) {
    tree_reduce(scope, team, {static_cast<char*>(dest), advance(source, 0), bytes, false}, kind, op);
    return tree_broadcast(scope, team, dest, dest, bytes, 0);
  }
  combine_share(lanes(scope), team, share, kind, op);
  finish(scope, team);
  if (scatter && share.dest != dest) {
    copy(scope, dest, share.dest, bytes);
    group_sync(scope);
  }
}

}  // namespace oxshmem::device
