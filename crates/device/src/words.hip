// The host's access to one word of a GPU's memory.
#include <oxshmem/device/shim.hpp>

using oxshmem::shim::Order;

// A swap that does not `fetch` is a store. It and a fetch take a word of any width, and no atomics of a link.
__global__ void access_word(void* word, size_t width, oxshmem::AtomicOp op, uint64_t operand,
                            uint64_t expected, bool fetch, uint64_t* old_value) {
  if (op == oxshmem::AtomicOp::Fetch) {
    *old_value = oxshmem::shim::load<Order::Relaxed>(word, width);
  } else if (!fetch) {
    oxshmem::shim::store<Order::Relaxed>(word, width, operand);
  } else {
    *old_value = oxshmem::shim::update<Order::Relaxed>(word, width, op, operand, expected);
  }
}
