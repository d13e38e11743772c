// The kernels of `oxshmem bench`. Each thread, wave or workgroup moves a slice of its own.
#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;

__device__ inline size_t thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline size_t wave_index() { return thread_index() / oxshmem::device::wave_width(); }

#define TRANSFER(NAME, CALL, INDEX)                                                           \
  __global__ void NAME(char* dest, const char* source, size_t bytes, size_t rounds, int pe) { \
    const size_t slice = (INDEX) * bytes;                                                     \
    for (; rounds > 0; --rounds) CALL(dest + slice, source + slice, bytes, pe);               \
    __syncthreads();                                                                          \
    if (threadIdx.x == 0) rocshmem_quiet();                                                   \
  }

TRANSFER(put, rocshmem_putmem, thread_index())
TRANSFER(get, rocshmem_getmem, thread_index())
TRANSFER(waveput, rocshmem_putmem_wave, wave_index())
TRANSFER(waveget, rocshmem_getmem_wave, wave_index())
TRANSFER(wgput, rocshmem_putmem_wg, blockIdx.x)
TRANSFER(wgget, rocshmem_getmem_wg, blockIdx.x)

__global__ void alltoall(char* dest, const char* source, size_t bytes, size_t rounds, int) {
  for (; rounds > 0; --rounds) rocshmem_char_alltoall_wg(ROCSHMEM_TEAM_WORLD, dest, source, int(bytes));
}
