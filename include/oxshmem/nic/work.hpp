// What a kernel asks of a NIC, whichever family it is.
#pragma once

#include <oxshmem/device/state.hpp>
#include <oxshmem/nic/layout.hpp>

namespace oxshmem::device::nic {

// The most bytes of an inline write, which travel in `operand` and `expected`.
constexpr size_t INLINE_BYTES = 16;

enum class Action : uint8_t { Inline, Write, Read, Atomic };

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
