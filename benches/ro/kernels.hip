#include <rocshmem/rocshmem.hpp>
using namespace rocshmem;

// Sets `count` of PE 1's words, which lie `stride` apart, to `value`, each with a put of its own.
__global__ void small_puts(long* words, int stride, int count, long value) {
  for (int at = blockIdx.x * blockDim.x + threadIdx.x; at < count; at += gridDim.x * blockDim.x) {
    rocshmem_long_p(words + size_t(at) * stride, value, 1);
  }
}

// The same, with no pattern that one copy could follow.
__global__ void uneven_puts(long* words, int stride, int count, long value) {
  for (int at = blockIdx.x * blockDim.x + threadIdx.x; at < count; at += gridDim.x * blockDim.x) {
    rocshmem_long_p(words + size_t(at) * stride + size_t(at) * at % 7, value, 1);
  }
}

__global__ void put_and_quiet(long* word, int, int count, long value) {
  for (int i = 0; i < count; ++i) {
    rocshmem_long_p(word, value, 1);
    rocshmem_quiet();
  }
}

// Puts the first `length` words `count` times.
__global__ void large_puts(long* words, int length, int count, long) {
  for (int i = 0; i < count; ++i) rocshmem_long_put_nbi(words, words, length, 1);
}

// Releases a word to the host, and waits until the host has echoed it 16 words on.
__global__ void bare_round_trip(volatile long* words, int, int count, long) {
  for (int i = 1; i <= count; ++i) {
    __threadfence_system();
    words[0] = i;
    while (words[16] != i) {}
  }
}
