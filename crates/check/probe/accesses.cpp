// The program's own loads, stores and atomics.
//
// Between two of a thread's records, the order of its accesses does not matter. So those of
// one instruction are gathered into a run, and a loop over an array is one record.
#include "probe.hpp"

namespace oxshmem::probe {
namespace {

enum class Step { Load, Store, Update };

constexpr uintptr_t LONGEST_STRIDE = 1 << 20;
// A thread that has read one place this often, and emitted nothing, may be waiting for it to change.
constexpr uint32_t REPEATS_OF_A_SPIN = 1 << 20;

void emit_run(Thread& thread, const Run& run) {
  const intptr_t stride = run.stride;
  const uint64_t count = intptr_t(run.next - run.start) / stride, last = run.next - run.stride;
  uint64_t words[] = {stride < 0 ? last : run.start, run.size, uint64_t(stride < 0 ? -stride : stride), count, run.writes};
  // Any two accesses form a run, but its stride means nothing, so they are emitted apart.
  if (count == 2 && words[2] != run.size) {
    words[3] = 1;
    write(thread, Tag::Access, run.pc, words, 5);
    words[0] += words[2];
  }
  write(thread, Tag::Access, run.pc, words, 5);
}

__attribute__((noinline)) void add_to_run(unsigned index, uintptr_t address, size_t size, bool writes, uintptr_t pc) {
  Thread* const thread = recording_thread();
  if (!thread) return;
  Run& run = thread->runs[index];
  if (run.pc == pc && run.size == size && run.writes == writes) {
    const uintptr_t step = address - run.start, distance = address < run.start ? -step : step;
    if (address == run.next - run.stride) {
      if (++run.repeats == REPEATS_OF_A_SPIN && !writes) emit_at(*thread, Tag::Spin, pc, address, size);
      return;
    }
    if (run.next - run.start == run.stride && distance >= size && distance <= LONGEST_STRIDE) run.stride = step, run.next = address;
    if (address == run.next) return void(run.next += run.stride);
  }
  if (run.pc) {
    emit_run(*thread, run);
  } else {
    thread->open_runs[thread->n_open_runs++] = index;
  }
  run = {pc, address + size, size, address, size, 0, writes};
}

// A call is at least four bytes long, so neighbours never share an entry.
inline __attribute__((always_inline)) void access(const volatile void* at, size_t size, bool writes, uintptr_t pc) {
  const unsigned index = pc / 4 % RUNS;
  Run& run = current->runs[index];
  if (__builtin_expect(run.pc == pc && run.next == uintptr_t(at), 1)) return void(run.next += run.stride);
  add_to_run(index, uintptr_t(at), size, writes, pc);
}

// A copy's source and destination have entries of their own.
void range(const volatile void* at, size_t size, bool writes, uintptr_t pc) {
  if (size > 0) add_to_run((pc / 4 + (writes ? RUNS / 2 : 0)) % RUNS, uintptr_t(at), size, writes, pc);
}

void fence() {
  Thread* const thread = recording_thread();
  if (thread) thread->has_fenced = true, emit(Tag::Publish);
}

void loaded() {
  if (Thread* const thread = recording_thread()) {
    emit_new_modules(*thread);
  } else {
    is_instrumented = true;
  }
}

// A relaxed atomic orders only beside a fence. A lane's always does, as on the CPU device.
template <class T, class Do>
T atomic(const volatile T* word, Step step, int order, uintptr_t pc, Do work) {
  Thread* const thread = recording_thread();
  if (!thread) return work();
  order &= 7;
  const bool is_lane = thread->lane != NO_LANE;
  const bool acquires = step != Step::Store && (is_lane || thread->has_fenced || order != __ATOMIC_RELAXED);
  const bool releases = is_lane || thread->has_fenced || order >= __ATOMIC_RELEASE;
  freeze(*thread);
  const T old = work();
  if (acquires) emit_at(*thread, Tag::Load, pc, word, sizeof(T), old, true);
  if (step == Step::Store || (step == Step::Update && *word != old)) {
    emit_at(*thread, Tag::Access, pc, word, sizeof(T), sizeof(T), 1, true);
    if (releases) emit_at(*thread, Tag::Release, 0, word);
  }
  unfreeze(*thread);
  return old;
}

}  // namespace

void close_runs(Thread& thread) {
  for (unsigned at = 0; at < thread.n_open_runs; ++at) {
    Run& run = thread.runs[thread.open_runs[at]];
    emit_run(thread, run);
    run.pc = 0;
  }
  thread.n_open_runs = 0;
}

}  // namespace oxshmem::probe

using namespace oxshmem::probe;

#include "hooks.hpp"
