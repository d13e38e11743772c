// The host's atomic on a word of a GPU's heap.
#include <oxshmem/device/shim.hpp>

__global__ void update_word(void* word, size_t width, oxshmem::AtomicOp op, uint64_t operand,
                            uint64_t expected, uint64_t* old_value) {
  using oxshmem::shim::Order;
  *old_value = oxshmem::shim::update<Order::Relaxed>(word, width, op, operand, expected);
}
