// All that is particular to NVIDIA's ConnectX family: the bytes of its entries and completions, and
// its doorbell. crates/gda/src/mlx5 is the same for the host.
#pragma once

#include <oxshmem/nic/work.hpp>

namespace oxshmem::device::nic::mlx5 {

using shim::Order;

// A quarter of a block. Its fields are big-endian.
struct alignas(16) Segment {
  uint64_t low, high;
};

enum Opcode : uint32_t {
  WRITE = 0x08,
  READ = 0x10,
  COMPARE_SWAP = 0x11,
  FETCH_ADD = 0x12,
  MASKED_COMPARE_SWAP = 0x14,
  MASKED_FETCH_ADD = 0x15,
};

constexpr uint32_t INLINE = 1u << 31, SIGNALLED = 2 << 2, STRONG = 3 << 5, FENCED = 4 << 5;

OXSHMEM_DEVICE uint32_t swapped(uint32_t field) {
#if defined(OXSHMEM_CUDA)
  return __byte_perm(field, 0, 0x0123);
#else
  return __builtin_bswap32(field);
#endif
}

// Two 4-byte fields, and one of 8 bytes.
OXSHMEM_DEVICE uint64_t fields(uint64_t first, uint64_t second) {
  return swapped(uint32_t(first)) | uint64_t(swapped(uint32_t(second))) << 32;
}
OXSHMEM_DEVICE uint64_t field(uint64_t value) { return fields(value >> 32, value); }

OXSHMEM_DEVICE bool needs_swap_mask(AtomicOp op) {
  return op == AtomicOp::Swap || op == AtomicOp::And || op == AtomicOp::Or;
}

// The blocks that an entry takes.
OXSHMEM_DEVICE unsigned blocks(const Work& work) {
  return work.action == Action::Atomic && work.bytes == 8 && needs_swap_mask(AtomicOp(work.op)) ? 2 : 1;
}

// An entry that is being written, after its first two segments.
struct Entry {
  const NicQueue& queue;
  uint64_t first;
  unsigned segments;

  OXSHMEM_DEVICE void set(unsigned index, Segment segment) const {
    const uint32_t at = (uint32_t(first) * 4 + index) & (queue.block_mask * 4 + 3);
    shim::write(reinterpret_cast<Segment*>(queue.entries) + at, segment);
  }

  OXSHMEM_DEVICE void push(Segment segment) { set(segments++, segment); }

  // Gives the opcode, below the modifier by which a masked atomic tells its word's size.
  OXSHMEM_DEVICE uint32_t push_operands(const Work& work) {
    const AtomicOp op = AtomicOp(work.op);
    const bool wide = work.bytes == 8, adds = op == AtomicOp::Add || op == AtomicOp::Xor;
    // An add has the bits from which no carry leaves. A swap has the expected value, and then which
    // bits of each count. A fetch compares with zero and swaps in zero, so it seldom writes.
    const uint64_t all = ~uint64_t(0), value = op == AtomicOp::Fetch ? 0 : work.operand;
    const uint64_t second = op == AtomicOp::Xor ? all : op == AtomicOp::CompareSwap ? work.expected : 0;
    const uint64_t swap_mask = adds ? 0 : op == AtomicOp::And ? ~value : op == AtomicOp::Or ? value : all;
    const uint64_t compare_mask = adds || needs_swap_mask(op) ? 0 : all;
    const uint32_t masked = adds ? MASKED_FETCH_ADD : MASKED_COMPARE_SWAP;
    if (!wide) {
      push({fields(value, second), fields(swap_mask, compare_mask)});
      return 8u << 24 | masked;
    }
    push({field(value), field(second)});
    if (needs_swap_mask(op)) push({field(swap_mask), 0});
    if (needs_swap_mask(op) || op == AtomicOp::Xor) return 9u << 24 | masked;
    return adds ? FETCH_ADD : COMPARE_SWAP;
  }
};

// Writes the entry that begins at block `first`, and gives what the doorbell takes for it.
OXSHMEM_DEVICE uint64_t write_entry(const NicQueue& queue, uint64_t first, const Work& work,
                                    bool signalled) {
  Entry entry{queue, first, 2};
  uint32_t opcode = work.action == Action::Read ? READ : WRITE;
  if (work.action == Action::Atomic) opcode = entry.push_operands(work);
  if (work.action == Action::Inline) {
    entry.push({swapped(INLINE | work.bytes) | work.operand << 32, work.operand >> 32 | work.expected << 32});
    if (work.bytes > 12) entry.push({work.expected >> 32, 0});
  } else {
    entry.push({fields(work.bytes, work.key), field(work.local)});
  }
  const uint32_t key = work.action == Action::RelaxedWrite ? queue.relaxed_key : queue.remote_key;
  entry.set(1, {field(queue.remote_heap + work.offset), fields(key, 0)});
  const uint64_t head = fields(opcode | uint32_t(uint16_t(first)) << 8, queue.number << 8 | entry.segments);
  entry.set(0, {head, fields(signalled ? SIGNALLED : 0, 0)});
  return head;
}

// Gives an order to an entry that is written.
OXSHMEM_DEVICE void order_entry(const NicQueue& queue, uint64_t first, bool signalled, EntryOrder order) {
  if (order == EntryOrder::Plain) return;
  const uint32_t flags = (signalled ? SIGNALLED : 0) | (order == EntryOrder::Strong ? STRONG : FENCED);
  shim::compiler_barrier();
  shim::write(queue.entries + 8 * (first & queue.block_mask) + 1, fields(flags, 0));
}

// Tells the NIC of the blocks before `end`, of which the last entry gave `head`.
OXSHMEM_DEVICE void ring_doorbell(const NicQueue& queue, uint64_t end, uint64_t head) {
  // Shows the NIC the entries and their sources. It may read the record at any time.
  shim::store<Order::Release>(queue.record, 4, swapped(uint16_t(end)));
  // Shows it the record.
  shim::store<Order::Release>(queue.doorbell, 8, head);
}

// A later value of the queue's `completed` than `known`, or the same. Its count of blocks takes in the first
// of the latest entry that is found complete. The ring of completions has `size` places.
//
// Each look crosses the bus, so it tries the last that is due, and then halves the distance.
OXSHMEM_DEVICE uint64_t completed(const NicQueue& queue, uint64_t known, unsigned size) {
  constexpr unsigned REQUEST = 0, UNWRITTEN = 15;
  const unsigned due = uint16_t(shim::load<Order::Relaxed>(&queue.signalled, 8) - known);
  OXSHMEM_UNROLL(1)
  for (unsigned ahead = due; ahead > 0; ahead /= 2) {
    const unsigned count = completions_of(known) + ahead - 1;
    const uint64_t* const last = queue.completions + 8 * (count & (size - 1)) + 7;
    // Shows this thread what the entry fetched, and that the NIC has done with its memory.
    const uint64_t word = shim::load<Order::Acquire>(last, 8);
    if (word >> 60 == UNWRITTEN || (word >> 56 & 1) != ((count & size) != 0)) continue;
    if (word >> 60 == REQUEST) {
      const uint16_t gain = uint16_t((swapped(uint32_t(word >> 32)) >> 16) + 1 - blocks_of(known));
      return (blocks_of(known) + gain) << 16 | uint16_t(count + 1);
    }
    // Only the first failure tells the cause. The rest were flushed.
    if (ahead == 1) {
      fail("a kernel's call", "the NIC failed work with mlx5 syndrome",
           (long long)(shim::load<Order::Relaxed>(last - 1, 8) >> 56),
           ": 4 and 19 mean a range that is not in registered memory, and 21 a peer that does not answer");
    }
  }
  return known;
}

// The NIC answers an 8-byte atomic in the host's order of bytes, and a 4-byte one in the network's.
OXSHMEM_DEVICE uint64_t old_value(uint64_t reply, size_t width) {
  return width == 8 ? reply : swapped(uint32_t(reply));
}

}  // namespace oxshmem::device::nic::mlx5
