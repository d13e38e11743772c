//! What the host writes and kernels read. `include/oxshmem/layout.hpp` is generated from this file.

use std::ffi::c_void;

use bytemuck::{Pod, Zeroable};

use crate::NumberKind;

/// The id of the default context.
pub const DEFAULT_CONTEXT: u32 = 0;
/// The id of the collectives' own context.
pub const COLLECTIVE_CONTEXT: u32 = 1;
/// The id of the invalid context.
pub const INVALID_CONTEXT: u32 = 0xffff_ffff;

/// The team slot of WORLD.
pub const WORLD_SLOT: u32 = 0;
/// The team slot of SHARED.
pub const SHARED_SLOT: u32 = 1;
/// A team's handle holds its slot plus one in this many low bits, and a serial number above them.
pub const TEAM_SLOT_BITS: u32 = 16;

/// A sync round joins this many groups of PEs, so teams up to this size take one round.
pub const SYNC_RADIX: usize = 8;
/// Rounds enough for the largest job.
pub const SYNC_ROUNDS: usize = 6;

/// PEs whose distance stands in constant memory. Those above it cost one more load.
pub const INLINE_PES: usize = 128;
/// The distance of a PE whose heap is not mapped. Heaps are aligned, so no real distance is odd.
pub const UNMAPPED: i64 = 1;
/// 8-byte words of scratch that each team has for the kernels' collectives.
pub const SCRATCH_WORDS: usize = 1024;

/// A context, whole, so that a call through it reads no memory.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ContextHandle {
    /// The ordering domain.
    pub id: u32,
    /// The PE of rank 0.
    pub start: i32,
    /// How many PEs lie from one rank to the next.
    pub stride: i32,
    /// How many ranks there are. All ones stands for the whole job.
    pub size: u32,
}

/// A word with a cache line to itself, on every device.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Flag {
    /// The value.
    pub word: u64,
    padding: [u64; 15],
}

/// A team as this PE sees it. A size of zero marks a free slot.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TeamShape {
    /// The PE of rank 0.
    pub start: i32,
    /// How many PEs lie from one rank to the next.
    pub stride: i32,
    /// How many ranks there are.
    pub size: i32,
    /// This PE's rank.
    pub rank: i32,
}

/// One team's part of the heap segment. The host clears and fills it when the team is made.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TeamArea {
    /// Who is in the team.
    pub shape: TeamShape,
    padding: [u64; 14],
    /// How many syncs this PE's kernels have made. Only they touch it.
    pub syncs: Flag,
    /// For each round of the kernels' sync, how many arrivals peers have ever reported.
    pub arrivals: [Flag; SYNC_ROUNDS],
    /// The flags of the streams' two gates, by round and sender.
    pub gates: [[[u64; SYNC_RADIX]; SYNC_ROUNDS]; 2],
    /// Belongs to the collective that is running.
    pub scratch: [u64; SCRATCH_WORDS],
}

/// An array of this PE's words, and what a wait or test wants of them.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct WatchedWords {
    /// The first word.
    pub words: *const c_void,
    /// How many words there are, and entries in each of the arrays below.
    pub count: usize,
    /// A word whose entry is not zero is left out. It may be null.
    pub skip: *const i32,
    /// A `Compare`, as the program gave it.
    pub compare: i32,
    /// The words' type.
    pub kind: NumberKind,
    /// What each word is compared with, if `values` is null.
    pub value: u64,
    /// A value for each word.
    pub values: *const c_void,
    /// Where `Quorum::Some` lists the words that compare as asked.
    pub indices: *mut usize,
}

/// How many of the `WatchedWords` must compare as asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Quorum {
    /// Each.
    All,
    /// One, whose index is wanted.
    Any,
    /// One or more, whose indices are wanted.
    Some,
}

/// Where one side of an uneven all-to-all keeps each rank's block.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Blocks {
    /// The buffer.
    pub base: *const c_void,
    /// For each rank, how many elements its block has.
    pub counts: *const usize,
    /// For each rank, how many elements into the buffer its block begins.
    pub starts: *const usize,
}

/// The kinds of call that statistics tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
#[repr(u32)]
#[allow(missing_docs)]
pub enum Activity {
    Put,
    Get,
    Atomic,
    Signal,
    Wait,
    Fence,
    Quiet,
    Sync,
    Collective,
}

/// How much of one `Activity` there has been.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Tally {
    /// How many calls.
    pub calls: u64,
    /// How many bytes they named.
    pub bytes: u64,
}

/// All that a kernel knows of the job. Each module has a copy in constant memory.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct KernelState {
    /// This PE's number.
    pub my_pe: i32,
    /// How many PEs the job has. It is zero in a module that was never initialised.
    pub n_pes: i32,
    /// This PE's heap segment.
    pub heap: *mut u8,
    /// The size of the program's part of it.
    pub heap_bytes: u64,
    /// The team areas, which follow that part.
    pub teams: *mut TeamArea,
    /// How many team areas there are.
    pub team_slots: u32,
    /// How many contexts the pool and the array have, each.
    pub contexts: u32,
    /// The id of the pool's first context.
    pub first_pooled_context: u32,
    /// For each context of the pool, whether it is taken.
    pub context_taken: *mut u32,
    /// The contexts of `rocshmem_ctx_array`.
    pub context_array: *mut ContextHandle,
    /// For each `Activity`, what kernels built with `OXSHMEM_STATS` have done.
    pub tallies: *mut Tally,
    /// For each PE, the bytes from an address in this PE's heap to the same place in that PE's.
    pub distances: *const i64,
    /// The first of `distances` again.
    pub inline_distances: [i64; INLINE_PES],
}

const _: () = assert!(SYNC_RADIX.pow(SYNC_ROUNDS as u32) >= crate::MAX_PES);
const _: () = assert!(size_of::<TeamArea>().is_multiple_of(size_of::<Flag>()));
