// HIP's runtime calls, on the CPU device. None needs a job.
#pragma once

#include <limits.h>
#include <unistd.h>

#include <oxshmem/portable/launch.hpp>

#define OXSHMEM_CALL(name, ...) \
  ::oxshmem::cpu::note(::oxshmem::cpu::oxshmem_cpu_##name(__VA_ARGS__))
#define OXSHMEM_OUT(pointer) reinterpret_cast<void**>(pointer)

namespace oxshmem::cpu {

inline thread_local int ordinal = 0;

// Stores even after an error, or the compiler would warn of the program's later reads.
template <class T, class Value>
hipError_t give(T* out, Value value, hipError_t error = hipSuccess) {
  if (out == nullptr) return note(Status::InvalidValue);
  *out = static_cast<T>(value);
  return error;
}

inline size_t memory(int pages) { return size_t(sysconf(pages)) * size_t(sysconf(_SC_PAGESIZE)); }

// The address of a part of a variable; null, which every copy refuses, if it has no such part.
template <class T>
void* part_of(const T& variable, size_t offset, size_t bytes) {
  if (offset > sizeof variable || bytes > sizeof variable - offset) return nullptr;
  return const_cast<char*>(&reinterpret_cast<const volatile char&>(variable)) + offset;
}

}  // namespace oxshmem::cpu

// Devices. Programs often choose one by their local rank, so every ordinal names the CPU.

struct hipDeviceProp_t {
  char name[256], gcnArchName[256];
  size_t totalGlobalMem, sharedMemPerBlock;
  int warpSize, multiProcessorCount, clockRate, cooperativeLaunch, major, minor;
  int maxThreadsPerBlock, maxThreadsPerMultiProcessor, maxThreadsDim[3], maxGridSize[3];
};

enum hipDeviceAttribute_t {
  hipDeviceAttributeClockRate,
  hipDeviceAttributeCooperativeLaunch,
  hipDeviceAttributeMaxSharedMemoryPerBlock,
  hipDeviceAttributeMaxThreadsPerBlock,
  hipDeviceAttributeMultiprocessorCount,
  hipDeviceAttributeVirtualMemoryManagementSupported,
  hipDeviceAttributeWallClockRate,
  hipDeviceAttributeWarpSize,
};

inline hipError_t hipGetDeviceCount(int* count) { return oxshmem::cpu::give(count, 1); }
inline hipError_t hipGetDevice(int* device) {
  return oxshmem::cpu::give(device, oxshmem::cpu::ordinal);
}
inline hipError_t hipDeviceSynchronize() {
  return oxshmem::cpu::note(oxshmem::cpu::oxshmem_cpu_synchronize());
}

inline hipError_t hipSetDevice(int device) {
  using namespace oxshmem::cpu;
  return device < 0 ? note(Status::InvalidDevice) : give(&ordinal, device);
}

inline hipError_t hipGetDeviceProperties(hipDeviceProp_t* out, int device) {
  using namespace oxshmem::cpu;
  Facts facts{"", 0, 0};
  const hipError_t error =
      device < 0 ? note(Status::InvalidDevice) : OXSHMEM_CALL(describe, &facts);
  const int most = 1024, nanoseconds_in_khz = 1000000;
  hipDeviceProp_t it{"", "cpu", memory(_SC_PHYS_PAGES), MAX_SHARED_BYTES,
                     facts.wave_width, facts.cores, nanoseconds_in_khz, 1, 0, 0,
                     most, most, {most, most, most}, {INT_MAX, 65535, 65535}};
  snprintf(it.name, sizeof it.name, "%s", facts.name);
  return give(out, it, error);
}

inline hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
  using namespace oxshmem::cpu;
  hipDeviceProp_t it;
  if (const hipError_t error = hipGetDeviceProperties(&it, device)) return give(value, 0, error);
  switch (attribute) {
    case hipDeviceAttributeClockRate:
    case hipDeviceAttributeWallClockRate: return give(value, it.clockRate);
    case hipDeviceAttributeCooperativeLaunch: return give(value, it.cooperativeLaunch);
    case hipDeviceAttributeMaxSharedMemoryPerBlock: return give(value, it.sharedMemPerBlock);
    case hipDeviceAttributeMaxThreadsPerBlock: return give(value, it.maxThreadsPerBlock);
    case hipDeviceAttributeMultiprocessorCount: return give(value, it.multiProcessorCount);
    case hipDeviceAttributeVirtualMemoryManagementSupported: return give(value, 1);
    case hipDeviceAttributeWarpSize: return give(value, it.warpSize);
  }
  return give(value, 0, note(Status::InvalidValue));
}

enum hipFuncAttribute { hipFuncAttributeMaxDynamicSharedMemorySize };

template <class Kernel>
hipError_t hipFuncSetAttribute(Kernel, hipFuncAttribute, int bytes) {
  using namespace oxshmem::cpu;
  return note(unsigned(bytes) <= MAX_SHARED_BYTES ? Status::Success : Status::InvalidValue);
}

template <class Kernel>
hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessor(int* workgroups, Kernel, int, size_t) {
  return oxshmem::cpu::give(workgroups, 1);
}

// Memory. There is one kind, so flags change nothing.

enum { hipDeviceMallocDefault = 0, hipDeviceMallocFinegrained = 1, hipDeviceMallocUncached = 3 };
constexpr unsigned hipHostMallocDefault = 0, hipHostMallocPortable = 1, hipHostMallocMapped = 2;
constexpr unsigned hipHostMallocCoherent = 1u << 30, hipHostMallocNonCoherent = 1u << 31;
constexpr unsigned hipHostRegisterDefault = 0, hipHostRegisterPortable = 1,
                   hipHostRegisterMapped = 2;

template <class T>
hipError_t hipMalloc(T** out, size_t bytes) { return OXSHMEM_CALL(alloc, (void**)out, bytes); }
template <class T>
hipError_t hipHostMalloc(T** out, size_t bytes, unsigned = 0) { return hipMalloc(out, bytes); }
template <class T>
hipError_t hipMallocManaged(T** out, size_t bytes, unsigned = 0) { return hipMalloc(out, bytes); }
template <class T>
hipError_t hipMallocAsync(T** out, size_t bytes, hipStream_t) { return hipMalloc(out, bytes); }
inline hipError_t hipExtMallocWithFlags(void** out, size_t bytes, unsigned) {
  return hipMalloc(out, bytes);
}

inline hipError_t hipFree(void* memory) { return OXSHMEM_CALL(free, memory, nullptr, true); }
inline hipError_t hipHostFree(void* memory) { return hipFree(memory); }
inline hipError_t hipFreeAsync(void* memory, hipStream_t stream) {
  return OXSHMEM_CALL(free, memory, stream, false);
}

inline hipError_t hipHostRegister(void* memory, size_t bytes, unsigned) {
  return OXSHMEM_CALL(register, memory, bytes);
}
inline hipError_t hipHostUnregister(void* memory) { return OXSHMEM_CALL(unregister, memory); }
inline hipError_t hipHostGetDevicePointer(void** out, void* memory, unsigned) {
  return oxshmem::cpu::give(out, memory);
}

inline hipError_t hipMemGetInfo(size_t* unused, size_t* total) {
  using namespace oxshmem::cpu;
  return give(total, memory(_SC_PHYS_PAGES), give(unused, memory(_SC_AVPHYS_PAGES)));
}

enum hipMemcpyKind : unsigned {
  hipMemcpyHostToHost,
  hipMemcpyHostToDevice,
  hipMemcpyDeviceToHost,
  hipMemcpyDeviceToDevice,
  hipMemcpyDefault,
};

inline hipError_t hipMemset(void* to, int byte, size_t bytes) {
  return OXSHMEM_CALL(fill, to, uint8_t(byte), bytes, nullptr, true);
}
inline hipError_t hipMemsetAsync(void* to, int byte, size_t bytes, hipStream_t stream = nullptr) {
  return OXSHMEM_CALL(fill, to, uint8_t(byte), bytes, stream, false);
}
inline hipError_t hipMemcpy(void* to, const void* from, size_t bytes, hipMemcpyKind kind) {
  return OXSHMEM_CALL(copy, to, from, bytes, kind, nullptr, true);
}
inline hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind kind,
                                 hipStream_t stream = nullptr) {
  return OXSHMEM_CALL(copy, to, from, bytes, kind, stream, false);
}

inline hipError_t hipMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                                   size_t width, size_t height, hipMemcpyKind kind,
                                   hipStream_t stream = nullptr) {
  if (width > to_pitch || width > from_pitch)
    return oxshmem::cpu::note(oxshmem::cpu::Status::InvalidValue);
  hipError_t error = hipSuccess;
  for (size_t row = 0; row < height && !error; ++row) {
    error = hipMemcpyAsync(static_cast<char*>(to) + row * to_pitch,
                           static_cast<const char*>(from) + row * from_pitch, width, kind, stream);
  }
  return error;
}
inline hipError_t hipMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, hipMemcpyKind kind) {
  const hipError_t error = hipMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind);
  return error ? error : OXSHMEM_CALL(stream_done, nullptr, true);
}

template <class T>
hipError_t hipGetSymbolAddress(void** out, const T& symbol) {
  return oxshmem::cpu::give(out, oxshmem::cpu::part_of(symbol, 0, 0));
}
template <class T>
hipError_t hipMemcpyToSymbol(T& symbol, const void* from, size_t bytes, size_t offset = 0,
                             hipMemcpyKind kind = hipMemcpyHostToDevice) {
  return hipMemcpy(oxshmem::cpu::part_of(symbol, offset, bytes), from, bytes, kind);
}
template <class T>
hipError_t hipMemcpyToSymbolAsync(T& symbol, const void* from, size_t bytes, size_t offset,
                                  hipMemcpyKind kind, hipStream_t stream = nullptr) {
  return hipMemcpyAsync(oxshmem::cpu::part_of(symbol, offset, bytes), from, bytes, kind, stream);
}
template <class T>
hipError_t hipMemcpyFromSymbol(void* to, T& symbol, size_t bytes, size_t offset = 0,
                               hipMemcpyKind kind = hipMemcpyDeviceToHost) {
  return hipMemcpy(to, oxshmem::cpu::part_of(symbol, offset, bytes), bytes, kind);
}
template <class T>
hipError_t hipMemcpyFromSymbolAsync(void* to, T& symbol, size_t bytes, size_t offset,
                                    hipMemcpyKind kind, hipStream_t stream = nullptr) {
  return hipMemcpyAsync(to, oxshmem::cpu::part_of(symbol, offset, bytes), bytes, kind, stream);
}

// Streams. All have one priority.

// A literal, because programs also give it as stream 0.
#define hipStreamDefault 0
constexpr unsigned hipStreamNonBlocking = 1;
using hipHostFn_t = void (*)(void*);

inline hipError_t hipStreamCreateWithFlags(hipStream_t* out, unsigned flags) {
  return OXSHMEM_CALL(stream_create, OXSHMEM_OUT(out), (flags & hipStreamNonBlocking) == 0);
}
inline hipError_t hipStreamCreate(hipStream_t* out) { return hipStreamCreateWithFlags(out, 0); }
inline hipError_t hipStreamCreateWithPriority(hipStream_t* out, unsigned flags, int) {
  return hipStreamCreateWithFlags(out, flags);
}
inline hipError_t hipDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = 0;
  return hipSuccess;
}
inline hipError_t hipStreamDestroy(hipStream_t stream) {
  return OXSHMEM_CALL(stream_destroy, stream);
}
inline hipError_t hipStreamQuery(hipStream_t stream) {
  return OXSHMEM_CALL(stream_done, stream, false);
}
inline hipError_t hipStreamSynchronize(hipStream_t stream) {
  return OXSHMEM_CALL(stream_done, stream, true);
}
inline hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned = 0) {
  return OXSHMEM_CALL(stream_wait, stream, event);
}
inline hipError_t hipLaunchHostFunc(hipStream_t stream, hipHostFn_t function, void* data) {
  return OXSHMEM_CALL(stream_call, stream, function, data);
}

// Events. All keep time, and none spins.

constexpr unsigned hipEventDefault = 0, hipEventBlockingSync = 1, hipEventDisableTiming = 2;

inline hipError_t hipEventCreate(hipEvent_t* out) {
  return OXSHMEM_CALL(event_create, OXSHMEM_OUT(out));
}
inline hipError_t hipEventCreateWithFlags(hipEvent_t* out, unsigned) { return hipEventCreate(out); }
inline hipError_t hipEventDestroy(hipEvent_t event) { return OXSHMEM_CALL(event_destroy, event); }
inline hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream = nullptr) {
  return OXSHMEM_CALL(event_record, event, stream);
}
inline hipError_t hipEventQuery(hipEvent_t event) { return OXSHMEM_CALL(event_done, event, false); }
inline hipError_t hipEventSynchronize(hipEvent_t event) {
  return OXSHMEM_CALL(event_done, event, true);
}
inline hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t end) {
  return OXSHMEM_CALL(event_elapsed, milliseconds, start, end);
}

// Graphs, which are made by capture. Every mode is as the relaxed one.

enum hipStreamCaptureMode {
  hipStreamCaptureModeGlobal,
  hipStreamCaptureModeThreadLocal,
  hipStreamCaptureModeRelaxed,
};
enum hipStreamCaptureStatus { hipStreamCaptureStatusNone, hipStreamCaptureStatusActive };

inline hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode) {
  return OXSHMEM_CALL(capture_begin, stream);
}
inline hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* out) {
  bool active = false;
  const hipError_t error = OXSHMEM_CALL(capture_query, &active, stream);
  return oxshmem::cpu::give(out, active, error);
}
inline hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* out) {
  return OXSHMEM_CALL(capture_end, OXSHMEM_OUT(out), stream);
}
inline hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* out, hipGraph_t graph,
                                               unsigned long long = 0) {
  return OXSHMEM_CALL(graph_share, OXSHMEM_OUT(out), graph);
}
inline hipError_t hipGraphInstantiate(hipGraphExec_t* out, hipGraph_t graph, hipGraphNode_t*, char*,
                                      size_t) {
  return hipGraphInstantiateWithFlags(out, graph);
}
inline hipError_t hipGraphLaunch(hipGraphExec_t graph, hipStream_t stream) {
  return OXSHMEM_CALL(graph_launch, graph, stream);
}
inline hipError_t hipGraphDestroy(hipGraph_t graph) { return OXSHMEM_CALL(graph_destroy, graph); }
inline hipError_t hipGraphExecDestroy(hipGraphExec_t graph) {
  return OXSHMEM_CALL(graph_destroy, graph);
}

#undef OXSHMEM_CALL
#undef OXSHMEM_OUT
