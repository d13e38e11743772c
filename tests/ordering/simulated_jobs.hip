#include <rocshmem/rocshmem.hpp>
using namespace rocshmem;

// What it leaves depends on who runs when: lanes draw tickets, and write them where others do too.
// Then the workgroups wait for each other, so all must come to run at once.
__global__ void scramble(uint64_t* words, uint64_t* arrived, int pe) {
  const uint64_t ticket = rocshmem_uint64_atomic_fetch_add(words, 1, 0);
  rocshmem_uint64_p(words + 1 + ticket % 7, blockIdx.x * blockDim.x + threadIdx.x, pe);
  __syncthreads();
  if (threadIdx.x == 0) rocshmem_uint64_atomic_add(arrived, 1, pe);
  rocshmem_uint64_wait_until(arrived, ROCSHMEM_CMP_GE, gridDim.x);
}

// The first workgroup spins on plain memory, with no call, until the last and a peer have written.
__global__ void spin(uint64_t* flags, int pe) {
  if (blockIdx.x == 0) {
    rocshmem_uint64_p(flags, 1, pe);
    while (flags[0] == 0 || flags[1] == 0) asm volatile("" ::: "memory");
  } else if (blockIdx.x == gridDim.x - 1) {
    flags[1] = 1;
  }
}
