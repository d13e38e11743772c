// The writers' end of the channel, whose layout is in src/channel.rs, and the library's entry point.
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "probe.hpp"

namespace oxshmem::probe {

bool is_joined, is_instrumented;
uint64_t seed;

namespace {

struct Channel {
  uint64_t version, capacity, instruments, stop;
  alignas(64) uint64_t lock;
  alignas(64) uint64_t written;
  alignas(64) uint64_t read;
  alignas(64) uint64_t words[1];
};

constexpr uint64_t VERSION = 1;
constexpr size_t TEXT_WORDS = 128;

Channel* channel;
uint64_t my_pe, ring_lock;
pthread_key_t thread_end;
Thread null_thread;
LOCAL bool has_ended;

void spin_lock(uint64_t* lock) {
  for (unsigned tries = 0; __atomic_exchange_n(lock, 1, __ATOMIC_ACQUIRE); ++tries) {
    if (__atomic_load_n(&channel->stop, __ATOMIC_RELAXED)) _exit(1);
    if (tries > 4096) usleep(50);
    if (tries > 32) sched_yield();
  }
}

void spin_unlock(uint64_t* lock) { __atomic_store_n(lock, 0, __ATOMIC_RELEASE); }

[[noreturn]] void refuse(const char* why) {
  fprintf(stderr, "oxshmem: this process cannot be checked: %s\n", why);
  _exit(1);
}

void end_thread(void* state) {
  if (is_joined) close_runs(*current);
  current = &null_thread, has_ended = true;
  munmap(state, sizeof(Thread));
}

__attribute__((destructor)) void emit_exit() {
  Thread* const thread = is_joined ? make_thread() : nullptr;
  if (thread && !thread->muted) emit_at(*thread, Tag::Dies, site_of_the_call(*thread, Tag::Dies));
}

void on_fatal_signal(int number) {
  emit_exit();
  raise(number);
}

void open_channel() {
  const char* const path = getenv("OXSHMEM_CHECK_CHANNEL");
  const int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
  struct stat status;
  if (file < 0 || fstat(file, &status) != 0) refuse("the channel of `oxshmem check` does not open");
  void* const mapped = mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (mapped == MAP_FAILED) refuse("the channel cannot be mapped; raise `ulimit -v`");
  channel = static_cast<Channel*>(mapped);
  if (channel->version != VERSION) refuse("the channel is of another version");
  pthread_key_create(&thread_end, end_thread);
  pthread_atfork(nullptr, nullptr, [] { is_joined = false; });
  const int fatal[] = {SIGABRT, SIGSEGV, SIGBUS, SIGFPE, SIGILL};
  for (const int number : fatal) {
    struct sigaction action;
    if (sigaction(number, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) continue;
    action.sa_handler = on_fatal_signal, action.sa_flags = SA_RESETHAND;
    sigaction(number, &action, nullptr);
  }
}

void join(const uint64_t* words) {
  if (!channel) open_channel();
  my_pe = words[0], seed = words[4];
  Thread& thread = *make_thread();
  emit_at(thread, Tag::Join, 0, words[0], words[1], words[2], words[3], seed, getpid(), is_instrumented);
  __atomic_store_n(&is_joined, true, __ATOMIC_RELEASE);
  emit_new_modules(thread);
}

bool has_a_site(Tag tag) {
  switch (tag) {
    case Tag::Put: case Tag::Get: case Tag::Atomic: case Tag::Copy: case Tag::Load: case Tag::Collective:
    case Tag::Locking: case Tag::Unlocking: case Tag::Queued: case Tag::Dies:
      return true;
    default:
      return false;
  }
}

// Tracks the depth of collectives and locks, and returns whether the tag is internal to one.
bool is_hidden(uint8_t& depth, Tag tag) {
  switch (tag) {
    case Tag::Hide: return ++depth, true;
    case Tag::Collective: case Tag::Locking: case Tag::Unlocking: return depth++ > 0;
    case Tag::CollectiveEnd: case Tag::Show: return --depth > 0;
    case Tag::Put: case Tag::Get: case Tag::Atomic: case Tag::Copy: case Tag::Load: case Tag::Wants:
    case Tag::Waiting: case Tag::Waited: case Tag::Fence: case Tag::Quiet:
      return depth > 0;
    default:
      return false;
  }
}

// A program's id has the top bit set, which no thread's has.
void switch_program(Thread& thread, const uint64_t* number) {
  if (!thread.is_interpreting) thread.interpreter_id = thread.id;
  thread.is_interpreting = number != nullptr;
  thread.id = number ? uint32_t(*number) | 1u << 31 : thread.interpreter_id;
  thread.lane = number ? 0 : NO_LANE;
}

}  // namespace

LOCAL Thread* current = &null_thread;

uint32_t fresh_thread_id() {
  static uint32_t next;
  return __atomic_fetch_add(&next, 1, __ATOMIC_RELAXED);
}

uint64_t fresh_keys() {
  static uint64_t next;
  return uint64_t(3) << 62 | (__atomic_add_fetch(&next, 1, __ATOMIC_RELAXED) % (1 << 29)) << 32;
}

Thread* make_thread() {
  if (current != &null_thread) return current;
  if (has_ended) return nullptr;
  void* const state = mmap(nullptr, sizeof(Thread), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (state == MAP_FAILED) refuse("there is no memory for a thread's state");
  Thread& thread = *(current = static_cast<Thread*>(state));
  thread.id = fresh_thread_id(), thread.lane = NO_LANE, thread.muted = 1, thread.system_id = gettid();
  pthread_setspecific(thread_end, state);
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
    void* bottom;
    size_t size;
    pthread_attr_getstack(&attributes, &bottom, &size);
    thread.stack_bottom = uintptr_t(bottom), thread.stack_top = uintptr_t(bottom) + size;
    pthread_attr_destroy(&attributes);
  }
  thread.muted = 0;
  return current;
}

uint32_t switch_thread_id(uint32_t id, const void* frame) {
  Thread* const thread = recording_thread();
  if (!thread) return id;
  emit(Tag::Forget, thread->stack_bottom, uintptr_t(frame) - thread->stack_bottom);
  const uint32_t before = thread->id;
  thread->id = id;
  return before;
}

void freeze(Thread& thread) {
  ++thread.muted;
  if (thread.frozen++ == 0) spin_lock(&channel->lock);
}

void unfreeze(Thread& thread) {
  if (--thread.frozen == 0) spin_unlock(&channel->lock);
  --thread.muted;
}

void write(Thread& thread, Tag tag, uint64_t site, const uint64_t* words, size_t count) {
  freeze(thread);
  uint64_t at = channel->written;
  for (;; usleep(100)) {
    if (__atomic_load_n(&channel->stop, __ATOMIC_RELAXED)) _exit(1);
    // Pairs with the reader's release.
    if (at + 3 + count - __atomic_load_n(&channel->read, __ATOMIC_ACQUIRE) <= channel->capacity) break;
  }
  uint64_t* const ring = channel->words;
  const uint64_t mask = channel->capacity - 1;
  ring[at++ & mask] = uint64_t(tag) | count << 16 | my_pe << 32 | uint64_t(thread.lane) << 48;
  ring[at++ & mask] = thread.id | uint64_t(thread.system_id) << 32;
  ring[at++ & mask] = site;
  for (size_t i = 0; i < count; ++i) ring[at++ & mask] = words[i];
  __atomic_store_n(&channel->written, at, __ATOMIC_RELEASE);
  unfreeze(thread);
}

void write_text(Thread& thread, const void* text, size_t length) {
  uint64_t words[TEXT_WORDS];
  for (size_t at = 0; at < length; at += sizeof words) {
    const size_t bytes = length - at < sizeof words ? length - at : sizeof words;
    words[(bytes - 1) / 8] = 0;
    memcpy(words, static_cast<const char*>(text) + at, bytes);
    write(thread, Tag::Text, bytes, words, (bytes + 7) / 8);
  }
}

// The name carries the version of the tags.
EXPORT uint64_t oxshmem_probe_1(uint32_t number, const uint64_t* words, size_t count) {
  const Tag tag = Tag(number);
  if (tag == Tag::Join) return join(words), 0;
  Thread* const known = __atomic_load_n(&is_joined, __ATOMIC_ACQUIRE) ? make_thread() : nullptr;
  if (!known) return 0;
  Thread& thread = *known;
  const auto text = [=](int index) { return reinterpret_cast<const char*>(words[index]); };
  switch (tag) {
    case Tag::Call: thread.name = {text(0), words[1]}, thread.given_site = 0; return 0;
    case Tag::Source: thread.given_site = site_in_source(thread, words[0], text(1), words[2]); return 0;
    case Tag::Lane:
      close_runs(thread), thread.lane = count ? words[0] : NO_LANE, thread.lane_top = count ? words[1] : 0;
      return 0;
    case Tag::Program: close_runs(thread), switch_program(thread, count ? words : nullptr); return 0;
    case Tag::Freeze: close_runs(thread), freeze(thread); return 0;
    case Tag::Unfreeze: unfreeze(thread); return 0;
    case Tag::TakeRing: ++thread.muted, spin_lock(&ring_lock); return 0;
    case Tag::GiveRing: spin_unlock(&ring_lock), --thread.muted; return 0;
    case Tag::Mute: ++thread.muted; return 0;
    case Tag::Unmute: --thread.muted; return 0;
    case Tag::Image: emit_image(thread, text(0), words[1], text(2), words[3]); return 0;
    case Tag::Instruments: return channel->instruments;
    default: break;
  }
  close_runs(thread);
  if (is_hidden(thread.hidden[thread.lane], tag)) return 0;
  write(thread, tag, has_a_site(tag) ? site_of_the_call(thread, tag) : 0, words, count);
  if (tag == Tag::GroupEnd) memset(thread.hidden, 0, LANES), forget_thread_locals(thread);
  return 0;
}

}  // namespace oxshmem::probe
