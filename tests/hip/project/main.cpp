#include <hip/hip_runtime.h>

#include <rocshmem/rocshmem.hpp>

#include <cstdio>

#include "greet.hpp"

using namespace rocshmem;

// This file's kernel needs the job as much as the other file's does.
__global__ void finish(const int* greetings, int* result) {
  rocshmem_barrier_all();
  *result = *greetings * 10 + rocshmem_n_pes();
}

int main() {
  int* result;
  if (hipSetDevice(0) != hipSuccess || hipHostMalloc(&result, sizeof *result) != hipSuccess)
    return 1;
  rocshmem_init();
  int* greetings = static_cast<int*>(rocshmem_malloc(sizeof *greetings));
  if (hipMemset(greetings, 0, sizeof *greetings) != hipSuccess) return 1;
  rocshmem_barrier_all();
  greet_all(greetings);
  hipLaunchKernelGGL(finish, 1, 1, 0, 0, greetings, result);
  if (hipDeviceSynchronize() != hipSuccess) return 1;
  rocshmem_finalize();
  std::printf("%d\n", *result);
  return hipHostFree(result) != hipSuccess;
}
