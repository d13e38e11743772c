// HIP's runtime calls as CUDA's. Handles are CUDA's own, so a program may mix the two.
#pragma once

#include <cuda_runtime.h>
#include <stdio.h>

#ifndef __HIP_PLATFORM_NVIDIA__
#define __HIP_PLATFORM_NVIDIA__ 1
#endif

using hipModule_t = struct CUmod_st*;

#define hipError_t cudaError_t
#define hipSuccess cudaSuccess
#define hipErrorInvalidValue cudaErrorInvalidValue
#define hipErrorOutOfMemory cudaErrorMemoryAllocation
#define hipErrorMemoryAllocation cudaErrorMemoryAllocation
#define hipErrorInvalidConfiguration cudaErrorInvalidConfiguration
#define hipErrorNoDevice cudaErrorNoDevice
#define hipErrorInvalidDevice cudaErrorInvalidDevice
#define hipErrorInvalidHandle cudaErrorInvalidResourceHandle
#define hipErrorInvalidResourceHandle cudaErrorInvalidResourceHandle
#define hipErrorNotReady cudaErrorNotReady
#define hipErrorLaunchFailure cudaErrorLaunchFailure
#define hipErrorCooperativeLaunchTooLarge cudaErrorCooperativeLaunchTooLarge
#define hipErrorNotSupported cudaErrorNotSupported
#define hipErrorUnknown cudaErrorUnknown
#define hipGetLastError cudaGetLastError
#define hipPeekAtLastError cudaPeekAtLastError
#define hipGetErrorName cudaGetErrorName
#define hipGetErrorString cudaGetErrorString

#define hipGetDeviceCount cudaGetDeviceCount
#define hipGetDevice cudaGetDevice
#define hipSetDevice cudaSetDevice
#define hipDeviceSynchronize cudaDeviceSynchronize
#define hipDeviceGetStreamPriorityRange cudaDeviceGetStreamPriorityRange
#define hipDeviceAttribute_t cudaDeviceAttr
#define hipDeviceAttributeClockRate cudaDevAttrClockRate
#define hipDeviceAttributeCooperativeLaunch cudaDevAttrCooperativeLaunch
#define hipDeviceAttributeMaxSharedMemoryPerBlock cudaDevAttrMaxSharedMemoryPerBlock
#define hipDeviceAttributeMaxThreadsPerBlock cudaDevAttrMaxThreadsPerBlock
#define hipDeviceAttributeMultiprocessorCount cudaDevAttrMultiProcessorCount
#define hipDeviceAttributeWarpSize cudaDevAttrWarpSize

#define hipMalloc cudaMalloc
#define hipMallocManaged cudaMallocManaged
#define hipMallocAsync cudaMallocAsync
#define hipFree cudaFree
#define hipFreeAsync cudaFreeAsync
#define hipHostFree cudaFreeHost
#define hipHostMallocDefault cudaHostAllocDefault
#define hipHostMallocPortable cudaHostAllocPortable
#define hipHostMallocMapped cudaHostAllocMapped
#define hipHostMallocCoherent cudaHostAllocDefault
#define hipHostMallocNonCoherent cudaHostAllocDefault
#define hipHostRegister cudaHostRegister
#define hipHostRegisterDefault cudaHostRegisterDefault
#define hipHostRegisterPortable cudaHostRegisterPortable
#define hipHostRegisterMapped cudaHostRegisterMapped
#define hipHostUnregister cudaHostUnregister
#define hipHostGetDevicePointer cudaHostGetDevicePointer
#define hipMemGetInfo cudaMemGetInfo

#define hipMemcpyKind cudaMemcpyKind
#define hipMemcpyHostToHost cudaMemcpyHostToHost
#define hipMemcpyHostToDevice cudaMemcpyHostToDevice
#define hipMemcpyDeviceToHost cudaMemcpyDeviceToHost
#define hipMemcpyDeviceToDevice cudaMemcpyDeviceToDevice
#define hipMemcpyDefault cudaMemcpyDefault
#define hipMemcpyAsync cudaMemcpyAsync
#define hipMemcpy2DAsync cudaMemcpy2DAsync
#define hipMemcpyToSymbolAsync cudaMemcpyToSymbolAsync
#define hipMemcpyFromSymbol cudaMemcpyFromSymbol
#define hipMemcpyFromSymbolAsync cudaMemcpyFromSymbolAsync
#define hipGetSymbolAddress cudaGetSymbolAddress
#define hipMemsetAsync cudaMemsetAsync

#define hipStream_t cudaStream_t
#define hipStreamDefault cudaStreamDefault
#define hipStreamNonBlocking cudaStreamNonBlocking
#define hipStreamCreate cudaStreamCreate
#define hipStreamCreateWithFlags cudaStreamCreateWithFlags
#define hipStreamCreateWithPriority cudaStreamCreateWithPriority
#define hipStreamDestroy cudaStreamDestroy
#define hipStreamQuery cudaStreamQuery
#define hipStreamSynchronize cudaStreamSynchronize
#define hipStreamWaitEvent cudaStreamWaitEvent
#define hipHostFn_t cudaHostFn_t
#define hipLaunchHostFunc cudaLaunchHostFunc

#define hipEvent_t cudaEvent_t
#define hipEventDefault cudaEventDefault
#define hipEventBlockingSync cudaEventBlockingSync
#define hipEventDisableTiming cudaEventDisableTiming
#define hipEventCreate cudaEventCreate
#define hipEventCreateWithFlags cudaEventCreateWithFlags
#define hipEventDestroy cudaEventDestroy
#define hipEventRecord cudaEventRecord
#define hipEventQuery cudaEventQuery
#define hipEventSynchronize cudaEventSynchronize
#define hipEventElapsedTime cudaEventElapsedTime

#define hipGraph_t cudaGraph_t
#define hipGraphExec_t cudaGraphExec_t
#define hipGraphNode_t cudaGraphNode_t
#define hipStreamCaptureMode cudaStreamCaptureMode
#define hipStreamCaptureModeGlobal cudaStreamCaptureModeGlobal
#define hipStreamCaptureModeThreadLocal cudaStreamCaptureModeThreadLocal
#define hipStreamCaptureModeRelaxed cudaStreamCaptureModeRelaxed
#define hipStreamCaptureStatus cudaStreamCaptureStatus
#define hipStreamCaptureStatusNone cudaStreamCaptureStatusNone
#define hipStreamCaptureStatusActive cudaStreamCaptureStatusActive
#define hipStreamBeginCapture cudaStreamBeginCapture
#define hipStreamEndCapture cudaStreamEndCapture
#define hipStreamIsCapturing cudaStreamIsCapturing
#define hipGraphInstantiateWithFlags cudaGraphInstantiateWithFlags
#define hipGraphLaunch cudaGraphLaunch
#define hipGraphDestroy cudaGraphDestroy
#define hipGraphExecDestroy cudaGraphExecDestroy

#define hipLaunchCooperativeKernel cudaLaunchCooperativeKernel
#define hipFuncSetAttribute cudaFuncSetAttribute
#define hipFuncAttributeMaxDynamicSharedMemorySize cudaFuncAttributeMaxDynamicSharedMemorySize
#define hipOccupancyMaxActiveBlocksPerMultiprocessor cudaOccupancyMaxActiveBlocksPerMultiprocessor

// All of an NVIDIA GPU's memory is coherent at system scope.
enum { hipDeviceMallocDefault = 0, hipDeviceMallocFinegrained = 1, hipDeviceMallocUncached = 3 };

inline hipError_t hipExtMallocWithFlags(void** memory, size_t bytes, unsigned) {
  return cudaMalloc(memory, bytes);
}

template <class T>
hipError_t hipHostMalloc(T** memory, size_t bytes, unsigned flags = hipHostMallocDefault) {
  return cudaHostAlloc(reinterpret_cast<void**>(memory), bytes, flags);
}

namespace oxshmem::cuda {
// Calls the driver by name, so that a program need not link it. Its errors have the runtime's numbers.
template <class... Argument>
cudaError_t call_driver(const char* name, Argument... arguments) {
  void* function = nullptr;
  cudaError_t status = cudaFree(nullptr);
#if CUDART_VERSION >= 12050
  if (status == cudaSuccess) status = cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault);
#else
  if (status == cudaSuccess) status = cudaGetDriverEntryPoint(name, &function, cudaEnableDefault);
#endif
  if (status != cudaSuccess || !function) return status != cudaSuccess ? status : cudaErrorNotSupported;
  return cudaError_t(reinterpret_cast<int (*)(Argument...)>(function)(arguments...));
}
}  // namespace oxshmem::cuda

// CUDA's forms of the next calls may return early. Programs rely on their being complete when they
// set symmetric memory and then synchronise with their peers on the host.
namespace oxshmem::cuda {
inline cudaError_t complete(cudaError_t queued) {
  return queued == cudaSuccess ? cudaStreamSynchronize(nullptr) : queued;
}
}  // namespace oxshmem::cuda

inline hipError_t hipMemset(void* memory, int byte, size_t bytes) {
  return oxshmem::cuda::complete(cudaMemset(memory, byte, bytes));
}

inline hipError_t hipMemcpy(void* to, const void* from, size_t bytes, hipMemcpyKind kind) {
  return oxshmem::cuda::complete(cudaMemcpy(to, from, bytes, kind));
}

inline hipError_t hipMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, hipMemcpyKind kind) {
  return oxshmem::cuda::complete(cudaMemcpy2D(to, to_pitch, from, from_pitch, width, height, kind));
}

template <class T>
hipError_t hipMemcpyToSymbol(const T& symbol, const void* from, size_t bytes, size_t offset = 0,
                             hipMemcpyKind kind = hipMemcpyHostToDevice) {
  return oxshmem::cuda::complete(cudaMemcpyToSymbol(symbol, from, bytes, offset, kind));
}

inline hipError_t hipGraphInstantiate(hipGraphExec_t* ready, hipGraph_t graph, hipGraphNode_t*,
                                      char*, size_t) {
  return cudaGraphInstantiateWithFlags(ready, graph, 0);
}

// The rate of wall_clock64(), in kHz. CUDA has no attribute with the number 0.
constexpr hipDeviceAttribute_t hipDeviceAttributeWallClockRate{};
// Only the driver has this one, under a number that the runtime leaves free.
constexpr auto hipDeviceAttributeVirtualMemoryManagementSupported = hipDeviceAttribute_t(102);

inline hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
  if (attribute == hipDeviceAttributeVirtualMemoryManagementSupported)
    return oxshmem::cuda::call_driver("cuDeviceGetAttribute", value, int(attribute), device);
  if (attribute != hipDeviceAttributeWallClockRate)
    return cudaDeviceGetAttribute(value, attribute, device);
  *value = 1000000;
  return cudaSuccess;
}

struct hipDeviceProp_t : cudaDeviceProp {
  char gcnArchName[256];
  int clockRate;
};

inline hipError_t hipGetDeviceProperties(hipDeviceProp_t* facts, int device) {
  const cudaError_t status = cudaGetDeviceProperties(facts, device);
  if (status != cudaSuccess) return status;
  snprintf(facts->gcnArchName, sizeof facts->gcnArchName, "sm_%d%d", facts->major, facts->minor);
  return cudaDeviceGetAttribute(&facts->clockRate, cudaDevAttrClockRate, device);
}
