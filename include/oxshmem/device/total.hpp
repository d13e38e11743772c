// Combines vectors of numbers, place by place. The host's `Fold` gives the same bits.
#pragma once

#include <oxshmem/device/arithmetic.hpp>
#include <oxshmem/device/copy.hpp>

namespace oxshmem::device {

// 16-bit floats are combined as floats, and rounded once.
OXSHMEM_DEVICE constexpr bool is_widened(NumberKind kind) { return kind == NumberKind::F16 || kind == NumberKind::Bf16; }

template <class T, ReduceOp op>
OXSHMEM_DEVICE Vector combine_each(Vector a, Vector b) {
  constexpr size_t count = sizeof(Vector) / sizeof(T);
  T into[count], from[count];
  OXSHMEM_MEMCPY(into, &a, sizeof a);
  OXSHMEM_MEMCPY(from, &b, sizeof b);
  OXSHMEM_UNROLL(16)
  for (size_t i = 0; i < count; ++i) into[i] = combine(into[i], op, from[i]);
  OXSHMEM_MEMCPY(&a, into, sizeof a);
  return a;
}

template <class T>
OXSHMEM_DEVICE Vector combine_vectors(ReduceOp op, Vector a, Vector b) {
  if (op == ReduceOp::Sum) return combine_each<T, ReduceOp::Sum>(a, b);
  if (op == ReduceOp::Max) return combine_each<T, ReduceOp::Max>(a, b);
  if (op == ReduceOp::Min) return combine_each<T, ReduceOp::Min>(a, b);
  return combine_each<T, ReduceOp::Prod>(a, b);
}

// The combination so far of vectors whose kind is, or is not, widened.
template <bool widened>
struct Total {
  Vector numbers;

  OXSHMEM_DEVICE Total(NumberKind, Vector first) : numbers(first) {}

  // A typed call folds to its one case.
  OXSHMEM_DEVICE void add(NumberKind kind, ReduceOp op, Vector more) {
    if (op == ReduceOp::And) {
      numbers = combine_each<uint32_t, ReduceOp::And>(numbers, more);
    } else if (op == ReduceOp::Or) {
      numbers = combine_each<uint32_t, ReduceOp::Or>(numbers, more);
    } else if (op == ReduceOp::Xor) {
      numbers = combine_each<uint32_t, ReduceOp::Xor>(numbers, more);
    } else {
      switch (kind) {
#define OXSHMEM_CASE(KIND, T)                                                                     \
  case NumberKind::KIND:                                                                          \
    if constexpr (!is_widened(NumberKind::KIND)) numbers = combine_vectors<T>(op, numbers, more); \
    break;
        OXSHMEM_NUMBER_KINDS(OXSHMEM_CASE)
#undef OXSHMEM_CASE
      }
    }
  }

  OXSHMEM_DEVICE Vector result(NumberKind) const { return numbers; }
};

template <>
struct Total<true> {
  // The floats that stand for the lower and the upper half of each word.
  Vector low, high;

  OXSHMEM_DEVICE Total(NumberKind kind, Vector first) {
    const auto widened = [kind](uint32_t word) {
      const uint16_t bits = uint16_t(word);
      return uint32_t(to_word(kind == NumberKind::F16 ? Float16{bits}.widen() : BFloat16{bits}.widen()));
    };
    OXSHMEM_UNROLL(4)
    for (int i = 0; i < 4; ++i) low.word[i] = widened(first.word[i]), high.word[i] = widened(first.word[i] >> 16);
  }

  OXSHMEM_DEVICE void add(NumberKind kind, ReduceOp op, Vector more) {
    const Total operand(kind, more);
    low = combine_vectors<float>(op, low, operand.low);
    high = combine_vectors<float>(op, high, operand.high);
  }

  OXSHMEM_DEVICE Vector result(NumberKind kind) const {
    const auto rounded = [kind](uint32_t word) {
      const float value = from_word<float>(word);
      return uint32_t(kind == NumberKind::F16 ? Float16::narrow(value).bits : BFloat16::narrow(value).bits);
    };
    Vector numbers;
    OXSHMEM_UNROLL(4)
    for (int i = 0; i < 4; ++i) numbers.word[i] = rounded(low.word[i]) | rounded(high.word[i]) << 16;
    return numbers;
  }
};

}  // namespace oxshmem::device
