// For a plain C++ compiler, whose kernels do not say where their lanes are.
#include "check.hpp"

__device__ int count() { return __popcll(__ballot(1)); }

__global__ void in_order(int* out) {
  for (unsigned turn = 0; turn < threadIdx.x; ++turn) atomicAdd(out, __any(1));
  atomicAdd(out, 100 * __popcll(__ballot(1)));
}

__global__ void out_of_order(int* out) {
  for (unsigned turn = 0; turn < threadIdx.x; ++turn) atomicAdd(out, __any(1));
  atomicAdd(out, 100 * count());
}

int main() {
  Words sum;
  hipLaunchKernelGGL(in_order, 1, 4, 0, 0, sum.at);
  EXPECT(sum[0] == 1606);
  hipLaunchKernelGGL(out_of_order, 1, 4, 0, 0, sum.at);
  EXPECT(hipDeviceSynchronize() == hipErrorLaunchFailure && hipGetLastError() != hipSuccess);
  return verdict();
}
