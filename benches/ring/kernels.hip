#include <rocshmem/rocshmem.hpp>
using namespace rocshmem;

// Each thread makes `count` one-word puts, to words that lie `stride` apart.
__global__ void puts_of_a_word(long* words, int stride, int count) {
  long* const word = words + (blockIdx.x * blockDim.x + threadIdx.x) * stride;
  for (int i = 0; i < count; ++i) rocshmem_long_p(word, i, 0);
}

__global__ void put_and_quiet(long* word, int, int count) {
  for (int i = 0; i < count; ++i) {
    rocshmem_long_p(word, i, 0);
    rocshmem_quiet();
  }
}

__global__ void fetch_add(long* word, int, int count) {
  for (int i = 0; i < count; ++i) rocshmem_long_atomic_fetch_add(word, 1, 0);
}

// The limit: releases a word to the host, and waits until the host has echoed it 16 words on.
__global__ void bare_round_trip(volatile long* words, int, int count) {
  for (int i = 1; i <= count; ++i) {
    __threadfence_system();
    words[0] = i;
    while (words[16] != i) {}
  }
}
