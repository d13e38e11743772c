#include <hip/hip_runtime.h>

#include <rocshmem/rocshmem.hpp>

#include "greet.hpp"

using namespace rocshmem;

__global__ void greet(int* greetings) {
  rocshmem_int_atomic_add(greetings, rocshmem_my_pe() + 1, int(threadIdx.x));
}

void greet_all(int* greetings) {
#if defined(CHEVRONS)
  greet<<<1, rocshmem_n_pes()>>>(greetings);
#else
  hipLaunchKernelGGL(greet, 1, rocshmem_n_pes(), 0, 0, greetings);
#endif
}
