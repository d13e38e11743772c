// What a kernel asks of a NIC, whichever family it is.
#pragma once

#include <oxshmem/device/state.hpp>
#include <oxshmem/nic/layout.hpp>

namespace oxshmem::device::nic {

// The most bytes of an inline write, which travel in `operand` and `expected`.
constexpr size_t INLINE_BYTES = 16;

// A relaxed write may pass earlier ones on PCIe.
enum class Action : uint8_t { Inline, Write, Read, Atomic, RelaxedWrite };

// What an entry and all after it wait for: earlier reads and atomics, or earlier writes.
enum class EntryOrder { Plain, Fenced, Strong };

// The two parts of a queue's `completed`.
OXSHMEM_DEVICE uint64_t blocks_of(uint64_t completed) { return completed >> 16; }
OXSHMEM_DEVICE unsigned completions_of(uint64_t completed) { return uint16_t(completed); }

// One request, on a place in the target's heap segment.
struct Work {
  Action action;
  uint8_t op;  // An atomic's `AtomicOp`.
  uint32_t bytes;
  uint64_t offset;
  uint64_t local;  // A registered address, or zero for an inline payload.
  uint32_t key;
  uint64_t operand, expected;
};

}  // namespace oxshmem::device::nic
