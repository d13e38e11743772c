// The runtime of whichever vendor's compiler builds the GPU program.
#pragma once

#include "check.hpp"

#if defined(__HIP__)
#define GPU(NAME) hip##NAME
#else
#define GPU(NAME) cuda##NAME
#endif

#define GPU_CALL(NAME, ...) CHECK(GPU(NAME)(__VA_ARGS__) == GPU(Success))

template <class T>
T peek(const T* on_device) {
  T value;
  GPU_CALL(Memcpy, &value, on_device, sizeof value, GPU(MemcpyDeviceToHost));
  return value;
}

// Puts this PE's number plus one in the next PE's `word`, by a kernel of gpu_unit.cu.
extern "C" void greet_next_pe(int* word);
