// What HIP's kernel language has beyond CUDA's and the CPU device's.
#pragma once

#include <oxshmem/kernel_language.hpp>

#if !defined(__CUDACC_RTC__)
#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#endif

// ROCm's header brings these too, and programs count on that.
#if !defined(__CUDACC_RTC__) && !defined(OXSHMEM_RUNTIME_COMPILE)
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <limits>
#endif

#define HIP_KERNEL_NAME(...) __VA_ARGS__
#define HIP_SYMBOL(variable) variable

#define hipThreadIdx_x threadIdx.x
#define hipThreadIdx_y threadIdx.y
#define hipThreadIdx_z threadIdx.z
#define hipBlockIdx_x blockIdx.x
#define hipBlockIdx_y blockIdx.y
#define hipBlockIdx_z blockIdx.z
#define hipBlockDim_x blockDim.x
#define hipBlockDim_y blockDim.y
#define hipBlockDim_z blockDim.z
#define hipGridDim_x gridDim.x
#define hipGridDim_y gridDim.y
#define hipGridDim_z gridDim.z

#if defined(OXSHMEM_CUDA)
// These declare names that are macros below.
#if __has_include(<cuda_bf16.h>)
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#define hipLaunchKernelGGL(kernel, workgroups, threads, shared_bytes, stream, ...) \
  kernel<<<workgroups, threads, shared_bytes, stream>>>(__VA_ARGS__)

// A warp's lanes do not run in lockstep, so these wait for all that have not exited. With only the
// active lanes, they would miss one that had been polling.
#define __shfl(...) __shfl_sync(~0u, __VA_ARGS__)
#define __shfl_up(...) __shfl_up_sync(~0u, __VA_ARGS__)
#define __shfl_down(...) __shfl_down_sync(~0u, __VA_ARGS__)
#define __shfl_xor(...) __shfl_xor_sync(~0u, __VA_ARGS__)
#define __ballot(...) static_cast<unsigned long long>(__ballot_sync(~0u, __VA_ARGS__))
#define __any(...) __any_sync(~0u, __VA_ARGS__)
#define __all(...) __all_sync(~0u, __VA_ARGS__)

__device__ __forceinline__ unsigned __lane_id() {
  unsigned lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

// Counts nanoseconds.
__device__ __forceinline__ long long wall_clock64() {
  long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

#elif defined(OXSHMEM_HIP_IS_CPU) && defined(OXSHMEM_REWRITING)
#define hipLaunchKernelGGL(kernel, workgroups, threads, shared_bytes, stream, ...) \
  __oxshmem_macro kernel<<<workgroups, threads, shared_bytes, stream>>>(__VA_ARGS__)

#elif defined(OXSHMEM_HIP_IS_CPU)
// launch.hpp explains this call.
#define hipLaunchKernelGGL(kernel, workgroups, threads, shared_bytes, stream, ...) \
  ::oxshmem::cpu::launcher(                                                        \
      [&](auto oxshmem_probe) -> decltype(oxshmem_probe(kernel)) {                 \
        return oxshmem_probe(kernel);                                              \
      },                                                                           \
      #kernel, [&](auto&... oxshmem_args) { kernel(oxshmem_args...); },            \
      workgroups, threads, shared_bytes, stream)(__VA_ARGS__)
#endif
