// How kernels compare and combine numbers. It needs none of the vendors' 16-bit float headers.
#pragma once

#include <oxshmem/number.hpp>

namespace oxshmem::device {

struct Float16 {
  uint16_t bits;

  OXSHMEM_DEVICE float widen() const {
#if defined(OXSHMEM_CUDA)
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    return float(from_word<Native>(bits));
#endif
  }

  static OXSHMEM_DEVICE Float16 narrow(float value) {
#if defined(OXSHMEM_CUDA)
    Float16 rounded;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(value));
    return rounded;
#else
    return {uint16_t(to_word(Native(value)))};
#endif
  }

#if defined(OXSHMEM_HIP)
  using Native = _Float16;
#elif defined(OXSHMEM_CPU)
  using Native = __half;
#endif
};

struct BFloat16 {
  uint16_t bits;

  OXSHMEM_DEVICE float widen() const { return from_word<float>(uint32_t(bits) << 16); }

  // Rounds to the nearest, and ties to even. A NaN stays one.
  static OXSHMEM_DEVICE BFloat16 narrow(float value) {
    const uint32_t wide = uint32_t(to_word(value));
    if ((wide & 0x7fffffff) > 0x7f800000) return {uint16_t(wide >> 16 | 0x40)};
    return {uint16_t((wide + 0x7fff + (wide >> 16 & 1)) >> 16)};
  }
};

// X(kind, the type that computes with it)
#define OXSHMEM_NUMBER_KINDS(X)                                                                 \
  X(I8, int8_t) X(I16, int16_t) X(I32, int32_t) X(I64, int64_t) X(U8, uint8_t) X(U16, uint16_t) \
  X(U32, uint32_t) X(U64, uint64_t) X(F16, ::oxshmem::device::Float16)                          \
  X(Bf16, ::oxshmem::device::BFloat16) X(F32, float) X(F64, double)

template <class T>
OXSHMEM_DEVICE T widen(T value) {
  return value;
}
OXSHMEM_DEVICE float widen(Float16 value) { return value.widen(); }
OXSHMEM_DEVICE float widen(BFloat16 value) { return value.widen(); }

template <class T>
OXSHMEM_DEVICE bool holds(T seen, Compare compare, T wanted) {
  switch (compare) {
    case Compare::Eq: return seen == wanted;
    case Compare::Ne: return seen != wanted;
    case Compare::Gt: return seen > wanted;
    case Compare::Ge: return seen >= wanted;
    case Compare::Lt: return seen < wanted;
    default: return seen <= wanted;
  }
}

OXSHMEM_DEVICE bool holds(NumberKind kind, uint64_t seen, Compare compare, uint64_t wanted) {
  switch (kind) {
#define OXSHMEM_CASE(KIND, T) \
  case NumberKind::KIND: return holds(widen(from_word<T>(seen)), compare, widen(from_word<T>(wanted)));
    OXSHMEM_NUMBER_KINDS(OXSHMEM_CASE)
#undef OXSHMEM_CASE
  }
  return false;
}

// It goes by the bits, since a program's -ffast-math lets the compiler take every float for a number.
OXSHMEM_DEVICE bool is_nan(float value) { return uint32_t(to_word(value)) << 1 > 0xffu << 24; }
OXSHMEM_DEVICE bool is_nan(double value) { return to_word(value) << 1 > uint64_t(0x7ff) << 53; }

// Integers wrap. The bitwise operators are never asked of floats. In a minimum or a maximum the
// first NaN stands, and so does the first of two equal numbers.
template <class T>
OXSHMEM_DEVICE T combine(T a, ReduceOp op, T b) {
  if constexpr (KindOf<T>::value < NumberKind::F16) {
    switch (op) {
      case ReduceOp::Sum: return T(uint64_t(a) + uint64_t(b));
      case ReduceOp::Max: return b > a ? b : a;
      case ReduceOp::Min: return b < a ? b : a;
      case ReduceOp::Prod: return T(uint64_t(a) * uint64_t(b));
      case ReduceOp::And: return T(a & b);
      case ReduceOp::Or: return T(a | b);
      default: return T(a ^ b);
    }
  } else {
    if (op == ReduceOp::Sum) return a + b;
    if (op == ReduceOp::Prod) return a * b;
    return !is_nan(a) && (is_nan(b) || (op == ReduceOp::Max ? b > a : b < a)) ? b : a;
  }
}

}  // namespace oxshmem::device
