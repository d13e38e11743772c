// Lets the host compare the kernels' clock with its own.
#include <oxshmem/device/clock.hpp>

__global__ void read_clock(uint64_t* out) { *out = oxshmem::device::ticks(); }
