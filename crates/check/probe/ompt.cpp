// LLVM's OpenMP runtime, through the standard's interface for tools. The numbers are the standard's.
#include <sched.h>
#include <stdlib.h>

#include "openmp.hpp"

using namespace oxshmem::probe;

namespace {

union Data {
  uint64_t value;
  void* ptr;
};

struct OmptDependence {
  Data variable;
  int type;
};

constexpr int BEGIN = 1, TASK_WAIT = 5, TASK_GROUP = 6, REDUCTION = 7;
constexpr int INITIAL = 1, EXPLICIT = 4, WAITS_FOR_DEPENDENCES = 0x10, UNDEFERRED = 0x8000000;
constexpr int COMPLETE = 1, CANCEL = 3, DETACH = 4, EARLY_FULFILL = 5, LATE_FULFILL = 6, WAIT_COMPLETE = 8;
constexpr int DEPEND_IN = 1, DEPEND_SOURCE = 5, DEPEND_SINK = 6, ATOMIC = 6;

struct Running {
  Task task;
  Groups groups;
  uint64_t start;
  uint32_t thread;  // Its own, if it is deferred.
  bool is_deferred, has_begun;
  Dependence* dependences;
  size_t n_dependences;
};

int (*get_task_memory)(void**, size_t*, int);
// The thread's id while it runs no deferred task.
LOCAL uint32_t own_id;
LOCAL bool is_in_a_task;

template <class T>
T* make(size_t count = 1) {
  void* const memory = calloc(count, sizeof(T));
  if (!memory) abort();
  return static_cast<T*>(memory);
}

Running* running(Data* task) { return task ? static_cast<Running*>(task->ptr) : nullptr; }

void discard(Data* task) {
  free(running(task)->dependences);
  free(task->ptr);
  task->ptr = nullptr;
}

void on_parallel_begin(Data*, const void*, Data* region, unsigned, int, const void*) {
  static_cast<Region*>(region->ptr = make<Region>())->open();
}

void on_parallel_end(Data* region, Data*, int, const void*) {
  static_cast<Region*>(region->ptr)->close();
  free(region->ptr);
}

void on_implicit_task(int end, Data* region, Data* task, unsigned, unsigned, int flags) {
  if (flags & INITIAL) return;
  if (end == BEGIN) {
    static_cast<Running*>(task->ptr = make<Running>())->task = Task::implicit(*static_cast<Region*>(region->ptr));
  } else if (running(task)) {
    discard(task);
  }
}

void on_sync_region(int kind, int end, Data*, Data* task, const void*) {
  Running* const it = running(task);
  if (!it || kind == REDUCTION) return;
  if (kind == TASK_WAIT) {
    if (end != BEGIN) acquire(it->task.children);
  } else if (kind == TASK_GROUP) {
    end == BEGIN ? it->groups.open(it->task) : it->groups.close(it->task);
  } else {
    end == BEGIN ? it->task.arrive() : it->task.depart();
  }
}

void on_task_create(Data* parent, const void*, Data* task, int flags, int, const void*) {
  task->ptr = nullptr;
  if (!running(parent) || !(flags & (EXPLICIT | WAITS_FOR_DEPENDENCES))) return;
  Running& it = *static_cast<Running*>(task->ptr = make<Running>());
  it.task = running(parent)->task.child();
  it.is_deferred = flags & EXPLICIT && !(flags & UNDEFERRED);
  it.thread = it.is_deferred ? fresh_thread_id() : current->id;
  if (it.is_deferred) release(it.start = it.task.region->fresh_key());
}

void on_dependences(Data* task, const OmptDependence* all, int count) {
  Running* const it = running(task);
  if (!it || count <= 0) return;
  // The iterations of a loop that wait for each other share a key, which only orders more.
  if (all->type == DEPEND_SOURCE) return release(it->task.keys + Region::ORDERED);
  if (all->type == DEPEND_SINK) return acquire(it->task.keys + Region::ORDERED);
  it->dependences = make<Dependence>(it->n_dependences = count);
  for (int at = 0; at < count; ++at) it->dependences[at] = {all[at].variable.value, all[at].type != DEPEND_IN};
}

void on_task_schedule(Data* last, int status, Data* next) {
  if (status == EARLY_FULFILL || status == LATE_FULFILL) return;
  Running* const before = running(last);
  if (before && status == WAIT_COMPLETE) {
    before->task.await(before->dependences, before->n_dependences);
    return discard(last);
  }
  if (before && before->task.parent && (status == COMPLETE || status == CANCEL || status == DETACH)) {
    before->task.complete(before->dependences, before->n_dependences);
    void* memory = nullptr;
    size_t size = 0;
    if (get_task_memory) get_task_memory(&memory, &size, 0);
    emit(Tag::Forget, memory, size);
    const bool was_deferred = before->is_deferred;
    discard(last);
    if (was_deferred) emit(Tag::End);
  }
  Running* const after = running(next);
  const bool is_explicit = after && after->task.parent;
  if (!is_in_a_task) own_id = current->id;
  if (is_explicit || is_in_a_task) switch_thread_id(is_explicit ? after->thread : own_id, __builtin_frame_address(0));
  is_in_a_task = is_explicit;
  if (is_explicit && !after->has_begun) {
    after->has_begun = true;
    if (after->is_deferred) emit(Tag::Begin, after->start);
    after->task.await(after->dependences, after->n_dependences);
  }
}

// The runtime reports a release after the next thread may have acquired, so that one waits here.
struct Mutex {
  uint64_t id;
  bool is_held;
  Mutex* next;
};

Mutex& mutex_of(uint64_t id) {
  static Mutex* buckets[256];
  Mutex** const bucket = &buckets[mix(0, id) % 256];
  for (Mutex* fresh = nullptr;;) {
    Mutex* first = __atomic_load_n(bucket, __ATOMIC_ACQUIRE);
    for (Mutex* it = first; it; it = it->next) {
      if (it->id == id) return free(fresh), *it;
    }
    if (!fresh) fresh = make<Mutex>();
    *fresh = {id, false, first};
    if (__atomic_compare_exchange_n(bucket, &first, fresh, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) return *fresh;
  }
}

void on_mutex_acquired(int kind, uint64_t id, const void*) {
  if (kind == ATOMIC) return;
  Mutex& mutex = mutex_of(id);
  while (__atomic_exchange_n(&mutex.is_held, true, __ATOMIC_ACQUIRE)) sched_yield();
  acquire(&mutex);
}

void on_mutex_released(int kind, uint64_t id, const void*) {
  if (kind == ATOMIC) return;
  Mutex& mutex = mutex_of(id);
  release(&mutex);
  __atomic_store_n(&mutex.is_held, false, __ATOMIC_RELEASE);
}

int initialize(void* (*look_up)(const char*), int, Data*) {
  const auto set = [=](int event, auto callback) {
    reinterpret_cast<int (*)(int, void*)>(look_up("ompt_set_callback"))(event, reinterpret_cast<void*>(callback));
  };
  get_task_memory = reinterpret_cast<decltype(get_task_memory)>(look_up("ompt_get_task_memory"));
  set(3, on_parallel_begin), set(4, on_parallel_end), set(5, on_task_create), set(6, on_task_schedule);
  set(7, on_implicit_task), set(17, on_mutex_released), set(18, on_dependences), set(23, on_sync_region);
  set(27, on_mutex_acquired);
  return 1;
}

struct Tool {
  decltype(&initialize) start;
  void (*finish)(Data*);
  Data data;
};

}  // namespace

EXPORT Tool* ompt_start_tool(unsigned, const char*) {
  static Tool tool{initialize, [](Data*) {}, {0}};
  return &tool;
}
