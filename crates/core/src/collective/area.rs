//! Where a team's flags and scratch lie: in its area of the control segment, or in a `pSync` array.
//!
//! | Part of an area | Written by | Read by |
//! |---|---|---|
//! | Counters of transfers | peers, by atomic add | its owner |
//! | Two banks of slots, one for each peer of a sync | that peer, by put or atomic add | its owner |
//! | A mailbox behind each slot of the first step | that peer, by put with signal | its owner |
//! | Scratch | its owner, or peers between two syncs | the same |
//! | The staging buffer, which lies apart | peers, by put | its owner |
//!
//! The halves of the staging buffer belong to the two banks of slots. A collective whose opening sync
//! has passed may use all of it, if no member leaves before all are done with it.
//!
//! A PE returns from a collective only after all that was sent to it has arrived. So when a team
//! is destroyed, nothing is in flight to the area, and the next team can clear it.

use crate::layout::{Flag, NETWORK_COUNTERS, Notice, SYNC_RADIX, SYNC_ROUNDS, SYNC_STEPS};

/// The most that a mailbox, and the scratch, holds.
pub const SMALL_BYTES: usize = 1024;
/// How many PEs a PE hears from in a full step of a sync.
pub const PEERS: usize = SYNC_RADIX - 1;
/// A slot and its payload, so that a short message is one cache line.
pub const MAILBOX_BYTES: usize = (8 + SMALL_BYTES).next_multiple_of(size_of::<Flag>());
/// Members' shares begin at multiples of this, so that no two write one cache line.
pub const SHARE_GRAIN: usize = 128;
/// A member's slot in a group's bank is a multiple of this, which any number's size divides.
pub const LEAST_SLOT: usize = 16;
/// An active set has only the counters of a tree.
const TREE_COUNTERS: usize = 2;

pub const SLOTS_AT: usize =
    (NETWORK_COUNTERS * size_of::<u64>()).next_multiple_of(size_of::<Flag>());
/// Each step after the first has a line of slots in each bank.
pub const MAILBOXES_AT: usize = SLOTS_AT + 2 * (SYNC_STEPS - 1) * size_of::<Flag>();
pub const SCRATCH_AT: usize = MAILBOXES_AT + 2 * PEERS * MAILBOX_BYTES;
pub const CONTROL_BYTES_PER_TEAM: usize = SCRATCH_AT + SMALL_BYTES;

/// A `pSync` array has the same parts but the mailboxes and the staging buffer, with no padding.
pub const PSYNC_SLOTS_AT: usize = TREE_COUNTERS * size_of::<u64>();
pub const PSYNC_SCRATCH_AT: usize = PSYNC_SLOTS_AT + 2 * SYNC_ROUNDS * PEERS * size_of::<u64>();
/// No collective of an active set publishes more.
pub const PSYNC_SCRATCH_BYTES: usize = size_of::<Notice>();
pub const PSYNC_WORDS: usize = (PSYNC_SCRATCH_AT + PSYNC_SCRATCH_BYTES) / size_of::<u64>();

// `SHMEM_SYNC_SIZE` has this value, and programs are compiled with it.
const _: () = assert!(PSYNC_WORDS <= 160);
