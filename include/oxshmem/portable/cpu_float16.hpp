// The functions and pairs of the 16-bit floats, on the CPU device.
#pragma once

#include <math.h>

#include <oxshmem/cpu/float16.hpp>
#include <oxshmem/cpu/vectors.hpp>

namespace oxshmem::cpu {

template <int fraction>
struct alignas(4) Pair {
  Float16<fraction> x, y;
};

}  // namespace oxshmem::cpu

#define OXSHMEM_ONE oxshmem::cpu::Float16<F>
#define OXSHMEM_TWO oxshmem::cpu::Pair<F>
#define OXSHMEM_BINARY(name, result)                                                      \
  template <int F>                                                                        \
  OXSHMEM_ONE name(OXSHMEM_ONE a, OXSHMEM_ONE b) { return result; }                       \
  template <int F>                                                                        \
  OXSHMEM_TWO name##2(OXSHMEM_TWO a, OXSHMEM_TWO b) { return {name(a.x, b.x), name(a.y, b.y)}; }
OXSHMEM_BINARY(__hadd, a + b)
OXSHMEM_BINARY(__hsub, a - b)
OXSHMEM_BINARY(__hmul, a * b)
OXSHMEM_BINARY(__hmax, fmaxf(a, b))
OXSHMEM_BINARY(__hmin, fminf(a, b))

template <int F>
OXSHMEM_ONE __hdiv(OXSHMEM_ONE a, OXSHMEM_ONE b) { return a / b; }
template <int F>
OXSHMEM_ONE __hneg(OXSHMEM_ONE a) { return -a; }
template <int F>
OXSHMEM_ONE __hfma(OXSHMEM_ONE a, OXSHMEM_ONE b, OXSHMEM_ONE c) { return fmaf(a, b, c); }
template <int F>
OXSHMEM_TWO __hfma2(OXSHMEM_TWO a, OXSHMEM_TWO b, OXSHMEM_TWO c) {
  return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
}
template <int F>
float __low2float(OXSHMEM_TWO pair) { return pair.x; }
template <int F>
float __high2float(OXSHMEM_TWO pair) { return pair.y; }
#undef OXSHMEM_BINARY
#undef OXSHMEM_ONE
#undef OXSHMEM_TWO

inline oxshmem::cpu::Pair<10> __floats2half2_rn(float x, float y) { return {x, y}; }
inline oxshmem::cpu::Pair<10> __float22half2_rn(float2 pair) { return {pair.x, pair.y}; }
inline float2 __half22float2(oxshmem::cpu::Pair<10> pair) { return {pair.x, pair.y}; }
inline oxshmem::cpu::Pair<7> __float22bfloat162_rn(float2 pair) { return {pair.x, pair.y}; }
inline float2 __bfloat1622float2(oxshmem::cpu::Pair<7> pair) { return {pair.x, pair.y}; }
