// Puts and gets of a wave or workgroup through a staging buffer in shared memory.
// docs/performance.md says when that is quicker.
#pragma once

#include <rocshmem/rocshmem.hpp>

#if defined(OXSHMEM_KERNEL_SIDE)
namespace oxshmem {

// Each method is the blocking call rocshmem_ctx_ of its name, with the same guarantees on any
// device. On NVIDIA's Hopper and later, TMA makes long copies to and from mapped PEs.
//
// A call needs the staging buffer to itself, and overwrites it. So waves that call at once each need
// their own.
class Bulk {
 public:
  // `shared` may have any size and alignment. It is used if it has max(16 KiB, 512 B x threads).
  OXSHMEM_DEVICE Bulk(void* shared, size_t bytes, ContextHandle context = OXSHMEM_DEFAULT_CTX)
      : staging_{shared, bytes}, context_(context) {}

#define OXSHMEM_BULK(SUFFIX, SCOPE)                                                                \
  OXSHMEM_DEVICE void putmem##SUFFIX(void* dest, const void* source, size_t bytes, int pe) const { \
    const char* const call = "Bulk::putmem" #SUFFIX;                                               \
    device::tma::fence_before(call, SCOPE, staging_, bytes);                                       \
    device::put(call, SCOPE, context_, dest, source, bytes, pe, Completion::Blocking, staging_);   \
  }                                                                                                \
  OXSHMEM_DEVICE void getmem##SUFFIX(void* dest, const void* source, size_t bytes, int pe) const { \
    const char* const call = "Bulk::getmem" #SUFFIX;                                               \
    device::tma::fence_before(call, SCOPE, staging_, bytes);                                       \
    device::get(call, SCOPE, context_, dest, source, bytes, pe, Completion::Blocking, staging_);   \
  }                                                                                                \
  OXSHMEM_DEVICE void putmem_signal##SUFFIX(void* dest, const void* source, size_t bytes,          \
                                            uint64_t* sig_addr, uint64_t signal, int sig_op,       \
                                            int pe) const {                                        \
    const char* const call = "Bulk::putmem_signal" #SUFFIX;                                        \
    device::tma::fence_before(call, SCOPE, staging_, bytes);                                       \
    device::put_signal(call, SCOPE, context_, dest, source, bytes, sig_addr, signal, sig_op, pe,   \
                       Completion::Blocking, staging_);                                            \
  }
  OXSHMEM_BULK(_wave, Scope::Wave)
  OXSHMEM_BULK(_wg, Scope::Workgroup)
#undef OXSHMEM_BULK

 private:
  device::StagingBuffer staging_;
  ContextHandle context_;
};

}  // namespace oxshmem
#endif
