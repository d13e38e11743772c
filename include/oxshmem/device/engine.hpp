// The bulk copy engine of NVIDIA's Hopper and later. It moves data between global and shared
// memory, so a copy passes through shared memory that the caller lends.
#pragma once

#include <oxshmem/device/state.hpp>

#if defined(OXSHMEM_CUDA) && defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define OXSHMEM_HAS_ENGINE
#endif

namespace oxshmem::device {

// Shared memory that one group has for the length of a call. Most calls have none.
struct Loan {
  void* start = nullptr;
  size_t bytes = 0;
};

namespace engine {

#if defined(OXSHMEM_HAS_ENGINE)

// The loan is cut into stages, and a stage's store is issued `LAG` turns after its load. A turn takes
// a quarter of a microsecond however small its stage, so they are few.
constexpr unsigned STAGES = 4, LAG = 2;
constexpr unsigned LINE = 128;
// With less than this for each thread, to lend or to copy, the group's own loads are as quick.
constexpr unsigned LEAST_SHARE = 512;

OXSHMEM_DEVICE bool is_quicker(Loan loan, Lanes lanes, size_t bytes) {
  const size_t least = LEAST_SHARE * (lanes.size < 32 ? 32 : lanes.size);
  return loan.bytes >= least && bytes >= least;
}

// Whether the engine is to make this copy of whole vectors.
OXSHMEM_DEVICE bool serves(Loan loan, Lanes lanes, const void* dest, const void* source, size_t bytes) {
  return is_quicker(loan, lanes, bytes) && __isGlobal(dest) && __isGlobal(source);
}

struct Stage {
  unsigned barrier, data;  // Addresses in shared memory.

  OXSHMEM_DEVICE void load(const char* source, unsigned bytes) const {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %3;\n"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2], %3, [%0];"
        : : "r"(barrier), "r"(data), "l"(__cvta_generic_to_global(source)), "r"(bytes) : "memory");
  }

  // Waits for the stage's load of this lap first.
  OXSHMEM_DEVICE void store(char* dest, unsigned bytes, unsigned lap) const {
    for (unsigned full = 0; !full;) {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(full) : "r"(barrier), "r"(lap % 2) : "memory");
    }
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;\ncp.async.bulk.commit_group;"
                 : : "l"(__cvta_generic_to_global(dest)), "r"(data), "r"(bytes) : "memory");
  }
};

// One thread's copy, which is then ordered as if that thread had made it with plain stores.
OXSHMEM_DEVICE void copy(Loan loan, char* dest, const char* source, size_t bytes) {
  const unsigned start = unsigned(__cvta_generic_to_shared(loan.start));
  const unsigned data = (start + 8 * STAGES + 7 + LINE - 1) / LINE * LINE, barriers = data - 8 * STAGES;
  const unsigned piece = (start + unsigned(loan.bytes) - data) / STAGES / LINE * LINE;
  const auto stage = [=](unsigned turn) { return Stage{barriers + turn % STAGES * 8, data + turn % STAGES * piece}; };
  const auto size = [=](size_t at) { return bytes - at < piece ? unsigned(bytes - at) : piece; };

  for (unsigned k = 0; k < STAGES; ++k) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" : : "r"(stage(k).barrier) : "memory");
  }
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  size_t loaded = 0, stored = 0;
  OXSHMEM_UNROLL(1)
  for (unsigned loads = 0, stores = 0; stored < bytes;) {
    if (loaded < bytes) {
      // The store of the lap before has read this stage.
      asm volatile("cp.async.bulk.wait_group.read %0;" : : "n"(STAGES - LAG - 1) : "memory");
      stage(loads++).load(source + loaded, size(loaded));
      loaded += piece;
    }
    if (loaded >= bytes || loads - stores > LAG) {
      stage(stores).store(dest + stored, size(stored), stores / STAGES);
      stored += piece, ++stores;
    }
  }
  asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
  for (unsigned k = 0; k < STAGES; ++k) {
    asm volatile("mbarrier.inval.shared::cta.b64 [%0];" : : "r"(stage(k).barrier) : "memory");
  }
}

#endif

// Every thread of the group calls it before the meeting that opens a call of `bytes`. It puts the
// thread's accesses so far, to the loan and to both buffers, before the engine's.
OXSHMEM_DEVICE void hand_over([[maybe_unused]] const char* call, [[maybe_unused]] Scope scope,
                              [[maybe_unused]] Loan loan, [[maybe_unused]] size_t bytes) {
#if defined(OXSHMEM_HAS_ENGINE)
  if (!is_quicker(loan, lanes(scope), bytes)) return;
  require(__isShared(loan.start), call, "the", (long long)loan.bytes,
          " bytes that are lent are not shared memory: give Bulk a __shared__ array");
  asm volatile("fence.proxy.async;" ::: "memory");
#endif
}

}  // namespace engine
}  // namespace oxshmem::device
