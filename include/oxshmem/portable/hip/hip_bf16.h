// __hip_bfloat16 and __hip_bfloat162, on any device.
#include <oxshmem/portable/choice.hpp>

#if defined(OXSHMEM_HIP_IS_ROCM)
#pragma GCC system_header
#include_next <hip/hip_bf16.h>
#elif defined(OXSHMEM_HIP_IS_CUDA)
#include <cuda_bf16.h>
using __hip_bfloat16 = __nv_bfloat16;
using __hip_bfloat162 = __nv_bfloat162;
#else
#include <oxshmem/portable/cpu_float16.hpp>
using __hip_bfloat162 = oxshmem::cpu::Pair<7>;
#endif
