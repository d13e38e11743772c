//! What kernels know of the NIC. `include/oxshmem/nic/layout.hpp` is generated from this file.

use std::ffi::c_void;

/// The most inline payloads that a queue has: pinned room for buffers that the NIC cannot reach.
pub const NIC_PAYLOADS: usize = 256;
/// The most registered buffers that kernels use in place.
pub const NIC_BUFFERS: usize = 64;
/// The size from which a write is worth letting pass others on PCIe.
pub const NIC_RELAXED_FROM: usize = 4096;

/// A send queue that only kernels post to. It lies in device memory, where their atomics work.
///
/// Counts are of 64-byte blocks since the queue was made.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct NicQueue {
    /// The blocks.
    pub entries: *mut u64,
    /// Where the NIC learns how many blocks have been posted.
    pub record: *mut u32,
    /// The register that wakes it, which no other queue has; or a word that a thread passes on to that.
    pub doorbell: *mut u64,
    /// A ring of as many completions as the window has blocks.
    pub completions: *const u64,
    /// The inline payloads, at the address that the NIC knows too.
    pub payloads: *mut u8,
    /// The target's heap segment.
    pub remote_heap: u64,
    /// Its key.
    pub remote_key: u32,
    /// A key with which a write may pass earlier ones on PCIe.
    pub relaxed_key: u32,
    /// The queue's number.
    pub number: u32,
    /// One less than the number of blocks.
    pub block_mask: u32,
    /// The target.
    pub pe: i32,
    /// Blocks that have been reserved.
    pub reserved: u64,
    /// Blocks that the NIC has been told of.
    pub published: u64,
    /// How many completions those will have.
    pub signalled: u64,
    /// Blocks that the NIC is known to have done with, above 16 bits of the count of their completions.
    pub completed: u64,
    /// The end of the latest read that a quiet posted.
    pub flushed: u64,
    /// The QP set's count of fences when blocks were last published.
    pub fenced: u64,
    /// What `completed` counts once the reads and atomics among those are done.
    pub fetched: u64,
    /// Whether the last of them was a write.
    pub wrote: u64,
    /// For each inline payload, whether it holds, or awaits, a value that has yet to be read.
    pub held: [u64; NIC_PAYLOADS],
}

/// What the queues of one QP set, which is one queue to each PE, have in common.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct NicQpSet {
    /// How many fences kernels have made.
    pub fences: u64,
    /// How many of those came before a quiet of all PEs that is over, and so order nothing any more.
    pub drained_fences: u64,
    /// A recent value of the ring's `freed`.
    pub ring_freed: u64,
}

/// A buffer that the program has registered. One of no bytes is a free entry.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct NicBuffer {
    /// Its first byte.
    pub start: u64,
    /// Its size.
    pub bytes: u64,
    /// Its key.
    pub key: u64,
}

/// The kernels' way to the NIC. It lies in device memory.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct NicState {
    /// For each QP set, a queue to each PE.
    pub queues: *mut NicQueue,
    /// The QP sets.
    pub sets: *mut NicQpSet,
    /// How many there are. A context uses set `id % n`.
    pub set_count: u32,
    /// How many of a queue's blocks may be in use: a power of two, from 4.
    pub window: u32,
    /// How many inline payloads a queue has: a power of two, up to `window`.
    pub payload_count: u32,
    /// The key of the inline payloads, and of `sink`.
    pub payload_key: u32,
    /// Where values go that nobody wants.
    pub sink: u64,
    /// The size of this PE's whole heap segment.
    pub heap_bytes: u64,
    /// Its key.
    pub heap_key: u32,
    /// The largest read or write.
    pub most_bytes: u32,
    /// The size from which a transfer goes to the proxy, which spreads it over several NICs.
    pub striped_from: u64,
    /// Whether a request may pass the writes before it, as under adaptive routing.
    pub reorders: bool,
    /// Whether running kernels may see a NIC's writes out of order until it has read from their GPU.
    pub flushes: bool,
    /// The argument of `help`.
    pub model: *const c_void,
    /// On the CPU device, lets a lane do a step of the software NIC's work. It says if there was any.
    pub help: Option<unsafe extern "C" fn(model: *const c_void) -> bool>,
    /// How many of `buffers` have ever been used.
    pub buffer_count: u64,
    /// Registered buffers.
    pub buffers: [NicBuffer; NIC_BUFFERS],
}
