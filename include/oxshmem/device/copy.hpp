// The copy that every put and get to mapped memory runs.
//
// A copy is bound by latency, so each thread issues several 16-byte loads before its first store.
// Stores are always aligned. A source that is not aligned like them is read in aligned pairs and
// shifted in registers. No byte outside either range is touched.
#pragma once

#include <oxshmem/device/group.hpp>
#include <oxshmem/device/shim.hpp>

namespace oxshmem::device {

struct alignas(16) Vector {
  uint32_t word[4];
};

// Runs `store(i, load(i))` for each i below `count`, with `depth` loads in flight.
//
// A thread's accesses lie `step` apart, which is a constant, so they share one address register.
// With a step of 32, neighbouring threads touch neighbouring elements.
template <int depth, unsigned step, class Load, class Store>
OXSHMEM_DEVICE void pipeline(Lanes lanes, size_t count, Load load, Store store) {
  OXSHMEM_UNROLL(1)
  for (size_t unit = lanes.rank; unit / step * (step * depth) < count; unit += lanes.size) {
    const size_t first = unit / step * (step * depth) + unit % step;
    if (first >= count) continue;
    const unsigned left = count - first < step * depth ? unsigned(count - first) : step * depth;
    decltype(load(0)) held[depth] = {};
    OXSHMEM_UNROLL(8)
    for (unsigned k = 0; k < depth; ++k) {
      if (k * step < left) held[k] = load(first + k * step);
    }
    OXSHMEM_UNROLL(8)
    for (unsigned k = 0; k < depth; ++k) {
      if (k * step < left) store(first + k * step, held[k]);
    }
  }
}

struct VectorPair {
  Vector low, high;

  // The 16 bytes that begin `shift` bytes in. It selects, since an index would need local memory.
  OXSHMEM_DEVICE Vector from_byte(unsigned shift) const {
    uint32_t word[8];
    OXSHMEM_UNROLL(8)
    for (int i = 0; i < 8; ++i) word[i] = i < 4 ? low.word[i % 4] : high.word[i % 4];
    OXSHMEM_UNROLL(8)
    for (int i = 0; i < 6; ++i) word[i] = shift & 8 ? word[i + 2] : word[i];
    OXSHMEM_UNROLL(8)
    for (int i = 0; i < 5; ++i) word[i] = shift & 4 ? word[i + 1] : word[i];
    Vector shifted;
    OXSHMEM_UNROLL(8)
    for (int i = 0; i < 4; ++i) {
      shifted.word[i] = uint32_t((uint64_t(word[i + 1]) << 32 | word[i]) >> (shift % 4 * 8));
    }
    return shifted;
  }
};

template <unsigned step>
OXSHMEM_DEVICE void copy_body(Lanes lanes, char* dest, const char* source, size_t vectors) {
  const unsigned shift = uintptr_t(source) % sizeof(Vector);
  Vector* const to = reinterpret_cast<Vector*>(dest);
  const Vector* const from = reinterpret_cast<const Vector*>(source - shift);
  if (shift == 0) {
    pipeline<8, step>(
        lanes, vectors, [=](size_t i) { return shim::read(from + i); },
        [=](size_t i, Vector value) { shim::write(to + i, value); });
  } else {
    pipeline<4, step>(
        lanes, vectors,
        [=](size_t i) { return VectorPair{shim::read(from + i), shim::read(from + i + 1)}; },
        [=](size_t i, VectorPair pair) { shim::write(to + i, pair.from_byte(shift)); });
  }
}

// Copies the `edges` bytes around the body, of which the first `head` stand before it.
template <class Word, unsigned step>
OXSHMEM_DEVICE void copy_edges(Lanes lanes, char* dest, const char* source, unsigned head,
                               size_t body, unsigned edges) {
  const auto place = [=](size_t i) { return i * sizeof(Word) + (i * sizeof(Word) < head ? 0 : body); };
  pipeline<step == 1 ? 4 : 2, step>(
      lanes, edges / sizeof(Word),
      [=](size_t i) { return shim::read(reinterpret_cast<const Word*>(source + place(i))); },
      [=](size_t i, Word value) { shim::write(reinterpret_cast<Word*>(dest + place(i)), value); });
}

template <unsigned step>
OXSHMEM_DEVICE void copy_in_steps(Lanes lanes, char* dest, const char* source, size_t bytes) {
  constexpr unsigned wide = sizeof(Vector);
  // The body's pairs reach `shift` bytes before it and the rest of a vector after it.
  const unsigned shift = (uintptr_t(source) - uintptr_t(dest)) % wide;
  unsigned head = (0 - uintptr_t(dest)) % wide;
  if (head < shift) head += wide;
  const unsigned reserved = head + (wide - shift) % wide;
  const size_t body = bytes > reserved ? (bytes - reserved) / wide * wide : 0;
  if (body > 0) copy_body<step>(lanes, dest + head, source + head, body / wide);

  const unsigned edges = unsigned(bytes - body);
  if (edges == 0) return;
  // The widest unit that fits everywhere, so that no aligned word of an array tears.
  const size_t all = uintptr_t(dest) | uintptr_t(source) | bytes;
  if (all % 8 == 0) {
    copy_edges<uint64_t, step>(lanes, dest, source, head, body, edges);
  } else if (all % 4 == 0) {
    copy_edges<uint32_t, step>(lanes, dest, source, head, body, edges);
  } else if (all % 2 == 0) {
    copy_edges<uint16_t, step>(lanes, dest, source, head, body, edges);
  } else {
    copy_edges<uint8_t, step>(lanes, dest, source, head, body, edges);
  }
}

// Does this thread's part of a copy between ranges that lie apart. It does not wait for the group.
OXSHMEM_DEVICE void copy(Scope scope, void* dest, const void* source, size_t bytes) {
  char* const to = static_cast<char*>(dest);
  const char* const from = static_cast<const char*>(source);
  // The copy's types are not the program's, and the compiler must not reorder on that ground.
  shim::compiler_barrier();
#if defined(OXSHMEM_CPU)
  // Lanes take turns on one core, where their strides would evict each other's cache lines.
  if (bytes > 256 * 1024) {
    if (leads(scope)) __builtin_memmove(to, from, bytes);
    return shim::compiler_barrier();
  }
#endif
  if (scope == Scope::Thread) {
    copy_in_steps<1>(lanes(scope), to, from, bytes);
  } else {
    copy_in_steps<32>(lanes(scope), to, from, bytes);
  }
  shim::compiler_barrier();
}

}  // namespace oxshmem::device
