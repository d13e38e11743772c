// What the standard's front keeps beside the library's own state.
#pragma once

#include <pthread.h>
#include <shmem.h>

#include <oxshmem/host.hpp>
#include <oxshmem/number.hpp>

// The front is one large unit, in which a compiler stops inlining before it reaches most calls.
#define IN_CALLER __attribute__((always_inline)) inline

// A context that the program has made. The live ones form a list.
struct oxshmem_context {
  oxshmem::ContextHandle handle;
  shmem_team_t team;
  oxshmem_context* next;
};

namespace oxshmem::standard {

struct Job {
  Statics statics;
  TeamShape world;  // Its size is zero before the first start. It outlasts the job.
  int starts;
  pid_t process;  // A forked child has another.
  int thread_level;
  oxshmem_context* contexts;
  pthread_mutex_t contexts_lock;
};

static Job job{{}, {}, 0, 0, SHMEM_THREAD_SINGLE, nullptr, PTHREAD_MUTEX_INITIALIZER};

// The heap's address of a global or static variable. Any other address stays as it is.
template <class T>
IN_CALLER T* in_heap(T* address) {
  // With no branch, neither kind of address pays for a jump.
  const uintptr_t if_static = -uintptr_t(uintptr_t(address) - job.statics.start < job.statics.bytes);
  const uintptr_t distance = uintptr_t(job.statics.in_heap) - job.statics.start;
  return reinterpret_cast<T*>(uintptr_t(address) + (distance & if_static));
}

IN_CALLER ContextHandle handle_of(shmem_ctx_t context) {
  if (context == SHMEM_CTX_DEFAULT) return {DEFAULT_CONTEXT, 0, 1, ~0u};
  return context ? context->handle : ContextHandle{INVALID_CONTEXT, 0, 1, 0};
}

// Before the first start, the library refuses the call.
inline TeamShape world(const char* call) {
  return job.world.size > 0 ? job.world : oxshmem_shape_of(call, SHMEM_TEAM_WORLD);
}

// Fills in a result that the program may not have asked for.
template <class T>
void store(T* at, T value) {
  if (at) *at = value;
}

}  // namespace oxshmem::standard
