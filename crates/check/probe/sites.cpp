// Where in the program a call is made: its stack of return addresses, and the modules that hold them.
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <unwind.h>

#include "probe.hpp"

namespace oxshmem::probe {
namespace {

struct Extent {
  uintptr_t start = ~uintptr_t(0), end = 0;

  explicit Extent(const dl_phdr_info& module) {
    for (const ElfW(Phdr)* it = module.dlpi_phdr; it < module.dlpi_phdr + module.dlpi_phnum; ++it) {
      if (it->p_type != PT_LOAD) continue;
      const uintptr_t first = module.dlpi_addr + it->p_vaddr;
      if (first < start) start = first;
      if (first + it->p_memsz > end) end = first + it->p_memsz;
    }
  }
};

// Calls `visit` for each loaded module, until it returns true. The loader's lock is held meanwhile, and
// is always taken after the channel's.
template <class Visit>
void each_module(Visit visit) {
  dl_iterate_phdr([](dl_phdr_info* module, size_t, void* it) { return int((*static_cast<Visit*>(it))(*module)); },
                  &visit);
}

void emit_module(Thread& thread, const dl_phdr_info& module, const void* text, size_t length, bool is_image) {
  const Extent extent(module);
  const uint64_t words[] = {module.dlpi_addr, extent.start, extent.end, is_image};
  write_text(thread, text, length);
  write(thread, Tag::Module, 0, words, 4);
}

// The runtimes whose own locks say nothing of the program's order.
constexpr const char* RUNTIME_NAMES[] = {"/libomp", "/libiomp", "/libgomp", "/liboxshmem", "/libgcc_s"};
constexpr unsigned RUNTIMES = 16;
uintptr_t runtimes[RUNTIMES][2];

struct Walk {
  Trace& trace;
  uintptr_t top;
  bool stops_at_top, repeats;
};

_Unwind_Reason_Code visit_frame(_Unwind_Context* frame, void* state) {
  Walk& walk = *static_cast<Walk*>(state);
  const uintptr_t pc = _Unwind_GetIP(frame), slot = _Unwind_GetCFA(frame) - sizeof pc;
  const bool is_on_the_stack = slot < walk.top && slot > uintptr_t(__builtin_frame_address(0));
  if (pc == 0 || (walk.stops_at_top && !is_on_the_stack)) return _URC_END_OF_STACK;
  walk.repeats &= is_on_the_stack && walk.top - slot <= UINT32_MAX && *reinterpret_cast<uintptr_t*>(slot) == pc;
  walk.trace.below[walk.trace.depth] = walk.top - slot;
  walk.trace.pcs[walk.trace.depth++] = pc;
  return walk.trace.depth < DEPTH ? _URC_NO_REASON : _URC_END_OF_STACK;
}

// The first frame is the unwinder's caller, whose slot is stale by now.
bool is_current(const Trace& trace, uintptr_t top) {
  for (unsigned at = trace.depth; at-- > 1;) {
    if (*reinterpret_cast<const uintptr_t*>(top - trace.below[at]) != trace.pcs[at]) return false;
  }
  return true;
}

void write_name(Thread& thread, Name name) {
  if (name.text) write_text(thread, name.text, name.length ? name.length : strlen(name.text));
}

}  // namespace

// Unwinding takes microseconds. A stack that is as deep as a known one, and has the same return
// addresses in the same places, is that one.
__attribute__((noinline)) uint64_t site_of_the_call(Thread& thread, Tag tag) {
  if (thread.given_site && (thread.lane == NO_LANE || thread.is_interpreting)) return thread.given_site;
  const Name name = thread.lane == NO_LANE ? thread.name : Name{};
  const bool is_lane = thread.lane != NO_LANE;
  const uintptr_t top = is_lane ? thread.lane_top : thread.stack_top, here = uintptr_t(__builtin_frame_address(0));
  const bool is_known_stack = here < top && (is_lane || here >= thread.stack_bottom);
  const uint64_t key = mix(mix(mix(is_lane, uintptr_t(name.text)), top - here), uint64_t(tag));
  const unsigned bucket = key % BUCKETS, made = thread.traces_made[bucket];
  for (unsigned age = 1; is_known_stack && age <= made && age <= WAYS; ++age) {
    const Trace& trace = thread.traces[bucket][(made - age) % WAYS];
    if (trace.key == key && is_current(trace, top)) return trace.site;
  }

  ++thread.muted;
  Trace& trace = thread.traces[bucket][thread.traces_made[bucket]++ % WAYS];
  trace.depth = 0;
  Walk walk{trace, top, is_lane && tag != Tag::Dies, is_known_stack};
  _Unwind_Backtrace(visit_frame, &walk);
  uint64_t words[2 + DEPTH] = {uintptr_t(name.text), 0};
  for (unsigned at = 0; at < trace.depth; ++at) words[0] = mix(words[0], words[2 + at] = trace.pcs[at]);
  trace.key = walk.repeats ? key : ~key, trace.site = words[0];
  emit_new_modules(thread);
  freeze(thread);
  write_name(thread, name);
  write(thread, Tag::Site, 0, words, 2 + trace.depth);
  unfreeze(thread);
  --thread.muted;
  return trace.site;
}

uint64_t site_in_source(Thread& thread, uint64_t line, const char* file, size_t length) {
  const Name name = thread.name;
  // Names lie close together, so an address that was not mixed first would cancel against a line.
  uint64_t words[] = {mix(mix(0, uintptr_t(name.text)), line), line};
  for (size_t at = 0; at < length; ++at) words[0] = mix(words[0], uint8_t(file[at]));
  freeze(thread);
  write_name(thread, name);
  write_text(thread, "", 1);
  write_text(thread, file, length);
  write(thread, Tag::Site, 0, words, 2);
  unfreeze(thread);
  return words[0];
}

void emit_new_modules(Thread& thread) {
  static unsigned long long loads_reported;
  unsigned long long loads = 0;
  each_module([&](const dl_phdr_info& module) { return loads = module.dlpi_adds, true; });
  if (__atomic_load_n(&loads_reported, __ATOMIC_ACQUIRE) == loads) return;
  ++thread.muted;
  unsigned n_runtimes = 0;
  freeze(thread);
  each_module([&](const dl_phdr_info& module) {
    // A module with no file is reported with its image. The probe's own frames need no name.
    if (strncmp(module.dlpi_name, "/proc/", 6) == 0) return false;
    if (char* const path = realpath(*module.dlpi_name ? module.dlpi_name : "/proc/self/exe", nullptr)) {
      emit_module(thread, module, path, strlen(path), false);
      free(path);
    }
    for (const char* const name : RUNTIME_NAMES) {
      if (!strstr(module.dlpi_name, name) || n_runtimes == RUNTIMES) continue;
      const Extent extent(module);
      runtimes[n_runtimes][0] = extent.start, runtimes[n_runtimes++][1] = extent.end;
    }
    return false;
  });
  unfreeze(thread);
  __atomic_store_n(&loads_reported, loads, __ATOMIC_RELEASE);
  --thread.muted;
}

void emit_image(Thread& thread, const char* path, size_t path_length, const void* image, size_t length) {
  dl_phdr_info found{};
  each_module([&](const dl_phdr_info& module) {
    const bool is_it = strlen(module.dlpi_name) == path_length && memcmp(module.dlpi_name, path, path_length) == 0;
    if (is_it) found = module;
    return is_it;
  });
  freeze(thread);
  if (found.dlpi_phdr) emit_module(thread, found, image, length, true);
  unfreeze(thread);
}

// A workgroup's shared memory is its thread's own variables, which the next workgroup gets too.
void forget_thread_locals(Thread& thread) {
  constexpr unsigned most = 64;
  uint64_t blocks[most][2];
  unsigned count = 0;
  each_module([&](const dl_phdr_info& module) {
    for (const ElfW(Phdr)* it = module.dlpi_phdr; it < module.dlpi_phdr + module.dlpi_phnum; ++it) {
      if (it->p_type != PT_TLS || !module.dlpi_tls_data) continue;
      blocks[count][0] = uintptr_t(module.dlpi_tls_data), blocks[count++][1] = it->p_memsz;
    }
    return count == most;
  });
  while (count > 0) write(thread, Tag::Forget, 0, blocks[--count], 2);
}

bool is_in_a_runtime(uintptr_t pc) {
  for (const auto& extent : runtimes) {
    if (pc >= extent[0] && pc < extent[1]) return true;
  }
  return false;
}

void* find_next(const char* name, uintptr_t caller) {
  if (void* const next = dlsym(RTLD_NEXT, name)) return next;
  // A library that was loaded at run time has dependencies that only it sees.
  Dl_info module;
  void* const library = dladdr(reinterpret_cast<void*>(caller), &module) ? dlopen(module.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (void* const own = library ? dlsym(library, name) : nullptr) return own;
  fprintf(stderr, "oxshmem: this process cannot be checked: it has no %s\n", name);
  _exit(1);
}

}  // namespace oxshmem::probe
