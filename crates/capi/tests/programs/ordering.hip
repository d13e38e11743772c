// One kernel for each call that orders memory, on its route to a mapped PE.
#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;

// The ring has fences of its own, which must not stand in for the call's.
#define KERNEL(NAME, ...)                                                          \
  extern "C" __global__ void NAME(int* data, uint64_t* word, int pe) {             \
    __builtin_assume(oxshmem_state.ring.depth == 0);                               \
    (void)data, (void)word, (void)pe;                                              \
    __VA_ARGS__;                                                                   \
  }

KERNEL(of_p, rocshmem_int_p(data, 1, pe))
// The stores that it must order may be another wave's, of which the compiler knows nothing.
KERNEL(of_fence, rocshmem_fence(), rocshmem_int_atomic_set(data, 1, 1))
KERNEL(of_quiet, rocshmem_quiet())
KERNEL(of_signal_set, rocshmem_int_put_signal(data, data + 1, 1, word, 1, ROCSHMEM_SIGNAL_SET, pe))
KERNEL(of_signal_add, rocshmem_int_put_signal(data, data + 1, 1, word, 1, ROCSHMEM_SIGNAL_ADD, pe))
KERNEL(of_wait, rocshmem_signal_wait_until(word, ROCSHMEM_CMP_EQ, 1))
KERNEL(of_fetch_add, *data = rocshmem_int_atomic_fetch_add(data, 1, pe))
// The leader's release awaits only its own wave's stores.
KERNEL(of_group, data[threadIdx.x] = 1, oxshmem::device::group_sync(oxshmem::Scope::Workgroup))
