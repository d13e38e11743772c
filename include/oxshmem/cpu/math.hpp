// The kernel language's arithmetic, bit and clock functions, on the CPU device.
#pragma once

#include <assert.h>
#include <math.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

#include <oxshmem/cpu/float16.hpp>
#include <type_traits>

namespace oxshmem::cpu {

template <class A, class B>
using Arithmetic =
    std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>, decltype(A() + B())>;

}  // namespace oxshmem::cpu

// As on a GPU, a number wins over a NaN. std::min and std::max are more specialised, so a program
// that has `using namespace std` still compiles.
template <class A, class B, class T = oxshmem::cpu::Arithmetic<A, B>>
constexpr T min(const A& a, const B& b) {
  return static_cast<T>(b) < static_cast<T>(a) || a != a ? static_cast<T>(b) : static_cast<T>(a);
}
template <class A, class B, class T = oxshmem::cpu::Arithmetic<A, B>>
constexpr T max(const A& a, const B& b) {
  return static_cast<T>(b) > static_cast<T>(a) || a != a ? static_cast<T>(b) : static_cast<T>(a);
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(unsigned x) { return __builtin_ffs(static_cast<int>(x)); }
inline int __ffsll(unsigned long long x) { return __builtin_ffsll(static_cast<long long>(x)); }
inline int __clz(unsigned x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __clzll(unsigned long long x) { return x == 0 ? 64 : __builtin_clzll(x); }
inline unsigned long long __brevll(unsigned long long x) {
  unsigned long long reversed = 0;
  for (int bit = 0; bit < 64; ++bit) reversed |= (x >> bit & 1) << (63 - bit);
  return reversed;
}
inline unsigned __brev(unsigned x) { return static_cast<unsigned>(__brevll(x) >> 32); }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return static_cast<unsigned>((uint64_t{high} << 32 | low) >> (shift & 31));
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return static_cast<unsigned>((uint64_t{high} << 32 | low) << (shift & 31) >> 32);
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  unsigned result = 0;
  for (int at = 0; at < 4; ++at) {
    result |= static_cast<unsigned>(bytes >> 8 * (selectors >> 4 * at & 7) & 0xff) << 8 * at;
  }
  return result;
}
inline int __mulhi(int a, int b) { return static_cast<int>(int64_t{a} * b >> 32); }
inline unsigned __umulhi(unsigned a, unsigned b) {
  return static_cast<unsigned>(uint64_t{a} * b >> 32);
}
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned long long>(static_cast<__uint128_t>(a) * b >> 64);
}

inline int __float_as_int(float x) { return oxshmem::cpu::same_bits<int>(x); }
inline unsigned __float_as_uint(float x) { return oxshmem::cpu::same_bits<unsigned>(x); }
inline float __int_as_float(int x) { return oxshmem::cpu::same_bits<float>(x); }
inline float __uint_as_float(unsigned x) { return oxshmem::cpu::same_bits<float>(x); }
inline long long __double_as_longlong(double x) { return oxshmem::cpu::same_bits<long long>(x); }
inline double __longlong_as_double(long long x) { return oxshmem::cpu::same_bits<double>(x); }

inline float rsqrtf(float x) noexcept { return 1 / sqrtf(x); }
inline double rsqrt(double x) noexcept { return 1 / sqrt(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
// Macros, because glibc declares functions of these names and exports none.
#define __expf(x) expf(x)
#define __logf(x) logf(x)
#define __log2f(x) log2f(x)
#define __sinf(x) sinf(x)
#define __cosf(x) cosf(x)
#define __powf(x, y) powf(x, y)

template <class T>
T __ldg(const T* address) {
  return *address;
}

// Both count nanoseconds.
inline long long wall_clock64() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}
inline long long clock64() { return wall_clock64(); }
