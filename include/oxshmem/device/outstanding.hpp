// What each context may have outstanding on the network. It is kept in device memory, so that a
// fence or quiet with nothing to wait for costs no trip to the host.
//
// An operation that may outlast its call leaves a stamp, which no other has, once it has its place
// in the ring or a send queue. So does the host, in crates/core/src/proxy/outstanding.rs. A fence or
// quiet of all PEs reads the stamps, does its work, and then records them as settled. While those
// are the stamps that stand, no other has anything to do.
//
// Stamps need not land in order. Whoever reads one comes after every operation whose stamp it has
// replaced, and an old record that lands late only costs a needless command.
#pragma once

#include <oxshmem/device/state.hpp>

namespace oxshmem::device::outstanding {

using shim::Order;

// Any other context is taken to have work outstanding always.
OXSHMEM_DEVICE bool is_tracked(uint32_t context) { return context < state().ring.contexts; }

OXSHMEM_DEVICE ContextStamps& of(uint32_t context) { return state().ring.stamps[context]; }

// `serial` tells the operation from all others of its issuer.
OXSHMEM_DEVICE uint64_t stamp(uint64_t issuer, uint64_t serial) { return serial << ISSUER_BITS | issuer; }

OXSHMEM_DEVICE void add(uint32_t context, uint64_t issuer, uint64_t serial) {
  if (!is_tracked(context)) return;
#if defined(OXSHMEM_CPU)
  // Keeps the stamp behind the operation's ticket, and so behind all that an earlier ticket's fence
  // or quiet has read. A GPU has done an atomic once it has its value.
  shim::fence<Order::AcqRel>();
#endif
  Stamps& issued = of(context).issued;
  shim::store<Order::Relaxed>(issuer == ISSUER_NIC ? &issued.nic : &issued.proxy, 8, stamp(issuer, serial));
  shim::store<Order::Relaxed>(state().ring.announced, 8, stamp(issuer, serial));
}

// A context's stamps, and those that a fence or a quiet has settled.
struct Backlog {
  Stamps issued, settled;

  OXSHMEM_DEVICE bool needs_proxy() const { return issued.proxy != settled.proxy; }

  // The caller fences between reading the stamps and asking this.
  OXSHMEM_DEVICE bool is_empty() const {
#if defined(OXSHMEM_CPU)
    // Pairs with the release in `settle`. A GPU thread issues in order, and a quiet's fence acquires.
    shim::fence<Order::Acquire>();
#endif
    return ((issued.proxy ^ settled.proxy) | (issued.nic ^ settled.nic)) == 0;
  }
};

// What a fence has to order, or a quiet if it `completes`.
OXSHMEM_DEVICE Backlog backlog(uint32_t context, bool completes) {
  if (!is_tracked(context)) return {{1, 0}, {0, 0}};
  const auto load = [](const Stamps& stamps) {
    const shim::Pair pair = shim::load_pair<Order::Relaxed>(&stamps.proxy);
    return Stamps{pair.low, pair.high};
  };
  return {load(of(context).issued), load(completes ? of(context).quieted : of(context).fenced)};
}

// Records a fence of all PEs, or a quiet if it `completes`, which had read the stamps `issued`. A fence
// on the send queues is no more work than this, so only a quiet settles theirs.
OXSHMEM_DEVICE void settle(uint32_t context, Stamps issued, bool completes) {
  if (!is_tracked(context)) return;
  // Whoever leaves out its own call counts on all that this one has seen and done.
  shim::fence_within_gpu<Order::Release>();
  if (!completes) return shim::store<Order::Relaxed>(&of(context).fenced.proxy, 8, issued.proxy);
  shim::store_pair(&of(context).fenced.proxy, {issued.proxy, issued.nic});
  shim::store_pair(&of(context).quieted.proxy, {issued.proxy, issued.nic});
}

}  // namespace oxshmem::device::outstanding
