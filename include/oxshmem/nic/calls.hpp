// The ring's calls, made on a NIC's send queues where the job has them. Only a unit that is built
// with OXSHMEM_GDA has this code; any other reaches the same NIC through the ring.
#pragma once

#include <oxshmem/nic/queue.hpp>

namespace oxshmem::device::nic {

OXSHMEM_DEVICE CommandHead unpack(uint64_t head) { return from_word<CommandHead>(head); }

// The QP set of a command's context, once the proxy has dealt with all that has gone by the ring.
OXSHMEM_DEVICE uint32_t enter(CommandHead head) {
  const uint32_t qp_set = head.context % nic().set_count;
  uint64_t* const known = &nic().sets[qp_set].ring_freed;
  const uint64_t drawn = shim::load<Order::Relaxed>(&ring::ring().counters->tickets.word, 8);
  // Both acquires pair with the release in the consumer's `free`; the first through the store.
  if (shim::load<Order::Acquire>(known, 8) != drawn) {
    while (!reaches(shim::load<Order::Acquire>(ring::ring().freed, 8), drawn)) ring::await_proxy();
    shim::store<Order::Release>(known, 8, drawn);
  }
  return qp_set;
}

// A fence or a quiet. The host and the proxy post on connections of their own, which no fence here
// reaches, so the proxy completes their work. Where writes need a flush, a fence is a quiet.
OXSHMEM_OUT_OF_LINE void order_queues(uint64_t word, outstanding::Backlog backlog) {
  const CommandHead head = unpack(word);
  const bool is_all = head.flags & COMMAND_EVERY_PE, is_fence = Verb(head.verb) == Verb::Fence;
  in_coalesced_groups(uint32_t(head.context) << 16 | head.pe, 64, [&](CoalescedGroup group) {
    // A fence and a quiet of one context may come together, one PE's number stands for all, and
    // lanes may have read the stamps at different times.
    const bool alike = int(group.from_leader(word) == word) &
                       int(group.from_leader(backlog.issued.proxy) == backlog.issued.proxy) &
                       int(group.from_leader(backlog.issued.nic) == backlog.issued.nic);
    group.sync();
    if (group.rank == 0 || !alike) {
      if (backlog.needs_proxy()) {
        ring::order(ring::head(Verb::Quiet, head.context, is_all ? ring::ALL_PES : head.pe, COMMAND_AWAITED), backlog);
      } else if (is_fence && !nic().flushes) {
        count_fence(head.context % nic().set_count);
      } else {
        drain(enter(head), is_all ? 0 : head.pe, is_all ? state().n_pes : head.pe + 1);
        if (is_all && !is_fence) outstanding::settle(head.context, backlog.issued, true);
      }
    }
    group.sync();
  });
}

// Records work that has been posted, and that is done when its queue's `completed` reaches `count`.
OXSHMEM_DEVICE void leave_outstanding(CommandHead head, uint32_t qp_set, uint64_t count) {
  outstanding::add(head.context, ISSUER_NIC, (count * nic().set_count + qp_set) * uint32_t(state().n_pes) + head.pe);
}

OXSHMEM_OUT_OF_LINE uint64_t on_word(uint64_t word, uint64_t offset, uint64_t first, uint64_t second) {
  const CommandHead head = unpack(word);
  const Verb verb = Verb(head.verb);
  const Action action = verb == Verb::PutWord ? Action::Inline : verb == Verb::GetWord ? Action::Read : Action::Atomic;
  const bool fetches = head.flags & COMMAND_AWAITED;
  const uint32_t qp_set = enter(head);
  const Work work{action, head.op, head.width, offset, fetches ? 0 : nic().sink, nic().payload_key, first, second};
  const uint64_t result = post(qp_set, head.pe, work, nullptr);
  if (!fetches) leave_outstanding(head, qp_set, result);
  return result;
}

// Finds the key of a buffer that lies in one registration.
OXSHMEM_DEVICE bool is_registered(const void* buffer, size_t bytes, uint32_t& key) {
  const auto holds = [=](uint64_t start, uint64_t size) {
    return bytes <= size && uintptr_t(buffer) - start <= size - bytes;
  };
  key = nic().heap_key;
  if (holds(uintptr_t(state().heap), nic().heap_bytes)) return true;
  const NicBuffer* const end = nic().buffers + shim::load<Order::Relaxed>(&nic().buffer_count, 8);
  OXSHMEM_UNROLL(1)
  for (const NicBuffer* entry = nic().buffers; entry < end; ++entry) {
    // The host writes the size last.
    const uint64_t size = shim::load<Order::Acquire>(&entry->bytes, 8);
    key = uint32_t(entry->key);
    if (holds(entry->start, size)) return true;
  }
  return false;
}

// Up to 8 bytes at any address, as a word.
OXSHMEM_DEVICE uint64_t gather(const char* source, size_t bytes) {
  shim::compiler_barrier();
  if (bytes >= 8 && uintptr_t(source) % 8 == 0) return shim::read(reinterpret_cast<const uint64_t*>(source));
  uint64_t word = 0;
  OXSHMEM_UNROLL(1)
  for (unsigned at = 0; at < bytes && at < 8; ++at) word |= uint64_t(uint8_t(shim::read(source + at))) << 8 * at;
  return word;
}

// This thread's part of a group's put or get, with the signal at `signal_at` if the verb has one.
// A put with signal is made only if the leader can make all of it, and the result says whether it is.
OXSHMEM_OUT_OF_LINE bool transfer(Lanes lanes, uint64_t word, uint64_t offset, char* local, size_t bytes,
                                  uint64_t signal_at = 0, uint64_t value = 0) {
  const CommandHead head = unpack(word);
  const bool is_put = Verb(head.verb) != Verb::Get, blocks = head.flags & COMMAND_AWAITED;
  const bool is_inline = is_put && bytes <= INLINE_BYTES, signals = Verb(head.verb) == Verb::PutSignal;
  const size_t skew = offset % 8;
  // A small put that blocks is copied, which spares it the wait.
  const bool is_small = is_inline || skew + bytes <= INLINE_PAYLOAD_BYTES;
  uint32_t key = 0;
  const bool in_place = !is_inline && !(is_put && blocks && is_small) && is_registered(local, bytes, key);
  const bool is_shared_out = !in_place && !is_small;
  if (signals && is_shared_out) return false;
  if (lanes.rank != 0 && !is_shared_out) return true;

  // Pieces are cut at the heap's words, so that none of those tears.
  const size_t piece = in_place ? nic().most_bytes : INLINE_PAYLOAD_BYTES, end = bytes == 0 ? 0 : skew + bytes;
  const uint32_t qp_set = enter(head);
  const bool is_relaxed = is_put && in_place && bytes >= NIC_RELAXED_FROM && may_relax(qp_set);
  const Action action = is_inline ? Action::Inline : is_relaxed ? Action::RelaxedWrite : is_put ? Action::Write : Action::Read;
  uint64_t done = 0;
  OXSHMEM_UNROLL(1)
  for (size_t at = lanes.rank * piece; at < end; at += piece * (is_shared_out ? lanes.size : 1)) {
    const size_t begin = at == 0 ? 0 : at - skew, stop = (at + piece < end ? at + piece : end) - skew;
    Work work{action, 0, uint32_t(stop - begin), offset + begin, in_place ? uintptr_t(local + begin) : 0, key, 0, 0};
    if (is_inline) work.operand = gather(local, bytes);
    if (is_inline && bytes > 8) work.expected = gather(local + 8, bytes - 8);
    done = post(qp_set, head.pe, work, local + begin);
  }
  // Otherwise an atomic follows the writes before it anyway.
  if (signals && nic().flushes) {
    post_read(qp_set, head.pe);
    count_fence(qp_set);
  }
  const Work signal{Action::Atomic, head.op, 8, signal_at, nic().sink, nic().payload_key, value, 0};
  const uint64_t last = signals ? post(qp_set, head.pe, signal, nullptr) : done;
  if (last != 0 && (is_put || !blocks)) leave_outstanding(head, qp_set, last);
  if (in_place && blocks) await(queue_to(qp_set, head.pe), done);
  if (in_place && blocks && !is_put) show_fetched(qp_set);
  return true;
}

OXSHMEM_DEVICE bool exists() { return state().nic != nullptr; }

// The proxy spreads a large transfer over a PE's NICs, if that has several.
OXSHMEM_DEVICE bool posts(size_t bytes) { return exists() && bytes < nic().striped_from; }

OXSHMEM_DEVICE bool step_proxy() { return (exists() && step_nic_model()) || ring::step_proxy(); }

OXSHMEM_DEVICE char* as_local(const void* buffer) { return static_cast<char*>(const_cast<void*>(buffer)); }

OXSHMEM_DEVICE uint64_t send(uint64_t head, uint64_t offset = 0, uint64_t first = 0, uint64_t second = 0) {
  return exists() ? on_word(head, offset, first, second) : ring::send(head, offset, first, second);
}

OXSHMEM_DEVICE void order(uint64_t head, outstanding::Backlog backlog) {
  if (!exists()) return ring::order(head, backlog);
  order_queues(head, backlog);
}

OXSHMEM_DEVICE void put(Lanes lanes, uint64_t head, uint64_t offset, const void* source, size_t bytes) {
  if (!posts(bytes)) return ring::put(lanes, head, offset, source, bytes);
  transfer(lanes, head, offset, as_local(source), bytes);
}

OXSHMEM_DEVICE void get(Lanes lanes, uint64_t head, uint64_t offset, void* dest, size_t bytes) {
  if (!posts(bytes)) return ring::get(lanes, head, offset, dest, bytes);
  transfer(lanes, head, offset, as_local(dest), bytes);
}

OXSHMEM_DEVICE bool put_signal(bool leader, uint64_t head, uint64_t offset, const void* source, size_t bytes,
                               uint64_t signal_at, uint64_t value) {
  if (!posts(bytes)) return ring::put_signal(leader, head, offset, source, bytes, signal_at, value);
  return transfer({leader ? 0u : 1u, 2}, head, offset, as_local(source), bytes, signal_at, value);
}

}  // namespace oxshmem::device::nic
