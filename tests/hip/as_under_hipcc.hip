// What programs that are written for hipcc count on, beyond the language that it shares with CUDA.
#include <unistd.h>

#include <memory>

#include "check.hpp"

extern __shared__ int staged[];
namespace twice {
extern __shared__ int words[];
}
extern __shared__ int staged[];
namespace twice {
extern __shared__ int words[];
}

#if defined(OXSHMEM_CUDA)  // nvcc refuses such a name for a kernel.
#define größe size
#endif
__global__ void größe(int* out) {
  staged[threadIdx.x] = int(threadIdx.x) + 1;
  __syncthreads();
  if (threadIdx.x == 0) *out = staged[1] + twice::words[0];
}

struct Pair {
  int first, second;
};

__global__ void digits(int* out, int a, int b, const int* none = nullptr, Pair pair = {}) {
  *out = 10 * a + b + (none ? -1000 : 100 * pair.second);
}
__global__ void plain_digits(int* out, long a, long b, const int* none) { *out = none ? -1 : int(10 * a + b); }
template <int scale, class T>
__global__ void scaled_digits(int* out, T a, T b) { *out = scale * int(10 * a + b); }

template <int a, int b, int c>
int sum() { return a + b + c; }

int take(int& turn) { return turn++; }

template <class... T>
void forward(int* out, int& turn, T... rest) { plain_digits<<<1, 1>>>(out, take(turn), take(turn), rest...); }

void arguments_are_evaluated_from_the_left() {
  Words out;
  int turn = 1;
  const auto next = [&] { return turn++; };
  plain_digits<<<1, 1>>>(out.at, next(), next(), 0);
  EXPECT(out[0] == 12);
  digits<<<1, 1>>>(out.at, turn, next(), NULL, {0, 5});
  EXPECT(out[0] == 533);
  if (turn == 4) scaled_digits<2><<<1, 1>>>(out.at, next(),
                                            next());
  EXPECT(out[0] == 90);
  hipLaunchKernelGGL(plain_digits, 1, 1, 0, hipStreamDefault, out.at, next(), (next() + sum<1, 0, 1>()), nullptr);
  EXPECT(out[0] == 69);
  plain_digits<<<1, 1>>>(out.at, sum<1, 0, 2>(), *std::make_unique<int>(turn < 9), 0);
  EXPECT(out[0] == 31);
  const Pair pair{1, 2}, *const pointer = &pair;
  turn = 1;
  digits<<<1, 1>>>(out.at, turn << 2, next(), NULL, Pair(*pointer));
  EXPECT(out[0] == 241);
  digits<<<1, 1>>>(out.at, turn < 9, next(), NULL, (&pointer)[0]->first ? pair : Pair());
  EXPECT(out[0] == 212);
  turn = 1;
  forward(out.at, turn, nullptr);
  EXPECT(out[0] == 12);
}

// Each workgroup waits for the one before it.
__global__ void relay(int* turn, int* order) {
  if (threadIdx.x != 0) return;
  while (__hip_atomic_load(turn, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT) != int(blockIdx.x)) __builtin_amdgcn_s_sleep(1);
  *order = *order * 10 + int(blockIdx.x) + 1;
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
  __hip_atomic_store(turn, blockIdx.x + 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}

#define UPDATE(OP, WORD, VALUE) __hip_atomic_##OP(WORD, VALUE, __ATOMIC_ACQ_REL, __HIP_MEMORY_SCOPE_AGENT)

__global__ void updates(int* words) {
  const int me = int(threadIdx.x);
  UPDATE(fetch_add, words, me), UPDATE(fetch_min, words + 1, -me), UPDATE(fetch_max, words + 2, me);
  UPDATE(fetch_or, words + 3, 1 << me), UPDATE(fetch_xor, words + 4, me + 1);
  UPDATE(fetch_add, reinterpret_cast<float*>(words + 5), 0.25f);
  UPDATE(fetch_add, reinterpret_cast<long*>(words + 6), 1L << 32);
  int none = 0;
  if (__hip_atomic_compare_exchange_strong(words + 8, &none, 1, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP))
    UPDATE(fetch_add, words + 9, 1);
  staged[me] = me;
  __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "wavefront");
  __builtin_amdgcn_wave_barrier();
  if (me == 0) UPDATE(exchange, words + 10, staged[7]), UPDATE(fetch_and, words + 10, 5);
}

void scoped_atomics() {
  Words chain(2), words(11);
  relay<<<4, 64>>>(chain.at, chain.at + 1);
  EXPECT(chain[1] == 1234);
  updates<<<1, 8, 32>>>(words.at);
  const int two_as_a_float = 1 << 30, wanted[] = {28, -7, 7, 255, 8, two_as_a_float, 0, 8, 1, 1, 5};
  for (int at = 0; at < 11; ++at) EXPECT(words[at] == wanted[at]);
}

#if !defined(__HIP__) || HIP_VERSION_MAJOR >= 6
int word_at(const char* address) {
  int word = -1;
  OK(hipMemcpy(&word, address, sizeof word, hipMemcpyDeviceToHost));
  return word;
}

// One piece of memory at two addresses, the second by way of a descriptor.
void virtual_memory() {
  int is_supported = 0, descriptor = -1;
  OK(hipDeviceGetAttribute(&is_supported, hipDeviceAttributeVirtualMemoryManagementSupported, 0));
  EXPECT(is_supported);
  hipMemAllocationProp kind = {};
  kind.type = hipMemAllocationTypePinned, kind.location = {hipMemLocationTypeDevice, 0};
  kind.requestedHandleType = hipMemHandleTypePosixFileDescriptor;
  size_t unit = 0;
  char* start = nullptr;
  hipMemGenericAllocationHandle_t memory, again;
  OK(hipMemGetAllocationGranularity(&unit, &kind, hipMemAllocationGranularityMinimum));
  OK(hipMemAddressReserve(reinterpret_cast<void**>(&start), 2 * unit, 16 * unit, nullptr, 0));
  EXPECT(uintptr_t(start) % (16 * unit) == 0);
  OK(hipMemCreate(&memory, unit, &kind, 0));
  OK(hipMemExportToShareableHandle(&descriptor, memory, kind.requestedHandleType, 0));
  OK(hipMemImportFromShareableHandle(&again, reinterpret_cast<void*>(intptr_t(descriptor)), kind.requestedHandleType));
  close(descriptor);
  OK(hipMemMap(start, unit, 0, memory, 0));
  OK(hipMemMap(start + unit, unit, 0, again, 0));
  OK(hipMemRelease(memory));
  OK(hipMemRelease(again));
  const hipMemAccessDesc access{kind.location, hipMemAccessFlagsProtReadWrite};
  OK(hipMemSetAccess(start, 2 * unit, &access, 1));
  plain_digits<<<1, 1>>>(reinterpret_cast<int*>(start), 4, 2, nullptr);
  EXPECT(word_at(start + unit) == 42);

  OK(hipMemRetainAllocationHandle(&again, start + 8));
#if defined(OXSHMEM_CPU)
  EXPECT(hipMemMap(start, unit, 0, again, 0) == hipErrorInvalidValue);
  EXPECT(hipMemMap(start + 2 * unit, unit, 0, again, 0) == hipErrorInvalidValue);
  EXPECT(hipMemUnmap(start, unit / 2) == hipErrorInvalidValue);
  EXPECT(hipMemAddressFree(start, 2 * unit) == hipErrorInvalidValue);
  EXPECT(hipMemCreate(&memory, unit + 1, &kind, 0) == hipErrorInvalidValue);
  EXPECT(hipMemCreate(&memory, size_t(1) << 60, &kind, 0) == hipErrorOutOfMemory);
  EXPECT(hipGetLastError() == hipErrorOutOfMemory);
#endif
  OK(hipMemUnmap(start, 2 * unit));
  OK(hipMemMap(start, unit, 0, again, 0));
  OK(hipMemSetAccess(start, unit, &access, 1));
  EXPECT(word_at(start) == 42);
  OK(hipMemUnmap(start, unit));
  OK(hipMemRelease(again));
  OK(hipMemAddressFree(start, 2 * unit));

#if defined(OXSHMEM_CPU)  // A buffer that has grown by a second reservation is one range.
  OK(hipMemCreate(&memory, unit, &kind, 0));
  for (char* wish : {start, start + unit}) {
    void* part = nullptr;
    OK(hipMemAddressReserve(&part, unit, 0, wish, 0));
    EXPECT(part == wish);
    OK(hipMemMap(part, unit, 0, memory, 0));
  }
  OK(hipMemSetAccess(start, 2 * unit, &access, 1));
  OK(hipMemset(start, 0, 2 * unit));
#endif
}
#else
void virtual_memory() {}
#endif

int main() {
  Words out;
  größe<<<1, 2, 8, hipStreamDefault>>>(out.at);
  EXPECT(out[0] == 3);
  arguments_are_evaluated_from_the_left();
  scoped_atomics();
  virtual_memory();
  return verdict();
}
