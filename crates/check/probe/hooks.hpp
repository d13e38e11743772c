// The functions that code built with -fsanitize=thread calls. Whoever includes this defines:
//
//   void access(const volatile void* address, size_t size, bool writes, uintptr_t pc);
//   void range(const volatile void* address, size_t size, bool writes, uintptr_t pc);
//   void fence();
//   void loaded();
//   template <class T, class Do> T atomic(const volatile T* word, Step, int order, uintptr_t pc, Do);
#pragma once

#include <string.h>

#define HOOK extern "C" __attribute__((visibility("default")))
#define PC uintptr_t(__builtin_return_address(0))

HOOK void __tsan_init() { loaded(); }
HOOK void __tsan_func_entry(void*) {}
HOOK void __tsan_func_exit() {}
HOOK void __tsan_ignore_thread_begin() {}
HOOK void __tsan_ignore_thread_end() {}
HOOK void __tsan_vptr_read(void**) {}
HOOK void __tsan_vptr_update(void**, void*) {}
HOOK void __tsan_atomic_signal_fence(int) {}

HOOK void __tsan_atomic_thread_fence(int order) {
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  if (order != __ATOMIC_RELAXED) fence();
}

#define ACCESSES(SIZE)                                                        \
  HOOK void __tsan_read##SIZE(void* at) { access(at, SIZE, false, PC); }           \
  HOOK void __tsan_write##SIZE(void* at) { access(at, SIZE, true, PC); }           \
  HOOK void __tsan_unaligned_read##SIZE(void* at) { access(at, SIZE, false, PC); } \
  HOOK void __tsan_unaligned_write##SIZE(void* at) { access(at, SIZE, true, PC); }
ACCESSES(1) ACCESSES(2) ACCESSES(4) ACCESSES(8) ACCESSES(16)

HOOK void __tsan_read_range(void* at, size_t size) { range(at, size, false, PC); }
HOOK void __tsan_write_range(void* at, size_t size) { range(at, size, true, PC); }

// clang calls the first of each pair itself. The linker sends other calls to the second.
#define BLOCK_CALLS(PREFIX)                                               \
  HOOK void* PREFIX##memcpy(void* dest, const void* source, size_t size) {  \
    range(source, size, false, PC), range(dest, size, true, PC);          \
    return memcpy(dest, source, size);                                    \
  }                                                                       \
  HOOK void* PREFIX##memmove(void* dest, const void* source, size_t size) { \
    range(source, size, false, PC), range(dest, size, true, PC);          \
    return memmove(dest, source, size);                                   \
  }                                                                       \
  HOOK void* PREFIX##memset(void* dest, int byte, size_t size) {            \
    range(dest, size, true, PC);                                          \
    return memset(dest, byte, size);                                      \
  }
BLOCK_CALLS(__tsan_)
BLOCK_CALLS(__wrap_)

HOOK int __wrap_memcmp(const void* one, const void* other, size_t size) {
  range(one, size, false, PC), range(other, size, false, PC);
  return memcmp(one, other, size);
}

HOOK char* __wrap_strcpy(char* dest, const char* source) {
  const size_t size = strlen(source) + 1;
  range(source, size, false, PC), range(dest, size, true, PC);
  return static_cast<char*>(memcpy(dest, source, size));
}

#define UPDATE(BITS, NAME, BUILTIN)                                                                       \
  HOOK uint##BITS##_t __tsan_atomic##BITS##_##NAME(volatile uint##BITS##_t* at, uint##BITS##_t value, int order) { \
    return atomic(at, Step::Update, order, PC, [=] { return BUILTIN(at, value, __ATOMIC_SEQ_CST); });     \
  }
#define COMPARE_AND_SWAP(at, expected, value) \
  atomic(at, Step::Update, order, PC, [=] { return __sync_val_compare_and_swap(at, expected, value); })
#define EXCHANGE(BITS, NAME)                                                                          \
  HOOK int __tsan_atomic##BITS##_##NAME(volatile uint##BITS##_t* at, uint##BITS##_t* expected,        \
                                        uint##BITS##_t value, int order, int) {                       \
    const uint##BITS##_t wanted = *expected;                                                          \
    return (*expected = COMPARE_AND_SWAP(at, wanted, value)) == wanted;                               \
  }
#define ATOMICS(BITS)                                                                                   \
  HOOK uint##BITS##_t __tsan_atomic##BITS##_load(const volatile uint##BITS##_t* at, int order) {        \
    return atomic(at, Step::Load, order, PC, [=] { return __atomic_load_n(at, __ATOMIC_SEQ_CST); });    \
  }                                                                                                     \
  HOOK void __tsan_atomic##BITS##_store(volatile uint##BITS##_t* at, uint##BITS##_t value, int order) { \
    atomic(at, Step::Store, order, PC, [=] { return __atomic_exchange_n(at, value, __ATOMIC_SEQ_CST); }); \
  }                                                                                                     \
  HOOK uint##BITS##_t __tsan_atomic##BITS##_compare_exchange_val(                                       \
      volatile uint##BITS##_t* at, uint##BITS##_t expected, uint##BITS##_t value, int order, int) {     \
    return COMPARE_AND_SWAP(at, expected, value);                                                       \
  }                                                                                                     \
  EXCHANGE(BITS, compare_exchange_strong) EXCHANGE(BITS, compare_exchange_weak)                         \
  UPDATE(BITS, exchange, __atomic_exchange_n) UPDATE(BITS, fetch_add, __atomic_fetch_add)               \
  UPDATE(BITS, fetch_sub, __atomic_fetch_sub) UPDATE(BITS, fetch_and, __atomic_fetch_and)               \
  UPDATE(BITS, fetch_or, __atomic_fetch_or) UPDATE(BITS, fetch_xor, __atomic_fetch_xor)                 \
  UPDATE(BITS, fetch_nand, __atomic_fetch_nand)
ATOMICS(8) ATOMICS(16) ATOMICS(32) ATOMICS(64)
