// The time, in kernels.
#pragma once

#include <oxshmem/platform.hpp>

#if defined(OXSHMEM_CPU)
#include <time.h>
#endif

namespace oxshmem::device {

// A steady clock that the whole device shares. The host finds out its rate and its start.
OXSHMEM_DEVICE uint64_t ticks() {
#if defined(OXSHMEM_CUDA)
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now) : : "memory");
  return now;
#elif defined(OXSHMEM_CPU)
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return uint64_t(now.tv_sec) * 1000000000 + uint64_t(now.tv_nsec);
#elif __has_builtin(__builtin_readsteadycounter)
  return __builtin_readsteadycounter();
#else
  return __builtin_amdgcn_s_memrealtime();
#endif
}

}  // namespace oxshmem::device
