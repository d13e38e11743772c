// Posting to a NIC's send queue from any number of waves at once. The blocks of a coalesced group go
// through these states:
//
// | State     | Begins when                                   | Who may touch the blocks and payloads  |
// |-----------|-----------------------------------------------|----------------------------------------|
// | Reserved  | the group has added to `reserved`             | nobody: the last lap may be using them |
// | Open      | `completed` is within a window of their end   | the group                              |
// | Published | the group, in order, has rung the doorbell    | the NIC                                |
// | Complete  | `completed` has passed the group's last entry | the group, only payloads that it holds |
//
// A group waits only for the NIC and for groups that reserved before it.
#pragma once

#include <oxshmem/device/ring.hpp>
#include <oxshmem/nic/coalesced_group.hpp>
#include <oxshmem/nic/mlx5.hpp>

namespace oxshmem::device::nic {

using shim::Order;

// The family of NIC. Another needs a file with the same six functions.
namespace provider = mlx5;

OXSHMEM_DEVICE const NicState& nic() { return *static_cast<const NicState*>(state().nic); }

// On the CPU device, does a step of the software NIC's work. It says whether there was any.
OXSHMEM_DEVICE bool step_nic_model() {
#if defined(OXSHMEM_CPU)
  return nic().help && nic().help(nic().model);
#else
  return false;
#endif
}

OXSHMEM_DEVICE bool reaches(uint64_t count, uint64_t goal) { return int64_t(count - goal) >= 0; }

// Waits until `completed` counts `goal` blocks. If `own_first` is given, the thread reads completions only
// once its blocks are the next to be published, which keeps a full grid off the bus.
OXSHMEM_DEVICE void await(NicQueue& queue, uint64_t goal, const uint64_t* own_first = nullptr) {
  for (;;) {
    // Pairs with the release below, which passes on what the completion showed.
    const uint64_t known = shim::load<Order::Acquire>(&queue.completed, 8);
    if (reaches(blocks_of(known), goal)) return;
    const bool polls = !own_first || shim::load<Order::Relaxed>(&queue.published, 8) == *own_first;
    const uint64_t now = polls ? provider::completed(queue, known, nic().window) : known;
    if (now != known) {
      shim::fence<Order::Release>();
      // The NIC is at most a window past `known` only while that is current, so this may fail.
      shim::update<Order::Relaxed>(&queue.completed, 8, AtomicOp::CompareSwap, now, known);
    } else if (!step_nic_model()) {
      if (ring::TRANSFERS_HELP) copy_queue::help_sometimes();
      shim::stall();
    }
  }
}

// Reserves `count` blocks, and gives the first once they are within `window` of the NIC.
OXSHMEM_DEVICE uint64_t reserve(NicQueue& queue, unsigned count, unsigned window) {
  const uint64_t first = shim::update<Order::Relaxed>(&queue.reserved, 8, AtomicOp::Add, count);
  await(queue, first + count - window, &first);
  return first;
}

// A group's entries, which are all writes or all not. Each count is of the blocks before a place.
struct Batch {
  uint64_t first, last, end;
  bool is_write;
};

// Hands a batch to the NIC, after all that were reserved before it. The next one waits meanwhile, so all
// loads are made at once.
OXSHMEM_DEVICE void publish(NicQpSet& qp_set, NicQueue& queue, Batch batch, uint64_t head) {
  const bool reorders = nic().reorders;
  // Pairs with the release below: this doorbell vouches for earlier entries too.
  while (shim::load<Order::Acquire>(&queue.published, 8) != batch.first) shim::stall();
  const uint64_t fenced = shim::read(&queue.fenced), wrote = shim::read(&queue.wrote);
  const uint64_t signalled = shim::load<Order::Relaxed>(&queue.signalled, 8);
  // All that a fence follows was published before it was counted, and so before these blocks.
  const uint64_t fences = shim::load<Order::Relaxed>(&qp_set.fences, 8);

  // What a read or an atomic follows is placed by the time that it is complete.
  const bool is_fenced = fenced != fences, follows_write = reorders && wrote && (is_fenced || !batch.is_write);
  // An entry can ask for only one of the two.
  if (follows_write && is_fenced) await(queue, shim::read(&queue.fetched));
  const EntryOrder order = follows_write ? EntryOrder::Strong : is_fenced ? EntryOrder::Fenced : EntryOrder::Plain;
  provider::order_entry(queue, batch.first, batch.first == batch.last, order);

  if (is_fenced) shim::write(&queue.fenced, fences);
  if (wrote != batch.is_write) shim::write(&queue.wrote, uint64_t(batch.is_write));
  if (!batch.is_write) shim::write(&queue.fetched, batch.last + 1);
  shim::store<Order::Relaxed>(&queue.signalled, 8, signalled + 1);
  provider::ring_doorbell(queue, batch.end, head);
  shim::store<Order::Release>(&queue.published, 8, batch.end);
}

// Posts one request for each lane that calls.
//
// Work with no local side uses an inline payload. A write copies `staged` into that, and does not wait. A
// read or an atomic waits, and copies to `staged` or, if that is null, gives the word that came.
// For other work it gives the count that `completed` reaches when the work is done.
OXSHMEM_OUT_OF_LINE uint64_t post(uint32_t qp_set, int pe, Work work, char* staged) {
  const uint32_t index = qp_set * uint32_t(state().n_pes) + uint32_t(pe);
  NicQueue& queue = nic().queues[index];
  const bool is_write = work.action != Action::Read && work.action != Action::Atomic;
  const bool uses_payload = work.action != Action::Inline && work.local == 0;
  const bool fetches = uses_payload && !is_write;
  const unsigned blocks = provider::blocks(work), window = uses_payload ? nic().payload_count : nic().window;
  uint64_t result = 0;
  // `completed` leaves out an entry's second block, so a group takes less than the whole window.
  const uint32_t kind = index << 3 | unsigned(is_write) << 2 | (blocks - 1) << 1 | uses_payload;
  in_coalesced_groups(kind, (window - 1) / blocks, [&](CoalescedGroup group) {
    const unsigned count = group.size * blocks;
    const uint64_t first = group.from_leader(group.rank == 0 ? reserve(queue, count, window) : 0);
    const uint64_t mine = first + group.rank * blocks;
    group.sync();

    const unsigned slot = unsigned(mine) & (nic().payload_count - 1);
    uint8_t* const slot_start = queue.payloads + slot * INLINE_PAYLOAD_BYTES;
    const unsigned skew = work.action == Action::Atomic ? 0 : work.offset % 8;
    char* const payload = reinterpret_cast<char*>(slot_start) + skew;
    if (uses_payload) {
      // Pairs with the release of the lane that had the payload a lap earlier.
      while (shim::load<Order::Acquire>(&queue.held[slot], 8) != 0) shim::stall();
      if (fetches) shim::store<Order::Relaxed>(&queue.held[slot], 8, 1);
      if (!fetches) ring::copy_payload(payload, staged, work.bytes);
      work.local = uintptr_t(payload);
      work.key = nic().payload_key;
    }
    const bool is_last = group.rank == group.size - 1;
    const uint64_t head = provider::write_entry(queue, mine, work, is_last);
    group.sync();
    if (is_last) publish(nic().sets[qp_set], queue, {first, mine, first + count, is_write}, head);
    group.sync();

    result = mine + 1;
    if (!fetches) return;
    await(queue, result);
    if (staged) {
      ring::copy_payload(staged, payload, work.bytes);
    } else {
      shim::compiler_barrier();
      result = shim::read(reinterpret_cast<const uint64_t*>(slot_start)) >> 8 * skew;
      result &= ~uint64_t(0) >> (64 - 8 * work.bytes);
      if (work.action == Action::Atomic) result = provider::old_value(result, work.bytes);
    }
    shim::store<Order::Release>(&queue.held[slot], 8, 0);
  });
  return result;
}

// Posts a read of `pe`'s heap, which shows that the writes before it are in that PE's memory, and shows
// that PE's running kernels all that its NIC has written.
OXSHMEM_DEVICE uint64_t post_read(uint32_t qp_set, int pe) {
  return post(qp_set, pe, {Action::Read, 0, 1, 0, nic().sink, nic().payload_key, 0, 0}, nullptr);
}

OXSHMEM_DEVICE NicQueue& queue_to(uint32_t qp_set, int pe) { return nic().queues[qp_set * uint32_t(state().n_pes) + uint32_t(pe)]; }

// Keeps all that is posted on a QP set from now on behind all that has been.
OXSHMEM_DEVICE void count_fence(uint32_t qp_set) { shim::update<Order::Relaxed>(&nic().sets[qp_set].fences, 8, AtomicOp::Add, 1); }

// Shows this thread what complete reads have fetched into the GPU's memory.
OXSHMEM_DEVICE void show_fetched(uint32_t qp_set) {
  if (nic().flushes) await(queue_to(qp_set, state().my_pe), post_read(qp_set, state().my_pe));
}

// Makes sure that a read follows all that is reserved.
OXSHMEM_DEVICE void flush(uint32_t qp_set, NicQueue& queue) {
  uint64_t known = shim::load<Order::Relaxed>(&queue.flushed, 8);
  if (reaches(known, shim::load<Order::Relaxed>(&queue.reserved, 8))) return;
  const uint64_t end = post_read(qp_set, queue.pe);
  while (!reaches(known, end)) {
    const uint64_t found = shim::update<Order::Relaxed>(&queue.flushed, 8, AtomicOp::CompareSwap, end, known);
    known = found == known ? end : found;
  }
}

// Calls `visit` for each queue to the PEs from `first` to `end` that may have work which is not flushed or
// not complete. Most have none in a large job, so it looks at several at once.
template <class Visit>
OXSHMEM_DEVICE void for_busy_queues(uint32_t qp_set, int first, int end, Visit visit) {
  constexpr int AT_ONCE = 4;
  OXSHMEM_UNROLL(1)
  for (int base = first; base < end; base += AT_ONCE) {
    unsigned busy = 0;
    OXSHMEM_UNROLL(AT_ONCE)
    for (int at = 0; at < AT_ONCE; ++at) {
      if (base + at >= end) continue;
      const NicQueue& queue = queue_to(qp_set, base + at);
      const uint64_t reserved = shim::load<Order::Relaxed>(&queue.reserved, 8);
      const uint64_t completed = blocks_of(shim::load<Order::Relaxed>(&queue.completed, 8));
      const uint64_t flushed = shim::load<Order::Relaxed>(&queue.flushed, 8);
      busy |= unsigned(int(flushed != reserved) | int(completed != reserved)) << at;
    }
    OXSHMEM_UNROLL(1)
    for (int pe = base; busy != 0; ++pe, busy >>= 1) {
      if (busy & 1) visit(queue_to(qp_set, pe));
    }
  }
}

// Completes what has been posted on a QP set to the PEs from `first` to `end`.
OXSHMEM_DEVICE void drain(uint32_t qp_set, int first, int end) {
  NicQpSet& set = nic().sets[qp_set];
  // Pairs with the release of each fence that it counts, so that the writes before those are found.
  const uint64_t fences = shim::load<Order::Acquire>(&set.fences, 8);
  int first_busy = end, last_busy = first;
  for_busy_queues(qp_set, first, end, [&](NicQueue& queue) {
    flush(qp_set, queue);
    first_busy = queue.pe < first_busy ? queue.pe : first_busy;
    last_busy = queue.pe;
  });
  for_busy_queues(qp_set, first_busy, first_busy < end ? last_busy + 1 : end,
                  [](NicQueue& queue) { await(queue, shim::load<Order::Relaxed>(&queue.flushed, 8)); });
  // Pairs with the release in `await`, for the queues that others have found complete.
  shim::fence<Order::Acquire>();
  show_fetched(qp_set);
  if (end - first == state().n_pes) shim::store<Order::Relaxed>(&set.drained_fences, 8, fences);
}

// Whether no fence that this thread follows still has writes to keep apart.
OXSHMEM_DEVICE bool may_relax(uint32_t qp_set) {
  const NicQpSet& set = nic().sets[qp_set];
  return shim::load<Order::Relaxed>(&set.fences, 8) == shim::load<Order::Relaxed>(&set.drained_fences, 8);
}

}  // namespace oxshmem::device::nic
