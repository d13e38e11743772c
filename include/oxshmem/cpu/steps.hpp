// What rewritten kernels call to say where in their control flow each lane is.
//
// A host may run the same functions, and a compiler may evaluate them, so each of these does
// nothing outside a kernel.
#pragma once

#include <oxshmem/cpu/lanes.hpp>

namespace oxshmem::cpu {

constexpr bool is_lane() { return !__builtin_is_constant_evaluated() && in_kernel(); }

// The lane's innermost step until `leave`. It has no destructor, which a constexpr function forbids.
struct Entered : Step {
  // A call or an iteration is made by all the lanes that are together, so it counts. A branch does not.
  bool counts;

  constexpr Entered(uint32_t which, bool is_call) : Step{nullptr, which, 0, 0}, counts(is_call) {
    if (!is_lane()) return;
    outer = current->step;
    current->step = this;
    if (outer) outer->events += counts;
  }

  constexpr void leave() const {
    if (!is_lane()) return;
    current->step = outer;
    if (outer) outer->events += counts;
  }
};

constexpr void come_to(uint32_t place) {
  if (!is_lane() || !current->step) return;
  current->step->place = place;
  current->step->events = 0;
}

// `leave_with((operand, Keep()))` leaves an operand's step, and gives the operand even if it is void.
struct Keep {};

template <class T>
struct Kept {
  T&& value;
};

template <class T>
constexpr Kept<T> operator,(T&& value, Keep) {
  return {static_cast<T&&>(value)};
}

constexpr void leave_with(Keep) {
  if (is_lane()) current->step = current->step->outer;
}

template <class T>
constexpr T leave_with(Kept<T> kept) {
  leave_with(Keep());
  return static_cast<T&&>(kept.value);
}

// Stops the lane until the wave's operation completes.
inline Reply offer(uint64_t value, uint64_t mask, uint32_t site, uint32_t source) {
  KeepIndex keep;
  Step* const step = mask == 0 ? current->step : nullptr;
  if (step) ++step->events;
  const Reply reply = current->exchange(current, {value, mask, step, site, source});
  if (step) ++step->events;
  return reply;
}

// Lets the lanes of the wave that are behind catch up.
constexpr void lockstep() {
  if (is_lane()) offer(0, 0, LOCKSTEP, 0);
}

// One iteration of a loop that may be waiting for another lane's store.
constexpr void may_be_polling() {
  if (is_lane()) count_possible_poll(256);
}

}  // namespace oxshmem::cpu

// A `cleanup` attribute takes only a plain name.
constexpr void oxshmem_leave_step(oxshmem::cpu::Entered* step) { step->leave(); }
