// The runtime calls, with no job. The same source builds with ROCm's own headers.
#include <atomic>
#include <cstring>
#include <thread>

#include "check.hpp"

// ROCm 5.2 lacks these.
#if !defined(__HIP__) || HIP_VERSION >= 50300000
#define HAS_NEWER_CALLS
#endif

__constant__ int table[4];

__global__ void add(int* out, int value) { atomicAdd(out, value + table[3]); }

__global__ void wait_for(volatile int* go) {
  while (*go == 0) {}
}

__global__ void meet(int* arrived) {
  atomicAdd(arrived, 1);
  while (atomicAdd(arrived, 0) < int(gridDim.x)) {}
}

void devices() {
  int count = 0, device = -1, width = 0, resident = 0;
  hipDeviceProp_t facts;
  OK(hipGetDeviceCount(&count));
  OK(hipSetDevice(count - 1));
  OK(hipGetDevice(&device));
  OK(hipGetDeviceProperties(&facts, device));
  OK(hipDeviceGetAttribute(&width, hipDeviceAttributeWarpSize, device));
  EXPECT(device == count - 1 && width == facts.warpSize && width >= 32 && facts.clockRate > 0);
  EXPECT(*facts.name && *facts.gcnArchName && facts.maxThreadsPerBlock == 1024);

  Words arrived;
  void* args[] = {&arrived.at};
  OK(hipOccupancyMaxActiveBlocksPerMultiprocessor(&resident, meet, 1, 0));
  OK(hipLaunchCooperativeKernel(meet, facts.multiProcessorCount, 1, args, 0, nullptr));
  EXPECT(resident > 0 && arrived[0] == facts.multiProcessorCount);
  const hipError_t too_many = hipLaunchCooperativeKernel(meet, dim3(1024, 1024), 1, args, 0, nullptr);
  EXPECT(too_many == hipErrorCooperativeLaunchTooLarge && hipGetLastError() == too_many);
}

void errors() {
  void* memory;
  EXPECT(hipMalloc(&memory, size_t(1) << 60) == hipErrorOutOfMemory);
  EXPECT(hipPeekAtLastError() == hipErrorOutOfMemory && hipGetLastError() == hipErrorOutOfMemory);
  EXPECT(std::strstr(hipGetErrorString(hipErrorOutOfMemory), "emory") &&
         *hipGetErrorName(hipSuccess));
  EXPECT(hipSetDevice(-1) == hipErrorInvalidDevice && hipGetLastError() == hipErrorInvalidDevice);
  add<<<1, 2048>>>(nullptr, 0);
  EXPECT(hipGetLastError() != hipSuccess);

  Words one;
  const int two[2] = {1, 2};
  EXPECT(hipMemcpy(one.at, two, sizeof two, hipMemcpyHostToDevice) == hipErrorInvalidValue);
  EXPECT(hipMemcpyToSymbol(HIP_SYMBOL(table), two, sizeof two, 12) == hipErrorInvalidValue);
  EXPECT(hipFree(&memory) == hipErrorInvalidValue && hipGetLastError() == hipErrorInvalidValue);
  OK(hipFree(nullptr));
}

void memory() {
  size_t unused = 0, total = 0;
  OK(hipMemGetInfo(&unused, &total));
  EXPECT(unused > 0 && unused <= total);

  Words out(4);
  int values[4] = {1, 2, 3, 4}, back = 0;
  void *symbol, *coherent, *mapped;
  OK(hipMemcpy2D(out.at, 8, values, 4, 4, 2, hipMemcpyHostToDevice));
  EXPECT(out[0] == 1 && out[1] == 0 && out[2] == 2);
  OK(hipMemcpyToSymbol(HIP_SYMBOL(table), values, 8, 4));
  OK(hipGetSymbolAddress(&symbol, HIP_SYMBOL(table)));
  OK(hipExtMallocWithFlags(&coherent, 16, hipDeviceMallocFinegrained));
  OK(hipMemcpy(coherent, symbol, 16, hipMemcpyDeviceToDevice));
  OK(hipMemcpy(&back, static_cast<int*>(coherent) + 2, 4, hipMemcpyDefault));
  OK(hipFree(coherent));
  EXPECT(back == 2);

  OK(hipHostRegister(values, sizeof values, hipHostRegisterMapped));
  OK(hipHostGetDevicePointer(&mapped, values, 0));
  add<<<1, 1>>>(static_cast<int*>(mapped), 5);
  OK(hipDeviceSynchronize());
  OK(hipHostUnregister(values));
  EXPECT(values[0] == 6);
}

void streams() {
  Words out;
  int *go, source = 7, back = 0;
  hipStream_t held, other;
  hipEvent_t start, end;
  OK(hipHostMalloc(&go, sizeof *go, hipHostMallocCoherent));
  OK(hipStreamCreateWithFlags(&held, hipStreamNonBlocking));
  OK(hipStreamCreate(&other));
  OK(hipEventCreate(&start));
  OK(hipEventCreateWithFlags(&end, hipEventBlockingSync));

  *go = 0;
  OK(hipEventRecord(start, held));
  wait_for<<<1, 1, 0, held>>>(go);
  OK(hipMemcpyAsync(out.at, &source, sizeof source, hipMemcpyHostToDevice, held));
  source = 0;  // It is not pinned, so it has been read.
  OK(hipEventRecord(end, held));
  OK(hipStreamWaitEvent(other, end, 0));
  add<<<1, 1, 0, other>>>(out.at, 10);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT(hipStreamQuery(other) == hipErrorNotReady && hipEventQuery(end) == hipErrorNotReady);
  *static_cast<volatile int*>(go) = 1;
  OK(hipMemcpyAsync(&back, out.at, sizeof back, hipMemcpyDeviceToHost, other));
  EXPECT(back == 17);

  float milliseconds = 0;
  OK(hipEventSynchronize(end));
  OK(hipEventElapsedTime(&milliseconds, start, end));
  EXPECT(milliseconds > 0 && milliseconds < 60000);
#ifdef HAS_NEWER_CALLS
  int* passing;
  OK(hipMallocAsync(&passing, sizeof *passing, other));
  OK(hipMemsetAsync(passing, 1, sizeof *passing, other));
  OK(hipMemcpyAsync(go, passing, sizeof *go, hipMemcpyDeviceToHost, other));
  OK(hipFreeAsync(passing, other));
  OK(hipLaunchHostFunc(other, [](void* word) { ++*static_cast<int*>(word); }, go));
  OK(hipStreamSynchronize(other));
  EXPECT(*go == 0x01010102);
#endif
  OK(hipEventDestroy(start));
  OK(hipEventDestroy(end));
  OK(hipStreamDestroy(held));
  OK(hipStreamDestroy(other));
  OK(hipHostFree(go));
}

void graphs() {
  Words out(2);
  hipStream_t stream;
  hipGraph_t graph;
  hipGraphExec_t ready;
  hipStreamCaptureStatus status;
  OK(hipStreamCreate(&stream));
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  add<<<2, 3, 0, stream>>>(out.at, 1);
  OK(hipMemcpyAsync(out.at + 1, out.at, sizeof(int), hipMemcpyDeviceToDevice, stream));
  OK(hipStreamIsCapturing(stream, &status));
  OK(hipStreamEndCapture(stream, &graph));
  OK(hipGraphInstantiate(&ready, graph, nullptr, nullptr, 0));
  OK(hipGraphDestroy(graph));
  EXPECT(status == hipStreamCaptureStatusActive && out[0] == 0);
  for (int replay = 0; replay < 100; ++replay) OK(hipGraphLaunch(ready, stream));
  EXPECT(out[1] == 600);
  OK(hipGraphExecDestroy(ready));
  OK(hipStreamDestroy(stream));
}

#if defined(OXSHMEM_CPU)
__global__ void give_up() { __trap(); }

// On a GPU these would end the process, or the use of the GPU.
void misuse() {
  hipStream_t stream;
  OK(hipStreamCreate(&stream));
  OK(hipStreamDestroy(stream));
  EXPECT(hipStreamSynchronize(stream) == hipErrorInvalidHandle);
  EXPECT(hipStreamCreate(nullptr) == hipErrorInvalidValue);
  give_up<<<1, 1>>>();
  EXPECT(hipDeviceSynchronize() == hipErrorLaunchFailure &&
         hipGetLastError() == hipErrorLaunchFailure);
}
#endif

int main() {
  devices();
  errors();
  memory();
  streams();
  graphs();
#if defined(OXSHMEM_CPU)
  misuse();
#endif
  return verdict();
}
