// Collectives, on teams and on active sets. Each gives 0, or 1 for the invalid team.
#pragma once

#include <string.h>

#include <type_traits>

#include "state.hpp"

namespace oxshmem::standard {

// All PEs are the world's team, whose mailboxes are quicker, unless threads may be in two
// collectives at once.
inline const void* active_set(const char* call, int start, int log_stride, int size, long* words) {
  const bool is_world = start == 0 && log_stride == 0 && size == job.world.size;
  if (is_world && job.thread_level < SHMEM_THREAD_MULTIPLE) return SHMEM_TEAM_WORLD;
  return oxshmem_active_set(call, start, log_stride, size, in_heap(words));
}

template <class T>
int broadcast(const char* call, const void* team, T* dest, const T* source, size_t bytes, int root) {
  oxshmem_broadcast(call, team, in_heap(dest), in_heap(source), bytes, ElementOf<T>::value, root);
  return !team;
}

inline void broadcast_to_others(const char* call, const void* team, void* dest, const void* source,
                                size_t bytes, int root) {
  oxshmem_broadcast_to_others(call, team, in_heap(dest), in_heap(source), bytes, root);
}

// `collective` is the library's collect, all-gather or all-to-all.
template <auto collective, class T>
int send_blocks(const char* call, const void* team, T* dest, const T* source, size_t bytes) {
  collective(call, team, in_heap(dest), in_heap(source), bytes, ElementOf<T>::value);
  return !team;
}

template <class T>
int all_to_all_strided(const char* call, const void* team, T* dest, const T* source,
                       ptrdiff_t dest_stride, ptrdiff_t source_stride, size_t count, size_t element) {
  if (dest_stride == 1 && source_stride == 1) {
    return send_blocks<oxshmem_all_to_all>(call, team, dest, source, times(count, element));
  }
  oxshmem_all_to_all_strided(call, team, in_heap(dest), in_heap(source), dest_stride, source_stride, count, element);
  return !team;
}

// For scans, and for the types that Rust lacks. Integers come here only in sums, which wrap.
template <class T, ReduceOp op>
void fold(void* into, const void* from, size_t bytes) {
  for (size_t at = 0; at < bytes; at += sizeof(T)) {
    T a, b;
    memcpy(&a, static_cast<char*>(into) + at, sizeof a);
    memcpy(&b, static_cast<const char*>(from) + at, sizeof b);
    if constexpr (std::is_integral_v<T>) {
      a = T(uint64_t(a) + uint64_t(b));
    } else if constexpr (op == ReduceOp::Sum) {
      a += b;
    } else if constexpr (op == ReduceOp::Prod) {
      a *= b;
    } else {
      // The first NaN stands.
      a = a != a || (op == ReduceOp::Max ? b <= a : b >= a) ? a : b;
    }
    memcpy(static_cast<char*>(into) + at, &a, sizeof a);
  }
}

template <ReduceOp op, Ranks ranks, class T>
int reduce(const char* call, const void* team, T* dest, const T* source, size_t count) {
  if constexpr (ranks == Ranks::All && std::is_arithmetic_v<T> && sizeof(T) <= 8) {
    oxshmem_reduce(call, team, in_heap(dest), in_heap(source), count, KindOf<T>::value, op, false);
  } else {
    constexpr uint8_t type = sizeof(T) | (std::is_integral_v<T> ? 0 : 64);
    constexpr bool is_complex = !std::is_arithmetic_v<T>;
    oxshmem_fold(call, team, in_heap(dest), in_heap(source), times(count, sizeof(T)), fold<T, op>,
                 type + is_complex, op, ranks);
  }
  return !team;
}

}  // namespace oxshmem::standard
