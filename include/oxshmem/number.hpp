// Numbers as kinds and bits, which lets one untyped function serve every type name.
#pragma once

#include <oxshmem/platform.hpp>

#if defined(OXSHMEM_CUDA)
#define OXSHMEM_MEMCPY memcpy  // NVRTC has it built in under this name alone.
#else
#define OXSHMEM_MEMCPY __builtin_memcpy
#endif

namespace oxshmem {

template <class T>
struct KindOf {
  static constexpr unsigned size_class = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
  static constexpr NumberKind first = T(-1) < T(1) ? NumberKind::I8 : NumberKind::U8;
  static constexpr NumberKind value = NumberKind(unsigned(first) + size_class);
};

#define OXSHMEM_KIND_OF(T, KIND)                          \
  template <>                                             \
  struct KindOf<T> {                                      \
    static constexpr NumberKind value = NumberKind::KIND; \
  };
OXSHMEM_KIND_OF(float, F32)
OXSHMEM_KIND_OF(double, F64)

// The element type of a collective that only moves data.
template <class T>
struct ElementOf {
  static constexpr uint32_t value = sizeof(T) > 8 ? 0xff : uint32_t(KindOf<T>::value) + 1;
};
template <>
struct ElementOf<void> {
  static constexpr uint32_t value = UNTYPED;
};

OXSHMEM_ANYWHERE constexpr size_t width_of(NumberKind kind) {
  if (kind < NumberKind::F16) return size_t(1) << (unsigned(kind) % 4);
  return kind == NumberKind::F64 ? 8 : kind == NumberKind::F32 ? 4 : 2;
}

template <class T>
OXSHMEM_ANYWHERE uint64_t to_word(T value) {
  uint64_t word = 0;
  OXSHMEM_MEMCPY(&word, &value, sizeof(T));
  return word;
}

template <class T>
OXSHMEM_ANYWHERE T from_word(uint64_t word) {
  T value;
  OXSHMEM_MEMCPY(static_cast<void*>(&value), &word, sizeof(T));
  return value;
}

}  // namespace oxshmem
