// A kernel that declares the calls itself, as code from another compiler does.
extern "C" {
__device__ int rocshmem_my_pe();
__device__ int rocshmem_n_pes();
__device__ void rocshmem_int_put_signal_wg(int*, const int*, size_t, uint64_t*, uint64_t, int, int);
__device__ uint64_t rocshmem_signal_wait_until(uint64_t*, int, uint64_t);
__device__ void rocshmem_int_atomic_add(int*, int, int);
__device__ void rocshmem_barrier_all_wg();

// Passes data[0] to the next PE's data[1], and adds up what arrives in PE 0's data[2].
__global__ void pass_on(int* data, uint64_t* signal) {
  rocshmem_int_put_signal_wg(data + 1, data, 1, signal, 1, 0, (rocshmem_my_pe() + 1) % rocshmem_n_pes());
  if (threadIdx.x == 0) {
    rocshmem_signal_wait_until(signal, 0, 1);
    rocshmem_int_atomic_add(data + 2, data[1], 0);
  }
  rocshmem_barrier_all_wg();
}
}
