#include <rocshmem/rocshmem.hpp>
using namespace rocshmem;

// Each thread puts `each` words to the next PE, on its workgroup's context, and completes nothing.
__global__ void post(long* words, int each, long value) {
  const rocshmem_ctx_t context = rocshmem_ctx_array[blockIdx.x];
  const int threads = gridDim.x * blockDim.x, pe = (rocshmem_my_pe() + 1) % rocshmem_n_pes();
  for (int i = 0; i < each; ++i) {
    rocshmem_ctx_long_p(context, words + i * threads + blockIdx.x * blockDim.x + threadIdx.x, value, pe);
  }
}

__global__ void complete() { rocshmem_ctx_quiet(rocshmem_ctx_array[blockIdx.x]); }
