#include <rocshmem/rocshmem.hpp>
using namespace rocshmem;

// Sets `pe`'s words to 1, 2, 3, …, each with a put of its own.
__global__ void fill(long* words, int count, int pe) {
  for (int at = blockIdx.x * blockDim.x + threadIdx.x; at < count; at += gridDim.x * blockDim.x) {
    rocshmem_long_p(words + at, at + 1, pe);
  }
}

// Each thread adds `3 * rounds` to the counter of PE 0, by three kinds of atomic.
__global__ void count_up(uint64_t* counter, int rounds) {
  for (int round = 0; round < rounds; ++round) {
    rocshmem_uint64_atomic_add(counter, 1, 0);
    rocshmem_uint64_atomic_fetch_add(counter, 1, 0);
    rocshmem_putmem_signal(counter + 1, counter + 2, 0, counter, 1, ROCSHMEM_SIGNAL_ADD, 0);
  }
}

// Workgroup 0 awaits PE 2, which has stopped. Workgroup 1 then works with PE 1 on the same
// context, and at last tells it so.
__global__ void pass_a_stopped_pe(long* words) {
  if (blockIdx.x == 0) {
    rocshmem_long_p(words + 2, 1, 0);
    words[3] = rocshmem_long_atomic_fetch_add(words, 5, 2);
    return;
  }
  rocshmem_long_wait_until(words + 2, ROCSHMEM_CMP_EQ, 1);
  for (int round = 0; round < 200; ++round) rocshmem_long_atomic_fetch_add(words, 1, 1);
  rocshmem_long_p(words + 1, 1, 1);
}
