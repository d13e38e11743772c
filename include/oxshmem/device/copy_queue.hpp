// The kernels' end of the copy queue, through which the host's proxy reads and writes a GPU's memory
// with no call of its driver. crates/core/src/copy_queue.rs is the host's end, and lists the states
// of a slot.
//
// A wave of the service kernel claims a slot and carries it out, and so does a lane in any long wait.
// Slots do not depend on each other, so whoever has claimed one waits for nobody.
#pragma once

#include <oxshmem/device/state.hpp>

namespace oxshmem::device::copy_queue {

using shim::Order;

// Who carries slots out. A wait lies in the program's kernel, and must be sparing with registers.
enum class Server { Wait, ServiceKernel };

// The group of a lane that serves by itself.
struct OneLane {
  static constexpr unsigned rank = 0, size = 1;
  OXSHMEM_DEVICE void sync() const {}
  OXSHMEM_DEVICE uint64_t from_leader(uint64_t value) const { return value; }
};

// How often waits pass over bulky work before they stop counting on the service kernel.
constexpr uint64_t PATIENCE = 48;

// A poll of the host's memory delays a wait's end by up to 2 µs. So once this many in a row have found
// nothing, the network counts as idle, and only waits that have grown long make one.
constexpr uint64_t IDLE_POLLS = 256;

// A `CopyItem` as words, which travel in registers.
struct Item {
  uint64_t head, at, first, second;

  // A field of its `CopyHead`.
  OXSHMEM_DEVICE unsigned verb() const { return uint8_t(head); }
  OXSHMEM_DEVICE unsigned op() const { return uint8_t(head >> 8); }
  OXSHMEM_DEVICE unsigned width() const { return uint8_t(head >> 16); }
  OXSHMEM_DEVICE bool has(uint8_t flag) const { return head >> 24 & flag; }
  OXSHMEM_DEVICE unsigned items() const { return uint16_t(head >> 32); }
  OXSHMEM_DEVICE unsigned more() const { return uint16_t(head >> 48); }
};

OXSHMEM_DEVICE unsigned slot_of(const CopyQueueState& queue, uint32_t ticket) { return ticket & (queue.depth - 1); }

OXSHMEM_DEVICE const uint64_t* words_of(const CopyQueueState& queue, uint32_t ticket, unsigned index) {
  return reinterpret_cast<const uint64_t*>(queue.items + (slot_of(queue, ticket) * COPY_ITEMS + index));
}

// Reads the header of `ticket` in one trip to the host, and says whether it is posted.
OXSHMEM_DEVICE bool read_header(const CopyQueueState& queue, uint32_t ticket, Item& header) {
  const uint64_t* const words = words_of(queue, ticket, 0);
  const uint64_t lap = ticket & queue.depth ? 0 : LAP_BIT;
  const shim::Pair back = shim::load_pair<Order::Relaxed>(words + 2);
  // Pairs with the host's release of the head.
  const shim::Pair front = shim::load_pair<Order::Acquire>(words);
  header = {front.low ^ lap, front.high ^ lap, back.low ^ lap, back.high ^ lap};
  if ((header.head | header.at | header.first | header.second) & LAP_BIT) return false;
  if (header.has(COPY_FIRST_TOP)) header.first |= LAP_BIT;
  if (header.has(COPY_SECOND_TOP)) header.second |= LAP_BIT;
  return true;
}

// Claims `next`, or else gives it the counter's value.
OXSHMEM_DEVICE bool take(CopyCounters& counters, uint64_t& next) {
  const uint64_t wanted = next;
  next = shim::update<Order::Relaxed>(&counters.claimed, 8, AtomicOp::CompareSwap, uint32_t(wanted + 1), wanted);
  return next == wanted;
}

// Claims a slot if there is one. The counters order nothing, since the header does. One server at a
// time polls the host's memory, and tells the others how many slots it has found.
//
// A fence waits for every read of the host's memory that the GPU has in flight. So for a slot that is
// small and alone, the service kernel `keeps` the others from polling until it is done.
template <Server server>
OXSHMEM_DEVICE bool claim(const CopyQueueState& queue, bool may_poll, uint64_t& next, Item& header, bool& keeps) {
  CopyCounters& counters = *queue.counters;
  const shim::Pair tickets = shim::load_pair<Order::Relaxed>(&counters.claimed);
  const shim::Pair busy = shim::load_pair<Order::Relaxed>(&counters.polling);
  if (server == Server::Wait && busy.high != 0) return false;
  for (next = tickets.low; next >> 32 == 0 && int32_t(tickets.high - next) > 0;) {
    if (take(counters, next)) {
      while (!read_header(queue, uint32_t(next), header)) shim::stall();
      return true;
    }
    // A whole grid may be waiting, and would keep the counter busy.
    if (server == Server::Wait) return false;
  }
  if (next >> 32 != 0 || !may_poll || busy.low != 0 ||
      shim::update<Order::Relaxed>(&counters.polling, 8, AtomicOp::Swap, 1) != 0) {
    return false;
  }
  bool found = false;
  OXSHMEM_UNROLL(1)
  for (int tries = server == Server::Wait ? 1 : 8; tries > 0; --tries) {
    found = read_header(queue, uint32_t(next), header);
    if (found) break;
  }
  if (found) {
    shim::store<Order::Relaxed>(&counters.empty_polls, 8, 0);
  } else if (server == Server::Wait) {
    shim::update<Order::Relaxed>(&counters.empty_polls, 8, AtomicOp::Add, 1);
  }
  if (server == Server::Wait && found && header.has(COPY_BULKY)) {
    found = shim::update<Order::Relaxed>(&counters.passes, 8, AtomicOp::Add, 1) >= PATIENCE;
  }
  found = found && take(counters, next);
  if (found) shim::store<Order::Relaxed>(&counters.known, 8, uint32_t(next + 1 + header.more()));
  keeps = server == Server::ServiceKernel && found && header.more() == 0 && !header.has(COPY_BULKY);
  if (!keeps) shim::store<Order::Relaxed>(&counters.polling, 8, 0);
  return found;
}

// Each lane has `LOADS` loads in flight, since one from the host's memory takes over a microsecond.
template <unsigned LOADS, class Load, class Store>
OXSHMEM_DEVICE void copy_units(Lanes lanes, unsigned width, unsigned bytes, Load load, Store store) {
  const unsigned step = lanes.size * width;
  OXSHMEM_UNROLL(1)
  for (unsigned at = lanes.rank * width; at < bytes; at += LOADS * step) {
    decltype(load(0)) held[LOADS] = {};
    OXSHMEM_UNROLL(8)
    for (unsigned i = 0; i < LOADS; ++i) {
      if (at + i * step < bytes) held[i] = load(at + i * step);
    }
    OXSHMEM_UNROLL(8)
    for (unsigned i = 0; i < LOADS; ++i) {
      if (at + i * step < bytes) store(at + i * step, held[i]);
    }
  }
}

// This lane's part of an item. Every access is atomic, so no word tears and no cache is stale.
template <Server server>
OXSHMEM_DEVICE void carry_out(Lanes lanes, Item item, uint64_t* result) {
  char* const at = reinterpret_cast<char*>(item.at);
  const unsigned width = item.width();
  if (CopyVerb(item.verb()) == CopyVerb::Copy) {
    const char* const source = reinterpret_cast<const char*>(item.first);
    if (width == sizeof(shim::Pair)) {
      copy_units<server == Server::Wait ? 1 : 8>(
          lanes, sizeof(shim::Pair), unsigned(item.second),
          [=](unsigned i) { return shim::load_pair<Order::Relaxed>(reinterpret_cast<const uint64_t*>(source + i)); },
          [=](unsigned i, shim::Pair pair) { shim::store_pair(reinterpret_cast<uint64_t*>(at + i), pair); });
    } else {
      copy_units<server == Server::Wait ? 1 : 8>(
          lanes, width, unsigned(item.second), [=](unsigned i) { return shim::load<Order::Relaxed>(source + i, width); },
          [=](unsigned i, uint64_t word) { shim::store<Order::Relaxed>(at + i, width, word); });
    }
  } else if (lanes.rank == 0 && CopyVerb(item.verb()) == CopyVerb::Store) {
    shim::store<Order::Relaxed>(at, width, item.first);
  } else if (lanes.rank == 0) {
    const AtomicOp op = AtomicOp(item.op());
    shim::write(result, op == AtomicOp::Fetch ? shim::load<Order::Relaxed>(at, width)
                                              : shim::update<Order::Relaxed>(at, width, op, item.first, item.second));
  }
}

// Carries out one slot, and says whether there was any. All the group's lanes share the first item,
// and then each takes items of the list.
template <Server server, class Group>
OXSHMEM_DEVICE bool serve(const CopyQueueState& queue, Group group, bool may_poll) {
  constexpr uint64_t NONE = ~uint64_t(0);
  uint64_t claimed = NONE;
  Item item{};
  bool keeps = false;
  if (group.rank == 0 && !claim<server>(queue, may_poll, claimed, item, keeps)) claimed = NONE;
  claimed = group.from_leader(claimed);
  if (claimed == NONE) return false;
  item = {group.from_leader(item.head), group.from_leader(item.at), group.from_leader(item.first),
          group.from_leader(item.second)};
  const uint32_t ticket = uint32_t(claimed);
  const unsigned items = item.items();
  group.sync();
  // Whoever sees one of these updates sees the slots that the host awaited before it posted this.
  shim::fence<Order::Release>();
  for (unsigned index = 0;;) {
    const Lanes lanes = index == 0 ? Lanes{group.rank, group.size} : Lanes{0, 1};
    carry_out<server>(lanes, item, queue.results + (slot_of(queue, ticket) * COPY_ITEMS + index));
    if (item.has(COPY_FENCED)) {
      group.sync();
      // Pairs with the acquire of whoever sees an update of the list.
      shim::fence<Order::Release>();
    }
    index += index == 0 ? 1 + group.rank : group.size;
    if (index >= items) break;
    const shim::Pair front = shim::load_pair<Order::Relaxed>(words_of(queue, ticket, index));
    const shim::Pair back = shim::load_pair<Order::Relaxed>(words_of(queue, ticket, index) + 2);
    item = {front.low, front.high, back.low, back.high};
  }
  group.sync();
  if (group.rank == 0) {
    // Completes the slot as a quiet would, and pairs with the host's acquire.
    shim::fence<Order::SeqCst>();
    shim::store<Order::Relaxed>(queue.done + slot_of(queue, ticket), 8, claimed + 1);
    if (keeps) shim::store<Order::Relaxed>(&queue.counters->polling, 8, 0);
  }
  return true;
}

OXSHMEM_DEVICE bool exists() {
#if defined(ALL_MAPPED)  // The library's own kernels, in a job that has no network.
  return false;
#else
  return __builtin_expect(state().copy_queue.depth != 0, 0);
#endif
}

// Lends a waiting lane to the proxy for one slot. ptxas adds its registers to those that the caller
// has live, and a call through a pointer costs more still.
__device__ inline __attribute__((noinline)) void help() { serve<Server::Wait>(state().copy_queue, OneLane(), true); }

// A wait's poll has failed for the `polls`th time. One that ends soon, as most within a node do,
// never reads the host's memory.
OXSHMEM_DEVICE void help_after(unsigned polls) {
  constexpr unsigned SHORT_WAIT = 32, LONG_WAIT = 512;
  if (!exists() || polls < SHORT_WAIT || polls % 8 != 0) return;
  if (polls >= LONG_WAIT || shim::load<Order::Relaxed>(&state().copy_queue.counters->empty_polls, 8) < IDLE_POLLS) help();
}

// A poll has failed in a wait that keeps no count. It helps for a 32nd of the time.
OXSHMEM_DEVICE void help_sometimes() {
  if (!exists()) return;
#if defined(OXSHMEM_CUDA)
  unsigned cycles;
  asm volatile("mov.u32 %0, %%clock;" : "=r"(cycles));
#elif defined(OXSHMEM_HIP)
  const unsigned cycles = unsigned(__builtin_readcyclecounter());
#else
  const unsigned cycles = 0;
#endif
  if (cycles / 1024 % 32 == 0) help();
}

}  // namespace oxshmem::device::copy_queue
