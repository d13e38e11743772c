// The copy that every put and get to mapped memory runs.
//
// A long copy is bound by latency, so each thread issues several 16-byte loads before its first
// store. Stores are always aligned. A source that is not aligned like them is read in aligned pairs
// and shifted in registers. A short copy is bound by its own instructions, so it is sorted out first
// and done in one batch. No byte outside either range is touched.
#pragma once

#include <oxshmem/device/shim.hpp>
#include <oxshmem/device/tma.hpp>

namespace oxshmem::device {

struct alignas(16) Vector {
  uint32_t word[4];
};

// A zero that the compiler cannot see through. What depends on it is not hoisted out of a caller's
// loop, where all of a copy's cases together would take more registers than 1024 threads have.
OXSHMEM_DEVICE unsigned opaque_zero() {
  unsigned zero = 0;
#if defined(OXSHMEM_CUDA)
  asm volatile("" : "+r"(zero));
#endif
  return zero;
}

// Runs `store(i, load(i))` for `depth` values of i from `first`, all loads before the first store.
// They lie `step` apart, which is a constant, so they share one address register.
template <unsigned depth, unsigned step, class Index, class Load, class Store>
OXSHMEM_DEVICE void run_batch(Index first, unsigned left, Load load, Store store) {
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
// 32, neighbouring threads touch neighbouring elements. `long_run` gives full batches code of their own.
template <unsigned depth, unsigned step, bool long_run, class Index, class Load, class Store>
OXSHMEM_DEVICE void pipeline(Lanes lanes, Index count, Load load, Store store) {
  constexpr unsigned batch = depth * step;
  Index unit = lanes.rank;
  if constexpr (long_run) {
    OXSHMEM_UNROLL(1)
    for (; unit < count / batch * step; unit += lanes.size) {
      run_batch<depth, step>(unit / step * batch + unit % step, batch, load, store);
    }
  }
  OXSHMEM_UNROLL(1)
  for (; unit / step * batch + unit % step < count; unit += lanes.size) {
    const Index first = unit / step * batch + unit % step;
    run_batch<depth, step>(first, count - first < batch ? unsigned(count - first) : batch, load, store);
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
OXSHMEM_DEVICE void copy_vectors(Lanes lanes, char* dest, const char* source, size_t count,
                                 [[maybe_unused]] StagingBuffer staging) {
  const unsigned shift = uintptr_t(source) % sizeof(Vector);
#if defined(OXSHMEM_HAS_TMA)
  if (shift == 0 && tma::should_copy(staging, lanes, dest, source, count * sizeof(Vector))) {
    if (lanes.rank == 0) tma::copy(staging, dest, source, count * sizeof(Vector));
    return;
  }
#endif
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

// The widest of 1, 2, 4, 8 and 16 that divides `bits`.
OXSHMEM_DEVICE unsigned widest_unit(size_t bits) {
  const unsigned all = unsigned(bits) | unsigned(sizeof(Vector));
  return all & (0 - all);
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

// The `bytes` that are left over after a copy's last whole vector or word, in ever narrower words.
struct Tail {
  unsigned bytes;
  uint64_t eight;
  uint32_t four;
  uint16_t two;
  uint8_t one;

  OXSHMEM_DEVICE Tail(const char* end, unsigned bytes)
      : bytes(bytes),
        eight(bytes & 8 ? read_at<uint64_t>(end - bytes) : 0),
        four(bytes & 4 ? read_at<uint32_t>(end - bytes % 8) : 0),
        two(bytes & 2 ? read_at<uint16_t>(end - bytes % 4) : 0),
        one(bytes & 1 ? read_at<uint8_t>(end - 1) : 0) {}

  OXSHMEM_DEVICE void write(char* end) const {
    if (bytes & 8) write_at(end - bytes, eight);
    if (bytes & 4) write_at(end - bytes % 8, four);
    if (bytes & 2) write_at(end - bytes % 4, two);
    if (bytes & 1) write_at(end - 1, one);
  }
};

// Both sides, and the head's length, are aligned to a `Word`. The leader takes what is left over.
template <class Word, unsigned step>
OXSHMEM_DEVICE void copy_words(Lanes lanes, char* dest, const char* source, Edges edges) {
  const size_t end = edges.body + edges.bytes;
  const Tail tail(source + end, lanes.rank == 0 ? edges.bytes % sizeof(Word) : 0);
  const auto place = [=](unsigned i) { return edges.place(i * unsigned(sizeof(Word))); };
  pipeline<EDGE_DEPTH, step, false>(
      lanes, unsigned(edges.bytes / sizeof(Word)),
      [=](unsigned i) { return read_at<Word>(source + place(i)); },
      [=](unsigned i, Word value) { write_at(dest + place(i), value); });
  tail.write(dest + end);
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
OXSHMEM_DEVICE void copy_bytes(Lanes lanes, char* dest, const char* source, size_t bytes, StagingBuffer staging) {
  const unsigned zero = opaque_zero();
  dest += zero, source += zero;
  if (step > 1) lanes.rank += zero;
  constexpr unsigned wide = sizeof(Vector);
  const unsigned both = unsigned(uintptr_t(dest) | uintptr_t(source));
  const bool whole_vectors = (both | unsigned(bytes)) % wide == 0;
  // Around a body there would be up to three vectors of edges, so fewer than that go without one.
  if (!whole_vectors && (bytes <= EDGE_DEPTH * widest_unit(both | 8) * lanes.size || bytes < 3 * wide)) {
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
  copy_vectors<step>(lanes, dest + head, source + head, vectors, staging);
}

// A copy that is one batch with no loop: in the widest unit that both sides and the length allow, or
// else as vectors and a tail. Unless it is `deep`, a thread takes one unit, which compiles far sooner.
template <unsigned step, bool deep>
class ShortCopy {
 public:
  OXSHMEM_DEVICE ShortCopy(Lanes lanes, char* dest, const char* source, size_t bytes)
      : rank_(lanes.rank), threads_(lanes.size / step * step), dest_(dest), source_(source), bytes_(bytes) {}

  OXSHMEM_DEVICE bool run_if(bool may) const {
    if (__builtin_expect(!(int(may) & int(fits())), 0)) return false;
    // The copy's types are not the program's, and the compiler must not reorder on that ground.
    shim::compiler_barrier();
    run();
    shim::compiler_barrier();
    return true;
  }

 private:
  OXSHMEM_DEVICE bool fits() const {
    return bytes_ <= share(deep && sides() % sizeof(Vector) == 0 ? sizeof(Vector) : unit()) * threads_;
  }

  OXSHMEM_DEVICE void run() const {
    const unsigned width = unit(), bytes = unsigned(bytes_);
    const unsigned at = step == 1 ? opaque_zero() : first_byte(rank_, width);
    // Tests of bits, since a table of jumps is slower.
    if (__builtin_expect(width & 16, 1)) return batch<Vector>(at, bytes);
    if (deep && bytes > share(width) * threads_) return with_tail(bytes + opaque_zero());
    if (at >= bytes) return;
    if (width & 1) return batch<uint8_t>(at, bytes);
    if (width & 4) return batch<uint32_t>(at, bytes);
    if (width & 8) return batch<uint64_t>(at, bytes);
    batch<uint16_t>(at, bytes);
  }

  // The bytes that one thread holds.
  static OXSHMEM_DEVICE constexpr unsigned share(size_t width) {
    return unsigned(!deep ? width : width < 8 ? 8 * width : 64);
  }

  static OXSHMEM_DEVICE unsigned first_byte(unsigned rank, unsigned width) {
    return rank / step * step * share(width) + rank % step * width;
  }

  OXSHMEM_DEVICE size_t sides() const { return uintptr_t(dest_) | uintptr_t(source_); }
  OXSHMEM_DEVICE unsigned unit() const { return widest_unit(sides() | bytes_); }

  template <class Unit>
  OXSHMEM_DEVICE void batch(unsigned at, unsigned end) const {
    char* const to = dest_ + at;
    const char* const from = source_ + at;
    run_batch<share(sizeof(Unit)) / sizeof(Unit), step * sizeof(Unit)>(
        size_t(0), at < end ? end - at : 0, [=](size_t i) { return read_at<Unit>(from + i); },
        [=](size_t i, Unit value) { write_at(to + i, value); });
  }

  OXSHMEM_DEVICE void with_tail(unsigned bytes) const {
    const unsigned rest = bytes % sizeof(Vector), at = first_byte(rank_ + opaque_zero(), sizeof(Vector));
    if (at >= bytes) return;
    const Tail tail(source_ + bytes, rank_ == 0 ? rest : 0);
    batch<Vector>(at, bytes - rest);
    tail.write(dest_ + bytes);
  }

  unsigned rank_, threads_;
  char* dest_;
  const char* source_;
  size_t bytes_;
};

// Makes the copy if it `may` and it is short, and says whether it has. A lone wave spends tens of
// nanoseconds on each branch, so `may` lets the caller's own tests share this one.
template <bool deep>
OXSHMEM_DEVICE bool copy_if_short(bool may, Scope scope, void* dest, const void* source, size_t bytes) {
  char* const to = static_cast<char*>(dest);
  const char* const from = static_cast<const char*>(source);
  return scope == Scope::Thread ? ShortCopy<1, deep>(lanes(scope), to, from, bytes).run_if(may)
                                : ShortCopy<32, deep>(lanes(scope), to, from, bytes).run_if(may);
}

// It takes any length, but is slow to start.
OXSHMEM_DEVICE void copy_long(Scope scope, void* dest, const void* source, size_t bytes, StagingBuffer staging) {
  char* const to = static_cast<char*>(dest);
  const char* const from = static_cast<const char*>(source);
  shim::compiler_barrier();
#if defined(OXSHMEM_CPU)
  // Lanes are time-sliced on one core, where their strides would evict each other's cache lines.
  if (bytes > 256 * 1024) {
    if (is_leader(scope)) __builtin_memmove(to, from, bytes);
    return shim::compiler_barrier();
  }
#endif
  if (scope == Scope::Thread) {
    copy_bytes<1>(lanes(scope), to, from, bytes, staging);
  } else {
    copy_bytes<32>(lanes(scope), to, from, bytes, staging);
  }
  shim::compiler_barrier();
}

// What a caller knows of a copy.
struct Hints {
  bool is_long = false;  // `copy_if_short` has declined it.
  StagingBuffer staging = {};
};

// Does this thread's part of a copy between ranges that lie apart. It does not wait for the group.
OXSHMEM_DEVICE void copy(Scope scope, void* dest, const void* source, size_t bytes, Hints hints = {}) {
  if (hints.is_long || !copy_if_short<false>(true, scope, dest, source, bytes)) {
    copy_long(scope, dest, source, bytes, hints.staging);
  }
}

}  // namespace oxshmem::device
