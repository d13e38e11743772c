// The one list of the types that calls are named after. Each list calls X(int_, int) and so on.
#pragma once

#include <oxshmem/number.hpp>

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

#define OXSHMEM_BITWISE_ATOMIC_TYPES(X)                                              \
  X(uint_, unsigned int) X(ulong_, unsigned long) X(ulonglong_, unsigned long long) \
  X(int32_, int32_t) X(int64_, int64_t) X(uint32_, uint32_t) X(uint64_, uint64_t)

#define OXSHMEM_INTEGER_ATOMIC_TYPES(X)                                               \
  OXSHMEM_BITWISE_ATOMIC_TYPES(X) X(int_, int) X(long_, long) X(longlong_, long long) \
  X(size_, size_t) X(ptrdiff_, ptrdiff_t)

#define OXSHMEM_WIDE_FLOAT_TYPES(X) X(float_, float) X(double_, double)

// A unit that defines C names emits every call, so it may shorten these two lists beforehand.
#if !defined(OXSHMEM_INTEGER_TYPES)
#define OXSHMEM_INTEGER_TYPES(X)                                                         \
  OXSHMEM_INTEGER_ATOMIC_TYPES(X) X(char_, char) X(schar_, signed char) X(short_, short) \
  X(uchar_, unsigned char) X(ushort_, unsigned short) X(int8_, int8_t) X(int16_, int16_t) \
  X(uint8_, uint8_t) X(uint16_, uint16_t)
#endif
#if !defined(OXSHMEM_FLOAT_TYPES)
#define OXSHMEM_FLOAT_TYPES(X) \
  OXSHMEM_WIDE_FLOAT_TYPES(X) OXSHMEM_HALF_TYPE(X) OXSHMEM_BFLOAT16_TYPE(X)
#endif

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
