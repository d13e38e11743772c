// Expert-parallel dispatch and combine, on streams. docs/moe.md has the rules, and oxshmem/moe/calls.hpp
// the arguments. A call that gives 1, or a size of 0, has said why on standard error.
#pragma once

#include <rocshmem/rocshmem.hpp>

#if defined(OXSHMEM_HOST_SIDE)
#include <oxshmem/moe/host.hpp>

namespace oxshmem::moe {

// The sizes that calls of a shape need: of each mode's memory, of a handle and of a plan.
inline size_t low_latency_bytes(Shape shape, int ranks) {
  return oxshmem_moe_low_latency_bytes(__func__, shape, ranks);
}
inline size_t normal_bytes(Shape shape, int ranks, int workgroups) {
  return oxshmem_moe_normal_bytes(__func__, shape, ranks, workgroups);
}
inline size_t handle_bytes(Shape shape, int ranks) { return oxshmem_moe_handle_bytes(__func__, shape, ranks); }
inline size_t plan_bytes(Shape shape, int ranks, bool expands) {
  return oxshmem_moe_plan_bytes(__func__, shape, ranks, expands);
}

// Names a low-latency call that has been sent, and is yet to be received.
using Ticket = uint64_t;

// All PEs of the job construct one together, each for its own team, which is a barrier. A team's ranks make
// the same calls in the same order, on one stream or on streams that they keep in order.
class Buffer {
 public:
  explicit Buffer(Options options, rocshmem::rocshmem_team_t team = rocshmem::ROCSHMEM_TEAM_WORLD)
      : handle(oxshmem_moe_create("moe::Buffer", options, team)) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  // It waits for this PE's streams.
  ~Buffer() { oxshmem_moe_drop("moe::~Buffer", handle); }

  // Given a `ticket`, these two only send. `receive` does the rest.
  [[nodiscard]] int low_latency_dispatch(const LowLatencyDispatch& args, oxshmem_stream_t stream,
                                         Ticket* ticket = nullptr) {
    return oxshmem_moe_low_latency_dispatch(__func__, handle, stream, &args, ticket);
  }

  [[nodiscard]] int low_latency_combine(const LowLatencyCombine& args, oxshmem_stream_t stream,
                                        Ticket* ticket = nullptr) {
    return oxshmem_moe_low_latency_combine(__func__, handle, stream, &args, ticket);
  }

  [[nodiscard]] int receive(Ticket ticket, oxshmem_stream_t stream) {
    return oxshmem_moe_receive(__func__, handle, stream, ticket);
  }

  // Memory for the next low-latency combine's `x`, from which that sends to other nodes with no copy.
  void* next_combine_buffer(Shape shape) { return oxshmem_moe_next_combine_buffer(__func__, handle, shape); }

  [[nodiscard]] int layout(const Layout& args, oxshmem_stream_t stream) {
    return oxshmem_moe_layout(__func__, handle, stream, &args);
  }

  // Given `received`, it waits, and stores how many tokens this rank will get.
  [[nodiscard]] int route(const Routing& args, oxshmem_stream_t stream, int* received = nullptr) {
    return oxshmem_moe_route(__func__, handle, stream, &args, received);
  }

  [[nodiscard]] int dispatch(const Dispatch& args, oxshmem_stream_t stream) {
    return oxshmem_moe_dispatch(__func__, handle, stream, &args);
  }
  [[nodiscard]] int combine(const Combine& args, oxshmem_stream_t stream) {
    return oxshmem_moe_combine(__func__, handle, stream, &args);
  }

  // Waits for the stream. It gives 1, on all ranks, if a kernel has found a mistake.
  [[nodiscard]] int synchronize(oxshmem_stream_t stream) { return oxshmem_moe_synchronize(__func__, handle, stream); }

  // A barrier of the ranks that are not masked, which brings those that were masked back in step.
  [[nodiscard]] int barrier(oxshmem_stream_t stream) { return oxshmem_moe_barrier(__func__, handle, stream); }

  [[nodiscard]] int set_mask(int rank, bool is_masked, oxshmem_stream_t stream) {
    return oxshmem_moe_set_mask(__func__, handle, stream, rank, is_masked);
  }

  // Writes 1 or 0 for each rank, to the device's memory.
  [[nodiscard]] int read_mask(int* status, oxshmem_stream_t stream) {
    return oxshmem_moe_read_mask(__func__, handle, stream, status);
  }

 private:
  void* const handle;
};

}  // namespace oxshmem::moe
#endif
