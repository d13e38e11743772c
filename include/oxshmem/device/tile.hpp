// Moves rectangular parts of strided tensors.
//
// A tensor type has `element_type`, `ndim`, `data_handle()` and `stride(i)` in elements. A tuple
// has `get(i)`. The region runs from `start` up to `boundary`, on both sides.
#pragma once

#include <oxshmem/device/collective.hpp>

namespace oxshmem::device {

template <int dimensions>
struct Tile {
  char* dest;
  const char* source;
  size_t extent[dimensions];
  ptrdiff_t dest_stride[dimensions], source_stride[dimensions];  // In bytes.
  size_t element;
};

template <int dimensions>
OXSHMEM_DEVICE size_t bytes_of(const Tile<dimensions>& tile) {
  size_t bytes = tile.element;
  for (size_t extent : tile.extent) bytes *= extent;
  return bytes;
}

template <class Dest, class Source, class Tuple>
OXSHMEM_DEVICE Tile<Dest::ndim> tile_of(Dest dest, Source source, Tuple start, Tuple boundary) {
  constexpr ptrdiff_t element = sizeof(typename Dest::element_type);
  static_assert(int(Dest::ndim) == int(Source::ndim), "both tensors need the same rank");
  static_assert(element == sizeof(typename Source::element_type), "both need the same element size");
  Tile<Dest::ndim> tile{};
  tile.dest = reinterpret_cast<char*>(dest.data_handle());
  tile.source = reinterpret_cast<const char*>(source.data_handle());
  tile.element = element;
  for (int i = 0; i < int(Dest::ndim); ++i) {
    const ptrdiff_t first = ptrdiff_t(start.get(i)), end = ptrdiff_t(boundary.get(i));
    tile.extent[i] = end > first ? size_t(end - first) : 0;
    tile.dest_stride[i] = ptrdiff_t(dest.stride(i)) * element;
    tile.source_stride[i] = ptrdiff_t(source.stride(i)) * element;
    tile.dest += first * tile.dest_stride[i];
    tile.source += first * tile.source_stride[i];
  }
  return tile;
}

// The bytes from a tile's first element to the one at `index`, in the order of its elements.
template <int dimensions>
OXSHMEM_DEVICE ptrdiff_t distance_to(const Tile<dimensions>& tile, bool in_source, size_t index) {
  ptrdiff_t bytes = 0;
  for (int i = dimensions - 1; i >= 0; index /= tile.extent[i--]) {
    bytes += ptrdiff_t(index % tile.extent[i]) * (in_source ? tile.source_stride[i] : tile.dest_stride[i]);
  }
  return bytes;
}

enum class Direction { Put, Get };

#if defined(OXSHMEM_NO_INLINE)
#define OXSHMEM_TILE_MOVER __device__ inline __attribute__((noinline))
#else
#define OXSHMEM_TILE_MOVER OXSHMEM_DEVICE
#endif

// This thread's part of moving a tile to or from `pe`, as the longest runs that both sides allow.
template <int dimensions>
OXSHMEM_TILE_MOVER void move_tile(const char* call, Scope scope, Direction direction,
                                  uint32_t context, int pe, Tile<dimensions> tile) {
  size_t run = tile.element;
  for (int pass = 0; pass < dimensions; ++pass) {
    for (int i = 0; i < dimensions; ++i) {
      if (tile.extent[i] > 1 && tile.dest_stride[i] == ptrdiff_t(run) &&
          tile.source_stride[i] == ptrdiff_t(run)) {
        run *= tile.extent[i];
        tile.extent[i] = 1;
      }
    }
  }
  size_t runs = 1;
  for (int i = 0; i < dimensions; ++i) runs *= tile.extent[i];

  // The group shares each long run, and deals out short ones.
  constexpr size_t long_run = 32 * sizeof(Vector);
  const bool shared = run >= long_run;
  const Lanes dealt = lanes(shared ? Scope::Thread : scope);
  for (size_t index = dealt.rank; index < runs; index += dealt.size) {
    char* dest = tile.dest;
    const char* source = tile.source;
    size_t rest = index;
    for (int i = dimensions - 1; i >= 0; rest /= tile.extent[i--]) {
      dest += ptrdiff_t(rest % tile.extent[i]) * tile.dest_stride[i];
      source += ptrdiff_t(rest % tile.extent[i]) * tile.source_stride[i];
    }
    const Scope movers = shared ? scope : Scope::Thread;
    const transport::Remote there{context, pe, direction == Direction::Put ? dest : source};
    require_symmetric(call, there.own, run);
    if (direction == Direction::Put) {
      transport::put(movers, there, source, run, Completion::Blocking);
    } else {
      transport::get(movers, dest, there, run, Completion::Blocking);
    }
  }
}

template <int dimensions>
OXSHMEM_DEVICE void tile_transfer(const char* call, Scope scope, Direction direction,
                                  ContextHandle context, Tile<dimensions> tile, int rank) {
  const int pe = world_pe(call, context, rank);
  count_call(call, scope, direction == Direction::Put ? Activity::Put : Activity::Get);
  OXSHMEM_TRACED(call, scope, direction == Direction::Put ? Activity::Put : Activity::Get,
                 bytes_of(tile), context, rank, direction == Direction::Put ? tile.dest : tile.source);
  group_sync(scope);
  move_tile(call, scope, direction, context.id, pe, tile);
  group_sync(scope);
}

// What members must agree on, of a tile and of the `strides` of its symmetric side, as a signature's detail.
template <int dimensions>
OXSHMEM_DEVICE uint64_t shape_of(const Tile<dimensions>& tile, const ptrdiff_t (&strides)[dimensions]) {
  uint64_t sum = 0;
  for (int i = 0; i < dimensions; ++i) sum = (sum + tile.extent[i] + (uint64_t(strides[i]) << 24)) * 0x9e3779b97f4a7c15;
  return sum >> 24 << TYPE_SHIFT;
}

// Stacks the members' tiles along dimension 0, in rank order.
template <int dimensions>
OXSHMEM_DEVICE void tile_all_gather(const char* call, Scope scope, const void* handle,
                                    Tile<dimensions> tile) {
  if (!handle) return;
  const Team team = team_of(call, handle);
  OXSHMEM_RECORD(call, scope, Activity::Collective);
  const Signature signature =
      signature_of(CollectiveKind::Gather, bytes_of(tile), shape_of(tile, tile.dest_stride), tile.dest);
  OXSHMEM_PROBE_COLLECTIVE(signature);
  tile.dest += team.shape.rank * ptrdiff_t(tile.extent[0]) * tile.dest_stride[0];
  begin(scope, team, signature);
  for (int steps = 1; steps <= team.shape.size; ++steps) {
    const int pe = team.on(team.after(steps), nullptr).pe;
    move_tile(call, scope, Direction::Put, COLLECTIVE_CONTEXT, pe, tile);
  }
  finish(scope, team);
}

// This thread's part of copying `bytes` of a tile, from `start` in the order of its elements: from
// its source to `packed` if it `packs`, and else from there to its destination.
template <int dimensions>
OXSHMEM_DEVICE void copy_packed(Lanes lanes, const Tile<dimensions>& tile, bool packs, char* packed, size_t start, size_t bytes) {
  char* const base = packs ? const_cast<char*>(tile.source) : tile.dest;
  // Strides are whole elements, so this width suits every word.
  const size_t bits = tile.element | uintptr_t(base) | 8, width = bits & -bits;
  OXSHMEM_UNROLL(1)
  for (size_t at = lanes.rank * width; at < bytes; at += lanes.size * width) {
    char* const word = base + (start + at) % tile.element + distance_to(tile, packs, (start + at) / tile.element);
    transport::write_word(packs ? packed + at : word, width, transport::read_word(packs ? word : packed + at, width));
  }
}

// Packs a tile into the team's staging buffer, a chunk at a time, and broadcasts that across nodes.
// The members' destinations need have nothing in common.
template <int dimensions>
OXSHMEM_OUT_OF_LINE void broadcast_packed(Scope scope, Team team, Tile<dimensions> tile, Signature signature, int root) {
  const size_t all = signature.bytes, slots_at = across_nodes::head_of(team).slots_at, room = team.network.bytes - slots_at;
  char* const packed = across_nodes::staging_of(team) + slots_at;
  const bool is_root = team.shape.rank == root;
  size_t start = 0;
  do {
    signature.bytes = across_nodes::lesser(room, all - start);
    group_sync(scope);
    if (is_root) copy_packed(lanes(scope), tile, true, packed, start, signature.bytes);
    const Algorithm algorithm = algorithm_of(team, CollectiveKind::Broadcast, signature.bytes);
    across_nodes::run<CollectiveKind::Broadcast>(scope, team.call, team.area, 0, 1, {signature, packed, packed},
                                                 algorithm < Algorithm::Direct ? Algorithm::Tree : algorithm);
    if (!is_root || tile.dest != tile.source) copy_packed(lanes(scope), tile, false, packed, start, signature.bytes);
    start += room;
  } while (start < all);
  group_sync(scope);
}

template <int dimensions>
OXSHMEM_DEVICE void tile_broadcast(const char* call, Scope scope, const void* handle,
                                   Tile<dimensions> tile, int root) {
  if (!handle) return;
  const Team team = team_of(call, handle);
  require_root(call, team, root);
  OXSHMEM_RECORD(call, scope, Activity::Collective);
  const Signature signature = signature_of(CollectiveKind::Broadcast, bytes_of(tile),
                                           shape_of(tile, tile.source_stride) | uint32_t(root), nullptr, tile.source);
  OXSHMEM_PROBE_COLLECTIVE(signature);
  if (!team.is_mapped() && across_nodes::head_of(team).channels != 0) return broadcast_packed(scope, team, tile, signature, root);
  begin(scope, team, signature);
  if (team.shape.rank != root || tile.dest != tile.source) {
    move_tile(call, scope, Direction::Get, COLLECTIVE_CONTEXT, team.on(root, nullptr).pe, tile);
  }
  sync(scope, team, Step::Later);
}

}  // namespace oxshmem::device

#undef OXSHMEM_TILE_MOVER
