// Transfers through a shared-memory staging buffer.
#include <oxshmem/bulk.hpp>

using namespace rocshmem;

constexpr unsigned SLOT = 256 << 10, SHARED = 40002;

__device__ inline uint8_t pattern(unsigned at, unsigned round, int pe) {
  return uint8_t((at * 2654435761u + round * 40503u + pe * 977u) >> 13 | 1);
}

// Each group has four slots of `memory` and a signal, and trades with its twin on the other PE.
// A workgroup has 64 threads, and the lengths lie on both sides of where the engine takes over.
template <bool whole_workgroup>
__global__ void trade(uint8_t* memory, uint64_t* signals, unsigned* wrong) {
  __shared__ char shared[SHARED];
  const unsigned lanes = whole_workgroup ? blockDim.x : warpSize, groups = blockDim.x / lanes;
  const unsigned lane = threadIdx.x % lanes, group = blockIdx.x * groups + threadIdx.x / lanes;
  char* const staging = shared + threadIdx.x / lanes * (SHARED / groups);
  const oxshmem::Bulk bulk(staging, SHARED / groups);
  uint8_t* const slots = memory + size_t(group) * 4 * SLOT;
  const int me = rocshmem_my_pe(), peer = 1 - me;

  const unsigned cases[][3] = {{0, 0, 0},     {40, 0, 0},    {16368, 0, 0}, {16384, 0, 0}, {16500, 5, 5},
                               {32768, 0, 0}, {39001, 8, 8}, {50000, 1, 0}, {99999, 0, 0}, {250000, 48, 16}};
  unsigned round = 0;
  for (const auto& one : cases) {
    const unsigned bytes = one[0];
    uint8_t *const source = slots + one[1], *const signalled = slots + SLOT + one[2];
    uint8_t *const got = signalled + SLOT, *const fenced = got + SLOT;
    const auto expect = [&](const uint8_t* found) {
      for (unsigned at = lane; at <= bytes; at += lanes) {
        if (found[at] != (at < bytes ? pattern(at, round, peer) : 0)) atomicAdd(wrong, 1u);
      }
    };
    ++round;
    for (unsigned at = lane; at < bytes; at += lanes) source[at] = pattern(at, round, me);
    // The group has the memory back between calls.
    for (unsigned at = lane; at < 2048; at += lanes) staging[at] = char(0xff);

    whole_workgroup ? bulk.putmem_signal_wg(signalled, source, bytes, signals + group, 1, ROCSHMEM_SIGNAL_ADD, peer)
                    : bulk.putmem_signal_wave(signalled, source, bytes, signals + group, 1, ROCSHMEM_SIGNAL_ADD, peer);
    rocshmem_uint64_wait_until(signals + group, ROCSHMEM_CMP_GE, 2 * round - 1);
    expect(signalled);
    whole_workgroup ? bulk.getmem_wg(got, source, bytes, peer) : bulk.getmem_wave(got, source, bytes, peer);
    expect(got);
    whole_workgroup ? bulk.putmem_wg(fenced, source, bytes, peer) : bulk.putmem_wave(fenced, source, bytes, peer);
    if (lane == 0) {
      rocshmem_fence();
      rocshmem_uint64_atomic_inc(signals + group, peer);
    }
    rocshmem_uint64_wait_until(signals + group, ROCSHMEM_CMP_GE, 2 * round);
    expect(fenced);
  }
  if (lane == 0) atomicAdd(wrong + 1, round);
}
