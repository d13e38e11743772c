//! The copy queue, through which the proxy has kernels act for it.

use bytemuck::{Pod, Zeroable};

/// The most items in a slot: one in its header, and the rest in its list.
pub const COPY_ITEMS: usize = 64;

/// The slot's list follows its first item.
pub const COPY_FENCED: u8 = 1;
/// This slot, or one that was posted with it, has a copy that is worth many lanes.
pub const COPY_BULKY: u8 = 2;
/// The top bit of a header's first operand, whose place the lap bit takes.
pub const COPY_FIRST_TOP: u8 = 4;
/// The same for the second.
pub const COPY_SECOND_TOP: u8 = 8;
/// The item goes on with the copy of the one before it.
pub const COPY_CONTINUES: u8 = 16;

/// What an item asks for, and what its two operands are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum CopyVerb {
    /// The value.
    Store,
    /// The source and the size. Both sides and the size are multiples of the width.
    Copy,
    /// The operand and the expected value. The old value goes to the item's result.
    Atomic,
}

/// An item's first word.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CopyHead {
    /// A `CopyVerb`.
    pub verb: u8,
    /// An `AtomicOp`.
    pub op: u8,
    /// The bytes of one access.
    pub width: u8,
    /// The `COPY_` bits. All but `COPY_CONTINUES` are for headers.
    pub flags: u8,
    /// In a header, how many items the slot has.
    pub items: u16,
    /// In a header, how many later slots were posted with this one.
    pub more: u16,
}

/// One store, copy or atomic.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CopyItem {
    /// What is to be done.
    pub head: CopyHead,
    /// The address that is written.
    pub at: u64,
    /// The first operand.
    pub first: u64,
    /// The second.
    pub second: u64,
}

/// The part of the copy queue that lies in device memory, where the kernels' atomics work.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CopyCounters {
    /// In its lower half, the next ticket. While the host has set the upper half, no kernel claims.
    pub claimed: u64,
    /// All tickets before this one have been posted.
    pub known: u64,
    /// Whether a wave is polling the host's memory.
    pub polling: u64,
    /// How many waves of the service kernel are running.
    pub servers: u64,
    /// How often waits have left bulky work to the service kernel since one last ran.
    pub passes: u64,
    /// How many polls of the host's memory in a row have found nothing.
    pub empty_polls: u64,
}

/// The copy queue. Its arrays lie in pinned host memory.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CopyQueueState {
    /// How many slots there are, a power of two. It is zero in a job that has no copy queue.
    pub depth: u32,
    /// For each slot, `COPY_ITEMS` items. Each word of the first, the header, has a lap bit.
    pub items: *mut CopyItem,
    /// A word for each item.
    pub results: *mut u64,
    /// For each slot, one more than the last ticket that was done in it.
    pub done: *mut u64,
    /// The kernels' own counters.
    pub counters: *mut CopyCounters,
}
