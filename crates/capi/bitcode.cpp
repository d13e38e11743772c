// The source of `make bitcode`: every kernel call, defined under its C name.

// clang's CUDA mode, without a toolkit, has the language but none of its names. These are the few
// that the header uses.
#if defined(__CUDA__) && !defined(__HIP__)
#include <stddef.h>

#define __CUDACC__
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __forceinline__ inline __attribute__((always_inline))

#include <__clang_cuda_builtin_vars.h>
#include <stdint.h>

#define __activemask __nvvm_activemask
#define __isGlobal __nvvm_isspacep_global
#define __isShared __nvvm_isspacep_shared
#define __popc __builtin_popcount
#define __ffs __builtin_ffs
#define memcpy __builtin_memcpy

extern "C" __device__ int printf(const char*, ...);

static __device__ __forceinline__ void __syncwarp(unsigned mask = ~0u) { __nvvm_bar_warp_sync(mask); }

static __device__ __forceinline__ unsigned atomicExch(unsigned* at, unsigned value) {
  return __atomic_exchange_n(at, value, __ATOMIC_RELAXED);
}

static __device__ __forceinline__ void __nanosleep(unsigned time) {
  asm volatile("nanosleep.u32 %0;" : : "r"(time));
}

static __device__ __forceinline__ size_t __cvta_generic_to_global(const void* at) {
  return size_t((const __attribute__((address_space(1))) void*)at);
}

static __device__ __forceinline__ size_t __cvta_generic_to_shared(const void* at) {
  return size_t((const __attribute__((address_space(3))) void*)at);
}

static __device__ __forceinline__ void* __cvta_global_to_generic(size_t at) {
  return (void*)(__attribute__((address_space(1))) void*)at;
}

static __device__ __forceinline__ uint64_t __shfl_sync(unsigned mask, uint64_t value, int lane) {
  const uint32_t high = __nvvm_shfl_sync_idx_i32(mask, int(value >> 32), lane, 31);
  return uint64_t(high) << 32 | uint32_t(__nvvm_shfl_sync_idx_i32(mask, int(value), lane, 31));
}
#endif

#define OXSHMEM_C_NAMES
#define OXSHMEM_NO_FLOAT16
#include <rocshmem/rocshmem.hpp>
