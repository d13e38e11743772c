// A rocSHMEM program: each PE sends a buffer to the next, and sums the one that it gets.
//
//   oshc++ ring.hip -o ring && oshrun -n 4 ./ring
#include <hip/hip_runtime.h>

#include <rocshmem/rocshmem.hpp>

#include <cstdio>
#include <cstdlib>

using namespace rocshmem;

#define CHECK(call)                                                      \
  if (const hipError_t error = (call); error != hipSuccess) {            \
    std::fprintf(stderr, "%s: %s\n", #call, hipGetErrorString(error));   \
    rocshmem_global_exit(1);                                             \
  }

constexpr int WORKGROUPS = 8, THREADS = 256, COUNT = WORKGROUPS * THREADS;

// Each workgroup sends its own part, and adds one to the signal once that has arrived.
__global__ void send(int* outbox, int* inbox, uint64_t* arrived) {
  const int first = blockIdx.x * THREADS, next = (rocshmem_my_pe() + 1) % rocshmem_n_pes();
  outbox[first + threadIdx.x] = rocshmem_my_pe() + first + threadIdx.x;
  __syncthreads();
  rocshmem_int_put_signal_wg(inbox + first, outbox + first, THREADS, arrived, 1,
                             ROCSHMEM_SIGNAL_ADD, next);
}

__global__ void receive(const int* inbox, uint64_t* arrived, int* sum) {
  if (threadIdx.x == 0) rocshmem_uint64_wait_until(arrived, ROCSHMEM_CMP_EQ, WORKGROUPS);
  __syncthreads();
  int part = inbox[blockIdx.x * THREADS + threadIdx.x];
  for (int step = warpSize / 2; step > 0; step /= 2) part += __shfl_down(part, step);
  if (threadIdx.x % warpSize == 0) atomicAdd(sum, part);
}

int main() {
  rocshmem_init();
  const int me = rocshmem_my_pe(), previous = (me + rocshmem_n_pes() - 1) % rocshmem_n_pes();
  auto* outbox = static_cast<int*>(rocshmem_malloc(COUNT * sizeof(int)));
  auto* inbox = static_cast<int*>(rocshmem_malloc(COUNT * sizeof(int)));
  auto* arrived = static_cast<uint64_t*>(rocshmem_malloc(sizeof(uint64_t)));
  int *sum, got;
  CHECK(hipMalloc(&sum, sizeof *sum));
  CHECK(hipMemset(sum, 0, sizeof *sum));
  CHECK(hipMemset(arrived, 0, sizeof *arrived));
  rocshmem_barrier_all();

  send<<<WORKGROUPS, THREADS>>>(outbox, inbox, arrived);
  receive<<<WORKGROUPS, THREADS>>>(inbox, arrived, sum);
  CHECK(hipGetLastError());
  CHECK(hipMemcpy(&got, sum, sizeof got, hipMemcpyDeviceToHost));
  const bool right = got == COUNT * previous + COUNT * (COUNT - 1) / 2;
  std::printf("PE %d got %d from PE %d: %s\n", me, got, previous, right ? "right" : "WRONG");

  CHECK(hipFree(sum));
  rocshmem_free(arrived);
  rocshmem_free(inbox);
  rocshmem_free(outbox);
  rocshmem_finalize();
  return right ? 0 : 1;
}
