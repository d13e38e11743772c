// Generated from crates/gda/src/layout.rs. Do not edit.

#pragma once

namespace oxshmem {

/// The most inline payloads that a queue has: pinned room for buffers that the NIC cannot reach.
constexpr static const size_t NIC_PAYLOADS = 256;

/// The most registered buffers that kernels use in place.
constexpr static const size_t NIC_BUFFERS = 64;

/// The size from which a write is worth letting pass others on PCIe.
constexpr static const size_t NIC_RELAXED_FROM = 4096;

/// A send queue that only kernels post to. It lies in device memory, where their atomics work.
///
/// Counts are of 64-byte blocks since the queue was made.
struct NicQueue {
  /// The blocks.
  uint64_t *entries;
  /// Where the NIC learns how many blocks have been posted.
  uint32_t *record;
  /// The register that wakes it, which no other queue has; or a word that a thread passes on to that.
  uint64_t *doorbell;
  /// A ring of as many completions as the window has blocks.
  const uint64_t *completions;
  /// The inline payloads, at the address that the NIC knows too.
  uint8_t *payloads;
  /// The target's heap segment.
  uint64_t remote_heap;
  /// Its key.
  uint32_t remote_key;
  /// A key with which a write may pass earlier ones on PCIe.
  uint32_t relaxed_key;
  /// The queue's number.
  uint32_t number;
  /// One less than the number of blocks.
  uint32_t block_mask;
  /// The target.
  int32_t pe;
  /// Blocks that have been reserved.
  uint64_t reserved;
  /// Blocks that the NIC has been told of.
  uint64_t published;
  /// How many completions those will have.
  uint64_t signalled;
  /// Blocks that the NIC is known to have done with, above 16 bits of the count of their completions.
  uint64_t completed;
  /// The end of the latest read that a quiet posted.
  uint64_t flushed;
  /// The QP set's count of fences when blocks were last published.
  uint64_t fenced;
  /// What `completed` counts once the reads and atomics among those are done.
  uint64_t fetched;
  /// Whether the last of them was a write.
  uint64_t wrote;
  /// For each inline payload, whether it holds, or awaits, a value that has yet to be read.
  uint64_t held[NIC_PAYLOADS];
};

/// What the queues of one QP set, which is one queue to each PE, have in common.
struct NicQpSet {
  /// How many fences kernels have made.
  uint64_t fences;
  /// How many of those came before a quiet of all PEs that is over, and so order nothing any more.
  uint64_t drained_fences;
  /// A recent value of the ring's `freed`.
  uint64_t ring_freed;
};

/// A buffer that the program has registered. One of no bytes is a free entry.
struct NicBuffer {
  /// Its first byte.
  uint64_t start;
  /// Its size.
  uint64_t bytes;
  /// Its key.
  uint64_t key;
};

/// The kernels' way to the NIC. It lies in device memory.
struct NicState {
  /// For each QP set, a queue to each PE.
  NicQueue *queues;
  /// The QP sets.
  NicQpSet *sets;
  /// How many there are. A context uses set `id % n`.
  uint32_t set_count;
  /// How many of a queue's blocks may be in use: a power of two, from 4.
  uint32_t window;
  /// How many inline payloads a queue has: a power of two, up to `window`.
  uint32_t payload_count;
  /// The key of the inline payloads, and of `sink`.
  uint32_t payload_key;
  /// Where values go that nobody wants.
  uint64_t sink;
  /// The size of this PE's whole heap segment.
  uint64_t heap_bytes;
  /// Its key.
  uint32_t heap_key;
  /// The largest read or write.
  uint32_t most_bytes;
  /// The size from which a transfer goes to the proxy, which spreads it over several NICs.
  uint64_t striped_from;
  /// Whether a request may pass the writes before it, as under adaptive routing.
  bool reorders;
  /// Whether running kernels may see a NIC's writes out of order until it has read from their GPU.
  bool flushes;
  /// The argument of `help`.
  const void *model;
  /// On the CPU device, lets a lane do a step of the software NIC's work. It says if there was any.
  bool (*help)(const void *model);
  /// How many of `buffers` have ever been used.
  uint64_t buffer_count;
  /// Registered buffers.
  NicBuffer buffers[NIC_BUFFERS];
};

}  // namespace oxshmem
