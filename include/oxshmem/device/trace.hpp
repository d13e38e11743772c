// Records kernels' calls: in the statistics with OXSHMEM_STATS, and in a trace with OXSHMEM_TRACE_KERNELS.
#pragma once

#include <oxshmem/device/clock.hpp>
#include <oxshmem/device/state.hpp>

namespace oxshmem::device {

// It takes the arguments of `Traced`, and ignores those that only a trace needs.
template <class... Rest>
OXSHMEM_DEVICE void count_call(const char*, [[maybe_unused]] Scope scope, [[maybe_unused]] Activity activity,
                               [[maybe_unused]] size_t bytes = 0, Rest...) {
#if defined(OXSHMEM_STATS)
  if (!is_leader(scope) || state().n_pes == 0) return;
  CallCounter& counter = state().call_counters[unsigned(activity)];
  shim::update<shim::Order::Relaxed>(&counter.calls, 8, AtomicOp::Add, 1);
  shim::update<shim::Order::Relaxed>(&counter.bytes, 8, AtomicOp::Add, bytes);
#endif
}

}  // namespace oxshmem::device

// Counts a call, and traces the rest of the enclosing block as that call.
#define OXSHMEM_RECORD(...) count_call(__VA_ARGS__); OXSHMEM_TRACED(__VA_ARGS__)

#if !defined(OXSHMEM_TRACE_KERNELS)
#define OXSHMEM_TRACED(...)
#else
// Logs the rest of the enclosing block as one call. It takes the arguments of `Traced`.
#define OXSHMEM_TRACED(...) const ::oxshmem::device::Traced oxshmem_traced(__VA_ARGS__)

namespace oxshmem::device {

// Room is claimed before a ticket is drawn, so that every ticket's record gets written.
__device__ inline __attribute__((noinline)) void log_call(const char* call, CallFacts facts) {
  using shim::Order;
  CallLog& log = *state().calls;
  facts.end = ticks();
  const uint64_t claimed = shim::update<Order::Relaxed>(&log.claimed, 8, AtomicOp::Add, 1);
  // The host has read a record before it frees it.
  if (claimed >= shim::load<Order::Acquire>(&log.freed, 8) + log.capacity) {
    shim::update<Order::Relaxed>(&log.claimed, 8, AtomicOp::Add, ~uint64_t(0));
    shim::update<Order::Relaxed>(&log.dropped, 8, AtomicOp::Add, 1);
    return;
  }
  const uint64_t ticket = shim::update<Order::Relaxed>(&log.tickets, 8, AtomicOp::Add, 1);
  CallRecord& record = reinterpret_cast<CallRecord*>(&log + 1)[ticket % log.capacity];
  record.facts = facts;
  record.workgroup = workgroup_number();
  record.thread = lanes(Scope::Workgroup).rank;
  call = as_written(call);
  for (size_t i = 0; i < sizeof record.name; ++i) {
    record.name[i] = uint8_t(call[i]);
    if (call[i] == 0) break;
  }
  // It pairs with the host's two copies, of which the first finds the number.
  shim::store<Order::Release>(&record.number, 8, ticket + 1);
}

class Traced {
 public:
  // `place` is this PE's address of the memory or of the word. A null `call` is not logged.
  OXSHMEM_DEVICE Traced(const char* call, Scope scope, Activity activity, size_t bytes = 0,
                        ContextHandle context = {}, int rank = 0, const void* place = nullptr,
                        uint64_t value = 0, AtomicOp op = AtomicOp::Fetch)
      : call_(state().calls && is_leader(scope) ? call : nullptr),
        facts_{call_ ? ticks() : 0, 0, bytes, heap_offset(place), value,
               uint32_t(context.start + rank * context.stride), uint16_t(activity), uint16_t(op)} {}

  OXSHMEM_DEVICE ~Traced() {
    if (call_) log_call(call_, facts_);
  }

 private:
  const char* call_;
  CallFacts facts_;
};

}  // namespace oxshmem::device
#endif
