// dim3 and the vector types, on the CPU device.
#pragma once

#define OXSHMEM_VECTORS(name, T)                                                        \
  struct name##1 { T x; };                                                              \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                    \
  struct name##3 { T x, y, z; };                                                        \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };         \
  constexpr name##1 make_##name##1(T x) { return {x}; }                                 \
  constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }                         \
  constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                 \
  constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

OXSHMEM_VECTORS(char, signed char)
OXSHMEM_VECTORS(uchar, unsigned char)
OXSHMEM_VECTORS(short, short)
OXSHMEM_VECTORS(ushort, unsigned short)
OXSHMEM_VECTORS(int, int)
OXSHMEM_VECTORS(uint, unsigned)
OXSHMEM_VECTORS(long, long)
OXSHMEM_VECTORS(ulong, unsigned long)
OXSHMEM_VECTORS(longlong, long long)
OXSHMEM_VECTORS(ulonglong, unsigned long long)
OXSHMEM_VECTORS(float, float)
OXSHMEM_VECTORS(double, double)
#undef OXSHMEM_VECTORS

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x_ = 1, unsigned y_ = 1, unsigned z_ = 1) : x(x_), y(y_), z(z_) {}
  constexpr dim3(uint3 size) : x(size.x), y(size.y), z(size.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};
