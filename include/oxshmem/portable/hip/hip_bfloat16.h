// hip_bfloat16, the older name of the type, on any device.
#include <oxshmem/portable/choice.hpp>

#if defined(OXSHMEM_HIP_IS_ROCM)
#pragma GCC system_header
#include_next <hip/hip_bfloat16.h>
#else
#include <hip/hip_bf16.h>
using hip_bfloat16 = __hip_bfloat16;
#endif
