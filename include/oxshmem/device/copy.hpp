// The copy that every put and get to mapped memory runs.
//
// A long copy is bound by latency, so each thread issues several 16-byte loads before its first
// store. Stores are always aligned. A source that is not aligned like them is read in aligned pairs
// and shifted in registers. A short copy is bound by its own instructions, so it is sorted out first
// and done in one turn. No byte outside either range is touched.
#pragma once

#include <oxshmem/device/group.hpp>
#include <oxshmem/device/shim.hpp>

namespace oxshmem::device {

struct alignas(16) Vector {
  uint32_t word[4];
};

// Runs `store(i, load(i))` for `depth` values of i from `first`, all loads before the first store.
// They lie `step` apart, which is a constant, so they share one address register.
template <unsigned depth, unsigned step, class Index, class Load, class Store>
OXSHMEM_DEVICE void one_turn(Index first, unsigned left, Load load, Store store) {
  decltype(load(first)) held[depth] = {};
  OXSHMEM_UNROLL(8)
  for (unsigned k = 0; k < depth; ++k) {
    if (k * step < left) held[k] = load(first + k * step);
  }
  OXSHMEM_UNROLL(8)
  for (unsigned k = 0; k < depth; ++k) {
    if (k * step < left) store(first + k * step, held[k]);
  }
}

// Runs `store(i, load(i))` for each i below `count`, with `depth` loads in flight. With a step of
// 32, neighbouring threads touch neighbouring elements. `long_run` gives whole turns code of their own.
template <unsigned depth, unsigned step, bool long_run, class Index, class Load, class Store>
OXSHMEM_DEVICE void pipeline(Lanes lanes, Index count, Load load, Store store) {
  constexpr unsigned turn = depth * step;
  Index unit = lanes.rank;
  if constexpr (long_run) {
    OXSHMEM_UNROLL(1)
    for (; unit < count / turn * step; unit += lanes.size) {
      one_turn<depth, step>(unit / step * turn + unit % step, turn, load, store);
    }
  }
  OXSHMEM_UNROLL(1)
  for (; unit / step * turn + unit % step < count; unit += lanes.size) {
    const Index first = unit / step * turn + unit % step;
    one_turn<depth, step>(first, count - first < turn ? unsigned(count - first) : turn, load, store);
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

// `dest` is aligned. The depths leave a kernel of 1024 threads registers for its own work.
template <unsigned step>
OXSHMEM_DEVICE void copy_vectors(Lanes lanes, char* dest, const char* source, size_t count) {
  const unsigned shift = uintptr_t(source) % sizeof(Vector);
  Vector* const to = reinterpret_cast<Vector*>(dest);
  const Vector* const from = reinterpret_cast<const Vector*>(source - shift);
  if (shift == 0) {
    pipeline<step == 1 ? 8 : 6, step, true>(
        lanes, count, [=](size_t i) { return shim::read(from + i); },
        [=](size_t i, Vector value) { shim::write(to + i, value); });
  } else {
    pipeline<3, step, false>(
        lanes, count,
        [=](size_t i) { return VectorPair{shim::read(from + i), shim::read(from + i + 1)}; },
        [=](size_t i, VectorPair pair) { shim::write(to + i, pair.from_byte(shift)); });
  }
}

// A range with a hole: `head` bytes, a `body` that is left out, and the rest of `bytes`.
struct Edges {
  unsigned head;
  size_t body;
  unsigned bytes;

  OXSHMEM_DEVICE size_t place(unsigned at) const { return at < head ? at : at + body; }
};

constexpr unsigned EDGE_DEPTH = 4;

template <class Word>
OXSHMEM_DEVICE Word read_at(const char* at) {
  return shim::read(reinterpret_cast<const Word*>(at));
}

template <class Word>
OXSHMEM_DEVICE void write_at(char* at, Word value) {
  shim::write(reinterpret_cast<Word*>(at), value);
}

// Both sides, and the head's length, are aligned to a `Word`. The leader takes what is left over.
template <class Word, unsigned step>
OXSHMEM_DEVICE void copy_words(Lanes lanes, char* dest, const char* source, Edges edges) {
  const unsigned rest = lanes.rank == 0 ? edges.bytes % sizeof(Word) : 0;
  const size_t end = edges.body + edges.bytes;
  const uint32_t four = rest & 4 ? read_at<uint32_t>(source + end - rest) : 0;
  const uint16_t two = rest & 2 ? read_at<uint16_t>(source + end - rest % 4) : 0;
  const uint8_t one = rest & 1 ? read_at<uint8_t>(source + end - 1) : 0;
  const auto place = [=](unsigned i) { return edges.place(i * unsigned(sizeof(Word))); };
  pipeline<EDGE_DEPTH, step, false>(
      lanes, unsigned(edges.bytes / sizeof(Word)),
      [=](unsigned i) { return read_at<Word>(source + place(i)); },
      [=](unsigned i, Word value) { write_at(dest + place(i), value); });
  if (rest & 4) write_at(dest + end - rest, four);
  if (rest & 2) write_at(dest + end - rest % 4, two);
  if (rest & 1) write_at(dest + end - 1, one);
}

// Uses the widest word that both sides allow, so that no aligned word of an array tears.
template <unsigned step>
OXSHMEM_DEVICE void copy_edges(Lanes lanes, char* dest, const char* source, Edges edges) {
  const unsigned both = unsigned(uintptr_t(dest) | uintptr_t(source));
  if (both % 8 == 0) {
    copy_words<uint64_t, step>(lanes, dest, source, edges);
  } else if (both % 4 == 0) {
    copy_words<uint32_t, step>(lanes, dest, source, edges);
  } else if (both % 2 == 0) {
    copy_words<uint16_t, step>(lanes, dest, source, edges);
  } else {
    copy_words<uint8_t, step>(lanes, dest, source, edges);
  }
}

template <unsigned step>
OXSHMEM_DEVICE void copy_bytes(Lanes lanes, char* dest, const char* source, size_t bytes) {
#if defined(OXSHMEM_CUDA)
  // A zero that the compiler cannot see through. Without it, all that follows would be hoisted out
  // of a caller's loop, into more registers than 1024 threads have.
  unsigned zero = 0;
  asm volatile("" : "+r"(zero));
  dest += zero, source += zero;
  if (step > 1) lanes.rank += zero;
#endif
  constexpr unsigned wide = sizeof(Vector);
  const unsigned both = unsigned(uintptr_t(dest) | uintptr_t(source));
  const bool whole_vectors = (both | unsigned(bytes)) % wide == 0;
  // Around a body there would be up to three vectors of edges, so fewer than that go without one.
  const unsigned word = (both | 8) & (0 - (both | 8));
  if (!whole_vectors && (bytes <= EDGE_DEPTH * word * lanes.size || bytes < 3 * wide)) {
    return copy_edges<step>(lanes, dest, source, {0, 0, unsigned(bytes)});
  }
  // The body's pairs reach `shift` bytes before it and the rest of a vector after it.
  const unsigned shift = (uintptr_t(source) - uintptr_t(dest)) % wide;
  unsigned head = (0 - uintptr_t(dest)) % wide;
  if (head < shift) head += wide;
  const size_t vectors = (bytes - head - (wide - shift) % wide) / wide;
  if (!whole_vectors) {
    copy_edges<step>(lanes, dest, source, {head, vectors * wide, unsigned(bytes - vectors * wide)});
  }
  copy_vectors<step>(lanes, dest + head, source + head, vectors);
}

// The rarer widths are tested apart, not as a chain, so that a GPU needs no branch for them.
OXSHMEM_DEVICE void copy_unit(char* dest, const char* source, unsigned width) {
  if (width == sizeof(Vector)) return write_at(dest, read_at<Vector>(source));
  if (width & 8) write_at(dest, read_at<uint64_t>(source));
  if (width & 4) write_at(dest, read_at<uint32_t>(source));
  if (width & 2) write_at(dest, read_at<uint16_t>(source));
  if (width & 1) write_at(dest, read_at<uint8_t>(source));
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
  const Lanes group = lanes(scope);
  const unsigned all = unsigned(uintptr_t(to) | uintptr_t(from) | bytes) | unsigned(sizeof(Vector));
  const unsigned width = all & (0 - all);
  if (scope == Scope::Thread) {
    if (width == sizeof(Vector) && bytes == width) {
      copy_unit(to, from, sizeof(Vector));
    } else {
      copy_bytes<1>(group, to, from, bytes);
    }
  } else if (bytes > width * group.size) {
    copy_bytes<32>(group, to, from, bytes);
  } else if (const unsigned at = group.rank * width; at < unsigned(bytes)) {
    copy_unit(to + at, from + at, width);
  }
  shim::compiler_barrier();
}

}  // namespace oxshmem::device
