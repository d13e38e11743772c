// The kernels' collectives that move data and combine nothing.
//
// Each opens with a sync, so a member's buffers are touched only once it has called, and closes
// with one, after which its buffers are its own again. With the invalid team each does nothing.
#pragma once

#include <oxshmem/device/sync.hpp>

namespace oxshmem::device {

OXSHMEM_DEVICE const char* advance(const void* address, size_t bytes) {
  return static_cast<const char*>(address) + bytes;
}

OXSHMEM_DEVICE void require_disjoint(const char* call, const void* dest, size_t dest_bytes,
                                  const void* source, size_t source_bytes) {
  const uintptr_t to = uintptr_t(dest), from = uintptr_t(source);
  require(to >= from + source_bytes || from >= to + dest_bytes, call,
          "the source and the destination overlap, for they begin only",
          (long long)(from > to ? from - to : to - from),
          from > to ? " bytes apart: the destination is too short for this call, or needs a buffer of its own"
                    : " bytes apart: the source is too short for this call, or needs a buffer of its own");
}

OXSHMEM_DEVICE void require_root(const char* call, const Team& team, int root) {
  require(unsigned(root) < unsigned(team.shape.size), call, "there is no root PE", root,
          ": give a number below the team's n_pes");
}

// Puts the block at `source + rank * step` at `dest` on each rank, starting with the next one.
OXSHMEM_DEVICE void put_to_all(Scope scope, const Team& team, const void* dest, const void* source,
                               size_t bytes, size_t step) {
  for (int steps = 1; steps <= team.shape.size; ++steps) {
    const int rank = team.after(steps);
    const char* const block = advance(source, rank * step);
    if (rank == team.shape.rank && block == dest) continue;
    transport::put(scope, team.on(rank, dest), block, bytes, Completion::NonBlocking);
  }
}

// Whether the team is large enough, on a network, that no one member should serve all the others.
OXSHMEM_DEVICE bool needs_tree(const Team& team) { return ring::exists() && team.shape.size > int(SYNC_RADIX); }

// Passes the root's `source` down a tree into the others' `dest`, with a sync after each level.
// It ends the collective.
OXSHMEM_DEVICE void tree_broadcast(Scope scope, const Team& team, void* dest, const void* source, size_t bytes,
                              int root) {
  const int size = team.shape.size, place = team.after(size - root);
  int span = 1;
  while (span < size) span *= int(SYNC_RADIX);
  OXSHMEM_UNROLL(1)
  for (; span > 1; span /= int(SYNC_RADIX)) {
    // Spans are powers of two.
    const int from_parent = place & (span - 1);
    if (from_parent != 0 && (from_parent & (span / int(SYNC_RADIX) - 1)) == 0) {
      const int parent = team.after(size - from_parent);
      transport::get(scope, dest, team.on(parent, parent == root ? source : dest), bytes, Completion::Blocking);
    }
    sync(scope, team, span > int(SYNC_RADIX) ? Step::Middle : Step::Last);
  }
}

OXSHMEM_DEVICE void broadcast(const char* call, Scope scope, const void* handle, void* dest,
                              const void* source, size_t bytes, uint32_t element, int root) {
  if (!handle) return;
  const Team team = team_of(call, handle);
  require_root(call, team, root);
  require_symmetric(call, source, bytes);
  require_symmetric(call, dest, bytes);
  OXSHMEM_RECORD(call, scope, Activity::Collective, bytes);
  const bool by_tree = needs_tree(team);
  const Signature signature =
      signature_of(CollectiveKind::Broadcast, bytes, element << TYPE_SHIFT | uint32_t(root), by_tree ? dest : nullptr, source);
  OXSHMEM_PROBE_COLLECTIVE(signature);
  OXSHMEM_PROBE_BUFFERS(dest, team.shape.rank != root || dest != source ? bytes : 0, source,
                 team.shape.rank == root ? bytes : 0);
  begin(scope, team, signature);
  if (team.shape.rank == root ? dest != source : !by_tree) {
    transport::get(scope, dest, team.on(root, source), bytes, Completion::Blocking);
  }
  by_tree ? tree_broadcast(scope, team, dest, source, bytes, root) : sync(scope, team, Step::Last);
}

// Fills block `rank` of every member's `dest`: in an all-gather with the one block of `source`, and
// in an all-to-all with that member's own block of it.
OXSHMEM_DEVICE void send_blocks(const char* call, Scope scope, const void* handle, void* dest,
                                const void* source, size_t bytes, uint32_t element, bool is_all_to_all) {
  if (!handle) return;
  const Team team = team_of(call, handle);
  const size_t all = times(bytes, team.shape.size), sent = is_all_to_all ? all : bytes;
  require_symmetric(call, dest, all);
  const char* const own_block = advance(dest, team.shape.rank * bytes);
  if (sent != bytes || source != own_block) require_disjoint(call, dest, all, source, sent);
  OXSHMEM_RECORD(call, scope, Activity::Collective, sent);
  const Signature signature =
      signature_of(is_all_to_all ? CollectiveKind::AllToAll : CollectiveKind::Gather, bytes,
                   element << TYPE_SHIFT, dest);
  OXSHMEM_PROBE_COLLECTIVE(signature);
  OXSHMEM_PROBE_BUFFERS(dest, all, source, sent);
  begin(scope, team, signature);
  put_to_all(scope, team, own_block, source, bytes, is_all_to_all ? bytes : 0);
  finish(scope, team);
}

OXSHMEM_DEVICE void all_to_all(const char* call, Scope scope, const void* handle, void* dest,
                               const void* source, size_t bytes, uint32_t element) {
  send_blocks(call, scope, handle, dest, source, bytes, element, true);
}

OXSHMEM_DEVICE void all_gather(const char* call, Scope scope, const void* handle, void* dest,
                               const void* source, size_t bytes, uint32_t element) {
  send_blocks(call, scope, handle, dest, source, bytes, element, false);
}

// Joins the members' sources, of any lengths, in rank order.
OXSHMEM_DEVICE void collect(const char* call, Scope scope, const void* handle, void* dest,
                            const void* source, size_t bytes, uint32_t element) {
  if (!handle) return;
  const Team team = team_of(call, handle);
  OXSHMEM_RECORD(call, scope, Activity::Collective, bytes);
  const Signature signature = signature_of(CollectiveKind::Collect, bytes, element << TYPE_SHIFT, dest);
  OXSHMEM_PROBE_COLLECTIVE(signature);
  OXSHMEM_PROBE_BUFFERS(dest, 0, source, bytes);
  uint64_t* const published = team.area->scratch;
  if (is_leader(scope)) shim::write<uint64_t>(published, bytes);
  begin(scope, team, signature);
  uint64_t before = 0;
  for (int rank = 0; is_leader(scope) && rank < team.shape.rank; ++rank) {
    before += transport::get_word(team.on(rank, published), 8);
  }
  const char* const own_block = advance(dest, from_leader(scope, before));
  require_symmetric(call, own_block, bytes);
  put_to_all(scope, team, own_block, source, bytes, 0);
  finish(scope, team);
}

// Only a receiver knows where a block goes, so it publishes that, for a window of senders at a time.
OXSHMEM_DEVICE void all_to_all_uneven(const char* call, Scope scope, const void* handle, Blocks dest,
                                      Blocks source, size_t element) {
  if (!handle) return;
  const Team team = team_of(call, handle);
  OXSHMEM_RECORD(call, scope, Activity::Collective);
  constexpr int window = SCRATCH_WORDS / 2;
  const int size = team.shape.size;
  uint64_t* const published = team.area->scratch;
  const Signature signature = signature_of(CollectiveKind::Uneven);
  OXSHMEM_PROBE_COLLECTIVE(signature);
  for (int rank = 0; OXSHMEM_IS_PROBED() && rank < size; ++rank) {
    OXSHMEM_PROBE_BUFFERS(advance(dest.base, dest.starts[rank] * element), dest.counts[rank] * element,
                   advance(source.base, source.starts[rank] * element), source.counts[rank] * element);
  }
  group_sync(scope);
  for (int first = 0; first < size; first += window) {
    const int peers = size - first < window ? size - first : window;
    for (int i = int(lanes(scope).rank); i < peers; i += int(lanes(scope).size)) {
      const int sender = team.after(size - (first + i));
      shim::write<uint64_t>(published + 2 * i, heap_offset(advance(dest.base, dest.starts[sender] * element)));
      shim::write<uint64_t>(published + 2 * i + 1, dest.counts[sender]);
    }
    begin(scope, team, signature);
    for (int i = 0; i < peers; ++i) {
      const int rank = team.after(first + i);
      const size_t count = source.counts[rank], bytes = times(count, element);
      uint64_t start = 0;
      if (is_leader(scope)) {
        start = transport::get_word(team.on(rank, published + 2 * i), 8);
        require(count <= transport::get_word(team.on(rank, published + 2 * i + 1), 8), call,
                "source_nelems is more than the dest_nelems of PE", rank, ": make the counts agree");
      }
      const char* const to = advance(state().heap, from_leader(scope, start));
      require_symmetric(call, to, bytes);
      transport::put(scope, team.on(rank, to), advance(source.base, source.starts[rank] * element),
                     bytes, Completion::NonBlocking);
    }
    finish(scope, team);
  }
}

}  // namespace oxshmem::device
