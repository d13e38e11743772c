// What stands behind <hip/...> in this unit: ROCm itself, CUDA, or the CPU device.
// docs/compiling.md lists what the last two cover.
#pragma once

#if defined(__HIP__) || defined(__HIP_PLATFORM_AMD__)
#define OXSHMEM_HIP_IS_ROCM 1
#elif defined(__CUDACC__) || defined(__CUDACC_RTC__) || defined(__HIP_PLATFORM_NVIDIA__)
#define OXSHMEM_HIP_IS_CUDA 1
#else
#define OXSHMEM_HIP_IS_CPU 1
#endif
