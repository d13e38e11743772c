// The types that rocSHMEM's calls are named after: C's, and the 16-bit floats.
#pragma once

#include <oxshmem/number.hpp>
#include <oxshmem/type_lists.h>

// The 16-bit floats are the vendor's, so their names exist only where its headers do.
#if defined(OXSHMEM_HIP_BARE) || defined(OXSHMEM_NO_FLOAT16)
#elif defined(OXSHMEM_HIP) || (!defined(OXSHMEM_KERNEL_SIDE) && defined(__HIP_PLATFORM_AMD__))
#if __has_include(<hip/hip_fp16.h>)
#include <hip/hip_fp16.h>
#define OXSHMEM_HALF __half
#endif
#if defined(OXSHMEM_HIP) && HIP_VERSION_MAJOR * 100 + HIP_VERSION_MINOR >= 507 && \
    __has_include(<hip/hip_bf16.h>)
#include <hip/hip_bf16.h>
#define OXSHMEM_BFLOAT16 __hip_bfloat16
#endif
#elif !defined(OXSHMEM_CPU) && __has_include(<cuda_bf16.h>)
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define OXSHMEM_HALF __half
#define OXSHMEM_BFLOAT16 __nv_bfloat16
#elif !defined(OXSHMEM_CUDA)
#include <oxshmem/cpu/float16.hpp>
#define OXSHMEM_HALF __half
#define OXSHMEM_BFLOAT16 __hip_bfloat16
#endif

namespace oxshmem {
#if defined(OXSHMEM_HALF)
OXSHMEM_KIND_OF(OXSHMEM_HALF, F16)
#define OXSHMEM_HALF_TYPE(X) X(half_, OXSHMEM_HALF)
#else
#define OXSHMEM_HALF_TYPE(X)
#endif
#if defined(OXSHMEM_BFLOAT16)
OXSHMEM_KIND_OF(OXSHMEM_BFLOAT16, Bf16)
#define OXSHMEM_BFLOAT16_TYPE(X) X(bfloat16_, OXSHMEM_BFLOAT16)
#else
#define OXSHMEM_BFLOAT16_TYPE(X)
#endif
}  // namespace oxshmem

#define OXSHMEM_TYPES(X) OXSHMEM_INTEGER_TYPES(X) OXSHMEM_FLOAT_TYPES(X)

// Calls OXSHMEM_REDUCTION(int_sum_reduce, int, Sum) and so on, for each type's operators.
#define OXSHMEM_REDUCTIONS \
  OXSHMEM_TYPES(OXSHMEM_NUMBER_REDUCTIONS) OXSHMEM_INTEGER_TYPES(OXSHMEM_BITWISE_REDUCTIONS)

#define OXSHMEM_NUMBER_REDUCTIONS(TYPE, T)                                                     \
  OXSHMEM_REDUCTION(TYPE##sum_reduce, T, Sum) OXSHMEM_REDUCTION(TYPE##prod_reduce, T, Prod) \
  OXSHMEM_REDUCTION(TYPE##min_reduce, T, Min) OXSHMEM_REDUCTION(TYPE##max_reduce, T, Max)

#define OXSHMEM_BITWISE_REDUCTIONS(TYPE, T)                                                \
  OXSHMEM_REDUCTION(TYPE##and_reduce, T, And) OXSHMEM_REDUCTION(TYPE##or_reduce, T, Or) \
  OXSHMEM_REDUCTION(TYPE##xor_reduce, T, Xor)
