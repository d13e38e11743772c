// A kernel with its arguments, as a launch keeps it on the CPU device.
#pragma once

#include <oxshmem/cpu/lanes.hpp>

#include <new>
#include <type_traits>

namespace oxshmem::cpu {

struct Closure {
  Entry entry;
  void* block;
  void (*discard)(void* block);
};

// `lane()` is one lane's work. Where it can, this leaves the freeing to the C library, because a
// graph may be destroyed after the kernel's library is unloaded.
template <class Lane>
Closure enclose(const Lane& lane) {
  const Entry entry = [](Workgroup* group, const void* block) {
    run_lanes(group, [block] { (*static_cast<const Lane*>(block))(); });
  };
  if constexpr (std::is_trivially_destructible_v<Lane>) {
    void* const block = aligned_alloc(alignof(Lane), sizeof(Lane));
    if (!block) fail("oxshmem: there is no memory for a kernel's arguments");
    return {entry, new (block) Lane(lane), free};
  } else {
    return {entry, new Lane(lane), [](void* block) { delete static_cast<Lane*>(block); }};
  }
}

// A launch that is calling its kernel, to have the arguments converted.
struct Caller {
  void (*submit)(Caller& self, Closure closure);
};

OXSHMEM_PER_THREAD Caller* caller = nullptr;

// oshc++ makes this the whole of a kernel whose parameters only a call can tell. `body` holds them
// by value, and each lane gets a copy.
template <class Body>
void launch_or_run(Body body) {
  if (!caller) return body();
  caller->submit(*caller, enclose([body] {
    Body own = body;
    own();
  }));
}

}  // namespace oxshmem::cpu
