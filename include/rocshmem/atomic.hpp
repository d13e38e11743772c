// The 14 atomic operations, and the updates of a signal word.
#pragma once

#include <rocshmem/types.hpp>

namespace rocshmem {
inline namespace OXSHMEM_SIDES {

#define OXSHMEM_FETCHING(NAME, T, PARAMETERS, OP, OPERAND, EXPECTED)                              \
  OXSHMEM_WITH_AND_WITHOUT_CTX(                                                                   \
      OXSHMEM_API, T, NAME, PARAMETERS,                                                           \
      return oxshmem::from_word<T>(oxshmem::untyped::fetch_atomic(                                \
          __func__, ctx, dest, sizeof(T), oxshmem::AtomicOp::OP, OPERAND, EXPECTED, pe)))

// An update, under one name that gives the old value and one that does not.
#define OXSHMEM_UPDATE(FETCHING, POSTED, T, PARAMETERS, OP, OPERAND)                              \
  OXSHMEM_FETCHING(FETCHING, T, PARAMETERS, OP, OPERAND, 0)                                       \
  OXSHMEM_WITH_AND_WITHOUT_CTX(OXSHMEM_API, void, POSTED, PARAMETERS,                             \
                               oxshmem::untyped::post_atomic(__func__, ctx, dest, sizeof(T),      \
                                                             oxshmem::AtomicOp::OP, OPERAND, pe))

#define OXSHMEM_UPDATE_BY_VALUE(FETCHING, POSTED, T, OP) \
  OXSHMEM_UPDATE(FETCHING, POSTED, T, (T* dest, T value, int pe), OP, oxshmem::to_word(value))

#define OXSHMEM_MOVING_ATOMICS(TYPE, T)                                           \
  OXSHMEM_FETCHING(TYPE##atomic_fetch, T, (const T* dest, int pe), Fetch, 0, 0) \
  OXSHMEM_UPDATE_BY_VALUE(TYPE##atomic_swap, TYPE##atomic_set, T, Swap)

#define OXSHMEM_INTEGER_ATOMICS(TYPE, T)                                                      \
  OXSHMEM_FETCHING(TYPE##atomic_compare_swap, T, (T* dest, T cond, T value, int pe),          \
                   CompareSwap, oxshmem::to_word(value), oxshmem::to_word(cond))              \
  OXSHMEM_UPDATE(TYPE##atomic_fetch_inc, TYPE##atomic_inc, T, (T* dest, int pe), Add, 1)      \
  OXSHMEM_UPDATE_BY_VALUE(TYPE##atomic_fetch_add, TYPE##atomic_add, T, Add)

#define OXSHMEM_BITWISE_ATOMICS(TYPE, T)                                    \
  OXSHMEM_UPDATE_BY_VALUE(TYPE##atomic_fetch_and, TYPE##atomic_and, T, And) \
  OXSHMEM_UPDATE_BY_VALUE(TYPE##atomic_fetch_or, TYPE##atomic_or, T, Or)    \
  OXSHMEM_UPDATE_BY_VALUE(TYPE##atomic_fetch_xor, TYPE##atomic_xor, T, Xor)

OXSHMEM_INTEGER_ATOMIC_TYPES(OXSHMEM_MOVING_ATOMICS)
OXSHMEM_WIDE_FLOAT_TYPES(OXSHMEM_MOVING_ATOMICS)
OXSHMEM_INTEGER_ATOMIC_TYPES(OXSHMEM_INTEGER_ATOMICS)
OXSHMEM_BITWISE_ATOMIC_TYPES(OXSHMEM_BITWISE_ATOMICS)

#define OXSHMEM_SIGNAL(NAME, OP)                                                              \
  OXSHMEM_WITH_AND_WITHOUT_CTX(                                                               \
      OXSHMEM_API, void, NAME, (uint64_t* sig_addr, uint64_t signal, int pe),                 \
      oxshmem::untyped::post_atomic(__func__, ctx, sig_addr, 8, oxshmem::AtomicOp::OP, signal, pe))

OXSHMEM_SIGNAL(signal_set, Swap)
OXSHMEM_SIGNAL(signal_add, Add)

#undef OXSHMEM_SIGNAL
#undef OXSHMEM_BITWISE_ATOMICS
#undef OXSHMEM_INTEGER_ATOMICS
#undef OXSHMEM_MOVING_ATOMICS
#undef OXSHMEM_UPDATE_BY_VALUE
#undef OXSHMEM_UPDATE
#undef OXSHMEM_FETCHING

}  // namespace OXSHMEM_SIDES
}  // namespace rocshmem
