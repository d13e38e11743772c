// Puts and gets of a wave or workgroup through shared memory that the kernel lends.
// docs/performance.md says when that is quicker.
#pragma once

#include <rocshmem/rocshmem.hpp>

#if defined(OXSHMEM_KERNEL_SIDE)
namespace oxshmem {

// Each method is the blocking call rocshmem_ctx_ of its name, with the same guarantees on any
// device. On NVIDIA's Hopper and later, the bulk copy engine makes long copies to and from mapped PEs.
//
// During a call the group alone has the lent memory, and leaves any contents in it. So waves that
// call at once each lend their own.
class Bulk {
 public:
  // `shared` may have any size and alignment. It is used from 512 bytes a thread, and 16 KiB.
  OXSHMEM_DEVICE Bulk(void* shared, size_t bytes, ContextHandle context = OXSHMEM_DEFAULT_CTX)
      : loan_{shared, bytes}, context_(context) {}

#define OXSHMEM_BULK(SUFFIX, SCOPE)                                                                \
  OXSHMEM_DEVICE void putmem##SUFFIX(void* dest, const void* source, size_t bytes, int pe) const { \
    const char* const call = "Bulk::putmem" #SUFFIX;                                               \
    device::engine::hand_over(call, SCOPE, loan_, bytes);                                          \
    device::put(call, SCOPE, context_, dest, source, bytes, pe, Completion::Blocking, loan_);      \
  }                                                                                                \
  OXSHMEM_DEVICE void getmem##SUFFIX(void* dest, const void* source, size_t bytes, int pe) const { \
    const char* const call = "Bulk::getmem" #SUFFIX;                                               \
    device::engine::hand_over(call, SCOPE, loan_, bytes);                                          \
    device::get(call, SCOPE, context_, dest, source, bytes, pe, Completion::Blocking, loan_);      \
  }                                                                                                \
  OXSHMEM_DEVICE void putmem_signal##SUFFIX(void* dest, const void* source, size_t bytes,          \
                                            uint64_t* sig_addr, uint64_t signal, int sig_op,       \
                                            int pe) const {                                        \
    const char* const call = "Bulk::putmem_signal" #SUFFIX;                                        \
    device::engine::hand_over(call, SCOPE, loan_, bytes);                                          \
    device::put_signal(call, SCOPE, context_, dest, source, bytes, sig_addr, signal, sig_op, pe,   \
                       Completion::Blocking, loan_);                                               \
  }
  OXSHMEM_BULK(_wave, Scope::Wave)
  OXSHMEM_BULK(_wg, Scope::Workgroup)
#undef OXSHMEM_BULK

 private:
  device::Loan loan_;
  ContextHandle context_;
};

}  // namespace oxshmem
#endif
