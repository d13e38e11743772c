// Markers, small host calls and a kernel's own calls, for a trace to show.
#include <oxshmem/marker.h>
#include <rocshmem/rocshmem.hpp>

#include "check.hpp"

using namespace rocshmem;

template <class T>
__global__ void greet(T* words, uint64_t* signal, int pe) {
  rocshmem_long_put_signal(words + 1, words + 2, 1, signal, 1, ROCSHMEM_SIGNAL_SET, pe);
  rocshmem_signal_wait_until(signal, ROCSHMEM_CMP_EQ, 1);
}

int main() {
  EXPECT(oxshmem_marker_push("outer") == 0);
  rocshmem_init();
  const int peer = (rocshmem_my_pe() + 1) % rocshmem_n_pes();
  auto* const words = static_cast<long*>(rocshmem_calloc(3, sizeof(long)));
  auto* const signal = static_cast<uint64_t*>(rocshmem_calloc(1, sizeof(uint64_t)));
  {
    const oxshmem::Marker inner("inner");
    for (long value = 0; value < 10; ++value) rocshmem_long_p(words, value, peer);
    greet<long><<<1, 1>>>(words, signal, peer);
    OK(hipDeviceSynchronize());
  }
  rocshmem_finalize();
  EXPECT(oxshmem_marker_pop() == 0);
  EXPECT(oxshmem_marker_pop() == 1 && oxshmem_marker_push(nullptr) == 1);
  return verdict();
}
