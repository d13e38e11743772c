// OpenMP's order, whichever runtime has it.
//
// An explicit task counts as a thread of its own, since any thread might have run it.
#pragma once

#include "probe.hpp"

namespace oxshmem::probe {

// A parallel region has 2^32 keys, which are forgotten when it ends.
struct Region {
  uint64_t keys;
  uint32_t keys_given;

  static constexpr uint64_t START = 0, BARRIERS = 1, ORDERED = 3, COPY = 4, FIRST_FREE = 5;

  void open() {
    keys = fresh_keys(), keys_given = 0;
    release(keys + START);
  }

  void close() const {
    acquire(keys + BARRIERS);
    acquire(keys + BARRIERS + 1);
    emit(Tag::Forget, keys, uint64_t(1) << 32);
  }

  uint64_t fresh_key() { return keys + FIRST_FREE + __atomic_fetch_add(&keys_given, 1, __ATOMIC_RELAXED) % (1 << 30); }
};

struct Dependence {
  uintptr_t address;
  bool writes;
};

struct Task {
  Region* region;
  uint64_t keys;      // The region's, which may be gone when a runtime's last callback comes.
  uint64_t barrier;   // Barriers use two keys in turn, so that one's arrivals do not leak into the last.
  uint64_t children;  // Its children release here as they end.
  uint64_t parent;    // Its parent's `children`, or zero in an implicit task.
  uint64_t group;     // The innermost task group's key, or zero.

  static Task implicit(Region& region) {
    acquire(region.keys + Region::START);
    return {&region, region.keys, region.keys + Region::BARRIERS, region.fresh_key(), 0, 0};
  }

  Task child() const { return {region, keys, barrier, region->fresh_key(), children, group}; }

  void arrive() const { release(barrier); }

  void depart() {
    acquire(barrier);
    barrier = keys + Region::BARRIERS + (barrier == keys + Region::BARRIERS);
  }

  // Siblings that write a place release at the even key, and those that read it at the odd one.
  uint64_t key_of(Dependence it) const { return keys + (1u << 31 | uint32_t(mix(parent, it.address) << 1)); }

  void await(const Dependence* all, size_t count) const {
    for (const Dependence* it = all; it < all + count; ++it) {
      acquire(key_of(*it));
      if (it->writes) acquire(key_of(*it) + 1);
    }
  }

  void complete(const Dependence* all, size_t count) const {
    for (const Dependence* it = all; it < all + count; ++it) release(key_of(*it) + !it->writes);
    release(parent);
    release(barrier);
    if (group) release(group);
    emit(Tag::Forget, children, 1);
  }
};

// The keys of the task groups that a task has open.
struct Groups {
  static constexpr unsigned MOST = 16;
  uint64_t outer[MOST];
  unsigned depth;

  // Groups past the most that nest share a key, which only orders more.
  void open(Task& task) {
    if (depth < MOST) outer[depth] = task.group, task.group = task.region->fresh_key();
    ++depth;
  }

  void close(Task& task) {
    acquire(task.group);
    if (--depth < MOST) task.group = outer[depth];
  }
};

}  // namespace oxshmem::probe
