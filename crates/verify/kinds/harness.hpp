// What the Rust harness does for the kinds, where a user's program would call its GPU's runtime.
// A failure of any of these ends the job.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace verify {

enum class Local : uint32_t { Heap, Host, Device };

// A row, and the limits of the job that runs it.
struct Row {
  const char* kind;
  size_t max_bytes;   // Zero if the row has no sizes.
  size_t max_volume;  // Of all groups' messages together.
  uint32_t workgroups, threads;
  Local local;
  uint32_t wave_width;
  uint32_t max_contexts, max_host_contexts, max_teams;
  bool fits;  // All PEs' workgroups can run at once.
};

extern "C" {

// Gives null, or why the row was skipped.
const char* verify_run(const Row* row);
void verify_init(const uint8_t* unique_id, int rank, int n_pes);
void verify_make_unique_id(uint8_t* unique_id);
void verify_finalize();
void verify_barrier();

[[noreturn]] void verify_fail(const char* message);

// Memory outside the heap, which lasts until the row ends.
void* verify_allocate(size_t bytes, Local local);
void verify_copy(void* dest, const void* source, size_t bytes);
void verify_zero(void* dest, size_t bytes);

// Loads the program that has `kernel`, unless it is loaded.
void verify_load(const char* kernel);
// Replaces that program by a new copy, which knows nothing of the job, and gives its module.
void* verify_reload(const char* kernel);
void verify_launch(const char* kernel, uint32_t workgroups, uint32_t threads, const void* args,
                   size_t bytes, void* stream);

// A stream that is not stream 0. It alone captures, and replays its latest graph.
void* verify_stream();
void verify_begin_capture();
void verify_end_capture();
void verify_replay();
void verify_queue_copy(void* dest, const void* source, size_t bytes, void* stream);
bool verify_is_idle(void* stream);
void verify_synchronize(void* stream);
}

}  // namespace verify
