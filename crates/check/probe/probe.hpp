// The probe, which `oxshmem check` preloads into a program. It does nothing until the library joins
// a job, and from then on writes what the process does to the command's channel.
#pragma once

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

#include <oxshmem/cpu/tags.hpp>

#define EXPORT extern "C" __attribute__((visibility("default")))
#define CALLER uintptr_t(__builtin_return_address(0))
#define LOCAL __thread __attribute__((tls_model("initial-exec")))

// The function that one of the probe's interposes on.
#define NEXT_NAMED(TYPE, NAME)                         \
  ([](uintptr_t caller) {                              \
    static void* next;                                 \
    void* known = __atomic_load_n(&next, __ATOMIC_RELAXED); \
    if (!known) __atomic_store_n(&next, known = find_next(NAME, caller), __ATOMIC_RELAXED); \
    return reinterpret_cast<TYPE>(known);              \
  }(CALLER))
#define NEXT(FUNCTION) NEXT_NAMED(decltype(&FUNCTION), #FUNCTION)

namespace oxshmem::probe {

constexpr unsigned RUNS = 512, LANES = 1024, NO_LANE = LANES;
constexpr unsigned DEPTH = 64, BUCKETS = 16, WAYS = 32;

// The accesses that one instruction has made, a stride apart, and that have not been emitted.
struct alignas(64) Run {
  uintptr_t pc, next, stride, start, size;
  uint32_t repeats;
  bool writes;
};

// A stack that has been unwound, and where its return addresses lay below the stack's top.
struct Trace {
  uint64_t key, site;
  unsigned depth;
  uint32_t below[DEPTH];
  uintptr_t pcs[DEPTH];
};

struct Name {
  const char* text;
  size_t length;
};

struct Thread {
  Run runs[RUNS];
  uint16_t open_runs[RUNS];
  unsigned n_open_runs;
  uint32_t id;  // That of the task, while it runs one.
  uint32_t interpreter_id;  // Its own, while it runs an interpreted program.
  unsigned lane;
  unsigned muted, frozen;
  bool has_fenced, is_interpreting;
  uintptr_t stack_bottom, stack_top, lane_top;
  uint64_t given_site;
  Name name;
  uint32_t system_id;
  // How deep each lane, and last the thread itself, is in collectives and locks.
  uint8_t hidden[LANES + 1];
  unsigned traces_made[BUCKETS];
  Trace traces[BUCKETS][WAYS];
};

// A thread that has emitted nothing yet has a state with no runs, which is never written.
extern LOCAL Thread* current;
extern bool is_joined;
extern bool is_instrumented;
extern uint64_t seed;

Thread* make_thread();
uint32_t fresh_thread_id();
// The first of 2^32 keys that nothing else uses.
uint64_t fresh_keys();
void* find_next(const char* name, uintptr_t caller);

// The calling thread, if it is running the program's own code in a job.
inline Thread* recording_thread() {
  Thread* const thread = __atomic_load_n(&is_joined, __ATOMIC_ACQUIRE) ? make_thread() : nullptr;
  return thread && !thread->muted && !thread->hidden[thread->lane] ? thread : nullptr;
}

// Locks the channel for this thread, so that an operation and its record are one atomic step.
void freeze(Thread&);
void unfreeze(Thread&);
void write(Thread&, Tag, uint64_t site, const uint64_t* words, size_t count);
void write_text(Thread&, const void* text, size_t length);
void close_runs(Thread&);

uint64_t site_of_the_call(Thread&, Tag);
uint64_t site_in_source(Thread&, uint64_t line, const char* file, size_t length);
void emit_new_modules(Thread&);
void emit_image(Thread&, const char* path, size_t path_length, const void* image, size_t length);
void forget_thread_locals(Thread&);
bool is_in_a_runtime(uintptr_t pc);

template <class... Word>
void emit_at(Thread& thread, Tag tag, uint64_t site, Word... word) {
  const uint64_t words[] = {uint64_t(word)..., 0};
  close_runs(thread);
  write(thread, tag, site, words, sizeof...(word));
}

template <class... Word>
void emit(Tag tag, Word... word) {
  if (Thread* const thread = recording_thread()) emit_at(*thread, tag, 0, word...);
}

template <class Key>
void release(Key key) {
  emit(Tag::Release, key);
}

template <class Key>
void acquire(Key key) {
  emit(Tag::Acquire, key);
}

// Gives the calling thread the id `id`, and returns its old one. Frames below `frame` are dead.
uint32_t switch_thread_id(uint32_t id, const void* frame);

inline uint64_t mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
}

}  // namespace oxshmem::probe
