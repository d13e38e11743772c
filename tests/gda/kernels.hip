// Compile with: -DOXSHMEM_GDA
#include "../ring/kernels.hip"

// `numbers` has `count` for each PE, twice.
__global__ void reductions(int* numbers, int count, int* failed) {
  const int n = rocshmem_n_pes(), all = count * n;
  for (int scatter = 0; scatter < 2; ++scatter) {
    for (int in_place = 0; in_place < 2; ++in_place) {
      int* const dest = in_place ? numbers : numbers + all;
      for (int i = threadIdx.x; i < all; i += blockDim.x) numbers[i] = i * (after(0) + 1);
      if (scatter) {
        rocshmem_ctx_int_sum_reduce_scatter_wg(ROCSHMEM_CTX_DEFAULT, ROCSHMEM_TEAM_WORLD, dest, numbers, count);
      } else {
        rocshmem_ctx_int_sum_reduce_wg(ROCSHMEM_CTX_DEFAULT, ROCSHMEM_TEAM_WORLD, dest, numbers, all);
      }
      const int first = scatter ? after(0) * count : 0;
      for (int i = threadIdx.x; i < (scatter ? count : all); i += blockDim.x) {
        CHECK(dest[i] == (first + i) * n * (n + 1) / 2);
      }
      __syncthreads();
    }
  }
}

// Puts the first half of `local` to the next PE's `heap`, and gets that back into the second.
__global__ void copies(char* heap, char* local, size_t half) {
  rocshmem_putmem_wg(heap, local, half, after(1));
  if (threadIdx.x == 0) rocshmem_quiet();
  rocshmem_getmem_wg(local + half, heap, half, after(1));
}

// Entries of one block and of two, with inline payloads and without, for `count` words of the next PE.
__global__ void mix(unsigned long* words, long count, unsigned* tickets, int* failed) {
  const long threads = gridDim.x * blockDim.x;
  for (long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += threads) {
    const unsigned long value = i + 1;
    if (i % 4 == 0) rocshmem_ulong_atomic_set(words + i, value, after(1));
    if (i % 4 == 1) CHECK(rocshmem_ulong_atomic_fetch_or(words + i, value, after(1)) == 0);
    if (i % 4 == 2) rocshmem_ulong_atomic_xor(words + i, value, after(1));
    if (i % 4 == 3) rocshmem_ulong_p(words + i, value, after(1));
    if (i % 16 == 0) CHECK(rocshmem_uint_atomic_fetch_inc(tickets, 0) < count);
  }
}

// One step of a chain that modules and the host make in turn on a word of the next PE.
__global__ void step(unsigned long* word, unsigned long value) {
  rocshmem_fence();
  if (value % 2) rocshmem_ulong_atomic_set(word, value, after(1));
  if (value % 2 == 0) rocshmem_ulong_p(word, value, after(1));
  rocshmem_fence();
}

// Writes far past the heap, which no check here sees, and waits for an answer that cannot come.
__global__ void astray(unsigned long* word, bool quiets) {
  using namespace oxshmem::device;
  transport::put_word({oxshmem::DEFAULT_CONTEXT, after(1), word + (1ul << 30)}, 8, 1);
  // The NIC flushes these, each with a completion.
  for (int more = 0; more < 20; ++more) rocshmem_ulong_p(word, 0, after(1));
  if (quiets) rocshmem_quiet();
  rocshmem_ulong_wait_until(word, ROCSHMEM_CMP_EQ, 1);
}
