//! The host's collectives, written once over any transport.
//!
//! Each team has an area in the control segment:
//!
//! | Part | Written by | Read by |
//! |---|---|---|
//! | Counters, for trees | peers, by atomic add | its owner |
//! | Two banks of slots, one for each peer of a sync | that peer, by put or atomic add | its owner |
//! | A mailbox behind each slot of the first round | that peer, by put with signal | its owner |
//! | Scratch | its owner, or peers between two syncs | the same |
//!
//! A PE returns from a collective only after all that was sent to it has arrived. So when a team
//! is destroyed, nothing is on its way to the area, and the next team can wipe it.

mod active_set;
mod all_to_all;
mod broadcast;
mod fetch;
mod mailbox;
mod mismatch;
mod reduce;
mod report;
mod room;
mod scan;
mod scratch;
mod signature;
mod sync;
mod tree;
mod uneven;

use std::ops::Range;
use std::sync::TryLockError;

pub(crate) use reduce::Share;
pub use sync::{Round, rounds};

use crate::layout::{Flag, SYNC_RADIX, SYNC_ROUNDS, Signature};
use crate::probe::Collective;
use crate::shim::{self, MutexGuard};
use crate::transport::Remote;
use crate::{
    Context, ContextId, Error, Offset, Result, Runtime, Segment, Team, TeamRank, Transport, error,
};

/// The size in bytes of one member's block, and its element type.
pub type Block = (usize, u32);

/// The most that a mailbox, and the scratch, holds.
const SMALL_BYTES: usize = 1024;
/// How many PEs a PE hears from in a full round of a sync.
const PEERS: usize = SYNC_RADIX - 1;
/// A slot and its payload, so that a short message is one cache line.
const MAILBOX_BYTES: usize = (8 + SMALL_BYTES).next_multiple_of(size_of::<Flag>());

/// Members' shares meet at multiples of this, so that no two write one cache line.
const SHARE_GRAIN: usize = 128;

const SLOTS_AT: usize = tree::COUNTERS * size_of::<Flag>();
/// Each round after the first has a line of slots in each bank.
const MAILBOXES_AT: usize = SLOTS_AT + 2 * (SYNC_ROUNDS - 1) * size_of::<Flag>();
const SCRATCH_AT: usize = MAILBOXES_AT + 2 * PEERS * MAILBOX_BYTES;
pub(crate) const CONTROL_BYTES_PER_TEAM: usize = SCRATCH_AT + SMALL_BYTES;

/// What a PE remembers of a team's collectives.
#[derive(Default)]
pub(crate) struct Progress {
    /// How many syncs it has begun.
    syncs: u64,
    /// Whether an odd number of collectives have been a tree alone.
    odd_trees: bool,
    /// What it last sent in each bank and round.
    sent: [[report::Report; SYNC_ROUNDS]; 2],
    /// The sum of what it has taken from each of the tree's counters.
    taken: [u64; tree::COUNTERS],
    /// The blocks that held the last destination and source.
    blocks: [Range<usize>; 2],
    /// How many allocations there had been by then.
    allocations: u64,
    /// Private host memory, aligned for every number, that is kept between calls.
    buffer: Vec<u64>,
}

/// One collective call in progress.
struct Call<'a, T> {
    runtime: &'a Runtime<T>,
    team: &'a Team,
    progress: MutexGuard<'a, Progress>,
    signature: Signature,
    /// The members have found that their calls differ, and are telling each other how.
    is_explaining: bool,
    probe: Collective,
}

#[cold]
fn busy() -> Error {
    error!(
        BadArgument,
        "another thread is in a collective on this team: give each thread its own team"
    )
}

#[inline]
fn control_area(team: &Team) -> Offset {
    Offset::new(Segment::CONTROL, team.slot() as usize * CONTROL_BYTES_PER_TEAM)
}

impl<T: Transport> Runtime<T> {
    #[inline(always)]
    fn begin<'a>(&'a self, team: &'a Team, signature: Signature) -> Result<Call<'a, T>> {
        let progress = match team.progress.try_lock() {
            Ok(progress) => progress,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return Err(busy()),
        };
        let Signature { bytes, detail, .. } = signature;
        let probe = Collective::new(team, signature.kind(), bytes as usize, detail);
        Ok(Call { runtime: self, team, progress, signature, is_explaining: false, probe })
    }

    pub(crate) fn clear_control_area(&self, team: &Team) {
        // SAFETY: the area lies in this PE's control segment, which is host memory.
        unsafe { shim::zero(self.address(control_area(team)), SCRATCH_AT) };
    }
}

impl<T: Transport> Call<'_, T> {
    #[inline]
    fn size(&self) -> usize {
        self.team.members().size()
    }

    fn scratch(&self) -> Offset {
        match self.team.lent {
            Some(words) => words + active_set::SCRATCH_AT,
            None => control_area(self.team) + SCRATCH_AT,
        }
    }

    #[inline(always)]
    fn remote(&self, rank: TeamRank, offset: Offset) -> Result<Remote> {
        self.context().remote(rank, offset)
    }

    #[inline]
    fn context(&self) -> Context {
        Context { id: ContextId::COLLECTIVE, members: self.team.members() }
    }

    /// The part of `bytes` that this member works on.
    fn own_share(&self, bytes: usize) -> Range<usize> {
        self.share_of(self.team.rank().index(), bytes)
    }

    fn share_of(&self, rank: usize, bytes: usize) -> Range<usize> {
        let share = bytes.div_ceil(self.size()).next_multiple_of(SHARE_GRAIN);
        let start = bytes.min(share * rank);
        start..bytes.min(start + share)
    }

    /// Lends `bytes` of the private buffer to `work`.
    #[inline(always)]
    fn with_buffer<R>(&mut self, bytes: usize, work: impl FnOnce(&mut Self, &mut [u8]) -> R) -> R {
        let mut buffer = std::mem::take(&mut self.progress.buffer);
        buffer.resize(buffer.len().max(bytes.div_ceil(8)), 0);
        let result = work(self, &mut bytemuck::cast_slice_mut(&mut buffer)[..bytes]);
        self.progress.buffer = buffer;
        result
    }

    /// Reads `len` bytes at each rank's place, within a segment, and shows them to `each` in order.
    fn fetch_each(
        &mut self,
        places: impl ExactSizeIterator<Item = (TeamRank, Offset)>,
        len: usize,
        each: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.with_buffer(fetch::room_for(places.len(), len), |call, room| {
            let places = places.map(|(rank, offset)| call.remote(rank, offset));
            fetch::fetch_each(&call.runtime.transport, places, room, len, each)
        })
    }

    /// Completes this PE's transfers, and waits until all members have completed theirs.
    fn finish(&mut self) -> Result<()> {
        self.runtime.transport.quiet(ContextId::COLLECTIVE, None)?;
        self.sync()
    }
}
