// What each of the scoped atomic updates computes.
#pragma once

#include <oxshmem/kernel_language.hpp>

namespace oxshmem::scoped {

enum class Update { Exchange, Add, Sub, And, Or, Xor, Min, Max };

// `Value<T>` is a word's type without qualifiers. An operand of that type takes no part in deduction.
template <class T>
struct Unqualified {
  using Type = T;
};
template <class T>
struct Unqualified<const T> : Unqualified<T> {};
template <class T>
struct Unqualified<volatile T> : Unqualified<T> {};
template <class T>
struct Unqualified<const volatile T> : Unqualified<T> {};
template <class T>
using Value = typename Unqualified<T>::Type;

template <Update op, class T>
__device__ constexpr T updated([[maybe_unused]] T old, T operand) {
  if constexpr (op == Update::Exchange) return operand;
  else if constexpr (op == Update::Add) return T(old + operand);
  else if constexpr (op == Update::Sub) return T(old - operand);
  else if constexpr (op == Update::And) return T(old & operand);
  else if constexpr (op == Update::Or) return T(old | operand);
  else if constexpr (op == Update::Xor) return T(old ^ operand);
  else if constexpr (op == Update::Min) return operand < old ? operand : old;
  else return operand > old ? operand : old;
}

}  // namespace oxshmem::scoped
