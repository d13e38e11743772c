// The calls of a Triton program, which is a workgroup. _linking.py defines the macros in capitals,
// and wraps each function that a kernel needs.
//
// Each call syncs the workgroup first, so that it comes after every thread's earlier stores. None uses
// shared memory, since Triton lays out its own from offset 0.
#include <oxshmem/device/collective.hpp>
#include <oxshmem/device/rma.hpp>
#include <oxshmem/device/wait.hpp>

namespace oxshmem::triton {

using Word = long long;
using Name = const char*;

constexpr Scope PROGRAM = Scope::Workgroup;

OXSHMEM_DEVICE ContextHandle context() { return {DEFAULT_CONTEXT, 0, 1, ~0u}; }

// Triton's pointers are to global memory.
OXSHMEM_DEVICE void* at(Word address) {
#if defined(OXSHMEM_CUDA)
  return __cvta_global_to_generic(size_t(address));
#else
  return (void*)(__attribute__((address_space(1))) void*)address;
#endif
}

OXSHMEM_DEVICE void assume_a_program(unsigned threads) {
  __builtin_assume(threadIdx.x < threads && threadIdx.y == 0 && threadIdx.z == 0);
  __builtin_assume(blockDim.x == threads && blockDim.y == 1 && blockDim.z == 1);
}

template <class Work>
OXSHMEM_DEVICE int once(Work work) {
  device::group_sync(PROGRAM);
  if (device::is_leader(PROGRAM)) work();
  return 0;
}

OXSHMEM_DEVICE int comparison(Name call, Word given) {
  if (given == CMP_GE) return int(Compare::Ge);
  if (given == CMP_LE) return int(Compare::Le);
  const bool is_agreed = given == Word(Compare::Lt) || (given >= 0 && given <= Word(Compare::Gt));
  device::require(is_agreed, call, "there is no comparison", given, COMPARISON_CURE);
  return int(given);
}

OXSHMEM_DEVICE void require_signal_operator(Name call, Word op) {
  device::require(uint64_t(op) <= uint64_t(SignalOp::Add), call, "there is no signal operator", op,
                  SIGNAL_OPERATOR_CURE);
}

// In Python, the world is 0 and the invalid team is -1.
OXSHMEM_DEVICE const void* handle(Name call, Word team) {
  device::require(team != WORLD_SLOT + 1, call, "there is no team", team, TEAM_CURE);
  return reinterpret_cast<const void*>(team == 0 ? WORLD_SLOT + 1 : team == -1 ? 0 : team);
}

OXSHMEM_DEVICE int my_pe(Name) { return device::state().my_pe; }
OXSHMEM_DEVICE int n_pes(Name) { return device::state().n_pes; }

OXSHMEM_DEVICE int put(Name call, Word dest, Word source, Word count, Word width, Word pe) {
  device::put(call, PROGRAM, context(), at(dest), at(source), times(count, width), int(pe), Completion::Blocking);
  return 0;
}

OXSHMEM_DEVICE int get(Name call, Word dest, Word source, Word count, Word width, Word pe,
                       Completion completion = Completion::Blocking) {
  device::get(call, PROGRAM, context(), at(dest), at(source), times(count, width), int(pe), completion);
  return 0;
}

OXSHMEM_DEVICE int get_nbi(Name call, Word dest, Word source, Word count, Word width, Word pe) {
  return get(call, dest, source, count, width, pe, Completion::NonBlocking);
}

OXSHMEM_DEVICE AtomicOp update_of(Word op) { return SignalOp(op) == SignalOp::Set ? AtomicOp::Swap : AtomicOp::Add; }

// A C++ compiler lifts the checks of `put_signal` out of its caller's loop, and ptxas does not. So a
// short message to a mapped PE takes this way, on which they share one branch. It says whether it has.
OXSHMEM_DEVICE bool put_signal_if_short(void* dest, const void* source, size_t bytes, void* signal, uint64_t value,
                                        AtomicOp op, int pe) {
  using namespace device;
  // Past this size no copy is short, so it need not pay for the tests below.
  if (bytes > 256 * THREADS) return false;
  const bool is_direct = transport::updates_directly(Owner::Program, pe, op == AtomicOp::Swap);
  const auto to = fast_path_target(context(), dest, bytes, pe, int(is_symmetric(signal, 8)) & int(is_direct));
  group_sync(PROGRAM);
  if (!transport::put_if_short(PROGRAM, to, source, bytes)) return false;
  once([&] { transport::signal_directly(transport::peer_address(signal, to.offset), op, value); });
  group_sync(PROGRAM);
  return true;
}

OXSHMEM_DEVICE int putmem_signal_block(Name call, Word dest, Word source, Word bytes, Word signal, Word value,
                                       Word op, Word pe) {
  require_signal_operator(call, op);
#if !defined(OXSHMEM_TRACE_KERNELS)
  if (put_signal_if_short(at(dest), at(source), bytes, at(signal), value, update_of(op), int(pe))) return 0;
#endif
  device::put_signal(call, PROGRAM, context(), at(dest), at(source), bytes, static_cast<uint64_t*>(at(signal)),
                     value, int(op), int(pe), Completion::Blocking);
  return 0;
}

OXSHMEM_DEVICE int signal_op(Name call, Word signal, Word value, Word op, Word pe) {
  require_signal_operator(call, op);
  return once([&] { device::post_atomic(call, context(), at(signal), 8, update_of(op), value, int(pe)); });
}

// Triton's own barrier follows each of these two.
OXSHMEM_DEVICE int wait_until(Name call, Word word, Word kind, Word compare, Word value) {
  return once([&] { device::wait_until(call, at(word), NumberKind(kind), int(compare), value); });
}

OXSHMEM_DEVICE int quiet(Name call) {
  return once([&] { device::quiet(call, context(), nullptr); });
}

OXSHMEM_DEVICE int fence(Name call) {
  once([&] { device::fence(call, context(), nullptr); });
  device::group_sync(PROGRAM);
  return 0;
}

OXSHMEM_DEVICE int barrier_all(Name call) {
  device::sync(call, PROGRAM, handle(call, 0), DEFAULT_CONTEXT);
  return 0;
}

OXSHMEM_DEVICE int sync_all(Name call) {
  device::sync(call, PROGRAM, handle(call, 0), INVALID_CONTEXT);
  return 0;
}

OXSHMEM_DEVICE int alltoall(Name call, Word team, Word dest, Word source, Word count, Word width) {
  device::group_sync(PROGRAM);
  device::all_to_all(call, PROGRAM, handle(call, team), at(dest), at(source), times(count, width), UNTYPED);
  return 0;
}

OXSHMEM_DEVICE int broadcast(Name call, Word team, Word dest, Word source, Word count, Word width, Word root) {
  device::group_sync(PROGRAM);
  device::broadcast(call, PROGRAM, handle(call, team), at(dest), at(source), times(count, width), UNTYPED, int(root));
  return 0;
}

OXSHMEM_DEVICE int reduce(Name call, Word team, Word dest, Word source, Word count, Word kind, Word op) {
  device::group_sync(PROGRAM);
  device::reduce(call, PROGRAM, handle(call, team), at(dest), at(source), count, NumberKind(kind), ReduceOp(op), false);
  return 0;
}

}  // namespace oxshmem::triton
