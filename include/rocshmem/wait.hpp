// Waits and tests on this PE's own words.
//
// In the forms on arrays, a word whose `status` is not zero is left out, and `status` may be null.
// With no word left, _all holds, _any gives SIZE_MAX and _some gives 0.
#pragma once

#include <rocshmem/types.hpp>

namespace rocshmem {
inline namespace OXSHMEM_SIDES {

#define OXSHMEM_WATCH(T, INDICES, QUORUM, WAIT, ...)                           \
  oxshmem::untyped::watch_words(__func__, ivars, nelems, INDICES, status, cmp, \
                                oxshmem::KindOf<T>::value, __VA_ARGS__, oxshmem::Quorum::QUORUM, WAIT)

#define OXSHMEM_WATCHES(NAME, ALL_RESULT, WAIT, T, VECTOR, WANTED, ...)                            \
  OXSHMEM_API ALL_RESULT rocshmem_##NAME##_all##VECTOR(T* ivars, size_t nelems, const int* status, \
                                                       int cmp, WANTED) {                          \
    return ALL_RESULT(OXSHMEM_WATCH(T, nullptr, All, WAIT, __VA_ARGS__));                          \
  }                                                                                                \
  OXSHMEM_API size_t rocshmem_##NAME##_any##VECTOR(T* ivars, size_t nelems, const int* status,     \
                                                   int cmp, WANTED) {                              \
    return OXSHMEM_WATCH(T, nullptr, Any, WAIT, __VA_ARGS__);                                      \
  }                                                                                                \
  OXSHMEM_API size_t rocshmem_##NAME##_some##VECTOR(T* ivars, size_t nelems, size_t* indices,      \
                                                    const int* status, int cmp, WANTED) {          \
    return OXSHMEM_WATCH(T, indices, Some, WAIT, __VA_ARGS__);                                     \
  }

#define OXSHMEM_SCALAR_AND_VECTOR(NAME, ALL_RESULT, WAIT, T)                              \
  OXSHMEM_WATCHES(NAME, ALL_RESULT, WAIT, T, , T value, oxshmem::to_word(value), nullptr) \
  OXSHMEM_WATCHES(NAME, ALL_RESULT, WAIT, T, _vector, T* values, 0, values)

#define OXSHMEM_WAITS(TYPE, T)                                                                    \
  OXSHMEM_API void rocshmem_##TYPE##wait_until(T* ivar, int cmp, T value) {                       \
    oxshmem::untyped::wait_until(__func__, ivar, oxshmem::KindOf<T>::value, cmp,                  \
                                 oxshmem::to_word(value));                                        \
  }                                                                                               \
  OXSHMEM_API int rocshmem_##TYPE##test(T* ivars, int cmp, T value) {                             \
    constexpr size_t nelems = 1;                                                                  \
    const int* const status = nullptr;                                                            \
    return int(OXSHMEM_WATCH(T, nullptr, All, false, oxshmem::to_word(value), nullptr));          \
  }                                                                                               \
  OXSHMEM_SCALAR_AND_VECTOR(TYPE##wait_until, void, true, T)                                      \
  OXSHMEM_SCALAR_AND_VECTOR(TYPE##test, int, false, T)

OXSHMEM_TYPES(OXSHMEM_WAITS)

// Gives the value that ended the wait.
OXSHMEM_API uint64_t rocshmem_signal_wait_until(uint64_t* sig_addr, int cmp, uint64_t value) {
  return oxshmem::untyped::wait_until(__func__, sig_addr, oxshmem::NumberKind::U64, cmp, value);
}

#define OXSHMEM_SIGNAL_FETCH(API, SUFFIX, SCOPE, NAME)                          \
  API uint64_t NAME##SUFFIX(const uint64_t* sig_addr) {                         \
    return oxshmem::untyped::signal_fetch(__func__, oxshmem::SCOPE, sig_addr); \
  }
OXSHMEM_EACH_SCOPE(OXSHMEM_SIGNAL_FETCH, rocshmem_signal_fetch)

#undef OXSHMEM_SIGNAL_FETCH
#undef OXSHMEM_WAITS
#undef OXSHMEM_SCALAR_AND_VECTOR
#undef OXSHMEM_WATCHES
#undef OXSHMEM_WATCH

}  // namespace OXSHMEM_SIDES
}  // namespace rocshmem
