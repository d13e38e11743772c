// A plain dispatch and combine of puts with signals, which is built on both libraries to compare those calls.
//
// Every PE has the same number of experts. `dispatch` sends each token to those that it has chosen,
// and `combine` brings their answers back and sums them by weight.
//
// There is no fence, quiet or barrier. Each put carries a signal, and each kernel waits for all PEs,
// even those with nothing to send. So a PE's answers also say that it has finished with its inbox,
// and its next tokens say that it has finished with its answers. Rounds are counted on the device,
// so a graph can replay them.
#if !defined(MOE_HAS_LIBRARY)  // The benchmark brings NVSHMEM's calls under these names.
#include <rocshmem/rocshmem.hpp>
using namespace rocshmem;
#endif

#if defined(__CUDACC__) && !defined(__shfl_xor)
#define __shfl_xor(...) __shfl_xor_sync(~0u, __VA_ARGS__)
#endif

// Eight bfloat16 values, which are the high halves of floats.
struct alignas(16) Vector {
  uint16_t bits[8];

  __device__ float get(int i) const { return __uint_as_float(uint32_t(bits[i]) << 16); }
  __device__ void set(int i, float value) {
    const uint32_t wide = __float_as_uint(value);
    bits[i] = value != value ? 0x7fff : uint16_t((wide + 0x7fff + (wide >> 16 & 1)) >> 16);
  }
};

// Symmetric memory that starts as zeros. A block is max_tokens * top_k rows of `width` vectors.
struct Buffer {
  Vector* inbox;    // From each PE a block of tokens, sorted by expert.
  Vector* answers;  // From each PE a block, in the order in which its tokens were sent.
  int* ends;        // For each PE and local expert, the row of the block at which its tokens end.
  int* rows;        // For each choice of each token, the row of `answers` that is its own, or -1.
  struct Counts {
    uint64_t dispatched, combined, rounds;
  }* counts;
  int max_tokens, top_k, width, local_experts;

  __device__ int block() const { return max_tokens * top_k; }
  __device__ size_t at(int row) const { return size_t(row) * width; }
};

// Neighbouring waves lie in different workgroups, so that a short list still fills the GPU.
__device__ inline int this_wave() { return threadIdx.x / warpSize * gridDim.x + blockIdx.x; }
__device__ inline int waves() { return blockDim.x / warpSize * gridDim.x; }

// A wave counts the choices of experts from `first` that sort before choice `index` of `expert`.
__device__ inline int rank(const int64_t* choices, int count, int first, int expert, int index) {
  int before = 0;
  for (int i = threadIdx.x % warpSize; i < count; i += warpSize) {
    const int other = int(choices[i]);
    before += other >= first && other < expert + (i < index);
  }
  for (int step = warpSize / 2; step > 0; step /= 2) before += __shfl_xor(before, step);
  return before;
}

// Each of `tokens` rows of `x` has top_k choices, of which a negative one is none.
__global__ __launch_bounds__(1024) void dispatch(Buffer buffer, const Vector* x,
                                                 const int64_t* choices, int tokens) {
  const int me = rocshmem_my_pe(), n_pes = rocshmem_n_pes();
  const int count = tokens * buffer.top_k, local = buffer.local_experts;
  const bool is_leader = threadIdx.x % warpSize == 0;
  uint64_t* const dispatched = &buffer.counts->dispatched;

  // A wave sends one token, or tells one expert where its tokens end.
  for (int i = this_wave(); i < count + n_pes * local; i += waves()) {
    const int expert = i < count ? int(choices[i]) : i - count, pe = expert / local;
    const int row = expert < 0 ? -1 : rank(choices, count, pe * local, expert, i);
    if (i < count) {
      if (is_leader) buffer.rows[i] = expert < 0 ? -1 : pe * buffer.block() + row;
      if (expert < 0) continue;
      rocshmem_putmem_signal_wave(buffer.inbox + buffer.at(me * buffer.block() + row),
                                  x + buffer.at(i / buffer.top_k), buffer.width * sizeof(Vector),
                                  dispatched, 1, ROCSHMEM_SIGNAL_ADD, pe);
    } else if (is_leader) {
      // The last also signals for the unused rows, so every round adds the same total.
      const int unused = expert % local == local - 1 ? buffer.block() - row : 0;
      rocshmem_int_put_signal(buffer.ends + me * local + expert % local, &row, 1, dispatched,
                              1 + unused, ROCSHMEM_SIGNAL_ADD, pe);
    }
  }

  // One thread holds the stream, so the experts start when all their tokens have come.
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == blockDim.x - 1) {
    const uint64_t total = ++buffer.counts->rounds * n_pes * (buffer.block() + local);
    rocshmem_signal_wait_until(dispatched, ROCSHMEM_CMP_GE, total);
  }
}

// `y` has the experts' answers, laid out as the inbox, which it may be.
// All workgroups must fit on the GPU at once.
__global__ __launch_bounds__(1024) void combine(Buffer buffer, Vector* out, const Vector* y,
                                                const float* weights, int tokens) {
  const int me = rocshmem_my_pe(), n_pes = rocshmem_n_pes(), top_k = buffer.top_k;
  uint64_t* const combined = &buffer.counts->combined;

  // A PE's rows lie together, and go back in equal pieces: about a row each, if routing is even.
  const int pieces = (buffer.block() + n_pes - 1) / n_pes;
  for (int i = this_wave(); i < pieces * n_pes; i += waves()) {
    const int pe = (me + i) % n_pes;
    const size_t all = buffer.at(buffer.ends[(pe + 1) * buffer.local_experts - 1]);
    const size_t first = all * (i / n_pes) / pieces, end = all * (i / n_pes + 1) / pieces;
    rocshmem_putmem_signal_wave(buffer.answers + buffer.at(me * buffer.block()) + first,
                                y + buffer.at(pe * buffer.block()) + first,
                                (end - first) * sizeof(Vector), combined, 1, ROCSHMEM_SIGNAL_ADD, pe);
  }

  if (threadIdx.x == 0) {
    rocshmem_signal_wait_until(combined, ROCSHMEM_CMP_GE, buffer.counts->rounds * pieces * n_pes);
  }
  __syncthreads();
  const int threads = gridDim.x * blockDim.x;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < tokens * buffer.width; i += threads) {
    const int token = i / buffer.width, column = i % buffer.width;
    float sums[8] = {};
    // Four loads are in flight before the first is used.
    for (int first = token * top_k, end = first + top_k; first < end; first += 4) {
      Vector parts[4] = {};
      float weight[4] = {};
      for (int k = 0; k < 4; ++k) {
        const int row = first + k < end ? buffer.rows[first + k] : -1;
        if (row >= 0) parts[k] = buffer.answers[buffer.at(row) + column], weight[k] = weights[first + k];
      }
      for (int k = 0; k < 4; ++k) {
        for (int j = 0; j < 8; ++j) sums[j] += weight[k] * parts[k].get(j);
      }
    }
    Vector sum;
    for (int j = 0; j < 8; ++j) sum.set(j, sums[j]);
    out[i] = sum;
  }
}
