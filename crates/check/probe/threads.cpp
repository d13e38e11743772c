// Interceptors for the synchronisation of POSIX threads, and the reuse of their memory.
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

#include "probe.hpp"

using namespace oxshmem::probe;

namespace {

struct Start {
  void* (*body)(void*);
  void* argument;
  uint64_t key;
};

uint64_t end_key(pthread_t thread) { return uint64_t(7) << 61 | thread; }

// It runs however the thread ends, and before the probe frees the thread's state.
struct ExitGuard {
  ~ExitGuard() {
    release(end_key(pthread_self()));
    emit(Tag::End);
  }
};

void* begin(void* given) {
  const Start start = *static_cast<Start*>(given);
  if (Thread* const thread = recording_thread()) {
    emit(Tag::Begin, start.key);
    emit(Tag::Forget, thread->stack_bottom, thread->stack_top - thread->stack_bottom);
  }
  free(given);
  const ExitGuard guard;
  return start.body(start.argument);
}

void before_release(const volatile void* object, uintptr_t caller) {
  if (!is_in_a_runtime(caller)) release(object);
}

int after_acquire(int status, const volatile void* object, uintptr_t caller) {
  if ((status == 0 || status == EOWNERDEAD) && !is_in_a_runtime(caller)) acquire(object);
  return status;
}

// Looking for the allocator's own functions may free, which then does nothing.
LOCAL bool is_looking;

template <class Function>
Function* next_allocator(Function** known, const char* name) {
  if (!__atomic_load_n(known, __ATOMIC_RELAXED) && !is_looking) {
    is_looking = true;
    __atomic_store_n(known, reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name)), __ATOMIC_RELAXED);
    is_looking = false;
  }
  return __atomic_load_n(known, __ATOMIC_RELAXED);
}

// A thread that has emitted nothing has nothing to do with the block.
void emit_free(void* block, uintptr_t caller) {
  if (!block || !current->stack_top) return;
  const int status = errno;
  if (Thread* const thread = recording_thread()) emit_at(*thread, Tag::Free, caller, block, malloc_usable_size(block));
  errno = status;
}

}  // namespace

EXPORT void free(void* block) noexcept {
  static void (*next)(void*);
  emit_free(block, CALLER);
  if (next_allocator(&next, "free")) next(block);
}

EXPORT void* realloc(void* block, size_t size) noexcept {
  static void* (*next)(void*, size_t);
  emit_free(block, CALLER);
  return next_allocator(&next, "realloc")(block, size);
}

EXPORT int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*body)(void*),
                          void* argument) noexcept {
  const auto create = NEXT(pthread_create);
  // One that starts before the job may be joined within it.
  if (is_joined && !recording_thread()) return create(thread, attributes, body, argument);
  Start* const start = static_cast<Start*>(malloc(sizeof(Start)));
  if (!start) return EAGAIN;
  *start = {body, argument, fresh_keys()};
  release(start->key);
  const int status = create(thread, attributes, begin, start);
  if (status != 0) free(start);
  return status;
}

// A function that returns 0 once it has acquired `OBJECT`, and one that releases it.
#define ACQUIRES(NAME, OBJECT, PARAMETERS, ARGUMENTS, ...)                    \
  EXPORT int NAME PARAMETERS __VA_ARGS__ {                                    \
    const int status = NEXT(NAME) ARGUMENTS;                                  \
    return after_acquire(status, (const volatile void*)(OBJECT), CALLER);     \
  }
#define RELEASES(NAME, TYPE)                 \
  EXPORT int NAME(TYPE* it) noexcept {       \
    before_release(it, CALLER);              \
    return NEXT(NAME)(it);                   \
  }
#define TAKES(NAME, TYPE, ...) ACQUIRES(NAME, it, (TYPE * it), (it), __VA_ARGS__)
#define TAKES_BY(NAME, TYPE, ...) ACQUIRES(NAME, it, (TYPE * it, const timespec* time), (it, time), __VA_ARGS__)
#define TAKES_BY_CLOCK(NAME, TYPE, ...) \
  ACQUIRES(NAME, it, (TYPE * it, clockid_t clock, const timespec* time), (it, clock, time), __VA_ARGS__)

#pragma GCC diagnostic ignored "-Wignored-attributes"
ACQUIRES(pthread_join, end_key(it), (pthread_t it, void** result), (it, result), )
ACQUIRES(pthread_tryjoin_np, end_key(it), (pthread_t it, void** result), (it, result), noexcept)
ACQUIRES(pthread_timedjoin_np, end_key(it), (pthread_t it, void** result, const timespec* time), (it, result, time), )
TAKES(pthread_mutex_lock, pthread_mutex_t, noexcept)
TAKES(pthread_mutex_trylock, pthread_mutex_t, noexcept)
TAKES_BY(pthread_mutex_timedlock, pthread_mutex_t, noexcept)
TAKES_BY_CLOCK(pthread_mutex_clocklock, pthread_mutex_t, noexcept)
RELEASES(pthread_mutex_unlock, pthread_mutex_t)
TAKES(pthread_rwlock_rdlock, pthread_rwlock_t, noexcept)
TAKES(pthread_rwlock_wrlock, pthread_rwlock_t, noexcept)
TAKES(pthread_rwlock_tryrdlock, pthread_rwlock_t, noexcept)
TAKES(pthread_rwlock_trywrlock, pthread_rwlock_t, noexcept)
TAKES_BY(pthread_rwlock_timedrdlock, pthread_rwlock_t, noexcept)
TAKES_BY(pthread_rwlock_timedwrlock, pthread_rwlock_t, noexcept)
RELEASES(pthread_rwlock_unlock, pthread_rwlock_t)
TAKES(pthread_spin_lock, pthread_spinlock_t, noexcept)
TAKES(pthread_spin_trylock, pthread_spinlock_t, noexcept)
RELEASES(pthread_spin_unlock, pthread_spinlock_t)
TAKES(sem_wait, sem_t, )
TAKES(sem_trywait, sem_t, noexcept)
TAKES_BY(sem_timedwait, sem_t, )
TAKES_BY_CLOCK(sem_clockwait, sem_t, )
RELEASES(sem_post, sem_t)

// The mutex is held again however the wait ends. A C library may have two versions of these, of
// which `dlsym` can give the older.
#define WAITS(NAME, PARAMETERS, ARGUMENTS)                                        \
  EXPORT int NAME PARAMETERS {                                                    \
    static void* const newer = dlvsym(RTLD_NEXT, #NAME, "GLIBC_2.3.2");           \
    const auto wait = newer ? reinterpret_cast<decltype(&NAME)>(newer) : NEXT(NAME); \
    before_release(mutex, CALLER);                                                \
    const int status = wait ARGUMENTS;                                            \
    after_acquire(0, mutex, CALLER);                                              \
    return status;                                                                \
  }
WAITS(pthread_cond_wait, (pthread_cond_t * it, pthread_mutex_t* mutex), (it, mutex))
WAITS(pthread_cond_timedwait, (pthread_cond_t * it, pthread_mutex_t* mutex, const timespec* time), (it, mutex, time))
WAITS(pthread_cond_clockwait, (pthread_cond_t * it, pthread_mutex_t* mutex, clockid_t clock, const timespec* time),
      (it, mutex, clock, time))

// The second wait keeps a quick thread's next arrival from what a slow one acquires. All threads
// must agree on making it, so it does not depend on the job.
EXPORT int pthread_barrier_wait(pthread_barrier_t* barrier) noexcept {
  release(barrier);
  NEXT(pthread_barrier_wait)(barrier);
  acquire(barrier);
  return NEXT(pthread_barrier_wait)(barrier);
}
