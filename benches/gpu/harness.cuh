// Starts two PEs, and times and checks their work.
//
// The PEs synchronize through plain shared memory, so that one which only waits never takes the GPU.
#pragma once

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "library.cuh"

constexpr size_t KIB = 1 << 10, MIB = 1 << 20, BUFFER_BYTES = 256 * MIB + KIB;

inline void require(bool holds, const std::string& what) {
  if (holds) return;
  std::fprintf(stderr, "benchmark failed: %s\n", what.c_str());
  std::_Exit(1);
}

inline void ok(cudaError_t status) { require(status == cudaSuccess, cudaGetErrorString(status)); }

// Never zero, so that a cleared destination fails the check.
__device__ inline char pattern(size_t index, int pe) {
  return char((index * 0x9e3779b97f4a7c15 + pe * 0x5851f42d4c957f2d) >> 56 | 1);
}

__global__ void fill(char* bytes, size_t count, int pe) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    bytes[i] = pattern(i, pe);
  }
}

__global__ void compare(const char* bytes, size_t count, size_t first, int pe, int* wrong) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    if (bytes[i] != pattern(first + i, pe)) *wrong = 1;
  }
}

class Job {
 public:
  int me;
  char *source, *dest;
  uint64_t* word;
  cudaStream_t stream;

  Job() {
    shared = static_cast<Shared*>(
        mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    child = fork();
    require(shared != MAP_FAILED && child >= 0, "cannot start the second PE");
    me = child == 0;
    int gpus;
    ok(cudaGetDeviceCount(&gpus));
    ok(cudaSetDevice(me % gpus));
    if (me == 0) {
      shared->id = SHMEM_BLANK_ID;
      SHMEM_EXTRA(get_uniqueid)(&shared->id);
    }
    host_barrier();
    SHMEM_EXTRA(init_attr_t) attributes = SHMEM_BLANK_ATTRIBUTES;
    SHMEM_EXTRA(set_attr_uniqueid_args)(me, 2, &shared->id, &attributes);
    require(SHMEM_EXTRA(init_attr)(SHMEM_INIT_FLAG, &attributes) == 0, "init");
    source = static_cast<char*>(SHMEM(malloc)(BUFFER_BYTES));
    dest = static_cast<char*>(SHMEM(malloc)(BUFFER_BYTES));
    word = static_cast<uint64_t*>(SHMEM(malloc)(sizeof *word));
    require(source && dest && word, "the heap is too small");
    ok(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    ok(cudaMallocHost(&wrong, sizeof *wrong));
    *wrong = 0;
    fill<<<1024, 256, 0, stream>>>(source, BUFFER_BYTES, me);
  }

  ~Job() {
    drain();
    SHMEM(finalize)();
    int status = 0;
    if (me == 0) waitpid(child, &status, 0);
    require(status == 0, "the second PE");
  }

  // Waits for the work of both PEs.
  void drain() {
    ok(cudaGetLastError());
    ok(cudaStreamSynchronize(stream));
    host_barrier();
  }

  // Clears the first `bytes` of `dest`, and `word`, on both PEs.
  void clear(size_t bytes) {
    drain();
    ok(cudaMemsetAsync(dest, 0, bytes, stream));
    ok(cudaMemsetAsync(word, 0, sizeof *word, stream));
    drain();
  }

  // Prints the median nanoseconds of an operation, where `work` queues `operations` of them.
  template <class Work>
  void time(const std::string& row, const char* who, double operations, Work work) {
    using Clock = std::chrono::steady_clock;
    std::vector<double> times;
    for (int sample = 0; sample < SAMPLES; ++sample) {
      drain();
      const auto start = Clock::now();
      work();
      ok(cudaStreamSynchronize(stream));
      times.push_back(std::chrono::duration<double, std::nano>(Clock::now() - start).count());
    }
    drain();
    std::sort(times.begin(), times.end());
    if (me == 0) std::printf("row\t%s\t%s\t%.6g\n", row.c_str(), who, times[SAMPLES / 2] / operations);
    std::fflush(stdout);
  }

  // Checks that `bytes` at `at` are those of `pe`'s source from `first` on.
  void expect(const std::string& row, const char* at, size_t bytes, int pe, size_t first = 0) {
    compare<<<unsigned(std::min<size_t>(bytes / 256 + 1, 1024)), 256, 0, stream>>>(at, bytes, first, pe, wrong);
    ok(cudaStreamSynchronize(stream));
    require(!*wrong, row + " moved wrong bytes");
  }

  void expect_word(const std::string& row, const uint64_t* at, uint64_t wanted) {
    uint64_t found;
    ok(cudaMemcpy(&found, at, sizeof found, cudaMemcpyDeviceToHost));
    require(found == wanted, row + " left a wrong word");
  }

  static constexpr int SAMPLES = 7;

 private:
  struct Shared {
    std::atomic<long> arrivals;
    SHMEM_EXTRA(uniqueid_t) id;
  };

  void host_barrier() {
    arrivals_due += 2;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    for (++shared->arrivals; shared->arrivals < arrivals_due;) {
      if (std::chrono::steady_clock::now() > deadline) require(false, "the other PE is gone");
    }
  }

  Shared* shared;
  pid_t child;
  long arrivals_due = 0;
  int* wrong;
};
