// How a kernel's operations reach a PE. This is the kernel's side of the `Transport` trait, with
// the same ordering contract: nothing here checks an argument, and nothing above knows the route.
//
// An operation goes straight to a mapped PE, and by the network to any other. The exception is an
// atomic or a signal on a program's word, where the network's atomics do not exclude a GPU's or the
// link has none. One to a mapped PE is then awaited, so the network never has anything outstanding
// for such a PE.
#pragma once

#include <oxshmem/device/copy.hpp>
#include <oxshmem/device/ring.hpp>
#include <oxshmem/device/trace.hpp>
#if defined(OXSHMEM_GDA)
#include <oxshmem/nic/calls.hpp>
#endif

namespace oxshmem::device::transport {

using shim::Order;

// A NIC's send queues take the ring's place in a job that has them.
#if defined(OXSHMEM_GDA)
namespace network = nic;
#else
namespace network = ring;
#endif

// A place on some PE, named by this PE's own address of it.
struct Remote {
  uint32_t context;
  int pe;
  const void* own;
};

using ring::ALL_PES;

// Unless the PE `is_valid`, the result means nothing.
OXSHMEM_DEVICE int64_t peer_offset(int pe, bool is_valid = true) {
  const int64_t offset = state().inline_peer_offsets[unsigned(pe) % INLINE_PES];
  const bool is_past_inline = int(unsigned(pe) >= INLINE_PES) & int(is_valid);
  return __builtin_expect(is_past_inline, 0) ? state().peer_offsets[pe] : offset;
}

OXSHMEM_DEVICE bool is_inter_node(int pe) { return ring::exists() && peer_offset(pe) == UNMAPPED; }

// Whether the network has a part in a fence or quiet of `pe`, which may be ALL_PES. The simulator
// must hear of every one.
OXSHMEM_DEVICE bool uses_network(int pe) {
  return ring::exists() && (pe == ALL_PES || int(ring::ring().pass_through) | int(peer_offset(pe) == UNMAPPED));
}

// Whose a word is. Only one PE writes a word of the library's, and only by stores if it maps that.
enum class Owner { Program, Library };

// Whether this thread may itself do an atomic on a word of `pe`'s, if that is mapped. One that
// `is_one_access` is a load or a store, which any link carries.
OXSHMEM_DEVICE bool updates_directly(Owner owner, int pe, bool is_one_access) {
  if (owner == Owner::Library) return !ring::ring().pass_through;
  return is_one_access ? !ring::ring().does_atomics : (ring::ring().does_updates >> unsigned(pe) % 64 & 1) == 0;
}

OXSHMEM_DEVICE uint8_t awaited_if(bool waits) { return waits ? COMMAND_AWAITED : 0; }

OXSHMEM_DEVICE uint64_t transfer_head(Verb verb, Remote at, Completion completion,
                                      AtomicOp op = AtomicOp::Fetch) {
  return ring::head(verb, at.context, at.pe, awaited_if(completion == Completion::Blocking), 0,
                    unsigned(op));
}

// Sends a command on one word by the ring.
OXSHMEM_DEVICE uint64_t send_word(Verb verb, Remote at, size_t width, bool waits,
                                  AtomicOp op = AtomicOp::Fetch, uint64_t first = 0,
                                  uint64_t second = 0) {
  return network::send(ring::head(verb, at.context, at.pe, awaited_if(waits), width, unsigned(op)),
                    heap_offset(at.own), first, second);
}

OXSHMEM_DEVICE void* peer_address(const void* own, int64_t offset) {
#if defined(OXSHMEM_CPU)
  return reinterpret_cast<void*>(uintptr_t(own) + offset);
#elif defined(OXSHMEM_CUDA)
  // Either form makes the compiler take it for neither the caller's object nor shared or local memory.
  return __cvta_global_to_generic(uintptr_t(own) + offset);
#else
  return state().heap + (heap_offset(own) + offset);
#endif
}

// The address of a place whose PE is mapped.
OXSHMEM_DEVICE void* mapped(Remote at) { return peer_address(at.own, peer_offset(at.pe)); }

// A target's address, computed before the checks so that they and the route take one branch.
struct FastPathTarget {
  bool is_intra_node;  // It is valid, and its PE is mapped.
  const void* own;     // It is aligned as `there` is, and known sooner.
  void* there;
  int64_t offset;  // The PE's `peer_offset`.
};

OXSHMEM_DEVICE FastPathTarget fast_path_target(Remote at, bool is_valid) {
  const int64_t offset = peer_offset(at.pe, is_valid);
  return {bool(is_valid & (offset != UNMAPPED)), at.own, peer_address(at.own, offset), offset};
}

OXSHMEM_DEVICE bool is_one_word(const void* dest, const void* source, size_t bytes) {
  return bytes - 1 < 8 && ((bytes | uintptr_t(dest) | uintptr_t(source)) & (bytes - 1)) == 0;
}

OXSHMEM_DEVICE uint64_t read_word(const void* at, size_t width) {
  shim::compiler_barrier();
  switch (width) {
    case 1: return shim::read(static_cast<const uint8_t*>(at));
    case 2: return shim::read(static_cast<const uint16_t*>(at));
    case 4: return shim::read(static_cast<const uint32_t*>(at));
    default: return shim::read(static_cast<const uint64_t*>(at));
  }
}

OXSHMEM_DEVICE void write_word(void* at, size_t width, uint64_t value) {
  switch (width) {
    case 1: shim::write(static_cast<uint8_t*>(at), uint8_t(value)); break;
    case 2: shim::write(static_cast<uint16_t*>(at), uint16_t(value)); break;
    case 4: shim::write(static_cast<uint32_t*>(at), uint32_t(value)); break;
    default: shim::write(static_cast<uint64_t*>(at), value); break;
  }
  shim::compiler_barrier();
}

// One word is an atomic access, because the target may be waiting on it.
OXSHMEM_DEVICE void put_word_directly(void* there, size_t width, uint64_t value) {
  shim::store<Order::Relaxed>(there, width, value);
}

OXSHMEM_DEVICE void put_word(Remote to, size_t width, uint64_t value) {
  if (is_inter_node(to.pe)) {
    send_word(Verb::PutWord, to, width, false, AtomicOp::Swap, value);
  } else {
    put_word_directly(mapped(to), width, value);
  }
}

// Acquires, as every fetch does: it pairs with the fence before the update that it sees.
OXSHMEM_DEVICE uint64_t get_word(Remote from, size_t width) {
  shim::may_be_polling(from.own);
  if (is_inter_node(from.pe)) return send_word(Verb::GetWord, from, width, true);
  return shim::load<Order::Acquire>(mapped(from), width);
}

// Whether a put may read its source now and send it as one word. The simulator reads it late,
// and a check must hear of it.
OXSHMEM_DEVICE bool goes_as_word(const void* dest, const void* source, size_t bytes,
                                 Completion completion) {
  return is_one_word(dest, source, bytes) &&
         (!ring::ring().pass_through || (completion == Completion::Blocking && !OXSHMEM_IS_PROBED()));
}

// This thread's part of the group's put. The caller syncs the group before and after.
OXSHMEM_DEVICE void put(Scope scope, Remote to, const void* source, size_t bytes,
                        Completion completion, Hints hints = {}) {
  if (goes_as_word(to.own, source, bytes, completion)) {
    if (is_leader(scope)) put_word(to, bytes, read_word(source, bytes));
  } else if (is_inter_node(to.pe)) {
    network::put(lanes(scope), transfer_head(Verb::Put, to, completion), heap_offset(to.own), source, bytes);
  } else {
    copy(scope, mapped(to), source, bytes, hints);
  }
}

// The same, if it is a short copy or a group's one word. It says whether it is.
OXSHMEM_DEVICE bool put_if_short(Scope scope, FastPathTarget to, const void* source, size_t bytes) {
  if (copy_if_short(to.is_intra_node, scope, to.there, source, bytes, sides_of(to.own, source), LoneWord::Decline)) return true;
  if (scope == Scope::Thread || !(to.is_intra_node & is_one_word(to.own, source, bytes))) return false;
  copy_word(scope, to.there, source, bytes);
  return true;
}

template <unsigned depth>
OXSHMEM_DEVICE void copy_message(unsigned rank, char* dest, const char* source, unsigned bytes) {
  Cursor<32, int> cursor(rank, Cursor<32, int>::offset(rank, sizeof(Vector), depth), dest, source, bytes);
  if (cursor.has_work()) cursor.finish(Aligned<Vector, depth>(), wave_width());
}

// A whole wave's put, if it is a message whose sides are aligned to vectors. It says whether it is.
// Sorting out the cases of `copy` would add a quarter to such a message's hop.
OXSHMEM_DEVICE bool put_if_message(FastPathTarget to, const void* source, size_t bytes) {
  constexpr unsigned WIDE = sizeof(Vector), MOST = 16 << 10;
  const bool is_aligned = sides_of(to.own, source) % WIDE == 0;
  const bool fits = int(bytes - WIDE <= MOST - WIDE) & int(lanes(Scope::Wave).size == wave_width()) & int(wave_width() % 32 == 0);
  if (__builtin_expect(!(int(to.is_intra_node) & int(is_aligned) & int(fits)), 0)) return false;
  const unsigned rank = lanes(Scope::Wave).rank + opaque_zero(), rest = unsigned(bytes) % WIDE;
  const unsigned body = unsigned(bytes) - rest;
  char* const dest = static_cast<char*>(to.there);
  const char* const from = static_cast<const char*>(source);
  shim::compiler_barrier();
  if (__builtin_expect(rest == 0, 1)) {
    copy_message<8>(rank, dest, from, body);
  } else {
    // The loads of the rest and of the first vectors overlap. A shallower batch leaves room for it.
    const unsigned end = body + opaque_zero(), own = rank == 0 ? unsigned(bytes) - end : 0;
    const Rest held = Rest::load(from + end, own);
    copy_message<7>(rank, dest, from, end);
    held.store(dest + end, own);
  }
  shim::compiler_barrier();
  return true;
}

OXSHMEM_DEVICE void end_copied_get() {
#if defined(OXSHMEM_CPU)
  // Acquires, and keeps the loads before a later acknowledgement, which is relaxed. A GPU thread
  // issues in order, and has had each value by the time it has issued that value's store.
  shim::fence<Order::AcqRel>();
#endif
}

// This thread's part of the group's get. The caller syncs the group before and after.
OXSHMEM_DEVICE void get(Scope scope, void* dest, Remote from, size_t bytes, Completion completion,
                        Hints hints = {}) {
  const bool one_word = is_one_word(dest, from.own, bytes);
  if (is_inter_node(from.pe) && (!one_word || completion != Completion::Blocking || OXSHMEM_IS_PROBED())) {
    network::get(lanes(scope), transfer_head(Verb::Get, from, completion), heap_offset(from.own), dest, bytes);
  } else if (!one_word) {
    copy(scope, dest, mapped(from), bytes, hints);
    end_copied_get();
  } else if (is_leader(scope)) {
    write_word(dest, bytes, get_word(from, bytes));
  }
}

// The same, if it is a short copy. It says whether it is.
OXSHMEM_DEVICE bool get_if_short(Scope scope, void* dest, FastPathTarget from, size_t bytes) {
  if (!copy_if_short(from.is_intra_node, scope, dest, from.there, bytes, sides_of(dest, from.own), LoneWord::Decline)) return false;
  end_copied_get();
  return true;
}

OXSHMEM_DEVICE uint64_t fetch_atomic_directly(void* there, size_t width, AtomicOp op, uint64_t operand,
                                              uint64_t expected) {
  return shim::update<Order::Acquire>(there, width, op, operand, expected);
}

OXSHMEM_DEVICE void post_atomic_directly(void* there, size_t width, AtomicOp op, uint64_t operand) {
  if (op == AtomicOp::Swap) {
    shim::store<Order::Relaxed>(there, width, operand);
  } else {
    shim::update<Order::Relaxed>(there, width, op, operand);
  }
}

OXSHMEM_DEVICE void post_atomic_by_network(Remote at, size_t width, AtomicOp op, uint64_t operand) {
  send_word(Verb::Atomic, at, width, peer_offset(at.pe) != UNMAPPED, op, operand);
}

OXSHMEM_DEVICE void complete_backlog(uint32_t context, int pe) {
  const outstanding::Backlog backlog = outstanding::backlog(context, true);
  shim::fence<Order::SeqCst>();
  if (!backlog.is_empty()) network::order(ring::head(Verb::Quiet, context, pe, COMMAND_AWAITED), backlog);
}

// These two are out of line, since ptxas makes any loop that has an atomic load yield in each turn.
OXSHMEM_OUT_OF_LINE void fence_with_network(uint32_t context, int pe) {
  const outstanding::Backlog backlog = outstanding::backlog(context, false);
  shim::fence<Order::Release>();
  if (!backlog.is_empty()) network::order(ring::head(Verb::Fence, context, pe), backlog);
}

OXSHMEM_OUT_OF_LINE void quiet_with_network(uint32_t context, int pe) { complete_backlog(context, pe); }

// Either release pairs with the acquire of whoever sees a later update, and with the proxy's.
OXSHMEM_DEVICE void fence(uint32_t context, int pe) {
  if (uses_network(pe) && context != INVALID_CONTEXT) return fence_with_network(context, pe);
  shim::fence<Order::Release>();
}

// A release would let this thread's later loads pass its stores.
template <void (*with_network)(uint32_t, int)>
OXSHMEM_DEVICE void quiet_by(uint32_t context, int pe) {
  if (uses_network(pe) && context != INVALID_CONTEXT) return with_network(context, pe);
  shim::fence<Order::SeqCst>();
}

OXSHMEM_DEVICE void quiet(uint32_t context, int pe) { quiet_by<quiet_with_network>(context, pe); }

// The same, for a caller that has loads in flight, which a call would await.
OXSHMEM_DEVICE void quiet_inline(uint32_t context, int pe) { quiet_by<complete_backlog>(context, pe); }

// Updates a mapped signal word. Both releases pair with the acquire in `load`.
OXSHMEM_DEVICE void signal_directly(void* there, AtomicOp op, uint64_t value) {
  if (op == AtomicOp::Swap) {
    shim::store<Order::Release>(there, 8, value);
  } else {
    shim::fence<Order::Release>();
    shim::update<Order::Relaxed>(there, 8, op, value);
  }
}

// The group's whole put with signal. The caller syncs the group before and after.
OXSHMEM_DEVICE void put_signal(Scope scope, Remote to, const void* source, size_t bytes,
                               const uint64_t* signal, AtomicOp op, uint64_t value,
                               Completion completion, StagingBuffer staging = {}, Owner owner = Owner::Library) {
  const bool is_remote = is_inter_node(to.pe);
  if (is_remote && network::put_signal(is_leader(scope), transfer_head(Verb::PutSignal, to, completion, op),
                                    heap_offset(to.own), source, bytes, heap_offset(signal), value)) {
    return;
  }
  put(scope, to, source, bytes, completion, {false, staging});
  group_sync(scope);
  if (!is_leader(scope)) return;
  const Remote word{to.context, to.pe, signal};
  const bool is_direct = !is_remote && updates_directly(owner, to.pe, op == AtomicOp::Swap);
  if (__builtin_expect(is_direct, 1)) return signal_directly(mapped(word), op, value);
  transport::fence(to.context, to.pe);
  post_atomic_by_network(word, 8, op, value);
}

// Whether this PE's waits go through the proxy's transport, so that the simulator can schedule them.
OXSHMEM_DEVICE bool waits_use_proxy() {
#if defined(OXSHMEM_CPU)
  return ring::ring().pass_through;
#else
  return false;
#endif
}

// Reads one of this PE's words that others update.
OXSHMEM_DEVICE uint64_t load(const void* word, size_t width) {
  if (waits_use_proxy() && heap_offset(word) < state().segment_bytes) {
    return send_word(Verb::Load, {DEFAULT_CONTEXT, state().my_pe, word}, width, true);
  }
  return shim::load<Order::Acquire>(word, width);
}

// Passes time after a poll that failed.
OXSHMEM_DEVICE void pause() {
  if (waits_use_proxy()) {
    ring::send(ring::head(Verb::Pause, DEFAULT_CONTEXT, ALL_PES));
  } else {
    network::step_proxy();
  }
  shim::relax();
}

}  // namespace oxshmem::device::transport
