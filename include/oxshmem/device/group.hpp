// The threads that make a call together: one, a wave, or a workgroup of any shape.
#pragma once

#include <oxshmem/platform.hpp>

namespace oxshmem::device {

// A thread's place among those that share some work.
struct Lanes {
  unsigned rank;
  unsigned size;
};

OXSHMEM_DEVICE unsigned wave_width() {
#if defined(OXSHMEM_CUDA)
  return 32;
#elif defined(OXSHMEM_HIP_BARE)
  return __builtin_amdgcn_wavefrontsize();
#else
  return unsigned(warpSize);
#endif
}

OXSHMEM_DEVICE Lanes lanes(Scope scope) {
  if (scope == Scope::Thread) return {0, 1};
  const unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  const unsigned threads = blockDim.x * blockDim.y * blockDim.z;
  if (scope == Scope::Workgroup) return {thread, threads};
  // The last wave of a workgroup may be partial.
  const unsigned lane = thread % wave_width();
  const unsigned from_here = threads - (thread - lane);
  return {lane, from_here < wave_width() ? from_here : wave_width()};
}

OXSHMEM_DEVICE unsigned workgroup_number() { return blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z); }

// The thread that acts for the group where one is enough.
OXSHMEM_DEVICE bool is_leader(Scope scope) { return lanes(scope).rank == 0; }

// On an AMD GPU a workgroup's barrier leaves each wave's stores in flight, and a fence awaits only its
// own wave's. So another wave's signal could pass them.
OXSHMEM_DEVICE void await_own_stores() {
#if defined(OXSHMEM_HIP) && defined(__GFX12__)
  asm volatile("s_wait_storecnt 0x0" ::: "memory");
#elif defined(OXSHMEM_HIP) && (defined(__GFX10__) || defined(__GFX11__))
  asm volatile("s_waitcnt_vscnt null, 0x0" ::: "memory");
#elif defined(OXSHMEM_HIP) && defined(__HIP_DEVICE_COMPILE__)
  asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
#endif
}

// Waits for the group. Each thread's earlier accesses then count as every other's, so one thread's
// fence or signal covers them all.
OXSHMEM_DEVICE void group_sync(Scope scope) {
  if (scope == Scope::Workgroup) {
    await_own_stores();
    __syncthreads();
  } else if (scope == Scope::Wave) {
#if defined(OXSHMEM_HIP)
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
#else
    // The lanes that a partial warp lacks count as having exited. A computed mask is far slower.
    __syncwarp();
#endif
  }
}

// Syncs the group, and gives every thread the leader's value.
OXSHMEM_DEVICE uint64_t from_leader(Scope scope, uint64_t value) {
  if (scope == Scope::Workgroup) {
    __shared__ uint64_t published;
    if (is_leader(scope)) published = value;
    group_sync(scope);
    value = published;
  } else if (scope == Scope::Wave) {
#if defined(OXSHMEM_CUDA)
    value = __shfl_sync(~0u, value, 0);
#elif defined(OXSHMEM_HIP)
    value = uint64_t(uint32_t(__builtin_amdgcn_readfirstlane(int(value >> 32)))) << 32 |
            uint32_t(__builtin_amdgcn_readfirstlane(int(value)));
#else
    value = __shfl(value, 0);
#endif
  }
  group_sync(scope);
  return value;
}

}  // namespace oxshmem::device
