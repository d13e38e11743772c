// Puts each thread's part of an OpenMP parallel region in the trace. GCC's runtime has no interface
// for tools, so the link wraps the calls that begin a region.

using Body = void(void*);

extern "C" {
int oxshmem_marker_pop();
bool oxshmem_regions_are_heard();
void oxshmem_begin_region(Body* body);
}

namespace {

struct Region {
  Body* body;
  void* data;
};

void run_marked(void* given) {
  const Region& region = *static_cast<Region*>(given);
  oxshmem_begin_region(region.body);
  region.body(region.data);
  oxshmem_marker_pop();
}

}  // namespace

#define OXSHMEM_OPEN(...) __VA_ARGS__
#define OXSHMEM_WRAP(NAME, PARAMETERS, ...)                                                              \
  extern "C" void __real_GOMP_##NAME(Body*, void*, unsigned, OXSHMEM_OPEN PARAMETERS);                    \
  extern "C" void __wrap_GOMP_##NAME(Body* body, void* data, unsigned threads, OXSHMEM_OPEN PARAMETERS) { \
    Region region{body, data};                                                                           \
    if (oxshmem_regions_are_heard()) body = run_marked, data = &region;                                  \
    __real_GOMP_##NAME(body, data, threads, __VA_ARGS__);                                                \
  }
#define OXSHMEM_WRAP_LOOP(SCHEDULE) \
  OXSHMEM_WRAP(parallel_loop_##SCHEDULE, (long from, long to, long step, long chunk, unsigned flags), from, to, step, chunk, flags)
#define OXSHMEM_WRAP_RUNTIME_LOOP(SCHEDULE) \
  OXSHMEM_WRAP(parallel_loop_##SCHEDULE, (long from, long to, long step, unsigned flags), from, to, step, flags)

OXSHMEM_WRAP(parallel, (unsigned flags), flags)
OXSHMEM_WRAP(parallel_sections, (unsigned count, unsigned flags), count, flags)
OXSHMEM_WRAP_LOOP(static)
OXSHMEM_WRAP_LOOP(dynamic)
OXSHMEM_WRAP_LOOP(guided)
OXSHMEM_WRAP_LOOP(nonmonotonic_dynamic)
OXSHMEM_WRAP_LOOP(nonmonotonic_guided)
OXSHMEM_WRAP_RUNTIME_LOOP(runtime)
OXSHMEM_WRAP_RUNTIME_LOOP(nonmonotonic_runtime)
OXSHMEM_WRAP_RUNTIME_LOOP(maybe_nonmonotonic_runtime)
