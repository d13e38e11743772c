// HIP's handles and errors, on the CPU device.
#pragma once

#include <oxshmem/portable/cpu_calls.hpp>

using hipStream_t = struct ihipStream_t*;
using hipEvent_t = struct ihipEvent_t*;
using hipModule_t = struct ihipModule_t*;
using hipGraph_t = struct ihipGraph*;
using hipGraphExec_t = struct hipGraphExec*;
using hipGraphNode_t = struct hipGraphNode*;

#define OXSHMEM_ERRORS(X)                                                   \
  X(InvalidValue, "an argument is not valid")                               \
  X(OutOfMemory, "out of memory")                                           \
  X(InvalidConfiguration, "the launch has a shape that the device refuses") \
  X(NoDevice, "the device cannot be opened")                                \
  X(InvalidDevice, "there is no device of this number")                     \
  X(InvalidHandle, "a stream, event or graph is not live")                  \
  X(NotReady, "the work is not done yet")                                   \
  X(LaunchFailure, "work on the device has failed")                         \
  X(CooperativeLaunchTooLarge, "the grid cannot all run at once")           \
  X(NotSupported, "the device cannot do this")                              \
  X(Unknown, "an unknown error")

#define OXSHMEM_ERROR(name, text) hipError##name = int(oxshmem::cpu::Status::name),
enum hipError_t {
  hipSuccess = 0,
  OXSHMEM_ERRORS(OXSHMEM_ERROR)
  hipErrorMemoryAllocation = hipErrorOutOfMemory,
  hipErrorInvalidResourceHandle = hipErrorInvalidHandle,
};
#undef OXSHMEM_ERROR

#define OXSHMEM_ERROR(name, text) error == hipError##name ? "hipError" #name:
inline const char* hipGetErrorName(hipError_t error) {
  return OXSHMEM_ERRORS(OXSHMEM_ERROR) "hipSuccess";
}
#undef OXSHMEM_ERROR

#define OXSHMEM_ERROR(name, text) error == hipError##name ? text:
inline const char* hipGetErrorString(hipError_t error) {
  return OXSHMEM_ERRORS(OXSHMEM_ERROR) "no error";
}
#undef OXSHMEM_ERROR
#undef OXSHMEM_ERRORS

namespace oxshmem::cpu {

inline thread_local hipError_t last_error = hipSuccess;

inline hipError_t note(Status status) {
  if (status != Status::Success && status != Status::NotReady) last_error = hipError_t(status);
  return hipError_t(status);
}

}  // namespace oxshmem::cpu

inline hipError_t hipPeekAtLastError() { return oxshmem::cpu::last_error; }

inline hipError_t hipGetLastError() {
  const hipError_t error = oxshmem::cpu::last_error;
  oxshmem::cpu::last_error = hipSuccess;
  return error;
}
