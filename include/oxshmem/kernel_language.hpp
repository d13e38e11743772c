// The HIP and CUDA kernel language, under whichever compiler reads this.
//
// Defines exactly one of OXSHMEM_HIP, OXSHMEM_CUDA and OXSHMEM_CPU, and gives size_t, ptrdiff_t,
// uintptr_t and the fixed-width integers in the global namespace.
#ifndef OXSHMEM_KERNEL_LANGUAGE_HPP
#define OXSHMEM_KERNEL_LANGUAGE_HPP

#if defined(__HIP__) || defined(__HIPCC_RTC__)
#define OXSHMEM_HIP 1
#elif defined(__CUDACC__) || defined(__CUDACC_RTC__)
#define OXSHMEM_CUDA 1
#else
#define OXSHMEM_CPU 1
#endif

// Without its runtime's headers, clang has the HIP language but none of its names.
#if defined(OXSHMEM_HIP) && !defined(__HIPCC_RTC__) && !defined(__CLANG_HIP_RUNTIME_WRAPPER_H__)
#define OXSHMEM_HIP_BARE 1
#endif

#if defined(__CUDACC_RTC__) || defined(__HIPCC_RTC__) || defined(OXSHMEM_HIP_BARE)
// There are no system headers. These are glibc's types, so names mangle alike everywhere.
typedef unsigned long size_t;
typedef long ptrdiff_t;
typedef long intptr_t;
typedef unsigned long uintptr_t;
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
// hiprtc declares these two itself before version 7, as long long.
#if !defined(__HIPCC_RTC__) || HIP_VERSION_MAJOR >= 7
typedef long int64_t;
typedef unsigned long uint64_t;
#endif
#else
#include <stddef.h>
#include <stdint.h>
#endif

#if defined(OXSHMEM_CPU)
#include <oxshmem/cpu/atomics.hpp>
#include <oxshmem/cpu/float16.hpp>
#include <oxshmem/cpu/lanes.hpp>
#include <oxshmem/cpu/math.hpp>
#include <oxshmem/cpu/vectors.hpp>
#include <oxshmem/cpu/wave.hpp>
#if !defined(OXSHMEM_RUNTIME_COMPILE)
#include <oxshmem/cpu/closure.hpp>
#endif

#elif defined(OXSHMEM_HIP_BARE)
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads, ...) __attribute__((amdgpu_flat_work_group_size(1, threads)))

#define OXSHMEM_AXIS(axis, value)                    \
  __declspec(property(get = get_##axis)) unsigned axis; \
  static __device__ __forceinline__ unsigned get_##axis() { return value(axis); }
#define OXSHMEM_COORDINATES(name, value)                                     \
  struct oxshmem_##name {                                                    \
    OXSHMEM_AXIS(x, value) OXSHMEM_AXIS(y, value) OXSHMEM_AXIS(z, value)     \
  };                                                                         \
  static constexpr __device__ oxshmem_##name name {}
#define OXSHMEM_LANE(axis) __builtin_amdgcn_workitem_id_##axis()
#define OXSHMEM_GROUP(axis) __builtin_amdgcn_workgroup_id_##axis()
#define OXSHMEM_LANES(axis) __builtin_amdgcn_workgroup_size_##axis()
#define OXSHMEM_GROUPS(axis) __builtin_amdgcn_grid_size_##axis() / OXSHMEM_LANES(axis)
OXSHMEM_COORDINATES(threadIdx, OXSHMEM_LANE);
OXSHMEM_COORDINATES(blockIdx, OXSHMEM_GROUP);
OXSHMEM_COORDINATES(blockDim, OXSHMEM_LANES);
OXSHMEM_COORDINATES(gridDim, OXSHMEM_GROUPS);
#undef OXSHMEM_AXIS
#undef OXSHMEM_COORDINATES
#undef OXSHMEM_LANE
#undef OXSHMEM_GROUP
#undef OXSHMEM_LANES
#undef OXSHMEM_GROUPS

__device__ __forceinline__ void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

#elif defined(OXSHMEM_HIP) && !defined(__HIPCC_RTC__)
#include <hip/hip_runtime.h>
#endif

#ifndef HIP_DYNAMIC_SHARED
#define HIP_DYNAMIC_SHARED(type, name) extern __shared__ type name[];
#endif

#endif
