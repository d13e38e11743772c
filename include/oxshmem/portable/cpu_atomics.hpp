// Scoped atomics on the CPU device, where every scope is the system's. Orders are kept as given, for
// `oxshmem check` to see.
#pragma once

#include <oxshmem/portable/atomic_updates.hpp>

namespace oxshmem::scoped {

inline void sleep(int) { cpu::may_be_polling(); }

inline void fence(int order, int) {
  __atomic_thread_fence(order);
  cpu::may_be_polling();
}

template <class T>
Value<T> load(T* word, int order, int) {
  Value<T> value;
  cpu::may_be_polling();
  __atomic_load(word, &value, order);
  return value;
}

template <class T>
void store(T* word, Value<T> value, int order, int) {
  __atomic_store(word, &value, order);
}

template <class T>
bool compare_exchange(T* word, Value<T>* expected, Value<T> value, int order, int order_on_failure, int) {
  cpu::may_be_polling();
  return __atomic_compare_exchange(word, expected, &value, false, order, order_on_failure);
}

template <Update op, class T>
Value<T> update(T* word, Value<T> operand, int order, int) {
  return cpu::update(const_cast<Value<T>*>(word), [=](Value<T> old) { return updated<op>(old, operand); }, order);
}

}  // namespace oxshmem::scoped
