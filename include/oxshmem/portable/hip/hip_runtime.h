// HIP's kernel language and runtime calls, on any device.
#include <oxshmem/portable/choice.hpp>

#if defined(OXSHMEM_HIP_IS_ROCM)
#pragma GCC system_header
#include_next <hip/hip_runtime.h>
#else
#include <hip/hip_runtime_api.h>
#include <oxshmem/portable/language.hpp>
#include <oxshmem/portable/amd_builtins.hpp>
#include <oxshmem/portable/in_order.hpp>
#endif
