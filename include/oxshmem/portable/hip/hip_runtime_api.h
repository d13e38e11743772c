// HIP's runtime calls, on any device.
#include <oxshmem/portable/choice.hpp>

#if defined(OXSHMEM_HIP_IS_ROCM)
#pragma GCC system_header
#include_next <hip/hip_runtime_api.h>
#elif defined(OXSHMEM_RUNTIME_COMPILE) || defined(__CUDACC_RTC__)
// A module that is compiled at run time has no host side.
#elif defined(OXSHMEM_HIP_IS_CUDA)
#include <oxshmem/portable/cuda_runtime.hpp>
#include <oxshmem/portable/virtual_memory.hpp>
#else
#include <oxshmem/portable/cpu_runtime.hpp>
#include <oxshmem/portable/virtual_memory.hpp>
#endif
