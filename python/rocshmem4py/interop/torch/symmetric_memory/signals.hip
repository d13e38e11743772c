// A handle's barrier and signals, in the protocol of torch's own kernels.
//
// Word `channel * size + r` of a rank's pad carries rank r's signals. The sender turns it from 0 to
// 1, and the receiver turns it back, so a pad is all zeros between operations.
#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;

__device__ inline uint64_t nanoseconds() {
#if defined(OXSHMEM_CUDA)
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
#elif defined(OXSHMEM_CPU)
  return wall_clock64();
#elif __has_builtin(__builtin_readsteadycounter)
  return __builtin_readsteadycounter() * 10;  // AMD's counter runs at 100 MHz.
#else
  return __builtin_amdgcn_s_memrealtime() * 10;
#endif
}

struct Signals {
  uint32_t* const* pads;
  const int* pes;
  uint64_t timeout_ms;
  int rank, size, channel, is_mapped;

  __device__ void put(const char* call, int to) const {
    const uint64_t began = nanoseconds();
    while (!turn(to, rank, 0, 1)) {
      check_time(call, began, to, " did not take the last signal: match each signal with a wait");
    }
  }

  __device__ void wait(const char* call, int from) const {
    const uint64_t began = nanoseconds();
    uint32_t* const at = word(rank, from);
    do {
      // A hang report and the simulator know a wait, but it has no timeout.
      if (timeout_ms == 0) rocshmem_uint_wait_until(at, ROCSHMEM_CMP_EQ, 1);
      check_time(call, began, from, " sent no signal: match each wait with a signal");
    } while (!rocshmem_uint_test(at, ROCSHMEM_CMP_EQ, 1) || !turn(rank, from, 1, 0));
  }

  __device__ uint32_t* word(int owner, int sender) const {
    return pads[owner] + channel * size + sender;
  }

  __device__ bool turn(int owner, int sender, uint32_t from, uint32_t to) const {
    uint32_t* const at = word(owner, sender);
#if !defined(OXSHMEM_CPU)
    // Torch's kernels may be using the pad, and a NIC's atomics do not exclude the GPU's.
    if (is_mapped) {
      using namespace oxshmem;
      void* const there = rocshmem_ptr(at, pes[owner]);
      return shim::update<shim::Order::Acquire>(there, 4, AtomicOp::CompareSwap, to, from) == from;
    }
#endif
    return rocshmem_uint32_atomic_compare_swap(at, from, to, pes[owner]) == from;
  }

  __device__ void check_time(const char* call, uint64_t began, int peer, const char* why) const {
    if (timeout_ms != 0 && (nanoseconds() - began) / 1000000 >= timeout_ms) {
      oxshmem::device::fail(call, "timeout_ms has passed, and rank", peer, why);
    }
  }
};

// Each signal follows a quiet, so that its receiver sees the stream's earlier stores and puts.
__global__ void put_signal(Signals signals, int rank) {
  rocshmem_quiet();
  signals.put("put_signal", rank);
}

__global__ void wait_signal(Signals signals, int rank) { signals.wait("wait_signal", rank); }

__global__ void barrier(Signals signals, int own) {
  if (threadIdx.x == 0) rocshmem_quiet();
  __syncthreads();
  for (int rank = threadIdx.x; rank < signals.size; rank += blockDim.x) {
    if (rank != own) signals.put("barrier", rank);
  }
  __syncthreads();
  for (int rank = threadIdx.x; rank < signals.size; rank += blockDim.x) {
    if (rank != own) signals.wait("barrier", rank);
  }
}
