// Combines vectors of numbers, place by place. The host's `Fold` gives the same bits.
#pragma once

#include <oxshmem/device/arithmetic.hpp>
#include <oxshmem/device/copy.hpp>

namespace oxshmem::device {

// 16-bit floats are combined as floats, and rounded once.
OXSHMEM_DEVICE constexpr bool is_widened(NumberKind kind) { return kind == NumberKind::F16 || kind == NumberKind::Bf16; }

template <NumberKind kind, ReduceOp op>
OXSHMEM_DEVICE Vector combine_each(Vector a, Vector b) {
  constexpr size_t count = sizeof(Vector) / width_of(kind);
  Number<kind> into[count], from[count];
  OXSHMEM_MEMCPY(into, &a, sizeof a);
  OXSHMEM_MEMCPY(from, &b, sizeof b);
  OXSHMEM_UNROLL(16)
  for (size_t i = 0; i < count; ++i) into[i] = combine<kind>(into[i], op, from[i]);
  OXSHMEM_MEMCPY(&a, into, sizeof a);
  return a;
}

template <NumberKind kind>
OXSHMEM_DEVICE Vector combine_vectors(ReduceOp op, Vector a, Vector b) {
  if (op == ReduceOp::Sum) return combine_each<kind, ReduceOp::Sum>(a, b);
  if (op == ReduceOp::Max) return combine_each<kind, ReduceOp::Max>(a, b);
  if (op == ReduceOp::Min) return combine_each<kind, ReduceOp::Min>(a, b);
  return combine_each<kind, ReduceOp::Prod>(a, b);
}

// The combination so far. Widened numbers fill both vectors, and all others the first.
struct Total {
  Vector low, high;
};

OXSHMEM_DEVICE Total total_of(NumberKind kind, Vector numbers) {
  Total total{numbers, numbers};
  if (!is_widened(kind)) return total;
  const auto widened = [kind](uint32_t bits) {
    return uint32_t(to_word(kind == NumberKind::F16 ? Float16{uint16_t(bits)}.widen() : BFloat16{uint16_t(bits)}.widen()));
  };
  OXSHMEM_UNROLL(4)
  for (int i = 0; i < 4; ++i) {
    total.low.word[i] = widened(numbers.word[i]);
    total.high.word[i] = widened(numbers.word[i] >> 16);
  }
  return total;
}

OXSHMEM_DEVICE Vector result_of(Total total, NumberKind kind) {
  if (!is_widened(kind)) return total.low;
  const auto rounded = [kind](uint32_t bits) {
    const float value = from_word<float>(bits);
    return uint32_t(kind == NumberKind::F16 ? Float16::narrow(value).bits : BFloat16::narrow(value).bits);
  };
  OXSHMEM_UNROLL(4)
  for (int i = 0; i < 4; ++i) total.low.word[i] = rounded(total.low.word[i]) | rounded(total.high.word[i]) << 16;
  return total.low;
}

// Widened numbers come as floats. A typed call folds to its one case.
OXSHMEM_DEVICE Vector combine_vectors(NumberKind kind, ReduceOp op, Vector a, Vector b) {
  if (op == ReduceOp::And) return combine_each<NumberKind::U32, ReduceOp::And>(a, b);
  if (op == ReduceOp::Or) return combine_each<NumberKind::U32, ReduceOp::Or>(a, b);
  if (op == ReduceOp::Xor) return combine_each<NumberKind::U32, ReduceOp::Xor>(a, b);
  switch (kind) {
#define OXSHMEM_CASE(KIND, T) \
  case NumberKind::KIND: return combine_vectors<is_widened(NumberKind::KIND) ? NumberKind::F32 : NumberKind::KIND>(op, a, b);
    OXSHMEM_NUMBER_KINDS(OXSHMEM_CASE)
#undef OXSHMEM_CASE
  }
  return a;
}

OXSHMEM_DEVICE void add(Total& total, NumberKind kind, ReduceOp op, Vector numbers) {
  const Total operand = total_of(kind, numbers);
  total.low = combine_vectors(kind, op, total.low, operand.low);
  if (is_widened(kind)) total.high = combine_vectors<NumberKind::F32>(op, total.high, operand.high);
}

}  // namespace oxshmem::device
