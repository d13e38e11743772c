// Kernels for the copy's edges, and for copy, fence, flag.
#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;

enum Who { THREAD, WAVE, WORKGROUP };

// The threads that copy together, and their place among all such groups of the grid.
struct Group {
  unsigned lane, lanes, index, count;
};

__device__ inline Group group_of(Who who) {
  const unsigned threads = blockDim.x * blockDim.y * blockDim.z;
  const unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  const unsigned width = who == THREAD ? 1 : who == WAVE ? oxshmem::device::wave_width() : threads;
  const unsigned first = thread / width * width, per_workgroup = (threads + width - 1) / width;
  return {thread - first, threads - first < width ? threads - first : width,
          (blockIdx.x + gridDim.x * blockIdx.y) * per_workgroup + thread / width,
          gridDim.x * gridDim.y * per_workgroup};
}

template <Who who>
__device__ inline void move(bool get, void* dest, const void* source, size_t bytes, int pe) {
  if (who == THREAD) get ? rocshmem_getmem(dest, source, bytes, pe) : rocshmem_putmem(dest, source, bytes, pe);
  if (who == WAVE) get ? rocshmem_getmem_wave(dest, source, bytes, pe) : rocshmem_putmem_wave(dest, source, bytes, pe);
  if (who == WORKGROUP) get ? rocshmem_getmem_wg(dest, source, bytes, pe) : rocshmem_putmem_wg(dest, source, bytes, pe);
}

// Case i has a slot of `dest` to itself, and its length and both offsets are the digits of i.
template <Who who>
__global__ void every_edge(char* dest, const char* source, unsigned cases, unsigned slot, bool get) {
  const Group group = group_of(who);
  for (unsigned i = group.index; i < cases; i += group.count) {
    move<who>(get, dest + size_t(i) * slot + 16 + i % 16, source + i / 16 % 16, i / 256, 1 - rocshmem_my_pe());
  }
}

// Each group has a slice and two flags. In each round PE 0 copies a slice that the round before
// did not, fences and raises a flag; PE 1 then checks every word of it, and acknowledges.
template <Who who>
__global__ void hand_off(uint32_t* dest, const uint32_t* source, unsigned words, uint64_t* flags,
                         unsigned rounds, bool get, uint64_t* right) {
  const Group group = group_of(who);
  uint64_t *const copied = flags + 2 * group.index, *const checked = copied + 1;
  const size_t slice = size_t(group.index) * words;
  for (unsigned round = 0; round < rounds; ++round) {
    if (rocshmem_my_pe() == 0) {
      if (group.lane == 0) rocshmem_uint64_wait_until(checked, ROCSHMEM_CMP_EQ, round);
      move<who>(get, dest + slice, source + slice + round, words * sizeof(uint32_t), 1);
      if (group.lane != 0) continue;
      rocshmem_fence();
      rocshmem_uint64_atomic_inc(copied, 1);
    } else if (group.lane == 0) {
      rocshmem_uint64_wait_until(copied, ROCSHMEM_CMP_EQ, round + 1);
      uint64_t found = 0;
      for (size_t at = slice + words; at-- > slice;) {
        found += (get ? rocshmem_uint32_g(dest + at, 0) : dest[at]) == source[at + round];
      }
      rocshmem_uint64_atomic_add(right, found, 1);
      rocshmem_uint64_atomic_inc(checked, 0);
    }
  }
}
