// Lets the host compare the kernels' clock with its own.
#define OXSHMEM_TRACE_KERNELS
#include <oxshmem/device/trace.hpp>

__global__ void read_clock(uint64_t* out) { *out = oxshmem::device::ticks(); }
