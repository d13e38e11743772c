// The GPU benchmark. `rows time-sliced` needs PEs that share a GPU without MPS, `rows concurrent` needs
// MPS or a GPU each, as `rows moe` does, and `rows sweep` times copies over sizes and alignments.
//
// Each row is timed through the library and, where there is one, as the same work written bare.
#include "harness.cuh"
#include "moe.cuh"
#if !defined(PEER)
#include <oxshmem/bulk.hpp>
#endif

enum class Who { Thread, Wave, Workgroup };

// Each workgroup moves its own `bytes`.
template <Who who, bool get>
__global__ void transfer(char* dest, const char* source, size_t bytes, int times) {
  dest += blockIdx.x * bytes;
  source += blockIdx.x * bytes;
  for (int i = 0; i < times; ++i) {
    if constexpr (get) {
      SHMEM_WG(getmem)(dest, source, bytes, 1);
    } else if constexpr (who == Who::Thread) {
      SHMEM(putmem)(dest, source, bytes, 1);
    } else if constexpr (who == Who::Wave) {
      SHMEM_WAVE(putmem)(dest, source, bytes, 1);
    } else {
      SHMEM_WG(putmem)(dest, source, bytes, 1);
    }
  }
}

// `bytes` is a multiple of what the workgroup moves in one turn.
__global__ void bare_transfer(uint4* dest, const uint4* source, size_t bytes, int times) {
  constexpr int DEPTH = 8;
  const size_t count = bytes / sizeof(uint4), first = blockIdx.x * count;
  for (int i = 0; i < times; ++i) {
    for (size_t at = first + threadIdx.x; at < first + count; at += DEPTH * blockDim.x) {
      uint4 held[DEPTH];
      for (int k = 0; k < DEPTH; ++k) held[k] = source[at + k * blockDim.x];
      for (int k = 0; k < DEPTH; ++k) dest[at + k * blockDim.x] = held[k];
    }
    __syncthreads();
  }
}

template <class Step>
__global__ void repeat(int times, Step step) {
  for (int i = 1; i <= times; ++i) step(uint64_t(i));
}

__device__ void bare_store(void* at, uint64_t value) { *static_cast<volatile uint64_t*>(at) = value; }
__device__ uint64_t bare_load(const void* at) { return *static_cast<const volatile uint64_t*>(at); }

__device__ void bare_wait(const uint64_t* word, uint64_t value) {
  for (uint64_t seen = 0; seen < value;) {
    asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(seen) : "l"(word) : "memory");
  }
}

template <class T>
T* on_peer(const Job& job, T* own) {
  return static_cast<T*>(SHMEM(ptr)(own, 1 - job.me));
}

// A row in which one thread of PE 0 makes a small call many times.
template <class Step>
void time_calls(Job& job, const char* row, const char* who, int times, Step step) {
  job.clear(8);
  job.time(row, who, times, [&] {
    if (job.me == 0) repeat<<<1, 1, 0, job.stream>>>(times, step);
  });
}

void small_calls(Job& job) {
  constexpr int TIMES = 4000;
  char *const dest = job.dest, *const source = job.source, *const there = on_peer(job, dest);
  uint64_t *const word = job.word, *const flag = on_peer(job, word);

  time_calls(job, "put_quiet", "library", TIMES, [=] __device__(uint64_t) {
    SHMEM(putmem)(dest, source, 8, 1);
    SHMEM(quiet)();
  });
  if (job.me == 1) job.expect("put_quiet", dest, 8, 0);
  time_calls(job, "put_quiet", "limit", TIMES, [=] __device__(uint64_t) {
    bare_store(there, *reinterpret_cast<uint64_t*>(source));
    asm volatile("fence.sc.sys;" ::: "memory");
  });

  time_calls(job, "put_signal", "library", TIMES, [=] __device__(uint64_t i) {
    SHMEM(putmem_signal)(dest, source, 8, word, i, SHMEM_CONSTANT(SIGNAL_SET), 1);
  });
  if (job.me == 1) job.expect("put_signal", dest, 8, 0), job.expect_word("put_signal", word, TIMES);
  time_calls(job, "put_signal", "limit", TIMES, [=] __device__(uint64_t i) {
    bare_store(there, *reinterpret_cast<uint64_t*>(source));
    asm volatile("st.release.sys.u64 [%0], %1;" ::"l"(flag), "l"(i) : "memory");
  });
}

// Each old value is stored, so that the next add waits for it.
template <bool bare>
__global__ void fetch_adds(uint64_t* word, uint64_t* old, int times) {
  for (int i = 0; i < times; ++i) {
    bare_store(old, bare ? atomicAdd_system(reinterpret_cast<unsigned long long*>(word), 1)
                         : SHMEM(uint64_atomic_fetch_add)(word, 1, 1));
  }
}

// A word's place in the L2 cache decides between 180 and 280 ns, so the row is the mean of many.
void time_fetch_adds(Job& job) {
  constexpr int WORDS = 64, APART = (36 * KIB + 128) / 8, TIMES = 2000;
  auto* const words = reinterpret_cast<uint64_t*>(job.dest);
  for (const bool bare : {false, true}) {
    uint64_t* const first = bare ? on_peer(job, words) : words;
    job.clear(8 * WORDS * APART);
    job.time("fetch_add", bare ? "limit" : "library", WORDS * TIMES, [&] {
      for (int k = 0; k < WORDS && job.me == 0; ++k) {
        (bare ? fetch_adds<true> : fetch_adds<false>)<<<1, 1, 0, job.stream>>>(first + k * APART, job.word, TIMES);
      }
    });
    for (int k = 0; k < WORDS && job.me == 1; ++k) job.expect_word("fetch_add", words + k * APART, TIMES * Job::SAMPLES);
  }
}

void grid_of_words(Job& job) {
  constexpr int WORKGROUPS = 1024, THREADS = 1024, TIMES = 512, WORDS = WORKGROUPS * THREADS;
  auto *const dest = reinterpret_cast<uint64_t*>(job.dest), *const there = on_peer(job, dest);
  const auto* const source = reinterpret_cast<const uint64_t*>(job.source);
  const auto run = [&](const char* who, auto step) {
    job.clear(8 * WORDS);
    job.time("p_grid", who, double(WORDS) * TIMES, [&] {
      if (job.me == 0) repeat<<<WORKGROUPS, THREADS, 0, job.stream>>>(TIMES, step);
    });
    if (job.me == 1) job.expect("p_grid", job.dest, 8 * WORDS, 0);
  };
  run("library", [=] __device__(uint64_t i) {
    const unsigned at = blockIdx.x * THREADS + threadIdx.x;
    SHMEM(uint64_p)(dest + at, i < TIMES ? i : source[at], 1);
  });
  run("limit", [=] __device__(uint64_t i) {
    const unsigned at = blockIdx.x * THREADS + threadIdx.x;
    bare_store(there + at, i < TIMES ? i : source[at]);
  });
}

struct Copy {
  int workgroups, threads;
  size_t bytes;  // Of each workgroup.
  int times;
  size_t source_offset = 0, dest_offset = 0;
};

// Prints nanoseconds a byte.
void time_kernel(Job& job, const std::string& row, Copy copy, void (*kernel)(char*, const char*, size_t, int),
                 size_t shared_bytes, bool get) {
  const size_t all = copy.bytes * copy.workgroups;
  char* const dest = job.dest + copy.dest_offset;
  job.clear(all + copy.dest_offset);
  job.time(row, "library", double(all) * copy.times, [&] {
    if (job.me != 0) return;
    kernel<<<copy.workgroups, copy.threads, shared_bytes, job.stream>>>(
        dest, job.source + copy.source_offset, copy.bytes, copy.times);
  });
  if (job.me == !get) job.expect(row, dest, all, get, copy.source_offset);
}

template <Who who, bool get = false>
void time_copy(Job& job, const std::string& row, Copy copy) {
  time_kernel(job, row, copy, transfer<who, get>, 0, get);
}

template <Who who, bool get = false>
void time_copy_and_limit(Job& job, const char* row, Copy copy) {
  time_copy<who, get>(job, row, copy);
  const size_t all = copy.bytes * copy.workgroups;
  char* const there = on_peer(job, job.dest);
  job.time(row, "limit", double(all) * copy.times, [&] {
    if (job.me != 0) return;
    if (copy.workgroups < 256) {
      bare_transfer<<<copy.workgroups, copy.threads, 0, job.stream>>>(
          reinterpret_cast<uint4*>(there), reinterpret_cast<uint4*>(job.source), copy.bytes, copy.times);
    } else {
      for (int i = 0; i < copy.times; ++i) ok(cudaMemcpyAsync(there, job.source, all, cudaMemcpyDefault, job.stream));
    }
  });
}

#if !defined(PEER)
constexpr size_t STAGING_BYTES = 64 * KIB;

template <Who who>
__global__ void staged_transfer(char* dest, const char* source, size_t bytes, int times) {
  extern __shared__ char staging[];
  const oxshmem::Bulk bulk(staging, STAGING_BYTES);
  dest += blockIdx.x * bytes;
  source += blockIdx.x * bytes;
  for (int i = 0; i < times; ++i) {
    who == Who::Wave ? bulk.putmem_wave(dest, source, bytes, 1) : bulk.putmem_wg(dest, source, bytes, 1);
  }
}

template <Who who>
void time_staged_copy(Job& job, const char* row, Copy copy) {
  ok(cudaFuncSetAttribute(staged_transfer<who>, cudaFuncAttributeMaxDynamicSharedMemorySize, STAGING_BYTES));
  time_kernel(job, row, copy, staged_transfer<who>, STAGING_BYTES, false);
}
#endif

void copies(Job& job) {
  time_copy_and_limit<Who::Thread>(job, "thread_put", {1, 1, 64 * KIB, 16});
  time_copy_and_limit<Who::Wave>(job, "wave_put", {1, 32, 4 * MIB, 8});
  time_copy_and_limit<Who::Workgroup>(job, "workgroup_put", {1, 256, 16 * MIB, 8});
  time_copy_and_limit<Who::Workgroup>(job, "put_16", {16, 1024, 16 * MIB, 8});
  time_copy_and_limit<Who::Workgroup, true>(job, "get_16", {16, 1024, 16 * MIB, 8});
  time_copy_and_limit<Who::Workgroup>(job, "put_256", {256, 1024, MIB, 16});
  time_copy_and_limit<Who::Workgroup>(job, "put_256_misaligned", {256, 1024, MIB, 16, 1});
#if !defined(PEER)
  time_staged_copy<Who::Wave>(job, "wave_staged", {1, 32, 4 * MIB, 8});
  time_staged_copy<Who::Workgroup>(job, "put_16_staged", {16, 1024, 16 * MIB, 8});
#endif
}

template <Who who>
void sweep(Job& job, const char* name, int workgroups, int threads, size_t most) {
  const std::pair<size_t, size_t> offsets[] = {{0, 0}, {1, 0}, {0, 4}, {8, 0}};
  for (size_t power = 1; power <= most; power *= 4) {
    for (const size_t bytes : {power, power * 2 + 1}) {
      for (const auto& [from, to] : offsets) {
        const int times = int(std::clamp<size_t>(most / bytes, 2, 500));
        const std::string row = std::string(name) + " " + std::to_string(bytes) + " " +
                                std::to_string(from) + "," + std::to_string(to);
        if (bytes <= most) time_copy<who>(job, row, {workgroups, threads, bytes, times, from, to});
      }
    }
  }
}

// A row in which the host makes a call many times.
template <class Call>
void time_host(Job& job, const char* row, const char* who, int times, Call call) {
  job.time(row, who, times, [&] {
    for (int i = 0; i < times; ++i) call();
  });
}

__global__ void nothing() {}

void host_calls(Job& job) {
  job.clear(8);
  time_host(job, "stream_put", "library", 1000, [&] {
    if (job.me == 0) SHMEM_EXTRA(putmem_on_stream)(job.dest, job.source, 8, 1, job.stream);
  });
  if (job.me == 1) job.expect("stream_put", job.dest, 8, 0);
  time_host(job, "stream_put", "limit", 1000, [&] {
    if (job.me == 0) nothing<<<1, 1, 0, job.stream>>>();
  });
  time_host(job, "host_barrier", "library", 20, [&] { SHMEM(barrier_all)(); });
  time_host(job, "stream_barrier", "library", 50, [&] { SHMEM_EXTRA(barrier_all_on_stream)(job.stream); });
}

// A row in which a workgroup of each PE takes part. Steps count on from sample to sample.
template <class Step>
void time_together(Job& job, const char* row, const char* who, int threads, int hops, Step step) {
  constexpr int TIMES = 2000;
  uint64_t done = 0;
  job.clear(8);
  job.time(row, who, TIMES * hops, [&] {
    repeat<<<1, threads, 0, job.stream>>>(TIMES, step(done));
    done += TIMES;
  });
}

struct PingPong {
  uint64_t *word, *theirs, done;
  int me;

  __device__ void send(uint64_t value) const {
    if (theirs) return bare_store(theirs, value);
    SHMEM(uint64_p)(word, value, 1 - me);
  }

  __device__ void operator()(uint64_t i) const {
    if (me == 0) send(done + i);
    if (theirs) {
      bare_wait(word, done + i);
    } else {
      SHMEM(uint64_wait_until)(word, SHMEM_CONSTANT(CMP_GE), done + i);
    }
    if (me == 1) send(done + i);
  }
};

struct Barrier {
  __device__ void operator()(uint64_t) const { SHMEM_WG(barrier_all)(); }
};

void hops(Job& job) {
  for (uint64_t* const theirs : {static_cast<uint64_t*>(nullptr), on_peer(job, job.word)}) {
    time_together(job, "ping_pong", theirs ? "limit" : "library", 1, 2,
                  [&](uint64_t done) { return PingPong{job.word, theirs, done, job.me}; });
  }
  time_together(job, "workgroup_barrier", "library", 256, 1, [](uint64_t) { return Barrier{}; });
}

// The limit of a large collective: both PEs copy 64 MiB at once.
void time_bare_exchange(Job& job, const char* row) {
  char* const there = on_peer(job, job.dest);
  time_host(job, row, "limit", 10, [&] {
    ok(cudaMemcpyAsync(there, job.source, 64 * MIB, cudaMemcpyDefault, job.stream));
  });
}

void time_all_reduce(Job& job, const char* row, size_t bytes, int times) {
  std::vector<float> values(bytes / sizeof(float));
  auto *const dest = reinterpret_cast<float*>(job.dest), *const source = dest + values.size();
  for (size_t i = 0; i < values.size(); ++i) values[i] = float(i % 1000 + job.me);
  job.clear(bytes);
  ok(cudaMemcpyAsync(source, values.data(), bytes, cudaMemcpyDefault, job.stream));
  time_host(job, row, "library", times, [&] { SHMEM_SUM_ON_STREAM(dest, source, int(values.size()), job.stream); });
  ok(cudaMemcpy(values.data(), dest, bytes, cudaMemcpyDefault));
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] != float(i % 1000 * 2 + 1)) require(false, std::string(row) + " gave a wrong sum");
  }
}

void collectives(Job& job) {
  time_all_reduce(job, "all_reduce_small", KIB, 500);
#if !defined(PEER)  // NVSHMEM normally hands these to NCCL, which is switched off.
  time_all_reduce(job, "all_reduce_large", 64 * MIB, 10);
  time_bare_exchange(job, "all_reduce_large");
  constexpr size_t BLOCK = 32 * MIB;
  job.clear(2 * BLOCK);
  time_host(job, "all_to_all", "library", 10, [&] {
    rocshmem_alltoallmem_on_stream(ROCSHMEM_TEAM_WORLD, job.dest, job.source, BLOCK, job.stream);
  });
  for (int pe : {0, 1}) job.expect("all_to_all", job.dest + pe * BLOCK, BLOCK, pe, job.me * BLOCK);
  time_bare_exchange(job, "all_to_all");
#endif
}

int main(int argc, char** argv) {
  const std::string part = argc == 2 ? argv[1] : "";
  require(part == "time-sliced" || part == "concurrent" || part == "sweep" || part == "moe",
          "give time-sliced, concurrent, sweep or moe");
  Job job;
  if (part == "time-sliced") {
    small_calls(job);
    time_fetch_adds(job);
    grid_of_words(job);
    copies(job);
    host_calls(job);
  } else if (part == "concurrent") {
    hops(job);
    collectives(job);
  } else if (part == "moe") {
    moe::time_rounds(job);
  } else {
    sweep<Who::Thread>(job, "thread", 1, 1, 16 * KIB);
    sweep<Who::Wave>(job, "wave", 1, 32, 256 * KIB);
    sweep<Who::Workgroup>(job, "1x256", 1, 256, MIB);
    sweep<Who::Workgroup>(job, "256x256", 256, 256, MIB);
  }
}
