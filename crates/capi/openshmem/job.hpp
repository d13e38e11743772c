// Starting and ending, and symmetric memory.
#pragma once

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "teams.hpp"

namespace oxshmem::standard {

// Every level works. The one that is given is remembered, since below MULTIPLE there is a shortcut.
inline void init(const char* call, int requested) {
  if (job.starts++ == 0) {
    job.statics = oxshmem_init_with_statics(call);
    job.world = oxshmem_shape_of(call, SHMEM_TEAM_WORLD);
    job.process = getpid();
    job.thread_level = SHMEM_THREAD_SINGLE;
  }
  if (requested > SHMEM_THREAD_MULTIPLE) requested = SHMEM_THREAD_MULTIPLE;
  if (requested > job.thread_level) job.thread_level = requested;
}

inline void finalize(const char* call) {
  if (job.starts == 0 || job.process != getpid()) return;
  if (--job.starts > 0) return oxshmem_sync(call, SHMEM_TEAM_WORLD, DEFAULT_CONTEXT);
  destroy_contexts(call, [](shmem_ctx_t) { return true; });
  oxshmem_finalize(call);
  job.statics = {};
}

// A PE that exits with a failure does not wait for the others: it ends them.
inline void init_until_exit(const char* call) {
  if (job.starts > 0) return;
  init(call, SHMEM_THREAD_SERIALIZED);
  const auto at_exit = [](int status, void*) {
    if (status == 0) finalize("exit");
  };
  on_exit(at_exit, nullptr);
}

inline void* allocate(const char* call, size_t bytes, size_t align = sizeof(void*), bool zeroed = false) {
  // The standard asks for a pointer's alignment or more, and programs ask for less.
  if (align == 1 || align == 2 || align == 4) align = sizeof(void*);
  return bytes == 0 ? nullptr : oxshmem_allocate(call, bytes, align, zeroed);
}

inline void release(const char* call, void* block) {
  if (block) oxshmem_free(call, block);
}

inline void* reallocate(const char* call, void* block, size_t bytes) {
  if (!block) return allocate(call, bytes);
  if (bytes > 0) return oxshmem_reallocate(call, block, bytes);
  release(call, block);
  return nullptr;
}

inline void* pointer(const void* address, int pe) {
  void* const there = oxshmem_peer_pointer(in_heap(address), pe);
  if (pe != job.world.rank || job.starts == 0) return there;
  // A variable has two addresses on its own PE, and the program expects the one that it knows.
  return oxshmem_is_symmetric("shmem_ptr", in_heap(address)) ? const_cast<void*>(address) : nullptr;
}

}  // namespace oxshmem::standard
