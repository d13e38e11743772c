// A kernel may start while its stream's last one is running, which hides most of its launch.
#pragma once

#include <oxshmem/platform.hpp>

namespace oxshmem::device {

// Such a kernel begins with this. One that waits for other PEs on all its compute units must not let the
// next start, which could take those of a PE that shares the GPU.
OXSHMEM_DEVICE void await_predecessor([[maybe_unused]] bool lets_next_start = true) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  if (lets_next_start) asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

}  // namespace oxshmem::device
