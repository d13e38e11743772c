#pragma once

#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>

#define EXPECT(...) expect((__VA_ARGS__), #__VA_ARGS__, __LINE__)
#define OK(...) EXPECT((__VA_ARGS__) == hipSuccess)

inline int failures = 0;

inline void expect(bool holds, const char* text, int line) {
  if (!holds) std::fprintf(stderr, "line %d: %s is false\n", line, text), ++failures;
}

// Zeroed words of device memory.
struct Words {
  int* at = nullptr;

  explicit Words(size_t count = 1) {
    OK(hipMalloc(&at, count * sizeof *at));
    OK(hipMemset(at, 0, count * sizeof *at));
  }
  Words(const Words&) = delete;
  ~Words() { OK(hipFree(at)); }

  int operator[](size_t index) const {
    int word = -1;
    OK(hipMemcpy(&word, at + index, sizeof word, hipMemcpyDeviceToHost));
    return word;
  }
};

inline int verdict() {
  OK(hipDeviceSynchronize());
  OK(hipGetLastError());
  std::puts(failures == 0 ? "passed" : "FAILED");
  return failures != 0;
}
