// A wave's work on a piece of a token's row: copying it, and summing several.
//
// A kernel may have few compute units, so each lane keeps many loads in flight.
#pragma once

#include "lanes.hpp"

namespace oxshmem::moe {

struct alignas(16) Vector {
  uint32_t word[4];
};

// Rows that are whole, aligned vectors. They pass by the L1 cache, which keeps the indices.
struct Aligned {
  static OXSHMEM_DEVICE Vector load(const uint8_t* row, int vector, int) {
    const Vector* const at = reinterpret_cast<const Vector*>(row) + vector;
#if defined(OXSHMEM_CUDA)
    Vector it;
    asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(it.word[0]), "=r"(it.word[1]), "=r"(it.word[2]), "=r"(it.word[3])
                 : "l"(at));
    return it;
#else
    return *at;
#endif
  }

  static OXSHMEM_DEVICE void store(uint8_t* row, int vector, int, Vector it) {
    Vector* const at = reinterpret_cast<Vector*>(row) + vector;
#if defined(OXSHMEM_CUDA)
    asm volatile("st.global.L1::no_allocate.v4.u32 [%4], {%0, %1, %2, %3};"
                 :
                 : "r"(it.word[0]), "r"(it.word[1]), "r"(it.word[2]), "r"(it.word[3]), "l"(at));
#else
    *at = it;
#endif
  }
};

// Any other rows. What lies past a row's `bytes` loads as zeros.
struct Unaligned {
  static OXSHMEM_DEVICE Vector load(const uint8_t* row, int vector, int bytes) {
    Vector it{};
    OXSHMEM_UNROLL(16)
    for (int i = 0; i < 16; ++i) {
      if (16 * vector + i < bytes) it.word[i / 4] |= uint32_t(row[16 * vector + i]) << i % 4 * 8;
    }
    return it;
  }

  static OXSHMEM_DEVICE void store(uint8_t* row, int vector, int bytes, Vector it) {
    OXSHMEM_UNROLL(16)
    for (int i = 0; i < 16; ++i) {
      if (16 * vector + i < bytes) row[16 * vector + i] = uint8_t(it.word[i / 4] >> i % 4 * 8);
    }
  }
};

// Some vectors of rows that have `bytes`. `first` is a multiple of the wave's width.
struct Piece {
  int first, end, bytes;
  bool is_aligned;

  // With few tokens the time goes into instructions, so such a piece has shorter code of its own.
  OXSHMEM_DEVICE bool is_short() const { return end - first <= wave_width(); }
};

// Cuts rows into pieces, so that `rows` of them occupy `waves`, with up to `depth` vectors for a lane.
struct Cut {
  int bytes, vectors, span, pieces;
  bool is_aligned;

  OXSHMEM_DEVICE Cut(const Call& call, int bytes, int rows, int waves, int depth = MOE_DEPTH)
      : bytes(bytes), vectors(divide_up(bytes, 16)), is_aligned(call.is_aligned) {
    const int all = divide_up(vectors, wave_width());
    const int wanted = most(waves / most(rows, 1), divide_up(all, depth));
    span = divide_up(all, wanted) * wave_width();
    pieces = divide_up(vectors, span);
  }

  OXSHMEM_DEVICE Piece operator[](int i) const { return {i * span, least((i + 1) * span, vectors), bytes, is_aligned}; }
  OXSHMEM_DEVICE Piece whole() const { return {0, vectors, bytes, is_aligned}; }
};

template <class Access, int DEPTH, class Targets>
OXSHMEM_DEVICE void fan_out_by(const uint8_t* from, Piece piece, Targets targets) {
  OXSHMEM_UNROLL(1)
  for (int first = piece.first; first < piece.end; first += DEPTH * wave_width()) {
    const int mine = first + lane();
    Vector held[DEPTH] = {};
    OXSHMEM_UNROLL(16)
    for (int i = 0; i < DEPTH; ++i) {
      if (const int at = mine + i * wave_width(); at < piece.end) held[i] = Access::load(from, at, piece.bytes);
    }
    targets([&](uint8_t* to) {
      OXSHMEM_UNROLL(16)
      for (int i = 0; i < DEPTH; ++i) {
        if (const int at = mine + i * wave_width(); at < piece.end) Access::store(to, at, piece.bytes, held[i]);
      }
    });
  }
}

// Reads a piece once. `targets(store)` calls `store(row)` for each row that is to get it.
template <int DEPTH = MOE_DEPTH, class Targets>
OXSHMEM_DEVICE void fan_out(const uint8_t* from, Piece piece, Targets targets) {
  if (!piece.is_aligned) return fan_out_by<Unaligned, 1>(from, piece, targets);
  if (piece.is_short()) return fan_out_by<Aligned, 1>(from, piece, targets);
  fan_out_by<Aligned, DEPTH>(from, piece, targets);
}

template <int DEPTH = MOE_DEPTH>
OXSHMEM_DEVICE void copy(uint8_t* to, const uint8_t* from, Piece piece) {
  fan_out<DEPTH>(from, piece, [&](auto store) { store(to); });
}

OXSHMEM_DEVICE void fill(uint8_t* to, uint32_t word, Piece piece) {
  const Vector same{{word, word, word, word}};
  for (int at = piece.first + lane(); at < piece.end; at += wave_width()) {
    piece.is_aligned ? Aligned::store(to, at, piece.bytes, same) : Unaligned::store(to, at, piece.bytes, same);
  }
}

// Value `i` of a vector of bf16.
OXSHMEM_DEVICE float value_of(const Vector& vector, int i) {
  return from_word<float>(i % 2 ? vector.word[i / 2] & 0xffff0000 : vector.word[i / 2] << 16);
}

OXSHMEM_DEVICE uint32_t to_bf16(float low, float high) {
#if __CUDA_ARCH__ >= 800
  uint32_t both;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
#else
  return device::BFloat16::narrow(low).bits | uint32_t(device::BFloat16::narrow(high).bits) << 16;
#endif
}

template <class Access, int ROWS, int DEPTH, class Terms>
OXSHMEM_DEVICE void sum_by(uint8_t* to, Piece piece, int count, Terms term) {
  OXSHMEM_UNROLL(1)
  for (int mine = piece.first + lane(); mine < piece.end; mine += DEPTH * wave_width()) {
    float sums[DEPTH][8] = {};
    OXSHMEM_UNROLL(1)
    for (int first = 0; first < count; first += ROWS) {
      Term terms[ROWS];
      Vector held[ROWS][DEPTH] = {};
      OXSHMEM_UNROLL(8)
      for (int j = 0; j < ROWS; ++j) terms[j] = first + j < count ? term(first + j) : Term{nullptr, 0};
      OXSHMEM_UNROLL(16)
      for (int both = 0; both < ROWS * DEPTH; ++both) {
        const int j = both / DEPTH, i = both % DEPTH, at = mine + i * wave_width();
        if (terms[j].row && at < piece.end) held[j][i] = Access::load(terms[j].row, at, piece.bytes);
      }
      OXSHMEM_UNROLL(16)
      for (int both = 0; both < ROWS * DEPTH; ++both) {
        const int j = both / DEPTH, i = both % DEPTH;
        OXSHMEM_UNROLL(8)
        for (int v = 0; v < 8; ++v) sums[i][v] += terms[j].weight * value_of(held[j][i], v);
      }
    }
    OXSHMEM_UNROLL(4)
    for (int i = 0; i < DEPTH; ++i) {
      const float* const it = sums[i];
      const Vector sum{{to_bf16(it[0], it[1]), to_bf16(it[2], it[3]), to_bf16(it[4], it[5]), to_bf16(it[6], it[7])}};
      if (const int at = mine + i * wave_width(); at < piece.end) Access::store(to, at, piece.bytes, sum);
    }
  }
}

// The depth to which rows are cut for `sum`.
constexpr int SUM_DEPTH = MOE_DEPTH / 2;

// Sums `term(0)` to `term(count - 1)` in that order, in floats. A term with no row has no weight.
template <class Terms>
OXSHMEM_DEVICE void sum(uint8_t* to, Piece piece, int count, Terms term) {
  if (!piece.is_aligned) return sum_by<Unaligned, 1, 1>(to, piece, count, term);
  if (piece.is_short()) return sum_by<Aligned, 8, 1>(to, piece, count, term);
  if (count <= 4) return sum_by<Aligned, 4, MOE_DEPTH / 4>(to, piece, count, term);
  sum_by<Aligned, 8, MOE_DEPTH / 8>(to, piece, count, term);
}

// After a failed call on a GPU. A graph's replay raises nothing, so its sums must not look right.
OXSHMEM_DEVICE void poison([[maybe_unused]] const Call& call, [[maybe_unused]] void* out,
                           [[maybe_unused]] Shape shape) {
#if !defined(OXSHMEM_CPU)
  const Piece row = Cut(call, 2 * shape.hidden, 1, 1).whole();
  for (int token = grid_wave(); token < shape.tokens; token += grid_waves()) {
    fill(static_cast<uint8_t*>(out) + size_t(token) * row.bytes, 0x7fff7fff, row);
  }
#endif
}

}  // namespace oxshmem::moe
