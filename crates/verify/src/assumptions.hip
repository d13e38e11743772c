// The kernels that test what the library assumes of hardware. Each adds what it finds wrong to `faults`.
#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;
using Word = unsigned long;

constexpr unsigned PAYLOAD = 1024;
// Some milliseconds, on any device.
constexpr long long PATIENCE = 10000000;
constexpr Word LAST = 0x5555555555555555;

__device__ inline void count(Word* faults) { atomicAdd(reinterpret_cast<unsigned long long*>(faults), 1ull); }
__device__ inline Word look(const Word* word) { return *static_cast<const volatile Word*>(word); }

// Lanes of one wave aim at different PEs through different contexts, and so ring different doorbells at once.
__global__ void update_all(Word* counter, int rounds) {
  const rocshmem_ctx_t context = rocshmem_ctx_array[threadIdx.x / rocshmem_n_pes() % 8];
  for (int step = 0; step < rounds * rocshmem_n_pes(); ++step) {
    const int pe = (threadIdx.x + step) % rocshmem_n_pes();
    if (step % 2) rocshmem_ctx_ulong_atomic_add(context, counter, 1, pe);
    if (step % 2 == 0) rocshmem_ctx_ulong_atomic_fetch_add(context, counter, 1, pe);
  }
  rocshmem_ctx_quiet(context);
}

// Sends round after round. Each word of round `r` is `r`, and so is its flag. Now and then it lets the
// watcher, which answers in the word after the flag, catch up.
__global__ void send_rounds(Word* dest, Word* sources, Word* flag, int pe, Word rounds, bool signals) {
  for (Word at = threadIdx.x; at < rounds * PAYLOAD; at += blockDim.x) sources[at] = at / PAYLOAD + 1;
  __syncthreads();
  for (Word round = 1; round <= rounds; ++round) {
    Word* const source = sources + (round - 1) * PAYLOAD;
    if (signals) {
      rocshmem_putmem_signal_nbi_wg(dest, source, 8 * PAYLOAD, flag, round, ROCSHMEM_SIGNAL_SET, pe);
    } else {
      rocshmem_putmem_nbi_wg(dest, source, 8 * PAYLOAD, pe);
      if (threadIdx.x == 0) rocshmem_fence();
      if (threadIdx.x == 0) rocshmem_ulong_p(flag, round, pe);
    }
    if (threadIdx.x == 0) rocshmem_fence();
    if (threadIdx.x == 0 && round % 4 == 0) {
      const long long start = clock64();
      while (!rocshmem_ulong_test(flag + 1, ROCSHMEM_CMP_GE, round) && clock64() - start < PATIENCE) continue;
    }
    __syncthreads();
  }
  // The watcher ends, even if an earlier flag has passed the last.
  if (threadIdx.x == 0) rocshmem_quiet(), rocshmem_ulong_p(flag, rounds, pe), rocshmem_quiet();
}

// No word may be older than the flag. The last are the likeliest to be.
__global__ void watch_rounds(const Word* dest, Word* flag, int pe, Word rounds, Word* faults) {
  for (Word seen = 0; seen < rounds;) {
    rocshmem_ulong_wait_until(flag, ROCSHMEM_CMP_GT, seen);
    const Word before = seen;
    seen = rocshmem_signal_fetch(flag);
    for (int at = PAYLOAD - 1; at >= 0; at -= 67) {
      if (look(dest + at) < seen) count(faults);
    }
    // Nor may a payload come before the flag of the round before it.
    const Word latest = rocshmem_signal_fetch(dest);
    if (rocshmem_signal_fetch(flag) + 1 < latest) count(faults);
    rocshmem_ulong_atomic_add(flag + 1, seen - before, pe);
  }
  rocshmem_quiet();
}

__global__ void fill(Word* words, Word value) {
  for (unsigned at = threadIdx.x; at < PAYLOAD; at += blockDim.x) words[at] = value;
}

__global__ void expect_at_least(const Word* words, Word value, Word* faults) {
  for (unsigned at = threadIdx.x; at < PAYLOAD; at += blockDim.x) {
    if (words[at] < value) count(faults);
  }
}

// Round `r` of `sources` holds `r`.
__global__ void get_rounds(Word* dest, const Word* sources, int pe, Word rounds, Word* faults) {
  for (Word round = 1; round <= rounds; ++round) {
    const Word* const source = sources + (round - 1) * PAYLOAD;
    if (round % 2) rocshmem_getmem(dest, source, 8 * PAYLOAD, pe);
    if (round % 2 == 0) rocshmem_getmem_nbi(dest, source, 8 * PAYLOAD, pe), rocshmem_quiet();
    if (look(dest + PAYLOAD - 1) != round || look(dest) != round) count(faults);
  }
}

// A peer's host turns all of the word's bits on and off, and then makes it `LAST`.
__global__ void watch_word(Word* word, Word* faults) {
  for (Word seen = 0; seen != LAST;) {
    rocshmem_ulong_wait_until(word, ROCSHMEM_CMP_NE, seen);
    seen = rocshmem_signal_fetch(word);
    if (seen != 0 && seen != ~Word(0) && seen != LAST) count(faults);
  }
}

// Keeps the GPU full, in no call of the library's, until a peer sets `word` or the host gives up.
__global__ void hog(const Word* word, Word* host, Word* faults) {
  if (threadIdx.x == 0) {
    *static_cast<volatile Word*>(host) = 1;
    while (look(word) == 0 && look(host + 1) == 0) continue;
    if (look(word) == 0) count(faults);
  }
  __syncthreads();
}
