// __half and __hip_bfloat16 on the CPU device. Arithmetic on them is done in float.
#pragma once

#include <stdint.h>

namespace oxshmem::cpu {

template <class To, class From>
To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

// An IEEE 754 number of 16 bits, of which `fraction` are the fraction.
template <int fraction>
struct Float16 {
  uint16_t bits;

  Float16() = default;
  Float16(float value) : bits(narrow(value)) {}

  operator float() const {
    const uint32_t magnitude = bits & 0x7fffu;
    uint32_t wide = (magnitude << dropped) + rebias;
    if (magnitude >= infinity) {
      wide = magnitude << dropped | wide_infinity;
    } else if (rebias != 0 && magnitude < 1u << fraction) {
      // A subnormal number is its fraction with a leading one, less the smallest normal number.
      const uint32_t one = 1u << 23;
      wide = same_bits<uint32_t>(same_bits<float>(wide + one) - same_bits<float>(rebias + one));
    }
    return same_bits<float>(wide | (bits & 0x8000u) << 16);
  }

  Float16& operator+=(float other) { return *this = *this + other; }
  Float16& operator-=(float other) { return *this = *this - other; }
  Float16& operator*=(float other) { return *this = *this * other; }
  Float16& operator/=(float other) { return *this = *this / other; }

 private:
  static constexpr int dropped = 23 - fraction;
  static constexpr uint32_t infinity = 0x7fffu >> fraction << fraction;
  static constexpr uint32_t wide_infinity = 0x7f800000;
  // The difference between float's exponent bias and ours, in float's exponent field.
  static constexpr uint32_t rebias = (128u - (1u << (14 - fraction))) << 23;

  // Shifts right, rounding to the nearest and on a tie to the even.
  static uint32_t round_off(uint32_t value, uint32_t shift) {
    return shift > 30 ? 0 : (value + (1u << (shift - 1)) - 1 + (value >> shift & 1)) >> shift;
  }

  static uint16_t narrow(float value) {
    const uint32_t wide = same_bits<uint32_t>(value) & 0x7fffffff;
    uint32_t magnitude;
    if (wide > wide_infinity) {
      magnitude = 0x7fff;
    } else if (rebias != 0 && wide < rebias + (1u << 23)) {
      magnitude = round_off((wide & 0x7fffff) | 1u << 23, dropped + 1 + (rebias >> 23) - (wide >> 23));
    } else {
      magnitude = round_off(wide - rebias, dropped);
      if (magnitude > infinity) magnitude = infinity;
    }
    return static_cast<uint16_t>(magnitude | (same_bits<uint32_t>(value) >> 16 & 0x8000));
  }
};

}  // namespace oxshmem::cpu

using __half = oxshmem::cpu::Float16<10>;
using __hip_bfloat16 = oxshmem::cpu::Float16<7>;

inline __half __float2half(float value) { return value; }
inline __half __float2half_rn(float value) { return value; }
inline float __half2float(__half value) { return value; }
inline __hip_bfloat16 __float2bfloat16(float value) { return value; }
inline __hip_bfloat16 __float2bfloat16_rn(float value) { return value; }
inline float __bfloat162float(__hip_bfloat16 value) { return value; }
