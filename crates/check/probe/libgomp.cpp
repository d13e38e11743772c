// GCC's OpenMP runtime, which has no interface for tools: these functions interpose on its own.
//
// Left alone, the first thread to come might run all sections, singles and dynamic chunks, and its
// own order would hide their races. So they are assigned round-robin, from a thread that the seed picks.
#include <string.h>

#include "openmp.hpp"

using namespace oxshmem::probe;

#define GOMP(NAME, TYPE) NEXT_NAMED(TYPE, "GOMP_" #NAME)

namespace {

using Body = void (*)(void*);
using Copy = void (*)(void*, void*);

// What a thread is doing in a parallel region.
struct Frame {
  Task task;
  Groups groups;
  unsigned rank, size;
  unsigned singles, section, sections;
  bool assigns_sections, is_final;
};

LOCAL Frame* frame;

struct Team {
  void* reductions;  // The runtime reads this from the head of a region's data.
  Body body;
  void* data;
  unsigned sections;
  uint64_t seed;
  Region region;
};

LOCAL uint64_t team_seed;

void run_member(void* given) {
  Team& team = *static_cast<Team*>(given);
  const uintptr_t program = uintptr_t(team.body);
  static const auto rank = reinterpret_cast<int (*)()>(find_next("omp_get_thread_num", program));
  static const auto size = reinterpret_cast<int (*)()>(find_next("omp_get_num_threads", program));
  Frame own{Task::implicit(team.region), {}, unsigned(rank()), unsigned(size()), 0, 0, team.sections, team.sections > 0, false};
  Frame* const outer = frame;
  const uint64_t outer_seed = team_seed;
  frame = &own, team_seed = team.seed;
  team.body(team.data);
  own.task.arrive();
  frame = outer, team_seed = outer_seed;
}

// Tasks that are left run within `start`, after their members' frames are gone.
template <class Start>
void in_region(Body body, void* data, unsigned sections, Start start) {
  Team team{nullptr, body, data, sections, seed, {}};
  team.region.open();
  start(team);
  team.region.close();
}

template <class Wait>
auto in_barrier(Wait wait) {
  struct DepartGuard {
    Frame* own;
    ~DepartGuard() {
      if (own) own->task.depart();
    }
  } guard{frame};
  if (frame) frame->task.arrive();
  return wait();
}

// With more sections than threads, odd seeds assign them in pairs, so that others share a thread.
unsigned next_section() {
  const unsigned together = frame->sections > frame->size ? 1 + team_seed % 2 : 1;
  while (++frame->section <= frame->sections) {
    if (((frame->section - 1) / together + team_seed / 2) % frame->size == frame->rank) return frame->section;
  }
  return 0;
}

bool ends_assigned_sections() { return frame && frame->assigns_sections && !(frame->assigns_sections = false); }

// The flags of a task, and the kind of a dependence object that only reads.
constexpr unsigned FINAL = 1 << 1, DEPEND = 1 << 3, IF = 1 << 10, NO_GROUP = 1 << 11, DETACH = 1 << 13;
constexpr uintptr_t DEPEND_IN = 1;

size_t count_of(void** depend) { return !depend ? 0 : uintptr_t(depend[0] ? depend[0] : depend[1]); }

void list(void** depend, Dependence* into) {
  const uintptr_t* const words = reinterpret_cast<uintptr_t*>(depend);
  for (size_t at = 0; at < count_of(depend); ++at) {
    if (words[0]) {
      into[at] = {words[2 + at], at < words[1]};
    } else if (at < words[2] + words[3] + words[4]) {
      into[at] = {words[5 + at], at < words[2] + words[3]};
    } else {
      const uintptr_t* const object = reinterpret_cast<uintptr_t*>(words[5 + at]);
      into[at] = {object[0], object[1] != DEPEND_IN};
    }
  }
}

// The head of a task's data. Its dependences follow, and then the program's own data.
struct TaskData {
  uintptr_t mirror[3];  // The runtime reads and writes these as if they began the program's data.
  size_t written;       // How many of them it writes.
  Body body;
  Copy copy;
  void* data;
  void** depend;
  size_t size, offset, n_dependences;
  bool is_deferred, is_final;
  Task task;
  uint64_t start;

  TaskData(Body its_body, void* its_data, Copy its_copy, size_t its_size, size_t align, unsigned flags,
         bool may_defer, void** its_depend, size_t its_written)
      : mirror{}, written(its_written), body(its_body), copy(its_copy), data(its_data), depend(its_depend),
        size(its_size), n_dependences(count_of(depend)), is_deferred(may_defer && !frame->is_final),
        is_final(frame->is_final || flags & FINAL) {
    offset = (sizeof(TaskData) + n_dependences * sizeof(Dependence) + align - 1) / align * align;
    if (data) memcpy(mirror, data, size < sizeof mirror ? size : sizeof mirror);
  }

  Dependence* dependences() { return reinterpret_cast<Dependence*>(this + 1); }
  char* own_data() { return reinterpret_cast<char*>(this) + offset; }
};

void copy_task(void* into, void* from) {
  TaskData& wrapped = *static_cast<TaskData*>(memcpy(into, from, sizeof(TaskData)));
  list(wrapped.depend, wrapped.dependences());
  if (wrapped.copy) {
    wrapped.copy(wrapped.own_data(), wrapped.data);
  } else if (wrapped.size > 0) {
    memcpy(wrapped.own_data(), wrapped.data, wrapped.size);
  }
  wrapped.task = frame->task.child(), wrapped.start = frame->task.region->fresh_key();
  if (wrapped.is_deferred) release(wrapped.start);
}

void run_task(void* given) {
  TaskData& wrapped = *static_cast<TaskData*>(given);
  memcpy(wrapped.own_data(), wrapped.mirror, wrapped.written * sizeof(uintptr_t));
  Frame own{wrapped.task, {}, 0, 1, 0, 0, 0, false, wrapped.is_final};
  Frame* const outer = frame;
  uint32_t thread = 0;
  if (wrapped.is_deferred) {
    thread = switch_thread_id(fresh_thread_id(), __builtin_frame_address(0));
    emit(Tag::Begin, wrapped.start);
  }
  own.task.await(wrapped.dependences(), wrapped.n_dependences);
  frame = &own;
  wrapped.body(wrapped.own_data());
  frame = outer;
  own.task.complete(wrapped.dependences(), wrapped.n_dependences);
  if (wrapped.is_deferred) {
    emit(Tag::Forget, wrapped.own_data(), wrapped.size);
    emit(Tag::End);
    switch_thread_id(thread, __builtin_frame_address(0));
  }
}

long at_least_a_word(long align) { return align < long(alignof(TaskData)) ? alignof(TaskData) : align; }

char unnamed_critical;

}  // namespace

EXPORT void GOMP_parallel(Body body, void* data, unsigned threads, unsigned flags) {
  const auto next = NEXT(GOMP_parallel);
  in_region(body, data, 0, [=](Team& team) { next(run_member, &team, threads, flags); });
}

EXPORT void GOMP_parallel_sections(Body body, void* data, unsigned threads, unsigned count, unsigned flags) {
  const auto next = NEXT(GOMP_parallel);
  in_region(body, data, count, [=](Team& team) { next(run_member, &team, threads, flags); });
}

EXPORT unsigned GOMP_parallel_reductions(Body body, void* data, unsigned threads, unsigned flags) {
  const auto next = NEXT(GOMP_parallel_reductions);
  unsigned size = 0;
  in_region(body, data, 0, [&](Team& team) {
    team.reductions = *static_cast<void**>(data);
    size = next(run_member, &team, threads, flags);
  });
  return size;
}

// A schedule that is dynamic becomes the static one with its chunk, which it might have been.
#define PARALLEL_LOOP(NAME, AS)                                                                            \
  EXPORT void GOMP_parallel_loop_##NAME(Body body, void* data, unsigned threads, long start, long end,     \
                                        long step, long chunk, unsigned flags) {                           \
    const auto next = GOMP(parallel_loop_##AS, decltype(&GOMP_parallel_loop_##NAME));                      \
    in_region(body, data, 0, [=](Team& team) { next(run_member, &team, threads, start, end, step, chunk, flags); }); \
  }
#define PARALLEL_RUNTIME_LOOP(NAME)                                                                    \
  EXPORT void GOMP_parallel_loop_##NAME(Body body, void* data, unsigned threads, long start, long end, \
                                        long step, unsigned flags) {                                   \
    const auto next = NEXT(GOMP_parallel_loop_##NAME);                                                 \
    in_region(body, data, 0, [=](Team& team) { next(run_member, &team, threads, start, end, step, flags); }); \
  }
#define DYNAMIC_LOOP(NAME, ORDERED)                                                                        \
  EXPORT bool GOMP_loop_##NAME##_start(long start, long end, long step, long chunk, long* from, long* to) { \
    return GOMP(loop_##ORDERED##static_start, decltype(&GOMP_loop_##NAME##_start))(start, end, step, chunk, from, to); \
  }                                                                                                        \
  EXPORT bool GOMP_loop_##NAME##_next(long* from, long* to) {                                              \
    return GOMP(loop_##ORDERED##runtime_next, bool (*)(long*, long*))(from, to);                           \
  }
PARALLEL_LOOP(static, static)
PARALLEL_LOOP(dynamic, static)
PARALLEL_LOOP(nonmonotonic_dynamic, static)
PARALLEL_LOOP(guided, guided)
PARALLEL_LOOP(nonmonotonic_guided, nonmonotonic_guided)
PARALLEL_RUNTIME_LOOP(runtime)
PARALLEL_RUNTIME_LOOP(nonmonotonic_runtime)
PARALLEL_RUNTIME_LOOP(maybe_nonmonotonic_runtime)
DYNAMIC_LOOP(dynamic, )
DYNAMIC_LOOP(nonmonotonic_dynamic, )
DYNAMIC_LOOP(ordered_dynamic, ordered_)

EXPORT void GOMP_barrier() { in_barrier(NEXT(GOMP_barrier)); }
EXPORT bool GOMP_barrier_cancel() { return in_barrier(NEXT(GOMP_barrier_cancel)); }
EXPORT void GOMP_loop_end() { in_barrier(NEXT(GOMP_loop_end)); }
EXPORT bool GOMP_loop_end_cancel() { return in_barrier(NEXT(GOMP_loop_end_cancel)); }

EXPORT unsigned GOMP_sections_start(unsigned count) {
  if (!frame) return NEXT(GOMP_sections_start)(count);
  frame->section = 0, frame->sections = count, frame->assigns_sections = true;
  return next_section();
}

EXPORT unsigned GOMP_sections_next() {
  return frame && frame->assigns_sections ? next_section() : NEXT(GOMP_sections_next)();
}

EXPORT void GOMP_sections_end() { in_barrier(ends_assigned_sections() ? NEXT(GOMP_barrier) : NEXT(GOMP_sections_end)); }

EXPORT bool GOMP_sections_end_cancel() {
  return in_barrier(ends_assigned_sections() ? NEXT(GOMP_barrier_cancel) : NEXT(GOMP_sections_end_cancel));
}

EXPORT void GOMP_sections_end_nowait() {
  if (!ends_assigned_sections()) NEXT(GOMP_sections_end_nowait)();
}

EXPORT bool GOMP_single_start() {
  return frame ? (frame->singles++ + team_seed) % frame->size == frame->rank : NEXT(GOMP_single_start)();
}

EXPORT void* GOMP_single_copy_start() {
  void* const data = NEXT(GOMP_single_copy_start)();
  if (frame && data) acquire(frame->task.keys + Region::COPY);
  return data;
}

EXPORT void GOMP_single_copy_end(void* data) {
  if (frame) release(frame->task.keys + Region::COPY);
  NEXT(GOMP_single_copy_end)(data);
}

#define BRACKETS(FIRST, LAST, KEY, PARAMETERS, ARGUMENTS) \
  EXPORT void FIRST PARAMETERS { NEXT(FIRST) ARGUMENTS, acquire(KEY); } \
  EXPORT void LAST PARAMETERS { release(KEY), NEXT(LAST) ARGUMENTS; }
#define TRIES(NAME)                     \
  EXPORT int NAME(void* lock) {         \
    const int taken = NEXT(NAME)(lock); \
    if (taken) acquire(lock);           \
    return taken;                       \
  }
BRACKETS(GOMP_ordered_start, GOMP_ordered_end, frame ? frame->task.keys + Region::ORDERED : 0, (), ())
BRACKETS(GOMP_critical_start, GOMP_critical_end, &unnamed_critical, (), ())
BRACKETS(GOMP_critical_name_start, GOMP_critical_name_end, name, (void** name), (name))
BRACKETS(omp_set_lock, omp_unset_lock, lock, (void* lock), (lock))
BRACKETS(omp_set_nest_lock, omp_unset_nest_lock, lock, (void* lock), (lock))
TRIES(omp_test_lock)
TRIES(omp_test_nest_lock)

EXPORT void GOMP_task(Body body, void* data, Copy copy, long size, long align, bool may_defer, unsigned flags,
                      void** depend, int priority, void* detach) {
  const auto next = NEXT(GOMP_task);
  if (!frame) return next(body, data, copy, size, align, may_defer, flags, depend, priority, detach);
  align = at_least_a_word(align);
  TaskData wrapped(body, data, copy, size, align, flags, may_defer, flags & DEPEND ? depend : nullptr, flags & DETACH && data);
  next(run_task, &wrapped, copy_task, wrapped.offset + size, align, may_defer, flags, depend, priority, detach);
}

#define TASK_LOOP(NAME, INDEX)                                                                            \
  EXPORT void NAME(Body body, void* data, Copy copy, long size, long align, unsigned flags,               \
                   unsigned long tasks, int priority, INDEX start, INDEX end, INDEX step) {               \
    const auto next = NEXT(NAME);                                                                         \
    if (!frame) return next(body, data, copy, size, align, flags, tasks, priority, start, end, step);     \
    align = at_least_a_word(align);                                                                       \
    TaskData wrapped(body, data, copy, size, align, flags, flags & IF, nullptr, 2);                          \
    if (!(flags & NO_GROUP)) frame->groups.open(frame->task);                                             \
    next(run_task, &wrapped, copy_task, wrapped.offset + size, align, flags, tasks, priority, start, end, step); \
    if (!(flags & NO_GROUP)) frame->groups.close(frame->task);                                            \
  }
TASK_LOOP(GOMP_taskloop, long)
TASK_LOOP(GOMP_taskloop_ull, unsigned long long)

EXPORT void GOMP_taskwait() {
  NEXT(GOMP_taskwait)();
  if (frame) acquire(frame->task.children);
}

EXPORT void GOMP_taskwait_depend(void** depend) {
  NEXT(GOMP_taskwait_depend)(depend);
  if (!frame) return;
  Dependence* const all = static_cast<Dependence*>(__builtin_alloca(count_of(depend) * sizeof(Dependence)));
  list(depend, all);
  frame->task.child().await(all, count_of(depend));
}

EXPORT void GOMP_taskgroup_start() {
  if (frame) frame->groups.open(frame->task);
  NEXT(GOMP_taskgroup_start)();
}

EXPORT void GOMP_taskgroup_end() {
  NEXT(GOMP_taskgroup_end)();
  if (frame) frame->groups.close(frame->task);
}
