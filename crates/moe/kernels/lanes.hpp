// What the threads of a wave and of a workgroup do together, on every device.
#pragma once

#include <oxshmem/device/clock.hpp>
#include <oxshmem/device/predecessor.hpp>
#include <rocshmem/rocshmem.hpp>

#include "abi.hpp"

namespace oxshmem::moe {

using namespace rocshmem;

OXSHMEM_DEVICE int wave_width() { return int(device::wave_width()); }
OXSHMEM_DEVICE int thread() { return int(threadIdx.x); }
OXSHMEM_DEVICE int lane() { return thread() % wave_width(); }
OXSHMEM_DEVICE int wave() { return thread() / wave_width(); }
OXSHMEM_DEVICE int waves() { return MOE_THREADS / wave_width(); }
OXSHMEM_DEVICE int workgroup() { return int(blockIdx.x); }
OXSHMEM_DEVICE int workgroups() { return int(gridDim.x); }
// Neighbouring waves lie in different workgroups, so that a short list still spreads over the GPU.
OXSHMEM_DEVICE int grid_wave() { return wave() * workgroups() + workgroup(); }
OXSHMEM_DEVICE int grid_waves() { return waves() * workgroups(); }

OXSHMEM_DEVICE void sync() { device::group_sync(Scope::Workgroup); }

// Loops that share `COUNT` turns among a wave's lanes, or a workgroup's threads.
#define MOE_BY_LANES(I, COUNT) \
  OXSHMEM_UNROLL(1)            \
  for (int I = lane(); I < (COUNT); I += wave_width())
#define MOE_BY_THREADS(I, COUNT) \
  OXSHMEM_UNROLL(1)              \
  for (int I = thread(); I < (COUNT); I += MOE_THREADS)
// The same from the other end, for work that goes on beside such a loop.
#define MOE_BY_LAST_THREADS(I, COUNT) \
  OXSHMEM_UNROLL(1)                   \
  for (int I = MOE_THREADS - 1 - thread(); I < (COUNT); I += MOE_THREADS)

OXSHMEM_DEVICE int least(int a, int b) { return a < b ? a : b; }
OXSHMEM_DEVICE int most(int a, int b) { return a < b ? b : a; }
OXSHMEM_DEVICE int divide_up(int a, int b) { return int(unsigned(a + b - 1) / unsigned(b)); }

// The whole wave calls these two.
OXSHMEM_DEVICE uint64_t ballot(bool vote) {
#if defined(OXSHMEM_HIP)
  return __builtin_amdgcn_uicmp(unsigned(vote), 0, 33);  // 33 is "not equal".
#else
  return __ballot_sync(~0u, vote);
#endif
}

OXSHMEM_DEVICE int from_lane(int value, int source) {
#if defined(OXSHMEM_HIP)
  return __builtin_amdgcn_ds_bpermute(source * 4, value);
#else
  return __shfl_sync(~0u, value, source);
#endif
}

// These four update a word of shared memory, and order nothing.
#if defined(OXSHMEM_CUDA)
OXSHMEM_DEVICE int shared_add(int& word, int value) { return atomicAdd(&word, value); }
OXSHMEM_DEVICE void shared_or(int& word, int value) { atomicOr(&word, value); }
OXSHMEM_DEVICE void shared_min(int& word, int value) { atomicMin(&word, value); }
OXSHMEM_DEVICE void shared_max(int& word, int value) { atomicMax(&word, value); }
#elif defined(OXSHMEM_HIP)
OXSHMEM_DEVICE int shared_add(int& word, int value) { return __atomic_fetch_add(&word, value, __ATOMIC_RELAXED); }
OXSHMEM_DEVICE void shared_or(int& word, int value) { __atomic_fetch_or(&word, value, __ATOMIC_RELAXED); }
OXSHMEM_DEVICE void shared_min(int& word, int value) { __atomic_fetch_min(&word, value, __ATOMIC_RELAXED); }
OXSHMEM_DEVICE void shared_max(int& word, int value) { __atomic_fetch_max(&word, value, __ATOMIC_RELAXED); }
#else  // A workgroup's lanes take turns on one thread.
OXSHMEM_DEVICE int shared_add(int& word, int value) { return (word += value) - value; }
OXSHMEM_DEVICE void shared_or(int& word, int value) { word |= value; }
OXSHMEM_DEVICE void shared_min(int& word, int value) { word = least(word, value); }
OXSHMEM_DEVICE void shared_max(int& word, int value) { word = most(word, value); }
#endif

#if defined(OXSHMEM_CUDA)
OXSHMEM_DEVICE int count_bits(uint32_t bits) { return __popc(bits); }
OXSHMEM_DEVICE int lowest_bit(uint64_t bits) { return __ffs(uint32_t(bits)) - 1; }
#else
OXSHMEM_DEVICE int count_bits(uint32_t bits) { return __builtin_popcount(bits); }
OXSHMEM_DEVICE int lowest_bit(uint64_t bits) { return __builtin_ctzll(bits); }
#endif

// The workgroup calls `use(i, load(i))` from `first` to `end`, and each thread has several loads in flight.
template <class Load, class Use>
OXSHMEM_DEVICE void for_each_loaded(int first, int end, Load load, Use use) {
  constexpr int DEPTH = 8;
  OXSHMEM_UNROLL(1)
  for (int mine = first + thread(); mine < end; mine += DEPTH * MOE_THREADS) {
    decltype(load(0)) held[DEPTH] = {};
    OXSHMEM_UNROLL(8)
    for (int i = 0; i < DEPTH; ++i) {
      if (const int at = mine + i * MOE_THREADS; at < end) held[i] = load(at);
    }
    OXSHMEM_UNROLL(8)
    for (int i = 0; i < DEPTH; ++i) {
      if (const int at = mine + i * MOE_THREADS; at < end) use(at, held[i]);
    }
  }
}

// The whole wave calls `use(value)` for each of `find(0)` to `find(count - 1)` that is not negative.
template <class Find, class Use>
OXSHMEM_DEVICE void for_each_found(int count, Find find, Use use) {
  OXSHMEM_UNROLL(1)
  for (int first = 0; first < count; first += wave_width()) {
    const int mine = first + lane() < count ? find(first + lane()) : -1;
    OXSHMEM_UNROLL(1)
    for (uint64_t left = ballot(mine >= 0); left != 0; left &= left - 1) use(from_lane(mine, lowest_bit(left)));
  }
}

}  // namespace oxshmem::moe
