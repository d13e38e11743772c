// liboxshmem_check.so, against which `oshcc --check` links. With it an instrumented program runs as
// any other does. Under `oxshmem check`, the probe's hooks interpose on these.
#include <stddef.h>
#include <stdint.h>

namespace {

enum class Step { Load, Store, Update };

void access(const volatile void*, size_t, bool, uintptr_t) {}
void range(const volatile void*, size_t, bool, uintptr_t) {}
void fence() {}
void loaded() {}

template <class T, class Do>
T atomic(const volatile T*, Step, int, uintptr_t, Do work) {
  return work();
}

}  // namespace

#include "hooks.hpp"
