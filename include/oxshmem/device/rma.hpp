// Puts, gets, atomics and signals in kernels: check the PE and the range, then use the transport.
#pragma once

#include <oxshmem/device/transport.hpp>

namespace oxshmem::device {

using transport::Owner;

OXSHMEM_DEVICE unsigned n_pes(ContextHandle context) {
  return context.size == ~0u ? unsigned(state().n_pes) : context.size;
}

// It checks nothing.
OXSHMEM_DEVICE int pe_of(ContextHandle context, int rank) { return int(context.start + unsigned(rank) * context.stride); }

OXSHMEM_DEVICE int world_pe(const char* call, ContextHandle context, int rank) {
  require(unsigned(rank) < n_pes(context), call, "there is no PE", rank,
          context.id == INVALID_CONTEXT ? " in the invalid context: check that its creation succeeded"
                                        : ": give a number below the context's n_pes");
  return context.start + rank * context.stride;
}

OXSHMEM_DEVICE transport::Remote locate(const char* call, ContextHandle context, const void* address,
                                        size_t bytes, int rank) {
  const int pe = world_pe(call, context, rank);
  require_symmetric(call, address, bytes);
  return {context.id, pe, address};
}

// The place that `locate` gives if its checks pass, and the caller `may` go straight there. It has no branch.
OXSHMEM_DEVICE transport::FastPathTarget fast_path_target(ContextHandle context, const void* address,
                                                          [[maybe_unused]] size_t bytes, int rank, bool may = true) {
#if defined(OXSHMEM_UNCHECKED)
  const bool is_valid = true;
#else
  const uint64_t size = heap_size(), offset = heap_offset(address);
  const bool is_valid = int(unsigned(rank) < n_pes(context)) & int(offset < size) & int(bytes <= size - offset);
#endif
  return transport::fast_path_target({context.id, pe_of(context, rank), address}, is_valid & may);
}

// The address at which a kernel loads and stores `pe`'s copy of `address`, or null.
OXSHMEM_DEVICE void* peer_pointer(const void* address, int pe) {
  const bool known = unsigned(pe) < unsigned(state().n_pes) && heap_offset(address) < heap_size();
  if (known && pe == state().my_pe) return const_cast<void*>(address);
  if (!known || transport::peer_offset(pe) == UNMAPPED) return nullptr;
  return transport::mapped({DEFAULT_CONTEXT, pe, address});
}

OXSHMEM_DEVICE void put_word(const char* call, ContextHandle context, void* dest, size_t width,
                             uint64_t value, int rank) {
  OXSHMEM_RECORD(call, Scope::Thread, Activity::Put, width, context, rank, dest);
  if (const auto to = fast_path_target(context, dest, width, rank); __builtin_expect(to.is_intra_node, 1)) {
    return transport::put_word_directly(to.there, width, value);
  }
  transport::put_word(locate(call, context, dest, width, rank), width, value);
}

OXSHMEM_DEVICE uint64_t get_word(const char* call, ContextHandle context, const void* source,
                                 size_t width, int rank) {
  OXSHMEM_RECORD(call, Scope::Thread, Activity::Get, width, context, rank, source);
  return transport::get_word(locate(call, context, source, width, rank), width);
}

// A group syncs first, so that the source may be what its threads have just written, and last, so
// that any one of them may fence, signal or reuse the buffer. A thread that puts one word loads it
// before the checks, which then take no time of their own.
OXSHMEM_DEVICE void put(const char* call, Scope scope, ContextHandle context, void* dest,
                        const void* source, size_t bytes, int rank, Completion completion,
                        StagingBuffer staging = {}) {
  if (scope == Scope::Thread && transport::goes_as_word(dest, source, bytes, completion)) {
    return put_word(call, context, dest, bytes, transport::read_word(source, bytes), rank);
  }
  OXSHMEM_RECORD(call, scope, Activity::Put, bytes, context, rank, dest);
  group_sync(scope);
  if (!transport::put_if_short(scope, fast_path_target(context, dest, bytes, rank), source, bytes)) {
    // Keeps this way's checks out of the registers of a loop that takes the other.
    rank += int(opaque_zero()), bytes += opaque_zero();
    transport::put(scope, locate(call, context, dest, bytes, rank), source, bytes, completion, {true, staging});
  }
  group_sync(scope);
}

OXSHMEM_DEVICE void get(const char* call, Scope scope, ContextHandle context, void* dest,
                        const void* source, size_t bytes, int rank, Completion completion,
                        StagingBuffer staging = {}) {
  OXSHMEM_RECORD(call, scope, Activity::Get, bytes, context, rank, source);
  group_sync(scope);
  if (!transport::get_if_short(scope, dest, fast_path_target(context, source, bytes, rank), bytes)) {
    transport::get(scope, dest, locate(call, context, source, bytes, rank), bytes, completion, {true, staging});
  }
  group_sync(scope);
}

OXSHMEM_DEVICE uint64_t fetch_atomic(const char* call, ContextHandle context, const void* word,
                                     size_t width, AtomicOp op, uint64_t operand, uint64_t expected,
                                     int rank) {
  OXSHMEM_RECORD(call, Scope::Thread, Activity::Atomic, width, context, rank, word, operand, op);
  shim::may_be_polling(word);
  // A loop of these is a wait, perhaps for an update that lies in the copy queue.
  if (op == AtomicOp::Fetch || op == AtomicOp::CompareSwap) copy_queue::help_sometimes();
  const bool is_direct = transport::updates_directly(Owner::Program, pe_of(context, rank), op == AtomicOp::Fetch);
  const auto at = fast_path_target(context, word, width, rank, is_direct);
  if (__builtin_expect(at.is_intra_node, 1)) return transport::fetch_atomic_directly(at.there, width, op, operand, expected);
  return transport::send_word(Verb::Atomic, locate(call, context, word, width, rank), width, true, op, operand, expected);
}

OXSHMEM_DEVICE void post_atomic(const char* call, ContextHandle context, void* word, size_t width,
                                AtomicOp op, uint64_t operand, int rank) {
  OXSHMEM_RECORD(call, Scope::Thread, Activity::Atomic, width, context, rank, word, operand, op);
  const bool is_direct = transport::updates_directly(Owner::Program, pe_of(context, rank), op == AtomicOp::Swap);
  const auto at = fast_path_target(context, word, width, rank, is_direct);
  if (__builtin_expect(at.is_intra_node, 1)) return transport::post_atomic_directly(at.there, width, op, operand);
  transport::post_atomic_by_network(locate(call, context, word, width, rank), width, op, operand);
}

// To a mapped PE, a thread's word and a wave's message each take one branch. The word is loaded
// before the checks.
OXSHMEM_DEVICE void put_signal(const char* call, Scope scope, ContextHandle context, void* dest,
                               const void* source, size_t bytes, uint64_t* signal, uint64_t value,
                               int signal_op, int rank, Completion completion, StagingBuffer staging = {},
                               Owner owner = Owner::Program) {
  const AtomicOp op = SignalOp(signal_op) == SignalOp::Set ? AtomicOp::Swap : AtomicOp::Add;
  const bool known_op = unsigned(signal_op) <= unsigned(SignalOp::Add);
  OXSHMEM_RECORD(call, scope, Activity::Signal, bytes, context, rank, signal, value, op);
  const bool is_direct = transport::updates_directly(owner, pe_of(context, rank), op == AtomicOp::Swap);
  const bool one_word = scope == Scope::Thread && transport::is_one_word(dest, source, bytes) && is_direct;
  const uint64_t word = one_word ? transport::read_word(source, bytes) : 0;
  const auto direct = fast_path_target(context, dest, bytes, rank, int(known_op) & int(is_symmetric(signal, 8)) & int(is_direct));
  void* const signal_there = transport::peer_address(signal, direct.offset);
  if (one_word & direct.is_intra_node) {
    transport::put_word_directly(direct.there, bytes, word);
    return transport::signal_directly(signal_there, op, value);
  }
  group_sync(scope);
  if (scope == Scope::Wave && transport::put_if_message(direct, source, bytes)) {
    group_sync(scope);
    if (is_leader(scope)) transport::signal_directly(signal_there, op, value);
  } else {
    // Keeps this way's values out of the registers of a loop that takes the other.
    if (scope == Scope::Wave) {
      const unsigned zero = opaque_zero();
      rank += int(zero), bytes += zero, signal += zero, dest = static_cast<char*>(dest) + zero;
    }
    const transport::Remote to = locate(call, context, dest, bytes, rank);
    require_symmetric(call, signal, 8);
    require(known_op, call, "there is no signal operator", signal_op,
            ": give ROCSHMEM_SIGNAL_SET or ROCSHMEM_SIGNAL_ADD");
    transport::put_signal(scope, to, source, bytes, signal, op, value, completion, staging, owner);
  }
  group_sync(scope);
}

// `rank` names one target, or is null for all.
OXSHMEM_DEVICE void fence(const char* call, ContextHandle context, const int* rank) {
  OXSHMEM_RECORD(call, Scope::Thread, Activity::Fence);
  transport::fence(context.id, rank ? world_pe(call, context, *rank) : transport::ALL_PES);
}

OXSHMEM_DEVICE void quiet(const char* call, ContextHandle context, const int* rank) {
  OXSHMEM_RECORD(call, Scope::Thread, Activity::Quiet);
  transport::quiet(context.id, rank ? world_pe(call, context, *rank) : transport::ALL_PES);
}

}  // namespace oxshmem::device
