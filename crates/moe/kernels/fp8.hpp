// Casts bf16 to FP8: e4m3 with no infinities, which AMD's GPUs compute here in software.
#pragma once

#include "rows.hpp"

namespace oxshmem::moe {

constexpr float FP8_LARGEST = 448, SMALLEST_RANGE = 1e-4f;

// Rounds to the nearest, and ties to even. It saturates, and a NaN stays one.
OXSHMEM_DEVICE uint32_t to_fp8(float value) {
  const uint32_t bits = uint32_t(to_word(value)), magnitude = bits & 0x7fffffff, sign = bits >> 24 & 0x80;
  if (magnitude > 0x7f800000) return 0x7f;
  if (magnitude >= uint32_t(to_word(FP8_LARGEST))) return sign | 0x7e;
  // Below 2^-6 the step is 2^-9, which is that of a float near 2^14.
  if (magnitude < 121u << 23) return sign | (uint32_t(to_word(from_word<float>(magnitude) + 0x1p14f)) & 0xf);
  return sign | (((magnitude + 0x7ffff + (magnitude >> 20 & 1)) >> 20) - (120 << 3));
}

OXSHMEM_DEVICE uint32_t to_fp8(float low, float high) {
#if __CUDA_ARCH__ >= 890
  uint16_t both;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(both) : "f"(high), "f"(low));
  return both;
#else
  return to_fp8(low) | to_fp8(high) << 8;
#endif
}

// It passes over a NaN.
OXSHMEM_DEVICE float widest(float so_far, float value) {
#if defined(OXSHMEM_CUDA)
  return fmaxf(so_far, fabsf(value));
#else
  return __builtin_fabsf(value) > so_far ? __builtin_fabsf(value) : so_far;
#endif
}

// The whole wave casts a vector each, and 16 lanes share a scale.
OXSHMEM_DEVICE void cast_vector(uint8_t* to, Record record, Format format, const Vector& values, int at, bool exists) {
  constexpr int LANES = SCALE_GROUP / 8;
  float range = SMALLEST_RANGE;
  OXSHMEM_UNROLL(8)
  for (int v = 0; v < 8; ++v) range = widest(range, value_of(values, v));
  OXSHMEM_UNROLL(4)
  for (int step = 1; step < LANES; step *= 2) {
    range = widest(range, from_word<float>(uint32_t(from_lane(int(to_word(range)), lane() ^ step))));
  }
  float scale = range * (1 / FP8_LARGEST), factor;
  const uint32_t exponent = (uint32_t(to_word(scale)) + 0x7fffff) >> 23;
  if (format == Format::Fp8) {
    factor = FP8_LARGEST / range;
  } else {
    scale = from_word<float>(exponent << 23), factor = from_word<float>((254 - exponent) << 23);
  }
  if (!exists) return;
  uint64_t cast = 0;
  OXSHMEM_UNROLL(4)
  for (int v = 0; v < 8; v += 2) {
    cast |= uint64_t(to_fp8(value_of(values, v) * factor, value_of(values, v + 1) * factor)) << 8 * v;
  }
  reinterpret_cast<uint64_t*>(to)[at] = cast;
  if (at % LANES != 0) return;
  if (format == Format::Fp8Ue8m0) {
    to[record.scales_at + at / LANES] = uint8_t(exponent);
  } else {
    reinterpret_cast<float*>(to + record.scales_at)[at / LANES] = scale;
  }
}

constexpr int CAST_DEPTH = 4;

template <class Access, int DEPTH>
OXSHMEM_DEVICE void cast_by(uint8_t* to, Record record, Format format, const uint8_t* from, Piece piece) {
  OXSHMEM_UNROLL(1)
  for (int first = piece.first; first < piece.end; first += DEPTH * wave_width()) {
    Vector held[DEPTH] = {};
    OXSHMEM_UNROLL(8)
    for (int i = 0; i < DEPTH; ++i) {
      if (const int at = first + i * wave_width() + lane(); at < piece.end)
        held[i] = Access::load(from, at, piece.bytes);
    }
    OXSHMEM_UNROLL(8)
    for (int i = 0; i < DEPTH; ++i) {
      const int at = first + i * wave_width() + lane();
      if (at - lane() < piece.end) cast_vector(to, record, format, held[i], at, at < piece.end);
    }
  }
}

// Writes a piece of a row of bf16 into the record at `to`, with its scales.
OXSHMEM_DEVICE void cast(uint8_t* to, Record record, Format format, const uint8_t* from, Piece piece) {
  if (!piece.is_aligned) return cast_by<Unaligned, 1>(to, record, format, from, piece);
  if (piece.is_short()) return cast_by<Aligned, 1>(to, record, format, from, piece);
  cast_by<Aligned, CAST_DEPTH>(to, record, format, from, piece);
}

}  // namespace oxshmem::moe
