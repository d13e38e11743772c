// Generated from crates/capi/src/cpu_runtime/mod.rs. Do not edit.

#pragma once

#include <oxshmem/cpu/abi.hpp>

namespace oxshmem {
namespace cpu {

/// HIP's errors, with HIP's numbers.
enum class Status : int32_t {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  InvalidConfiguration = 9,
  NoDevice = 100,
  InvalidDevice = 101,
  InvalidHandle = 400,
  NotReady = 600,
  LaunchFailure = 719,
  CooperativeLaunchTooLarge = 720,
  NotSupported = 801,
  Unknown = 999,
};

/// What `hipGetDeviceProperties` cannot know without the library.
struct Facts {
  const char *name;
  int32_t wave_width;
  int32_t cores;
};

/// A function of the program's, and what it is given.
using Callback = void(*)(void *data);

extern "C" {

/// Describes the CPU device.
Status oxshmem_cpu_describe(Facts *out);

/// Waits for all streams.
Status oxshmem_cpu_synchronize();

/// Allocates; no bytes give null.
Status oxshmem_cpu_alloc(void **out, size_t bytes);

/// Frees once the stream's work is done, or with `wait` once the whole device's is.
Status oxshmem_cpu_free(void *memory, void *stream, bool wait);

/// Makes copies with this host memory asynchronous.
Status oxshmem_cpu_register(void *memory, size_t bytes);

/// Undoes a registration.
Status oxshmem_cpu_unregister(void *memory);

/// Copies in the stream's order, and with `wait` is complete on return. As on a GPU, outside a
/// capture, pageable host memory can be reused on return.
Status oxshmem_cpu_copy(void *to,
                        const void *from,
                        size_t bytes,
                        uint32_t kind,
                        void *stream,
                        bool wait);

/// Sets bytes in the stream's order, and with `wait` is complete on return.
Status oxshmem_cpu_fill(void *to, uint8_t byte, size_t bytes, void *stream, bool wait);

/// Queues a kernel that is compiled into the program. `discard` frees `args`, whatever happens.
Status oxshmem_cpu_launch(const char *name,
                          void *stream,
                          Dim3 workgroups,
                          Dim3 threads,
                          size_t shared_bytes,
                          Entry entry,
                          void *args,
                          Callback discard);

/// Creates a stream. A `blocking` one is ordered with stream 0.
Status oxshmem_cpu_stream_create(void **out, bool blocking);

/// Destroys a stream, whose work is still done.
Status oxshmem_cpu_stream_destroy(void *stream);

/// Returns whether a stream is idle; with `wait`, once it is.
Status oxshmem_cpu_stream_done(void *stream, bool wait);

/// Makes a stream wait for an event.
Status oxshmem_cpu_stream_wait(void *stream, void *event);

/// Queues a host function.
Status oxshmem_cpu_stream_call(void *stream, Callback function, void *data);

/// Creates an event.
Status oxshmem_cpu_event_create(void **out);

/// Destroys an event.
Status oxshmem_cpu_event_destroy(void *event);

/// Records an event after a stream's queued work.
Status oxshmem_cpu_event_record(void *event, void *stream);

/// Returns whether an event has happened; with `wait`, once it has.
Status oxshmem_cpu_event_done(void *event, bool wait);

/// The milliseconds between two events, which are negative if `end` came first.
Status oxshmem_cpu_event_elapsed(float *out, void *start, void *end);

/// Begins a capture.
Status oxshmem_cpu_capture_begin(void *stream);

/// Returns whether a stream is capturing.
Status oxshmem_cpu_capture_query(bool *out, void *stream);

/// Ends a capture, and returns its graph.
Status oxshmem_cpu_capture_end(void **out, void *stream);

/// Returns another handle of a graph, which is destroyed on its own.
Status oxshmem_cpu_graph_share(void **out, void *graph);

/// Queues a graph's work.
Status oxshmem_cpu_graph_launch(void *graph, void *stream);

/// Destroys one handle of a graph.
Status oxshmem_cpu_graph_destroy(void *graph);

/// The unit of sizes and addresses in these calls.
Status oxshmem_cpu_granularity(size_t *out);

/// Reserves addresses, at `wish` if those are free.
Status oxshmem_cpu_reserve(void **out, size_t bytes, size_t alignment, void *wish);

/// Gives back a whole reservation, in which nothing is mapped.
Status oxshmem_cpu_unreserve(void *start, size_t bytes);

/// Creates memory that has no address yet.
Status oxshmem_cpu_memory_create(void **out, size_t bytes);

/// Gives up a handle. The memory lasts while it is mapped.
Status oxshmem_cpu_memory_release(void *memory);

/// Returns a new handle of the memory that is mapped at `address`.
Status oxshmem_cpu_memory_at(void **out, void *address);

/// Returns a descriptor of the memory, which the program closes.
Status oxshmem_cpu_memory_export(int *out, void *memory);

/// Returns a handle of the memory that a descriptor stands for.
Status oxshmem_cpu_memory_import(void **out, int descriptor);

/// Maps memory at reserved addresses, with no access yet.
Status oxshmem_cpu_map(void *start, size_t bytes, size_t offset, void *memory);

/// Unmaps whole mappings once the device's work is done. Their addresses stay reserved.
Status oxshmem_cpu_unmap(void *start, size_t bytes);

/// Allows whole mappings to be read if bit 0 of `access` is set, and written if bit 1 is.
Status oxshmem_cpu_set_access(void *start, size_t bytes, uint32_t access);

}  // extern "C"

}  // namespace cpu
}  // namespace oxshmem
