// Waits and tests on this PE's own words, in kernels.
#pragma once

#include <oxshmem/device/arithmetic.hpp>
#include <oxshmem/device/transport.hpp>

namespace oxshmem::device {

OXSHMEM_DEVICE Compare comparison(const char* call, int compare) {
  require(unsigned(compare) <= unsigned(Compare::Le), call, "there is no comparison", compare,
          ": give one of ROCSHMEM_CMP_EQ, NE, GT, GE, LT and LE");
  return Compare(compare);
}

// Gives the value that ended the wait.
OXSHMEM_DEVICE uint64_t await(const void* word, NumberKind kind, Compare compare, uint64_t wanted) {
  for (;; transport::pause()) {
    const uint64_t seen = transport::load(word, width_of(kind));
    if (!holds(kind, seen, compare, wanted)) continue;
    shim::progress();
    return seen;
  }
}

OXSHMEM_DEVICE uint64_t wait_until(const char* call, const void* word, NumberKind kind, int compare,
                                   uint64_t wanted) {
  tally(Scope::Thread, Activity::Wait);
  return await(word, kind, comparison(call, compare), wanted);
}

// Every thread of the group gets the one value that the leader read.
OXSHMEM_DEVICE uint64_t signal_fetch(Scope scope, const uint64_t* signal) {
  uint64_t value = 0;
  if (leads(scope)) {
    shim::may_be_polling(signal);
    value = transport::load(signal, 8);
  }
  return from_leader(scope, value);
}

// One look at the words. It gives what `watch_words` does, and says whether a wait is over.
OXSHMEM_DEVICE bool look(const WatchedWords& watch, Quorum quorum, Compare compare, size_t& result) {
  const size_t width = width_of(watch.kind);
  size_t included = 0, found = 0;
  for (size_t i = 0; i < watch.count; ++i) {
    if (watch.skip && watch.skip[i] != 0) continue;
    ++included;
    const uint64_t wanted =
        watch.values ? transport::read_word(static_cast<const char*>(watch.values) + i * width, width)
                     : watch.value;
    const uint64_t seen = transport::load(static_cast<const char*>(watch.words) + i * width, width);
    if (!holds(watch.kind, seen, compare, wanted)) continue;
    if (quorum == Quorum::Any) {
      result = i;
      return true;
    }
    if (quorum == Quorum::Some) watch.indices[found] = i;
    ++found;
  }
  result = quorum == Quorum::All ? found == included : quorum == Quorum::Some ? found : ~size_t(0);
  return found == included || (quorum == Quorum::Some && found > 0);
}

// Tests or waits on an array. For All it gives whether all hold; for Any, the index of one that
// does or SIZE_MAX; for Some, how many it has listed.
OXSHMEM_DEVICE size_t watch_words(const char* call, WatchedWords watch, Quorum quorum, bool wait) {
  const Compare compare = comparison(call, watch.compare);
  tally(Scope::Thread, Activity::Wait);
  size_t result = 1;
  if (wait && quorum == Quorum::All) {
    // Word by word, since each need only have held at some time.
    const size_t width = width_of(watch.kind);
    for (size_t left = watch.count; left > 0; --left) {
      watch.count = 1;
      while (!look(watch, quorum, compare, result)) transport::pause();
      watch.words = static_cast<const char*>(watch.words) + width;
      if (watch.values) watch.values = static_cast<const char*>(watch.values) + width;
      if (watch.skip) ++watch.skip;
    }
    shim::progress();
    return result;
  }
  while (!look(watch, quorum, compare, result)) {
    transport::pause();
    if (!wait) return result;
  }
  if (wait) shim::progress();
  return result;
}

}  // namespace oxshmem::device
