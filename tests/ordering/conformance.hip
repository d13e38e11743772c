#include <rocshmem/rocshmem.hpp>
using namespace rocshmem;

// Each lane puts its own word and counts itself. Nothing completes either.
__global__ void scatter(uint64_t* words, uint64_t* count, int pe) {
  const uint64_t lane = blockIdx.x * blockDim.x + threadIdx.x;
  rocshmem_uint64_p(words + lane, lane + 1, pe);
  rocshmem_uint64_atomic_add(count, 1, pe);
}

// Each workgroup sends its block with a signal, and then waits until all blocks have come to it.
__global__ void exchange(uint64_t* dest, const uint64_t* source, uint64_t words, uint64_t* arrived,
                         uint64_t* wrong, int pe) {
  const uint64_t first = blockIdx.x * words, next = (blockIdx.x + 1) % gridDim.x * words;
  rocshmem_putmem_signal_nbi_wg(dest + first, source + first, 8 * words, arrived, 1, ROCSHMEM_SIGNAL_ADD, pe);
  if (threadIdx.x == 0) rocshmem_signal_wait_until(arrived, ROCSHMEM_CMP_GE, gridDim.x);
  __syncthreads();
  for (uint64_t i = next + threadIdx.x; i < next + words; i += blockDim.x) {
    if (dest[i] != source[i]) *wrong = 1;
  }
}

// Puts ones to all `count` words, and ends with them fenced and not complete.
__global__ void fenced_ones(uint64_t* words, uint64_t count, int pe) {
  for (uint64_t i = 0; i < count; ++i) rocshmem_uint64_p(words + i, 1, pe);
  rocshmem_fence();
}

// Each workgroup puts a word on a context that is never quieted or destroyed.
__global__ void leave_unfinished(uint64_t* words, int pe) {
  rocshmem_ctx_uint64_p(rocshmem_ctx_array[blockIdx.x], words + blockIdx.x, blockIdx.x + 1, pe);
}
