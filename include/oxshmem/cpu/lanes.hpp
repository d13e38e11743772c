// Kernels, lanes and workgroups on the CPU device.
//
// A workgroup stays on one thread, and a thread runs one workgroup at a time, so thread_local
// serves as shared memory. Lanes are fibers, which switch only inside the calls below.
#pragma once

#include <oxshmem/cpu/abi.hpp>
#include <oxshmem/cpu/vectors.hpp>
#include <stdio.h>
#include <stdlib.h>

#include <utility>

#undef __global__
#undef __device__
#undef __shared__
#ifdef OXSHMEM_REWRITING
// Marks, which oshc++ and the run-time compiler look for in the preprocessed source.
#define __global__ __oxshmem_global
#define __device__ __oxshmem_device
#define __shared__ __oxshmem_shared
#else
#define __global__
#define __device__
#define __shared__ thread_local
#endif
#define __host__
#define __constant__
#define __forceinline__ inline __attribute__((always_inline))
// Empty, because the standard library writes __attribute__((__noinline__)).
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define HIP_DYNAMIC_SHARED(type, name) \
  type* const name = static_cast<type*>(::oxshmem::cpu::current->dynamic_shared);

// One library may launch another's kernel, so they share these whatever else they hide.
#define OXSHMEM_PER_THREAD __attribute__((visibility("default"))) inline thread_local

// Variables and not macros, because host code often has locals of these names.
OXSHMEM_PER_THREAD uint3 threadIdx{};
OXSHMEM_PER_THREAD uint3 blockIdx{};
OXSHMEM_PER_THREAD dim3 blockDim;
OXSHMEM_PER_THREAD dim3 gridDim;
#ifdef OXSHMEM_CPU_WAVE_WIDTH
inline constexpr int warpSize = OXSHMEM_CPU_WAVE_WIDTH;
#else
OXSHMEM_PER_THREAD int warpSize = 0;
#endif

namespace oxshmem::cpu {

// Null on a thread that has never run a kernel.
OXSHMEM_PER_THREAD Workgroup* current = nullptr;

// Whether the caller is a lane, and not a host thread.
#ifdef OXSHMEM_RUNTIME_COMPILE
constexpr bool in_kernel() { return true; }
#else
inline bool in_kernel() { return current != nullptr && current->running; }
#endif

// Binds a reference to an array of any type. The address is the same for all of a thread's kernels.
struct DynamicShared {
  template <class Array>
  operator Array&() const {
    return *static_cast<Array*>(current ? current->dynamic_shared : &current);
  }
};

// Keeps the calling lane's index while other lanes run.
struct KeepIndex {
  const uint3 index = threadIdx;
  ~KeepIndex() { threadIdx = index; }
};

// The calling lane's poll has failed: lets other lanes and threads run. A workgroup that does
// nothing else yields its core, and in time sleeps.
inline void relax() {
  if (!in_kernel()) return;
  KeepIndex keep;
  current->relax(current);
}

inline thread_local unsigned possible_polls = 0;

// What the calling lane does may be a poll, so now and then this lets other lanes run. It may as
// well be work, so it never sleeps.
inline void count_possible_poll(unsigned per_yield) {
  if (!in_kernel() || ++possible_polls < per_yield) return;
  possible_polls = 0;
  current->restless = true;
  relax();
}

// The calling lane's wait has ended. Without this, a lane that waits again and again looks like
// one long wait, and its sleeps grow.
inline void progress() {
  if (in_kernel()) current->progressed = true;
}

// Abandons the kernel; its stream's next synchronisation gives `message` as an error. On a host
// thread it ends the process.
[[noreturn]] inline void fail(const char* message) {
  if (in_kernel()) current->fail(current, message);
  fprintf(stderr, "%s\n", message);
  abort();
}

inline Reply barrier(bool vote) {
  KeepIndex keep;
  return current->barrier(current, vote);
}

// The body of every Entry: calls `kernel()` as each lane that has not started.
template <class Kernel>
inline void run_lanes(Workgroup* group, Kernel kernel) noexcept {
  const Dim3 size = group->threads;
  current = group;
  blockIdx = {group->index.x, group->index.y, group->index.z};
  blockDim = {size.x, size.y, size.z};
  gridDim = {group->grid.x, group->grid.y, group->grid.z};
#ifndef OXSHMEM_CPU_WAVE_WIDTH
  warpSize = static_cast<int>(group->wave_width);
#endif
  while (group->next_lane < group->lanes) {
    const uint32_t lane = group->lane = group->next_lane++;
    threadIdx = lane < size.x ? uint3{lane, 0, 0}
                              : uint3{lane % size.x, lane / size.x % size.y, lane / size.x / size.y};
    group->step = nullptr;
    kernel();
  }
}

// Unpacks the arguments of a kernel with these parameters.
template <class... Parameter>
struct Signature {
  static constexpr size_t count = sizeof...(Parameter);
  static constexpr size_t sizes[] = {sizeof(Parameter)..., 0};

  static constexpr size_t offset(size_t index) {
    return index == 0 ? 0 : offset(index - 1) + sizes[index - 1];
  }

  template <class T, size_t at>
  static T load(const void* args) {
    alignas(T) unsigned char bytes[sizeof(T)];
    __builtin_memcpy(bytes, static_cast<const char*>(args) + at, sizeof(T));
    return *reinterpret_cast<T*>(bytes);
  }

  template <auto kernel, size_t... index>
  static void call([[maybe_unused]] const void* args, std::index_sequence<index...>) {
    kernel(load<Parameter, offset(index)>(args)...);
  }

  template <auto kernel>
  static void entry(Workgroup* group, const void* args) {
    run_lanes(group, [args] { call<kernel>(args, std::make_index_sequence<count>()); });
  }
};

template <class... Parameter>
Signature<Parameter...> signature_of(void (*)(Parameter...));

template <auto kernel>
constexpr KernelInfo describe() {
  using Its = decltype(signature_of(kernel));
  return {Its::template entry<kernel>, Its::count, Its::sizes};
}

}  // namespace oxshmem::cpu

inline void __syncthreads() { oxshmem::cpu::barrier(false); }
inline int __syncthreads_count(int vote) {
  return static_cast<int>(oxshmem::cpu::barrier(vote != 0).votes);
}
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return !__syncthreads_or(!vote); }

[[noreturn]] inline void __trap() { oxshmem::cpu::fail("the kernel called __trap()"); }
inline void __nanosleep(unsigned) { oxshmem::cpu::relax(); }
