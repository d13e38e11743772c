// What a kernel knows of the job, and how it refuses a bad argument.
#pragma once

#include <oxshmem/device/group.hpp>
#include <oxshmem/device/shim.hpp>

#if defined(OXSHMEM_CPU) || (defined(OXSHMEM_CUDA) && !defined(__CUDACC_RTC__))
#include <stdio.h>
#endif

// Each translation unit has its own copy, so none needs relocatable device code. The library fills
// it in: by this name in a module that is loaded at run time, and else through `unit.hpp`.
// Of several units that are linked into one module, all but one define OXSHMEM_LINKED_UNIT.
#if defined(OXSHMEM_LINKED_UNIT)
extern "C" __constant__ oxshmem::KernelState oxshmem_state;
#elif !defined(OXSHMEM_HOST_SIDE)
extern "C" {
__constant__ oxshmem::KernelState oxshmem_state;
}
#else
static __constant__ oxshmem::KernelState oxshmem_state;
#endif

#if defined(OXSHMEM_CUDA)
extern "C" __host__ __device__ void __assertfail(const char*, const char*, unsigned, const char*,
                                                 size_t);
#endif

namespace oxshmem::device {

OXSHMEM_DEVICE const KernelState& state() { return oxshmem_state; }

// A call's name as the program wrote it. NVRTC's `__func__` begins with the namespaces.
OXSHMEM_DEVICE const char* as_written(const char* call) {
#if defined(__CUDACC_RTC__)
  OXSHMEM_UNROLL(1)
  for (const char* at = call; *at; ++at) {
    if (at[0] == ':' && at[1] == 'r') return at + 1;
  }
#endif
  return call;
}

// Ends the kernel with the message "CALL on PE N: BEFORE VALUE AFTER".
[[noreturn]] __device__ inline __attribute__((noinline)) void fail(
    [[maybe_unused]] const char* call, const char* before, long long value, const char* after) {
  if (state().n_pes == 0) {
    before = "this kernel's module knows of";
    value = 0;
    after = " PEs: call rocshmem_init first, and rocshmem_hipmodule_init on a module that is "
            "loaded at run time";
  }
#define OXSHMEM_MESSAGE(HEAD, TAIL) \
  HEAD "%s on PE %d: %s %lld%s" TAIL, as_written(call), state().my_pe, before, value, after
#if defined(OXSHMEM_CPU)
  char message[512];
  snprintf(message, sizeof message, OXSHMEM_MESSAGE("", ""));
  cpu::fail(message);
#elif defined(OXSHMEM_CUDA)
  // One thread speaks, and its assertion ends the others. A bare trap would lose its words.
  static __device__ unsigned spoken;
  if (atomicExch(&spoken, 1) == 0) {
    printf(OXSHMEM_MESSAGE("oxshmem: ", "\n"));
    __assertfail("the arguments are valid", "oxshmem", 0, call, 1);
  }
  for (;;) __nanosleep(1000);
#else
#if defined(HIP_INCLUDE_HIP_HIP_RUNTIME_H) || defined(__HIPCC_RTC__)
  printf(OXSHMEM_MESSAGE("oxshmem: ", "\n"));
#else
  (void)before, (void)value, (void)after;
#endif
  __builtin_trap();
#endif
#undef OXSHMEM_MESSAGE
}

// A check costs a compare and a branch that is not taken. OXSHMEM_UNCHECKED removes them all.
OXSHMEM_DEVICE void require([[maybe_unused]] bool holds, [[maybe_unused]] const char* call,
                            [[maybe_unused]] const char* before, [[maybe_unused]] long long value,
                            [[maybe_unused]] const char* after) {
#if !defined(OXSHMEM_UNCHECKED)
  if (__builtin_expect(!holds, 0)) fail(call, before, value, after);
#endif
}

OXSHMEM_DEVICE void require_init(const char* call) { require(state().n_pes > 0, call, "", 0, ""); }

OXSHMEM_DEVICE uint64_t heap_offset(const void* address) {
  return uintptr_t(address) - uintptr_t(state().heap);
}

// An empty range may have any address.
OXSHMEM_DEVICE bool is_symmetric(const void* address, size_t bytes) {
  const uint64_t size = state().heap_bytes;
  return bytes == 0 || (bytes <= size && heap_offset(address) <= size - bytes);
}

OXSHMEM_DEVICE void require_symmetric(const char* call, const void* address, size_t bytes) {
  require(is_symmetric(address, bytes), call, "the range at offset", (long long)heap_offset(address),
          " is not within the symmetric heap: pass this PE's own address of a symmetric allocation");
}

OXSHMEM_DEVICE void tally([[maybe_unused]] Scope scope, [[maybe_unused]] Activity activity,
                          [[maybe_unused]] size_t bytes = 0) {
#if defined(OXSHMEM_STATS)
  if (!leads(scope) || state().n_pes == 0) return;
  Tally& tally = state().tallies[unsigned(activity)];
  shim::update<shim::Order::Relaxed>(&tally.calls, 8, AtomicOp::Add, 1);
  shim::update<shim::Order::Relaxed>(&tally.bytes, 8, AtomicOp::Add, bytes);
#endif
}

}  // namespace oxshmem::device
