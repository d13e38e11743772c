// Combines the members' tiles, element by element and in rank order.
#pragma once

#include <oxshmem/device/arithmetic.hpp>
#include <oxshmem/device/tile.hpp>

namespace oxshmem::device {

template <class T>
OXSHMEM_DEVICE constexpr NumberKind kind_at(const T*) {
  return KindOf<T>::value;
}

template <class T>
OXSHMEM_DEVICE uint64_t word_of_total(T total, T) {
  return to_word(total);
}
OXSHMEM_DEVICE uint64_t word_of_total(float total, Float16) { return to_word(Float16::narrow(total)); }
OXSHMEM_DEVICE uint64_t word_of_total(float total, BFloat16) { return to_word(BFloat16::narrow(total)); }

// The members' numbers at `source`, combined.
template <class T>
OXSHMEM_DEVICE uint64_t total_at(const Team& team, const char* source, ReduceOp op) {
  auto total = widen(from_word<T>(transport::get_word(team.on(0, source), sizeof(T))));
  for (int rank = 1; rank < team.shape.size; ++rank) {
    total = combine(total, op, widen(from_word<T>(transport::get_word(team.on(rank, source), sizeof(T)))));
  }
  return word_of_total(total, T{});
}

// Each member works out all of the result, so its destination need not be symmetric. In place, that
// would overwrite what others have yet to read, so each works out a share and puts it to all.
template <int dimensions>
OXSHMEM_DEVICE void tile_reduce(const char* call, Scope scope, const void* handle, Tile<dimensions> tile,
                                int root, NumberKind kind, ReduceOp op) {
  if (!handle) return;
  const Team team = team_of(call, handle);
  require_root(call, team, root);
  OXSHMEM_RECORD(call, scope, Activity::Collective);
  const bool is_in_place = tile.dest == tile.source;
  const uint64_t detail = shape_of(tile, tile.source_stride) | uint64_t(op) << 8 | uint64_t(kind);
  const Signature signature =
      signature_of(CollectiveKind::Reduce, bytes_of(tile), detail, is_in_place ? tile.dest : nullptr, tile.source);
  OXSHMEM_PROBE_COLLECTIVE(signature);
  begin(scope, team, signature);
  const size_t sharers = is_in_place ? size_t(team.shape.size) : 1, share = is_in_place ? size_t(team.shape.rank) : 0;
  const Lanes own = lanes(scope);
  for (size_t index = share * own.size + own.rank; index < bytes_of(tile) / tile.element; index += sharers * own.size) {
    const char* const source = tile.source + distance_to(tile, true, index);
    char* const dest = tile.dest + distance_to(tile, false, index);
    require_symmetric(call, source, tile.element);
    uint64_t total = 0;
    switch (kind) {
#define OXSHMEM_CASE(KIND, T) \
  case NumberKind::KIND: total = total_at<T>(team, source, op); break;
      OXSHMEM_NUMBER_KINDS(OXSHMEM_CASE)
#undef OXSHMEM_CASE
    }
    if (!is_in_place) transport::write_word(dest, tile.element, total);
    for (int rank = 0; is_in_place && rank < team.shape.size; ++rank) {
      require(dest == source, call, "in place, both tensors need the same strides, and these part at element",
              (long long)index, ": give the destination a buffer of its own");
      transport::put_word(team.on(rank, dest), tile.element, total);
    }
  }
  finish(scope, team);
}

}  // namespace oxshmem::device
