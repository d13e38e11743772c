// Scoped atomics on CUDA: a relaxed access, with the fences that its order asks for around it.
#pragma once

#include <oxshmem/portable/atomic_updates.hpp>

#if !defined(__ATOMIC_RELAXED)  // NVRTC has none of these.
#define __ATOMIC_RELAXED 0
#define __ATOMIC_CONSUME 1
#define __ATOMIC_ACQUIRE 2
#define __ATOMIC_RELEASE 3
#define __ATOMIC_ACQ_REL 4
#define __ATOMIC_SEQ_CST 5
#endif

// HIP numbers the workgroup's scope 3 and the agent's 4.
#define OXSHMEM_AT_SCOPE(NAME, ...) \
  (scope <= 3 ? NAME##_block(__VA_ARGS__) : scope == 4 ? NAME(__VA_ARGS__) : NAME##_system(__VA_ARGS__))

namespace oxshmem::scoped {

// AMD's unit is 64 cycles.
__device__ __forceinline__ void sleep(int units) { __nanosleep(unsigned(units) * 32); }

__device__ __forceinline__ void fence(int order, int scope) {
  if (order != __ATOMIC_RELAXED) OXSHMEM_AT_SCOPE(__threadfence);
}

__device__ __forceinline__ void fence_before(int order, int scope) {
  if (order >= __ATOMIC_RELEASE) fence(order, scope);
}

__device__ __forceinline__ void fence_after(int order, int scope) {
  if (order != __ATOMIC_RELEASE) fence(order, scope);
}

// A volatile access is a relaxed one at the system's scope.
template <class T>
__device__ __forceinline__ Value<T> load(T* word, int order, int scope) {
  fence_before(order, scope);
  const Value<T> value = *static_cast<const volatile T*>(word);
  fence_after(order, scope);
  return value;
}

template <class T>
__device__ __forceinline__ void store(T* word, Value<T> value, int order, int scope) {
  fence_before(order, scope);
  *static_cast<volatile T*>(word) = value;
}

// The integer as which CUDA's atomic functions take a word.
template <unsigned bytes>
struct Bits {
  static_assert(bytes == 4 || bytes == 8, "on CUDA, __hip_atomic updates take words of 4 or 8 bytes");
  using Type = unsigned;
};
template <>
struct Bits<8> {
  using Type = unsigned long long;
};

template <class To, class From>
__device__ __forceinline__ To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
__device__ __forceinline__ bool compare_exchange(T* word, Value<T>* expected, Value<T> value, int order,
                                                 int order_on_failure, int scope) {
  using Word = typename Bits<sizeof(T)>::Type;
  const Word wanted = same_bits<Word>(*expected);
  fence_before(order, scope);
  const Word old = OXSHMEM_AT_SCOPE(atomicCAS, (Word*)word, wanted, same_bits<Word>(value));
  fence_after(old == wanted ? order : order_on_failure, scope);
  *expected = same_bits<Value<T>>(old);
  return old == wanted;
}

template <Update op, class T>
__device__ __forceinline__ Value<T> update(T* word, Value<T> operand, int order, int scope) {
  using Word = typename Bits<sizeof(T)>::Type;
  using V = Value<T>;
  [[maybe_unused]] const Word bits = same_bits<Word>(operand);
  Word* const at = (Word*)word;
  Word old;
  fence_before(order, scope);
  if constexpr (op == Update::Exchange) {
    old = OXSHMEM_AT_SCOPE(atomicExch, at, bits);
  } else if constexpr (op == Update::And) {
    old = OXSHMEM_AT_SCOPE(atomicAnd, at, bits);
  } else if constexpr (op == Update::Or) {
    old = OXSHMEM_AT_SCOPE(atomicOr, at, bits);
  } else if constexpr (op == Update::Xor) {
    old = OXSHMEM_AT_SCOPE(atomicXor, at, bits);
  } else if constexpr (op == Update::Min || op == Update::Max) {
    Word seen = *static_cast<volatile Word*>(at);
    do {
      old = seen;
      seen = OXSHMEM_AT_SCOPE(atomicCAS, at, old, same_bits<Word>(updated<op>(same_bits<V>(old), operand)));
    } while (seen != old);
  } else if constexpr (V(0.5) != V(0)) {
    old = same_bits<Word>(OXSHMEM_AT_SCOPE(atomicAdd, (V*)word, op == Update::Add ? operand : -operand));
  } else {
    old = OXSHMEM_AT_SCOPE(atomicAdd, at, op == Update::Add ? bits : 0 - bits);
  }
  fence_after(order, scope);
  return same_bits<V>(old);
}

}  // namespace oxshmem::scoped

#undef OXSHMEM_AT_SCOPE
