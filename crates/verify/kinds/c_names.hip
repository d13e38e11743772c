// A kernel that knows the device calls only by their C names, as another compiler's code would.
// It is linked against the unit that defines them, and includes no header of the library.

// Linked with c_names_unit.hpp.
#if !defined(OXSHMEM_HOST_ONLY)

extern "C" {
__device__ int rocshmem_my_pe();
__device__ int rocshmem_n_pes();
__device__ void rocshmem_int_p(int* dest, int value, int pe);
__device__ int rocshmem_int_g(const int* source, int pe);
__device__ void rocshmem_putmem_nbi_wg(void* dest, const void* source, size_t bytes, int pe);
__device__ void rocshmem_int_atomic_add(int* dest, int value, int pe);
__device__ void rocshmem_quiet();
}

namespace verify {

// `ints` has a counter, and then four arrays with an entry for each thread: the source, and what
// comes by p, by g and by put.
__global__ __launch_bounds__(1024) void call_by_name(int* ints) {
  const size_t threads = size_t(gridDim.x) * blockDim.x, first = size_t(blockIdx.x) * blockDim.x;
  const int next = (rocshmem_my_pe() + 1) % rocshmem_n_pes();
  int* const source = ints + 1 + first;
  rocshmem_int_p(source + threads + threadIdx.x, source[threadIdx.x], next);
  source[2 * threads + threadIdx.x] = rocshmem_int_g(source + threadIdx.x, next);
  rocshmem_int_atomic_add(ints, 1 + rocshmem_my_pe(), next);
  rocshmem_putmem_nbi_wg(source + 3 * threads, source, blockDim.x * sizeof(int), next);
  if (threadIdx.x == 0) rocshmem_quiet();
}

}  // namespace verify

#else

#include "common.hpp"

namespace verify {

inline void calls_by_name(const Case& row) {
  const size_t threads = row.groups();
  const Symmetric<int> ints(1 + 4 * threads);
  std::vector<int> wanted{int(threads) * (1 + pe_after(-1))};
  for (const int steps : {0, -1, 1, -1}) {
    for (size_t i = 0; i < threads; ++i) wanted.push_back(int(mix(pe_after(steps), i) | 1));
  }
  verify_copy(ints + 1, &wanted[1], threads * sizeof(int));
  rocshmem_barrier_all();
  int* const argument = ints;
  verify_launch("call_by_name", row.workgroups, row.threads, &argument, sizeof argument, verify_stream());
  verify_synchronize(verify_stream());
  rocshmem_barrier_all();
  expect_same("int", read<int>(ints, wanted.size()), wanted);
}

}  // namespace verify

#endif
