/* The one list of the C types that calls are named after. Each list calls X(int_, int) and so on. */
#pragma once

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
