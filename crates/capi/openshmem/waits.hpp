// Waits and tests.
#pragma once

#include "state.hpp"

namespace oxshmem::standard {

// Passes on whether a test succeeded. A program that repeats one must not keep its peer off the core.
inline bool polled(const char* call, bool succeeded) {
  if (!succeeded) oxshmem_pause(call);
  return succeeded;
}

template <class T>
T wait_until(const char* call, T* word, int compare, T wanted) {
  return from_word<T>(oxshmem_wait_until(call, in_heap(word), KindOf<T>::value, compare, to_word(wanted)));
}

template <class T>
WatchedWords watched(T* words, size_t count, size_t* indices, const int* skip, int compare, T wanted) {
  WatchedWords all{};
  all.words = in_heap(words), all.count = count, all.skip = skip, all.indices = indices;
  all.compare = compare, all.kind = KindOf<T>::value, all.value = to_word(wanted);
  return all;
}

template <class T>
WatchedWords watched(T* words, size_t count, size_t* indices, const int* skip, int compare, const T* wanted) {
  WatchedWords all = watched(words, count, indices, skip, compare, T{});
  all.values = wanted;
  return all;
}

template <class... Arguments>
size_t watch(const char* call, Quorum quorum, bool waits, Arguments... arguments) {
  const size_t result = oxshmem_watch_words(call, watched(arguments...), quorum, waits);
  polled(call, waits || result != 0);
  return result;
}

// Repeated calls must in the end name every word that holds, so the search starts at random.
__attribute__((noinline)) inline size_t any_of(const char* call, bool waits, WatchedWords words) {
  static thread_local uint64_t random;
  const size_t first = oxshmem_watch_words(call, words, Quorum::Any, waits);
  if (!polled(call, first != SIZE_MAX)) return first;
  random = random * 6364136223846793005 + 1442695040888963407;
  const size_t start = (random >> 32) % words.count, skipped = start * width_of(words.kind);
  if (start <= first) return first;
  words.count -= start;
  words.words = static_cast<const char*>(words.words) + skipped;
  if (words.skip) words.skip += start;
  if (words.values) words.values = static_cast<const char*>(words.values) + skipped;
  const size_t later = oxshmem_watch_words(call, words, Quorum::Any, false);
  return later == SIZE_MAX ? first : start + later;
}

template <class T, class Wanted>
size_t watch_any(const char* call, bool waits, T* words, size_t count, const int* skip, int compare, Wanted wanted) {
  return any_of(call, waits, watched(words, count, nullptr, skip, compare, wanted));
}

}  // namespace oxshmem::standard
