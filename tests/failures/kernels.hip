// Kernels that wait, and one that puts from workgroups of any shape.
#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;

// Only the last thread waits.
extern "C" __global__ void await_word(int* word, int wanted) {
  if (threadIdx.x == blockDim.x - 1) rocshmem_int_wait_until(word, ROCSHMEM_CMP_LE, wanted);
}

extern "C" __global__ void await_any(float* words) {
  const int status[4] = {1, 0, 0, 0};
  rocshmem_float_wait_until_any(words, 4, status, ROCSHMEM_CMP_GT, 1.5f);
}

extern "C" __global__ void barrier() { rocshmem_barrier_all_wg(); }

// The workgroup puts the first block of `count` numbers, and each of its waves one of the next.
extern "C" __global__ void put_by_groups(int* dest, const int* source, int count, int pe) {
  const int thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  const int at = (1 + thread / warpSize) * count;
  rocshmem_int_put_wg(dest, source, count, pe);
  rocshmem_int_put_wave(dest + at, source + at, count, pe);
  rocshmem_barrier_all_wg();
}

extern "C" __global__ void read_after_wait(uint64_t* seen, const uint64_t* inbox, uint64_t* flag,
                                           uint64_t value, int kind) {
  size_t index;
  if (kind == 0) rocshmem_uint64_wait_until(flag, ROCSHMEM_CMP_EQ, value);
  if (kind == 1) rocshmem_signal_wait_until(flag, ROCSHMEM_CMP_EQ, value);
  if (kind == 2) rocshmem_uint64_wait_until_all(flag, 1, nullptr, ROCSHMEM_CMP_EQ, value);
  if (kind == 3) rocshmem_uint64_wait_until_any(flag, 1, nullptr, ROCSHMEM_CMP_EQ, value);
  if (kind == 4) rocshmem_uint64_wait_until_some(flag, 1, &index, nullptr, ROCSHMEM_CMP_EQ, value);
  while (kind == 5 && !rocshmem_uint64_test(flag, ROCSHMEM_CMP_EQ, value)) {}
  while (kind == 6 && rocshmem_signal_fetch(flag) != value) {}
  for (int at = 0; at < 64; ++at) seen[at] = inbox[at];
}

extern "C" __global__ void fetch(int* word, int pe) { *word = rocshmem_int_atomic_fetch_add(word, 0, pe); }
