// Evaluates a launch's arguments from left to right, as hipcc does. GCC keeps that order only
// between braces, so oshc++ turns `kernel(a, b)` into `OxshmemInOrder{a, b}.then(...)`. It does so
// only in a unit that has this name.
#pragma once

#if !defined(__clang__) && !defined(OXSHMEM_RUNTIME_COMPILE) && !defined(__CUDACC_RTC__)
#include <tuple>
#include <type_traits>

namespace oxshmem {

// What is copied when its turn comes. Anything else lasts as long as the launch's statement.
template <class T>
using Evaluated = std::conditional_t<std::is_trivially_copyable_v<std::decay_t<T>> &&
                                         std::is_constructible_v<std::decay_t<T>, T>,
                                     std::decay_t<T>, T&&>;

template <class... T>
struct OxshmemInOrder {
  std::tuple<T...> values;

  OxshmemInOrder(T... given) : values(static_cast<T&&>(given)...) {}

  template <class Next>
  void then(Next next) {
    std::apply(next, values);
  }
};

template <class... T>
OxshmemInOrder(T&&...) -> OxshmemInOrder<Evaluated<T>...>;

// Evaluates what stands between <<< and >>> first.
struct WithLauncher {
  template <class Launcher, class Next>
  WithLauncher(Launcher launcher, Next next) {
    next(launcher);
  }
};

}  // namespace oxshmem
#endif
