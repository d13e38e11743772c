// A round of the kernels of moe_round.hip on two PEs, beside a bare copy of the same bytes and two hops.
#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "bare.cuh"

#if defined(PEER)
#define rocshmem_my_pe nvshmem_my_pe
#define rocshmem_n_pes nvshmem_n_pes
#define rocshmem_putmem_signal_wave nvshmemx_putmem_signal_warp
#define rocshmem_int_put_signal nvshmem_int_put_signal
#define rocshmem_signal_wait_until nvshmem_signal_wait_until
#define ROCSHMEM_SIGNAL_ADD NVSHMEM_SIGNAL_ADD
#define ROCSHMEM_CMP_GE NVSHMEM_CMP_GE
#endif

namespace moe {

#define MOE_HAS_LIBRARY
#include "moe_round.hip"

constexpr int TOKENS = 128, HIDDEN = 7168, TOP_K = 8, EXPERTS = 256, ROUNDS = 100;
constexpr int WIDTH = HIDDEN / 8, BLOCK = TOKENS * TOP_K, VECTORS = BLOCK * WIDTH, THREADS = 512;

// Half of the rows stay, and half go to the peer.
__global__ void bare_copy(uint4* own, uint4* theirs, const uint4* source) {
  constexpr int DEPTH = 4;
  static_assert(VECTORS / 2 % (DEPTH * THREADS) == 0);
  const int first = blockIdx.x * DEPTH * THREADS + threadIdx.x;
  uint4 held[DEPTH], *const dest = first < VECTORS / 2 ? own : theirs;
  for (int k = 0; k < DEPTH; ++k) held[k] = source[first + k * THREADS];
  for (int k = 0; k < DEPTH; ++k) dest[first + k * THREADS] = held[k];
}

double rounds(Job& job, const Request&) {
  job.clear(BUFFER_BYTES);
  char* next = job.dest;
  const auto take = [&](auto*& array, size_t count) {
    array = reinterpret_cast<std::remove_reference_t<decltype(array)>>(next);
    next += (count * sizeof *array + KIB - 1) / KIB * KIB;
  };
  Buffer buffer{};
  buffer.max_tokens = TOKENS, buffer.top_k = TOP_K, buffer.width = WIDTH, buffer.local_experts = EXPERTS / 2;
  Vector *x, *out;
  int64_t* choices;
  float* weights;
  take(buffer.inbox, 2 * VECTORS), take(buffer.answers, 2 * VECTORS), take(buffer.ends, EXPERTS);
  take(buffer.rows, BLOCK), take(buffer.counts, 1), take(x, TOKENS * WIDTH), take(out, TOKENS * WIDTH);
  take(choices, BLOCK), take(weights, BLOCK);

  // The experts change nothing and the weights are equal, so each token comes back as it went.
  std::mt19937 dice(job.me);
  std::vector<uint16_t> tokens(TOKENS * HIDDEN), summed(tokens.size());
  for (uint16_t& value : tokens) value = uint16_t(0x3c00 + dice() % 0x800);
  std::vector<int64_t> all(EXPERTS), chosen;
  std::iota(all.begin(), all.end(), 0);
  for (int token = 0; token < TOKENS; ++token) {
    std::shuffle(all.begin(), all.end(), dice);
    chosen.insert(chosen.end(), all.begin(), all.begin() + TOP_K);
  }
  const auto upload = [&](void* array, const auto& values) {
    ok(cudaMemcpyAsync(array, values.data(), values.size() * sizeof values[0], cudaMemcpyDefault, job.stream));
  };
  upload(x, tokens), upload(choices, chosen), upload(weights, std::vector<float>(BLOCK, 1.0f / TOP_K));

  int gpu, units;
  ok(cudaGetDevice(&gpu));
  ok(cudaDeviceGetAttribute(&units, cudaDevAttrMultiProcessorCount, gpu));
  const double time = job.time_graph(ROUNDS, [&] {
    for (int round = 0; round < ROUNDS; ++round) {
      dispatch<<<units, THREADS, 0, job.stream>>>(buffer, x, choices, TOKENS);
      combine<<<units, THREADS, 0, job.stream>>>(buffer, out, buffer.inbox, weights, TOKENS);
    }
  });
  ok(cudaMemcpy(summed.data(), out, summed.size() * sizeof summed[0], cudaMemcpyDefault));
  job.expect(summed == tokens);
  return time;
}

double bare_rounds(Job& job, const Request&) {
  auto *const inbox = reinterpret_cast<uint4*>(job.dest), *const answers = inbox + 2 * VECTORS;
  const auto copy = [&](uint4* dest, const uint4* source) {
    bare_copy<<<VECTORS / 4 / THREADS, THREADS, 0, job.stream>>>(dest, job.on_pe(dest, 1 - job.me), source);
  };
  job.clear(3 * VECTORS * sizeof(uint4));
  const double time = job.time_graph(ROUNDS, [&] {
    for (int round = 0; round < ROUNDS; ++round) {
      copy(inbox, reinterpret_cast<uint4*>(job.source));
      copy(answers, inbox);
    }
    queue_bare_hops(job, 2 * ROUNDS);
  });
  job.expect(answers, VECTORS * sizeof(uint4), job.me);
  return time;
}

[[maybe_unused]] const Works& offered = offer({{"moe", rounds}, {"bare_moe", bare_rounds}});

}  // namespace moe
