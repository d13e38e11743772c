// Generated from crates/capi/src/moe.rs. Do not edit.

#pragma once

#include <oxshmem/host.hpp>
#include <oxshmem/moe/calls.hpp>

namespace oxshmem {
namespace moe {

extern "C" {

/// Makes a buffer on every PE, each for its own `team`.
void *oxshmem_moe_create(CallName call, Options options, const void *team);

/// Waits for this PE's kernels and releases a buffer, in a job or after it.
void oxshmem_moe_drop(CallName call, void *buffer);

/// The size of the low-latency memory. Like the next three, it gives 0 once it has said why there is none.
size_t oxshmem_moe_low_latency_bytes(CallName call,
                                     Shape shape,
                                     int32_t ranks);

/// The size of a low-latency handle.
size_t oxshmem_moe_handle_bytes(CallName call, Shape shape, int32_t ranks);

/// The size of the normal mode's memory.
size_t oxshmem_moe_normal_bytes(CallName call, Shape shape, int32_t ranks, int32_t workgroups);

/// The size of a routing's plan.
size_t oxshmem_moe_plan_bytes(CallName call, Shape shape, int32_t ranks, bool expands);

/// With a `ticket` it only sends, and stores there what `oxshmem_moe_receive` takes.
int32_t oxshmem_moe_low_latency_dispatch(CallName call,
                                         const void *buffer,
                                         void *stream,
                                         const LowLatencyDispatch *args,
                                         uint64_t *ticket);

/// As the dispatch.
int32_t oxshmem_moe_low_latency_combine(CallName call,
                                        const void *buffer,
                                        void *stream,
                                        const LowLatencyCombine *args,
                                        uint64_t *ticket);

/// Queues the rest of a call that has only sent.
int32_t oxshmem_moe_receive(CallName call, const void *buffer, void *stream, uint64_t ticket);

/// Memory for the next low-latency combine's `x`, or null.
void *oxshmem_moe_next_combine_buffer(CallName call, const void *buffer, Shape shape);

/// Queues the counting of this PE's tokens.
int32_t oxshmem_moe_layout(CallName call, const void *buffer, void *stream, const Layout *args);

/// Queues the exchange of counts. With `received`, it waits and stores how many tokens will come.
int32_t oxshmem_moe_route(CallName call,
                          const void *buffer,
                          void *stream,
                          const Routing *args,
                          int32_t *received);

/// Queues a normal-mode dispatch.
int32_t oxshmem_moe_dispatch(CallName call, const void *buffer, void *stream, const Dispatch *args);

/// Queues a normal-mode combine.
int32_t oxshmem_moe_combine(CallName call, const void *buffer, void *stream, const Combine *args);

/// Waits for a stream, and reports a call that has failed on it.
int32_t oxshmem_moe_synchronize(CallName call, const void *buffer, void *stream);

/// Queues a barrier of the ranks that are not masked.
int32_t oxshmem_moe_barrier(CallName call, const void *buffer, void *stream);

/// Masks a rank, or takes it in again.
int32_t oxshmem_moe_set_mask(CallName call,
                             const void *buffer,
                             void *stream,
                             int32_t rank,
                             bool is_masked);

/// Queues a copy of the mask.
int32_t oxshmem_moe_read_mask(CallName call, const void *buffer, void *stream, int32_t *status);

}  // extern "C"

}  // namespace moe
}  // namespace oxshmem
