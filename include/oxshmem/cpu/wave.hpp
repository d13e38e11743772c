// Shuffles, votes and barriers within a wave, on the CPU device.
//
// A call with a mask waits for the lanes in it. A call without one waits until no lane of the wave
// can move, and then joins the lanes that are furthest behind, as their steps tell.
#pragma once

#include <oxshmem/cpu/steps.hpp>

inline unsigned __lane_id() {
  return oxshmem::cpu::current->lane & static_cast<unsigned>(warpSize - 1);
}

namespace oxshmem::cpu {

// The lanes of a wave operation: those of a mask, or with no mask those at a site.
struct Participants {
  uint64_t mask;
  uint32_t site;
};

// CUDA code writes 0xffffffff for the whole wave, however wide.
template <class Mask>
Participants masked(Mask mask) {
  const bool whole = sizeof(Mask) == 4 && static_cast<uint32_t>(mask) == ~0u;
  const uint64_t lanes = whole ? ~uint64_t{0} : static_cast<uint64_t>(mask);
  if ((lanes >> __lane_id() & 1) == 0) fail("a lane is not in the mask of its own wave operation");
  return {lanes, 0};
}

inline Reply exchange(Participants lanes, uint64_t value, unsigned source = 0) {
  return offer(value, lanes.mask, lanes.site, source);
}

template <class T>
T shuffle(Participants lanes, T value, unsigned source) {
  for (size_t at = 0; at < sizeof(T); at += 8) {
    char* const part = reinterpret_cast<char*>(&value) + at;
    const size_t bytes = sizeof(T) - at < 8 ? sizeof(T) - at : 8;
    uint64_t word = 0;
    __builtin_memcpy(&word, part, bytes);
    word = exchange(lanes, word, source).value;
    __builtin_memcpy(part, &word, bytes);
  }
  return value;
}

// The source of each kind of shuffle, in a wave that is cut into parts of `width` lanes.
inline unsigned lane_at(unsigned lane, unsigned index, unsigned width) {
  return (lane & ~(width - 1)) | (index & (width - 1));
}
inline unsigned lane_up(unsigned lane, unsigned delta, unsigned width) {
  return delta <= (lane & (width - 1)) ? lane - delta : lane;
}
inline unsigned lane_down(unsigned lane, unsigned delta, unsigned width) {
  return delta < width - (lane & (width - 1)) ? lane + delta : lane;
}
inline unsigned lane_xor(unsigned lane, unsigned bits, unsigned width) {
  return (lane ^ bits) <= (lane | (width - 1)) ? lane ^ bits : lane;
}

}  // namespace oxshmem::cpu

#define OXSHMEM_SHUFFLE(name, source)                                                         \
  template <class T>                                                                          \
  T name(T value, unsigned operand, int width = warpSize, uint32_t site = __builtin_LINE()) { \
    using namespace oxshmem::cpu;                                                             \
    return shuffle({0, site}, value, source(__lane_id(), operand, width));                    \
  }                                                                                           \
  template <class Mask, class T>                                                              \
  T name##_sync(Mask mask, T value, unsigned operand, int width = warpSize) {                 \
    using namespace oxshmem::cpu;                                                             \
    return shuffle(masked(mask), value, source(__lane_id(), operand, width));                 \
  }
OXSHMEM_SHUFFLE(__shfl, lane_at)
OXSHMEM_SHUFFLE(__shfl_up, lane_up)
OXSHMEM_SHUFFLE(__shfl_down, lane_down)
OXSHMEM_SHUFFLE(__shfl_xor, lane_xor)
#undef OXSHMEM_SHUFFLE

#define OXSHMEM_VOTE(Result, name, result)                                            \
  inline Result name(int vote, uint32_t site = __builtin_LINE()) {                    \
    const auto reply = oxshmem::cpu::exchange({0, site}, vote != 0);                  \
    return result;                                                                    \
  }                                                                                   \
  template <class Mask>                                                               \
  Result name##_sync(Mask mask, int vote) {                                           \
    const auto reply = oxshmem::cpu::exchange(oxshmem::cpu::masked(mask), vote != 0); \
    return result;                                                                    \
  }
OXSHMEM_VOTE(unsigned long long, __ballot, reply.votes)
OXSHMEM_VOTE(int, __any, reply.votes != 0)
OXSHMEM_VOTE(int, __all, reply.votes == reply.voters)
#undef OXSHMEM_VOTE

inline unsigned long long __activemask(uint32_t site = __builtin_LINE()) {
  return __ballot(1, site);
}

inline void __syncwarp() { oxshmem::cpu::exchange({0, oxshmem::cpu::WAVE_BARRIER}, 0); }

template <class Mask>
void __syncwarp(Mask mask) {
  oxshmem::cpu::exchange(oxshmem::cpu::masked(mask), 0);
}
