// Fences and atomic functions on the CPU device. All have system scope.
#pragma once

#include <oxshmem/cpu/steps.hpp>

#include <type_traits>

// The lanes of a workgroup share a thread. A loop may poll with a plain load and a fence.
inline void __threadfence_block() {
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  oxshmem::cpu::may_be_polling();
}
inline void __threadfence() {
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  oxshmem::cpu::may_be_polling();
}
inline void __threadfence_system() { __threadfence(); }

namespace oxshmem::cpu {

// Replaces *word by change(*word), and gives the old value. An update that changes nothing may be
// a poll.
template <class T, class Change>
T update(T* word, Change change, int order = __ATOMIC_ACQ_REL) {
  constexpr unsigned idle_updates_per_yield = 32;
  T old, next;
  __atomic_load(word, &old, __ATOMIC_RELAXED);
  do {
    next = static_cast<T>(change(old));
  } while (!__atomic_compare_exchange(word, &old, &next, true, order, __ATOMIC_RELAXED));
  if (in_kernel()) current->restless = true;
  const bool idle = __builtin_memcmp(&old, &next, sizeof(T)) == 0;
  if (idle) count_possible_poll(idle_updates_per_yield);
  return old;
}

}  // namespace oxshmem::cpu

// `remove_cv_t` keeps an operand out of deduction, so that it converts to the type of the word.
#define OXSHMEM_ATOMIC_AT(name, result)                                                \
  template <class T>                                                                   \
  T name(T* word, std::remove_cv_t<T> value) {                                         \
    return oxshmem::cpu::update(word, [=]([[maybe_unused]] T old) { return result; }); \
  }
#define OXSHMEM_ATOMIC(name, result)       \
  OXSHMEM_ATOMIC_AT(name, result)          \
  OXSHMEM_ATOMIC_AT(name##_block, result)  \
  OXSHMEM_ATOMIC_AT(name##_system, result)
OXSHMEM_ATOMIC(atomicAdd, old + value)
OXSHMEM_ATOMIC(atomicSub, old - value)
OXSHMEM_ATOMIC(atomicExch, value)
OXSHMEM_ATOMIC(atomicMin, value < old ? value : old)
OXSHMEM_ATOMIC(atomicMax, value > old ? value : old)
OXSHMEM_ATOMIC(atomicAnd, old & value)
OXSHMEM_ATOMIC(atomicOr, old | value)
OXSHMEM_ATOMIC(atomicXor, old ^ value)
OXSHMEM_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
OXSHMEM_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
#undef OXSHMEM_ATOMIC
#undef OXSHMEM_ATOMIC_AT

#define OXSHMEM_COMPARE_AND_SWAP(name)                                        \
  template <class T>                                                          \
  T name(T* word, std::remove_cv_t<T> expected, std::remove_cv_t<T> value) {  \
    return oxshmem::cpu::update(word, [=](T old) {                            \
      return __builtin_memcmp(&old, &expected, sizeof(T)) == 0 ? value : old; \
    });                                                                       \
  }
OXSHMEM_COMPARE_AND_SWAP(atomicCAS)
OXSHMEM_COMPARE_AND_SWAP(atomicCAS_block)
OXSHMEM_COMPARE_AND_SWAP(atomicCAS_system)
#undef OXSHMEM_COMPARE_AND_SWAP
