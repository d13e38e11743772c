// Every way of launching a kernel, and the parts of the language that differ between devices.
#include <hip/hip_bfloat16.h>
#include <hip/hip_fp16.h>
#if !defined(__HIP__) || HIP_VERSION_MAJOR >= 6
#include <hip/hip_bf16.h>
#define HAS_BF16
#endif

#include <iostream>
#include <vector>

#include "check.hpp"

__global__ void add(int* out, long value, const int* more = nullptr) {
  atomicAdd(out, int(value) + (more ? *more : 0));
}

namespace nested {
template <int factor, class T>
__global__ void scaled(T* out, T value) { atomicAdd(out, factor * value); }
__global__ void overloaded(int* out) { *out += 1; }
__global__ void overloaded(int* out, float) { *out += 10; }
}  // namespace nested

__device__ int counter;
__global__ void count() { atomicAdd(&counter, 1); }

// A lane may change its own copy of an argument.
__global__ void own_copy(int* out, int value) {
  value += int(threadIdx.x);
  __syncthreads();
  atomicAdd(out, value);
}

template <class Function>
__global__ void each(Function function) { function(); }

struct View {
  int* at;
  operator int*() const { return at; }
};

template <class T>
struct Launcher {
  void (*kernel)(T*, long, const int*);
  void run(T* out) const { this->kernel<<<1, 1>>>(out, 1, nullptr); }
};

#define ONCE(kernel, ...) kernel<<<1, 1>>>(__VA_ARGS__)

template <class T>
std::ostream& operator<<(std::ostream& out, const Launcher<T>&) { return out << "add<<<1, 1>>>()"; }

void launches() {
  Words a, b, c;
  add<<<dim3(2, 3), dim3(4, 1, 5), 0, 0>>>(a.at, 1, NULL);
  add<<<1, 1>>>(a.at, 1000);
  // clang-format off
  add
      <<<8 >> 3,
         1>>>(View{a.at}, 10000, 0);
  // clang-format on
  EXPECT(a[0] == 11120);

  if (b.at) ::nested::scaled<2><<<1, 1>>>(b.at, 100);
  else nested::scaled<3, int><<<1, 1>>>(b.at, 100);
  ONCE(nested::overloaded, b.at);
  ONCE(nested::overloaded, b.at, 1.f);
  Launcher<int>{add}.run(b.at);
  EXPECT(b[0] == 212);

  hipLaunchKernelGGL(add, dim3(1), dim3(2), 0, nullptr, c.at, 1, nullptr);
  hipLaunchKernelGGL((nested::scaled<10, int>), 1, 1, 0, 0, c.at, 1);
  hipLaunchKernelGGL(HIP_KERNEL_NAME(nested::scaled<100, int>), 1, 1, 0, 0, c.at, 1);
  int* const out = c.at;
  each<<<1, 1>>>([=] __device__() { *out += 1000; });
  own_copy<<<1, 4>>>(c.at, 10000);
  EXPECT(c[0] == 41118);

  int counted = 0;
  count<<<2, 2>>>();
  hipLaunchKernelGGL(count, 1, 1, 0, 0);
  OK(hipMemcpyFromSymbol(&counted, HIP_SYMBOL(counter), sizeof counted));
  EXPECT(counted == 5);
}

// It gives up in time, since a GPU may wait for it before it loads the next kernel.
__global__ void wait_for(volatile int* go) {
  for (const auto start = clock64(); *go == 0 && clock64() - start < 2000000000;) {}
}

template <class T>
__global__ void deduced(T* out, bool on, const int* more = nullptr, int2 pair = {0, 0}) {
  *out += on + (more ? 1000 : 0) + pair.y;
}
__global__ void either(int* out, bool on) { *out += on; }
__global__ void either(float*, bool) {}
__global__ void defaulted(int* out, bool on, int = 0);
__global__ void defaulted(int* out, bool on, int) { *out += on; }
__global__ void plain(int* out, bool on) { *out += on; }

// Here the name of those kernels is a variable's.
void hidden(void (*either)(int*, bool), int* out) { either<<<1, 1>>>(out, true); }

// The kernels run only once the flag has changed.
void arguments_convert_at_the_launch() {
  Words sum;
  int* go;
  OK(hipHostMalloc(&go, sizeof *go));
  *go = 0;
  std::vector<bool> flags{true};
  wait_for<<<1, 1>>>(go);
  deduced<<<1, 1>>>(sum.at, flags[0]);
  deduced<int><<<1, 1>>>(sum.at, flags[0], 0, {0, 100});
  hipLaunchKernelGGL(deduced, 1, 1, 0, 0, sum.at, flags[0], NULL);
  either<<<1, 1>>>(sum.at, flags[0]);
  hipLaunchKernelGGL((either), 1, 1, 0, 0, sum.at, flags[0]);
  defaulted<<<1, 1>>>(sum.at, flags[0]);
  hidden(plain, sum.at);
  flags[0] = false;
  *static_cast<volatile int*>(go) = 1;
  EXPECT(sum[0] == 107);
  OK(hipHostFree(go));
}

extern __shared__ int at_file_scope[];

template <class T>
__global__ void reverse(T* out) {
  extern __shared__ __attribute__((aligned(16))) unsigned char bytes[];
  extern __shared__ int rows[][2];
  __shared__ int fixed[2];
  if (threadIdx.x < 2) fixed[threadIdx.x] = 1000;
  reinterpret_cast<T*>(bytes)[hipThreadIdx_x] = T(hipBlockIdx_x * hipBlockDim_x + hipThreadIdx_x);
  __syncthreads();
  const unsigned other = blockDim.x - 1 - threadIdx.x;
  out[blockIdx.x * blockDim.x + threadIdx.x] =
      at_file_scope[other] + rows[other / 2][other % 2] + fixed[1];
}

__global__ void waves(int* out) {
  int sum = int(__lane_id());
  for (int step = 1; step < warpSize; step *= 2) sum += __shfl_xor(sum, step);
  const bool right = sum == warpSize * (warpSize - 1) / 2 && __shfl(int(__lane_id()), 3) == 3 &&
                     __shfl_up(int(threadIdx.x % 8), 1, 8) == max(int(threadIdx.x % 8) - 1, 0) &&
                     __ballot(__lane_id() < 3) == 7 && __any(__lane_id() == 1) &&
                     !__all(__lane_id() == 1);
  atomicAdd(out, right);
}

__global__ void narrow_floats(int* out) {
  const half three = __hadd(__float2half(1.f), __float2half(2.f));
  const __half2 pair = __hfma2(__floats2half2_rn(1.f, 2.f), __floats2half2_rn(3.f, 4.f),
                               __floats2half2_rn(1.f, 1.f));
  out[0] = int(__half2float(__hmul(three, three)) + 10 * __low2float(pair) +
               100 * __half22float2(pair).y);
  out[1] = int(float(hip_bfloat16(257.f)));
#ifdef HAS_BF16
  out[1] += int(__bfloat1622float2(__float22bfloat162_rn(make_float2(0.f, 1.f))).x);
#endif
}

int main() {
  launches();
  arguments_convert_at_the_launch();
  Words reversed(256), agreed, floats(2);
  reverse<<<2, 128, 128 * sizeof(int)>>>(reversed.at);
  EXPECT(reversed[0] == 1254 && reversed[255] == 1256);
  waves<<<2, 128>>>(agreed.at);
  EXPECT(agreed[0] == 256);
  narrow_floats<<<1, 1>>>(floats.at);
  EXPECT(floats[0] == 949 && floats[1] == 256);
  return verdict();
}
