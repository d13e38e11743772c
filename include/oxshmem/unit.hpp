// Tells the library of this translation unit's `oxshmem_state`, from its loading to its unloading.
// Only code of the unit can name that variable, so the unit supplies the function that fills it.
#pragma once

#include <oxshmem/host.hpp>

#if defined(OXSHMEM_KERNEL_SIDE) && !defined(OXSHMEM_HIP_BARE)
#include <oxshmem/device/state.hpp>

namespace oxshmem {
namespace {

struct Unit {
#if defined(OXSHMEM_CPU)
  Unit() { oxshmem_register_unit("cpu", fill); }

  static const char* fill(const KernelState* state) {
    oxshmem_state = *state;
    return nullptr;
  }
#else
#if defined(OXSHMEM_CUDA)
#define OXSHMEM_VENDOR(NAME) cuda##NAME
#define OXSHMEM_SYMBOL oxshmem_state
  Unit() { oxshmem_register_unit("cuda", fill); }
#else
#define OXSHMEM_VENDOR(NAME) hip##NAME
#define OXSHMEM_SYMBOL HIP_SYMBOL(oxshmem_state)
  Unit() { oxshmem_register_unit("hip", fill); }
#endif

  static const char* fill(const KernelState* state) {
    auto status = OXSHMEM_VENDOR(MemcpyToSymbol)(OXSHMEM_SYMBOL, state, sizeof *state);
    // The copy may return before it lands, and not every stream waits for stream 0.
    if (status == OXSHMEM_VENDOR(Success)) status = OXSHMEM_VENDOR(StreamSynchronize)(0);
    if (status == OXSHMEM_VENDOR(Success)) return nullptr;
    // Cleared, or the program's next check would take the failure for its own.
    (void)OXSHMEM_VENDOR(GetLastError)();
    return OXSHMEM_VENDOR(GetErrorString)(status);
  }
#undef OXSHMEM_SYMBOL
#undef OXSHMEM_VENDOR
#endif

  ~Unit() { oxshmem_unregister_unit(fill); }
} this_unit;

}  // namespace
}  // namespace oxshmem
#endif
