// The producers' end of the command ring, through which a kernel has the host's proxy act for it.
// crates/core/src/proxy/ring.rs is the consumer's end, and lists the states of a slot.
//
// A thread holds one ticket at a time, and waits only for tickets drawn before its wave's, so
// waves that run in lockstep cannot block themselves.
#pragma once

#include <oxshmem/device/copy.hpp>
#include <oxshmem/device/copy_queue.hpp>
#include <oxshmem/device/outstanding.hpp>
#include <oxshmem/device/probe.hpp>
#include <oxshmem/number.hpp>

// A job whose PEs are all mapped never comes here, and pays neither registers nor cache for it.
#define OXSHMEM_OUT_OF_LINE __device__ inline __attribute__((noinline))

namespace oxshmem::device::ring {

using shim::Order;

// Stands for every target in a fence or quiet.
constexpr int ALL_PES = -1;

OXSHMEM_DEVICE const RingState& ring() { return state().ring; }

// Whether the job has a PE that is not mapped.
OXSHMEM_DEVICE bool exists() { return __builtin_expect(ring().depth != 0, 0); }

// A `CommandHead` as one word, which travels in registers.
OXSHMEM_DEVICE uint64_t head(Verb verb, uint32_t context, int pe, uint8_t flags = 0,
                             size_t width = 0, unsigned op = 0) {
  if (pe == ALL_PES) flags |= COMMAND_EVERY_PE;
  return to_word(CommandHead{uint16_t(context), uint16_t(pe), uint8_t(verb), uint8_t(op),
                             uint8_t(width), flags});
}

OXSHMEM_DEVICE uint64_t flag(uint8_t bit) { return to_word(CommandHead{0, 0, 0, 0, 0, bit}); }

// On the CPU device, does a step of the proxy's work. It says whether there was any.
OXSHMEM_DEVICE bool step_proxy() {
#if defined(OXSHMEM_CPU)
  return ring().drain && ring().drain(ring().proxy);
#else
  return false;
#endif
}

// Whether a transfer's wait serves the copy queue. On an NVIDIA GPU the registers for that would keep
// a plain loop of puts from having 1024 threads, and the queue has other servers there. A kernel that
// has the registers to spare defines `OXSHMEM_TRANSFERS_HELP`.
#if defined(OXSHMEM_CUDA) && !defined(OXSHMEM_TRANSFERS_HELP)
constexpr bool TRANSFERS_HELP = false;
#else
constexpr bool TRANSFERS_HELP = true;
#endif

OXSHMEM_DEVICE void await_proxy(bool helps = TRANSFERS_HELP) {
  if (step_proxy()) return;
  if (helps) copy_queue::help_sometimes();
  shim::relax();
}

// A wait for the proxy has ended. In pass-through mode it may have been a poll, which is no progress.
OXSHMEM_DEVICE void note_progress() {
  if (!ring().pass_through) shim::progress();
}

// Lanes that arrive together draw with one atomic, and get neighbouring slots. They do `meanwhile`
// while it is on its way.
template <class Work>
OXSHMEM_DEVICE uint64_t draw_ticket(Work meanwhile) {
  const auto draw = [=](unsigned rank, unsigned count) {
    uint64_t* const tickets = &ring().counters->tickets.word;
    const uint64_t first = rank == 0 ? shim::update<Order::Relaxed>(tickets, 8, AtomicOp::Add, count) : 0;
    meanwhile();
    return first;
  };
#if defined(OXSHMEM_CUDA)
  const unsigned here = __activemask();
  unsigned lower;
  asm("mov.u32 %0, %%lanemask_lt;" : "=r"(lower));
  const unsigned rank = __popc(here & lower);
  return __shfl_sync(here, draw(rank, __popc(here)), __ffs(int(here)) - 1) + rank;
#elif defined(OXSHMEM_HIP)
  const uint64_t here = __builtin_amdgcn_read_exec();
  const unsigned rank = __builtin_amdgcn_mbcnt_hi(unsigned(here >> 32),
                                                  __builtin_amdgcn_mbcnt_lo(unsigned(here), 0));
  return from_leader(Scope::Wave, draw(rank, unsigned(__builtin_popcountll(here)))) + rank;
#else
  return draw(0, 1);
#endif
}

// One command's slot, from its reservation until its answer is cleared.
struct Slot {
  uint64_t ticket;

  OXSHMEM_DEVICE size_t index() const { return uint32_t(ticket) & (ring().depth - 1); }
  OXSHMEM_DEVICE InlinePayload* payload() const { return ring().payloads + index(); }

  // Hands the command to the proxy. A command that refers to memory needs a release first.
  OXSHMEM_DEVICE void publish(uint64_t head, uint64_t offset, uint64_t first, uint64_t second) const {
    const uint64_t lap = ticket & ring().depth ? 0 : LAP_BIT;
    if (first & LAP_BIT) head |= flag(COMMAND_FIRST_TOP);
    if (second & LAP_BIT) head |= flag(COMMAND_SECOND_TOP);
    shim::store_pair(ring().backs + 2 * index(), {(first & ~LAP_BIT) | lap, (second & ~LAP_BIT) | lap});
    shim::store_pair(ring().fronts + 2 * index(), {head | lap, (offset & ~LAP_BIT) | lap});
#if defined(OXSHMEM_CPU)
    if (ring().pass_through) step_proxy();
#endif
  }

  OXSHMEM_DEVICE uint64_t await_answer(bool helps = TRANSFERS_HELP) const {
    for (;; await_proxy(helps)) {
      // Pairs with the release in the consumer's `answer`.
      const shim::Pair seen = shim::load_pair<Order::Acquire>(ring().answers + 2 * index());
      if (!(seen.low & seen.high & ANSWERED_BIT)) continue;
      note_progress();
      return seen.high << 32 | uint32_t(seen.low);
    }
  }

  OXSHMEM_DEVICE void clear_answer() const { shim::store_pair(ring().answers + 2 * index(), {0, 0}); }

  // Publishes, and gives the answer if the command is awaited.
  OXSHMEM_DEVICE uint64_t send(uint64_t head, uint64_t offset, uint64_t first, uint64_t second,
                               bool helps = TRANSFERS_HELP) const {
    publish(head, offset, first, second);
    const CommandHead it = from_word<CommandHead>(head);
    const bool is_awaited = it.flags & COMMAND_AWAITED;
    // A put is answered when its source is free, which may be before it is delivered.
    if (!is_awaited || Verb(it.verb) == Verb::Put || Verb(it.verb) == Verb::PutSignal) {
      outstanding::add(it.context, ISSUER_RING, ticket);
    }
    if (!is_awaited) return 0;
    const uint64_t answer = await_answer(helps);
    clear_answer();
    return answer;
  }
};

// Waits for a slot. Only the first ticket that lacks room reads the host's count, which keeps the
// bus free and gives the device's copy one writer at a time.
OXSHMEM_DEVICE Slot reserve(bool helps = TRANSFERS_HELP) {
  uint64_t* const known = &ring().counters->freed.word;
  uint64_t freed;
  // Both acquires pair with the release in the consumer's `free`; this one through the store below.
  const auto look = [&] { freed = shim::load<Order::Acquire>(known, 8); };
  const Slot slot{draw_ticket(look)};
  for (; slot.ticket - freed >= ring().depth; look()) {
    uint64_t now = freed;
    if (slot.ticket - freed == ring().depth) now = shim::load<Order::Acquire>(ring().freed, 8);
    if (now != freed) {
      shim::store<Order::Release>(known, 8, now);
      note_progress();
    } else {
      await_proxy(helps);
    }
  }
  return slot;
}

// Sends a command that is whole in its own words.
OXSHMEM_OUT_OF_LINE uint64_t send(uint64_t head, uint64_t offset = 0, uint64_t first = 0,
                                  uint64_t second = 0) {
  OXSHMEM_BETWEEN(TakeRing, GiveRing);
  return reserve(true).send(head, offset, first, second, true);
}

// Sends a fence, or a quiet, which is awaited. One of all PEs settles the `backlog`.
OXSHMEM_OUT_OF_LINE void order(uint64_t head, outstanding::Backlog backlog) {
  OXSHMEM_BETWEEN(TakeRing, GiveRing);
  const CommandHead it = from_word<CommandHead>(head);
  const bool is_awaited = it.flags & COMMAND_AWAITED;
  const Slot slot = reserve();
  slot.publish(head, 0, 0, 0);
  if (is_awaited) {
    slot.await_answer();
  } else if (it.context != COLLECTIVE_CONTEXT) {
    // Keeps the host's later updates behind this fence, which may outlast its kernel in the ring.
    shim::store<Order::Relaxed>(ring().fenced, 8, outstanding::stamp(ISSUER_RING, slot.ticket));
  }
  if (it.flags & COMMAND_EVERY_PE) outstanding::settle(it.context, backlog.issued, is_awaited);
  if (is_awaited) slot.clear_answer();
}

// Whether the proxy can address a buffer: it cannot reach a GPU's shared memory or a thread's stack.
OXSHMEM_DEVICE bool is_addressable([[maybe_unused]] const void* buffer) {
#if defined(OXSHMEM_CUDA) && defined(__CUDA_ARCH__)
  return __isGlobal(buffer);
#elif defined(OXSHMEM_HIP) && defined(__HIP_DEVICE_COMPILE__)
  using Flat = const __attribute__((address_space(0))) void*;
  return !__builtin_amdgcn_is_shared(Flat(buffer)) && !__builtin_amdgcn_is_private(Flat(buffer));
#else
  return true;
#endif
}

// A transfer between a local buffer and a place in some PE's heap.
struct Transfer {
  uint64_t head;  // It is awaited if the call blocks.
  uint64_t offset;
  char* local;
  size_t bytes;

  // Inline payloads are cut at the heap's words, so that none of those tears.
  OXSHMEM_DEVICE size_t skew() const { return offset % 8; }

  // A small buffer goes as an inline payload, which spares a put its wait and the host a copy from the device.
  // A call that does not block keeps its buffer where staging would make it wait, or finish early.
  OXSHMEM_DEVICE bool is_staged(bool is_put) const {
    const bool may = head & flag(COMMAND_AWAITED) || (is_put && !ring().pass_through);
    return (may && skew() + bytes <= ring().staged_bytes) || !is_addressable(local);
  }

  // The part that the inline payload which begins `at` bytes into the first word carries.
  OXSHMEM_DEVICE Transfer piece(size_t at) const {
    const size_t begin = at == 0 ? 0 : at - skew(), end = at + INLINE_PAYLOAD_BYTES - skew();
    return {head, offset + begin, local + begin, (end < bytes ? end : bytes) - begin};
  }

  OXSHMEM_DEVICE char* in(Slot slot) const {
    return reinterpret_cast<char*>(slot.payload()->bytes) + skew();
  }
};

template <class Unit>
OXSHMEM_DEVICE void copy_units(char* dest, const char* source, unsigned bytes) {
  OXSHMEM_UNROLL(1)
  for (unsigned at = 0; at < bytes; at += sizeof(Unit)) {
    shim::write(reinterpret_cast<Unit*>(dest + at), shim::read(reinterpret_cast<const Unit*>(source + at)));
  }
}

// A copy of at most one inline payload, which unlike `copy` needs few registers.
OXSHMEM_DEVICE void copy_payload(char* dest, const char* source, unsigned bytes) {
  const unsigned all = unsigned(uintptr_t(dest) | uintptr_t(source)) | bytes;
  shim::compiler_barrier();
  if (all % sizeof(Vector) == 0) {
    copy_units<Vector>(dest, source, bytes);
  } else if (all % 4 == 0) {
    copy_units<uint32_t>(dest, source, bytes);
  } else {
    copy_units<uint8_t>(dest, source, bytes);
  }
  shim::compiler_barrier();
}

// Sends a put as one command: its bytes if they are staged, and else their address.
OXSHMEM_DEVICE void send_put(Slot slot, Transfer put, bool staged) {
  if (staged) copy_payload(put.in(slot), put.local, unsigned(put.bytes));
  // Shows the proxy the source and the payload.
  shim::fence<Order::Release>();
  slot.send(staged ? put.head & ~flag(COMMAND_AWAITED) : put.head, put.offset,
            staged ? 0 : uintptr_t(put.local), put.bytes);
}

// This thread's part of a group's put: some of its inline payloads, or as the leader its one command.
OXSHMEM_OUT_OF_LINE void put(Lanes lanes, uint64_t head, uint64_t offset, const void* source,
                             size_t bytes) {
  OXSHMEM_BETWEEN(TakeRing, GiveRing);
  const Transfer whole{head, offset, static_cast<char*>(const_cast<void*>(source)), bytes};
  const bool staged = whole.is_staged(true);
  const size_t end = bytes == 0 ? 0 : staged ? whole.skew() + bytes : 1;
  OXSHMEM_UNROLL(1)
  for (size_t at = lanes.rank * INLINE_PAYLOAD_BYTES; at < end; at += lanes.size * INLINE_PAYLOAD_BYTES) {
    send_put(reserve(), staged ? whole.piece(at) : whole, staged);
  }
}

// A group's put with signal, if it is one command, which the leader sends. It says whether it is.
OXSHMEM_OUT_OF_LINE bool put_signal(bool leader, uint64_t head, uint64_t offset, const void* source,
                                    size_t bytes, uint64_t signal_at, uint64_t value) {
  OXSHMEM_BETWEEN(TakeRing, GiveRing);
  const Transfer put{head, bytes == 0 ? 0 : offset, static_cast<char*>(const_cast<void*>(source)), bytes};
  const bool staged = bytes == 0 || put.is_staged(true);
  if (staged && put.skew() + bytes > INLINE_PAYLOAD_BYTES) return false;
  if (leader) {
    const Slot slot = reserve();
    shim::write(&slot.payload()->signal_at, signal_at);
    shim::write(&slot.payload()->signal_value, value);
    send_put(slot, put, staged);
  }
  return true;
}

// This thread's part of a group's get, in the mode of `put`.
OXSHMEM_OUT_OF_LINE void get(Lanes lanes, uint64_t head, uint64_t offset, void* dest, size_t bytes) {
  OXSHMEM_BETWEEN(TakeRing, GiveRing);
  const Transfer whole{head, offset, static_cast<char*>(dest), bytes};
  if (!whole.is_staged(false)) {
    if (lanes.rank != 0 || bytes == 0) return;
    const Slot slot = reserve();
    // Keeps the group's earlier use of the destination before the proxy's.
    shim::fence<Order::Release>();
    slot.send(head, offset, uintptr_t(dest), bytes);
    return;
  }
  const size_t end = bytes == 0 ? 0 : whole.skew() + bytes;
  OXSHMEM_UNROLL(1)
  for (size_t at = lanes.rank * INLINE_PAYLOAD_BYTES; at < end; at += lanes.size * INLINE_PAYLOAD_BYTES) {
    const Slot slot = reserve();
    const Transfer get = whole.piece(at);
    slot.publish(head | flag(COMMAND_AWAITED), get.offset, 0, get.bytes);
    slot.await_answer();
    copy_payload(get.local, get.in(slot), unsigned(get.bytes));
    // Keeps those reads before the payload's next use.
    shim::fence<Order::Release>();
    slot.clear_answer();
  }
}

}  // namespace oxshmem::device::ring
