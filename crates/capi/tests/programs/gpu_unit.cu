// The GPU program's second translation unit. It is also built as a library that is loaded late.
#include "gpu.hpp"

static __global__ void greet(int* word) {
  rocshmem_int_p(word, rocshmem_my_pe() + 1, (rocshmem_my_pe() + 1) % rocshmem_n_pes());
}

extern "C" void greet_next_pe(int* word) {
  greet<<<1, 1>>>(word);
  GPU_CALL(DeviceSynchronize);
}
