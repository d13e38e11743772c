// The parts that copies are made of. A thread works in batches: it issues several loads, and then
// their stores.
#pragma once

#include <oxshmem/device/group.hpp>
#include <oxshmem/device/shim.hpp>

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

template <class Word>
OXSHMEM_DEVICE Word read_at(const char* at) {
  return shim::read(reinterpret_cast<const Word*>(at));
}

template <class Word>
OXSHMEM_DEVICE void write_at(char* at, Word value) {
  shim::write(reinterpret_cast<Word*>(at), value);
}

// The low bits of both sides of a copy, which say how it is aligned.
OXSHMEM_DEVICE unsigned sides_of(const void* dest, const void* source) {
  return unsigned(uintptr_t(dest) | uintptr_t(source));
}

// The widest of 1, 2, 4, 8 and 16 that divides `bits`.
OXSHMEM_DEVICE unsigned widest_unit(unsigned bits) {
  const unsigned all = bits | unsigned(sizeof(Vector));
  return all & (0 - all);
}

// Calls `run` with a word of `width` bytes, which is at most 8. A table of jumps would be slower.
// `run` is a functor, since NVRTC takes a generic lambda for host code.
template <class Run>
OXSHMEM_DEVICE void with_word(unsigned width, Run run) {
  if (width & 12) {
    width & 8 ? run(uint64_t()) : run(uint32_t());
  } else {
    width & 1 ? run(uint8_t()) : run(uint16_t());
  }
}

// The bytes that are left after the last whole word or vector, as one word for each bit of their
// count. Neither step has a branch.
struct Rest {
  uint64_t eight;
  uint32_t four;
  uint16_t two;
  uint8_t one;

  static OXSHMEM_DEVICE Rest load(const char* source, unsigned bytes) {
    return {bytes & 8 ? read_at<uint64_t>(source) : 0, bytes & 4 ? read_at<uint32_t>(source + (bytes & 8)) : 0,
            bytes & 2 ? read_at<uint16_t>(source + (bytes & 12)) : uint16_t(0),
            bytes & 1 ? read_at<uint8_t>(source + (bytes & 14)) : uint8_t(0)};
  }

  OXSHMEM_DEVICE void store(char* dest, unsigned bytes) const {
    if (bytes & 8) write_at(dest, eight);
    if (bytes & 4) write_at(dest + (bytes & 8), four);
    if (bytes & 2) write_at(dest + (bytes & 12), two);
    if (bytes & 1) write_at(dest + (bytes & 14), one);
  }
};

OXSHMEM_DEVICE void copy_rest(char* dest, const char* source, unsigned bytes) {
  Rest::load(source, bytes).store(dest, bytes);
}

// A mover loads and stores units of `width` bytes, `depth` of them in a batch. This one moves them as
// they are.
template <class Unit, unsigned its_depth>
struct Aligned {
  static constexpr unsigned width = sizeof(Unit), depth = its_depth;

  OXSHMEM_DEVICE Unit load(const char* at) const { return read_at<Unit>(at); }
  OXSHMEM_DEVICE void store(char* at, Unit unit) const { write_at(at, unit); }
};

// A thread's place in a copy. Each `step` threads take a run of neighbouring units together, so the
// units of one thread's batch lie a constant apart and share an address register. `Size` is signed.
template <unsigned step, class Size>
class Cursor {
 public:
  // Where the thread of `rank` begins.
  static OXSHMEM_DEVICE unsigned offset(unsigned rank, unsigned width, unsigned depth) {
    return (rank / step * step * depth + rank % step) * width;
  }

  OXSHMEM_DEVICE Cursor(unsigned rank, unsigned offset, char* dest, const char* source, size_t bytes)
      : to_(dest + offset), from_(source + offset), left_(Size(bytes) - Size(offset)), lane_(rank % step) {}

  // Moves all of the thread's units back `by` bytes. If that puts its first before the range, it takes
  // the one that is `wrap` bytes on, which the move has left out at the end.
  OXSHMEM_DEVICE void rotate(unsigned by, unsigned wrap) { to_ -= by, from_ -= by, wrap_ = wrap; }

  OXSHMEM_DEVICE bool has_work() const { return left_ > 0; }

  template <class Mover>
  OXSHMEM_DEVICE void run_batch(Mover mover) const {
    run_batch(mover, int(left_));
  }

  // Runs the batches that are full for all `step` threads, which need no predicates.
  template <class Mover>
  OXSHMEM_DEVICE void run_full_batches(Mover mover, unsigned threads) {
    constexpr unsigned full = step * Mover::depth * Mover::width;
    OXSHMEM_UNROLL(1)
    for (; left_ >= Size(full - lane_ * Mover::width); advance<Mover>(threads)) run_batch(mover, full);
  }

  // Less than 2 GiB is left.
  template <class Mover>
  OXSHMEM_DEVICE void finish(Mover mover, unsigned threads) {
    OXSHMEM_UNROLL(1)
    do {
      run_batch(mover);
      advance<Mover>(threads);
    } while (left_ > 0);
  }

 private:
  template <class Mover>
  OXSHMEM_DEVICE void run_batch(Mover mover, int left) const {
    constexpr int depth = Mover::depth, apart = step * Mover::width;
    decltype(mover.load(from_)) held[depth] = {};
    OXSHMEM_UNROLL(8)
    for (int k = 0; k < depth; ++k) {
      if (k * apart < left) held[k] = mover.load(from_ + (k == 0 ? wrap_ : k * apart));
    }
    OXSHMEM_UNROLL(8)
    for (int k = 0; k < depth; ++k) {
      if (k * apart < left) mover.store(to_ + (k == 0 ? wrap_ : k * apart), held[k]);
    }
  }

  // Takes the place of the rank that is `threads` higher, which need not be a multiple of `step`.
  template <class Mover>
  OXSHMEM_DEVICE void advance(unsigned threads) {
    const unsigned next = lane_ + threads;
    const unsigned bytes = offset(next, Mover::width, Mover::depth) - lane_ * Mover::width;
    to_ += bytes, from_ += bytes, left_ -= Size(bytes), lane_ = next % step, wrap_ = 0;
  }

  char* to_;
  const char* from_;
  Size left_;
  unsigned lane_, wrap_ = 0;
};

}  // namespace oxshmem::device
