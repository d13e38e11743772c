// The builtins of AMD's compiler that HIP programs use for ordering: scoped atomics, fences and
// wave barriers.
#pragma once

#include <oxshmem/portable/language.hpp>

#if defined(OXSHMEM_CUDA)
#include <oxshmem/portable/cuda_atomics.hpp>
#elif defined(OXSHMEM_HIP_IS_CPU)
#include <oxshmem/portable/cpu_atomics.hpp>
#endif

#if defined(OXSHMEM_CUDA) || defined(OXSHMEM_HIP_IS_CPU)
#define __HIP_MEMORY_SCOPE_SINGLETHREAD 1
#define __HIP_MEMORY_SCOPE_WAVEFRONT 2
#define __HIP_MEMORY_SCOPE_WORKGROUP 3
#define __HIP_MEMORY_SCOPE_AGENT 4
#define __HIP_MEMORY_SCOPE_SYSTEM 5

namespace oxshmem::scoped {

// A scope by LLVM's name, such as "agent" or "workgroup-one-as". The system's name is empty.
__device__ constexpr int scope_named(const char* name) {
  if (name[0] == 'w') return name[1] == 'a' ? __HIP_MEMORY_SCOPE_WAVEFRONT : __HIP_MEMORY_SCOPE_WORKGROUP;
  if (name[0] == 's') return __HIP_MEMORY_SCOPE_SINGLETHREAD;
  return name[0] == 'a' ? __HIP_MEMORY_SCOPE_AGENT : __HIP_MEMORY_SCOPE_SYSTEM;
}

}  // namespace oxshmem::scoped

#define __hip_atomic_load(...) ::oxshmem::scoped::load(__VA_ARGS__)
#define __hip_atomic_store(...) ::oxshmem::scoped::store(__VA_ARGS__)
#define __hip_atomic_compare_exchange_strong(...) ::oxshmem::scoped::compare_exchange(__VA_ARGS__)
#define __hip_atomic_compare_exchange_weak(...) ::oxshmem::scoped::compare_exchange(__VA_ARGS__)
#define OXSHMEM_SCOPED_UPDATE(OP, ...) ::oxshmem::scoped::update<::oxshmem::scoped::Update::OP>(__VA_ARGS__)
#define __hip_atomic_exchange(...) OXSHMEM_SCOPED_UPDATE(Exchange, __VA_ARGS__)
#define __hip_atomic_fetch_add(...) OXSHMEM_SCOPED_UPDATE(Add, __VA_ARGS__)
#define __hip_atomic_fetch_sub(...) OXSHMEM_SCOPED_UPDATE(Sub, __VA_ARGS__)
#define __hip_atomic_fetch_and(...) OXSHMEM_SCOPED_UPDATE(And, __VA_ARGS__)
#define __hip_atomic_fetch_or(...) OXSHMEM_SCOPED_UPDATE(Or, __VA_ARGS__)
#define __hip_atomic_fetch_xor(...) OXSHMEM_SCOPED_UPDATE(Xor, __VA_ARGS__)
#define __hip_atomic_fetch_min(...) OXSHMEM_SCOPED_UPDATE(Min, __VA_ARGS__)
#define __hip_atomic_fetch_max(...) OXSHMEM_SCOPED_UPDATE(Max, __VA_ARGS__)

// Any further arguments name the address spaces to order, and all are.
#define __builtin_amdgcn_fence(order, ...) ::oxshmem::scoped::fence(order, OXSHMEM_SCOPE_NAMED(__VA_ARGS__, ))
#define OXSHMEM_SCOPE_NAMED(name, ...) ::oxshmem::scoped::scope_named(name)
#define __builtin_amdgcn_wave_barrier() __syncwarp()
#define __builtin_amdgcn_s_barrier() __syncthreads()
#define __builtin_amdgcn_s_sleep(...) ::oxshmem::scoped::sleep(__VA_ARGS__)
#endif
