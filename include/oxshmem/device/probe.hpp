// What a kernel's calls tell `oxshmem check`. On a GPU it compiles to nothing.
#pragma once

#include <oxshmem/device/state.hpp>

#if defined(OXSHMEM_CPU)
#include <oxshmem/cpu/tags.hpp>

namespace oxshmem::probe {

inline bool is_on() { return __builtin_expect(device::state().ring.probe != nullptr, 0); }

template <class... Word>
__attribute__((noinline, cold)) void tell_now(Tag tag, Word... word) {
  const uint64_t words[] = {word..., 0};
  device::state().ring.probe(uint32_t(tag), words, sizeof...(word));
}

template <class... Word>
inline void tell(Tag tag, Word... word) {
  if (is_on()) tell_now(tag, uint64_t(word)...);
}

template <Tag first, Tag last>
struct Between {
  Between() { tell(first); }
  ~Between() { tell(last); }
};

// A group's collective in progress, which its leader reports. One within another is a part of that.
struct Collective {
  Scope scope;

  Collective(Scope group, size_t slot, TeamShape team, Signature call, uint32_t completes = INVALID_CONTEXT)
      : scope(group) {
    if (!is_on()) return;
    device::group_sync(scope);
    if (device::is_leader(scope)) {
      tell(Tag::Collective, 2 * slot + 1, team.start, team.stride, team.size, call.kind, call.bytes, call.detail, completes);
    } else {
      tell(Tag::Hide);
    }
  }

  void moves(const void* dest, size_t written, const void* source, size_t read) const {
    if (!is_on() || !device::is_leader(scope)) return;
    tell(Tag::Uses, source, read, false);
    tell(Tag::Uses, dest, written, true);
  }

  ~Collective() {
    if (!is_on()) return;
    tell(device::is_leader(scope) ? Tag::CollectiveEnd : Tag::Show);
    device::group_sync(scope);
  }
};

}  // namespace oxshmem::probe

#define OXSHMEM_IS_PROBED() ::oxshmem::probe::is_on()
#define OXSHMEM_TELL(...) ::oxshmem::probe::tell(::oxshmem::probe::Tag::__VA_ARGS__)
// Tells one tag now, and the other at the end of the block.
#define OXSHMEM_BETWEEN(FIRST, LAST) \
  const ::oxshmem::probe::Between<::oxshmem::probe::Tag::FIRST, ::oxshmem::probe::Tag::LAST> between
// The rest of the block is a collective of `team`, which `scope` makes.
#define OXSHMEM_PROBE_COLLECTIVE(...)                                                             \
  const ::oxshmem::probe::Collective probed(scope, size_t(team.area - state().teams), team.shape, \
                                             __VA_ARGS__)
#define OXSHMEM_PROBE_BUFFERS(...) probed.moves(__VA_ARGS__)
#else
#define OXSHMEM_IS_PROBED() false
#define OXSHMEM_TELL(...) (void)0
#define OXSHMEM_BETWEEN(...)
#define OXSHMEM_PROBE_COLLECTIVE(...)
#define OXSHMEM_PROBE_BUFFERS(...)
#endif
