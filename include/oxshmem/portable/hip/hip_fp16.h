// __half and __half2, on any device.
#include <oxshmem/portable/choice.hpp>

#if defined(OXSHMEM_HIP_IS_ROCM)
#pragma GCC system_header
#include_next <hip/hip_fp16.h>
#elif defined(OXSHMEM_HIP_IS_CUDA)
#include <cuda_fp16.h>
#else
#include <oxshmem/portable/cpu_float16.hpp>
using __half2 = oxshmem::cpu::Pair<10>;
using half = __half;
using half2 = __half2;
#endif
