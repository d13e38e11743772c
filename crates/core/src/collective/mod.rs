//! The host's collectives, written once over any transport.
//!
//! Each team has an area in the control segment:
//!
//! | Part | Written by | Read by |
//! |---|---|---|
//! | A counter for each sync round | peers, by atomic add | its owner |
//! | Two banks of mailboxes, one box for each sender | peers, by put with signal | its owner |
//! | Scratch | its owner, or peers between two syncs | the same |
//!
//! A PE returns from a collective only after all that was sent to it has arrived. So when a team
//! is destroyed, nothing is on its way to the area, and the next team can wipe it.

mod active_set;
mod data;
mod mailbox;
mod reduce;
mod scan;
mod sync;
mod uneven;

use std::sync::TryLockError;

pub use active_set::ACTIVE_SET_WORDS;
pub(crate) use reduce::Share;
pub use sync::{Round, rounds};

use crate::layout::{Flag, SYNC_RADIX, SYNC_ROUNDS};
use crate::shim::{self, MutexGuard};
use crate::transport::{Completion, Remote};
use crate::{
    Context, ContextId, Offset, Result, Runtime, Segment, Team, TeamRank, Transport, bail,
};

/// The most that a mailbox, and the scratch, holds.
const SMALL_BYTES: usize = 1024;
/// The largest team that uses mailboxes.
const MAILBOX_RANKS: usize = SYNC_RADIX;
/// A signal word and its payload, so that a short message is one cache line.
const MAILBOX_BYTES: usize = (8 + SMALL_BYTES).next_multiple_of(size_of::<Flag>());

const MAILBOXES_AT: usize = SYNC_ROUNDS * size_of::<Flag>();
const SCRATCH_AT: usize = MAILBOXES_AT + 2 * MAILBOX_RANKS * MAILBOX_BYTES;
pub(crate) const CONTROL_BYTES_PER_TEAM: usize = SCRATCH_AT + SMALL_BYTES;

/// What a PE remembers of a team's collectives.
#[derive(Default)]
pub(crate) struct Progress {
    syncs: u64,
    exchanges: u64,
    /// Private host memory, aligned for every number, that is kept between calls.
    buffer: Vec<u64>,
}

/// One collective call in progress.
struct Call<'a, T> {
    runtime: &'a Runtime<T>,
    team: &'a Team,
    progress: MutexGuard<'a, Progress>,
}

fn control_area(team: &Team) -> Offset {
    Offset::new(Segment::CONTROL, team.slot() as usize * CONTROL_BYTES_PER_TEAM)
}

impl<T: Transport> Runtime<T> {
    #[inline]
    fn begin<'a>(&'a self, team: &'a Team) -> Result<Call<'a, T>> {
        let progress = match team.progress.try_lock() {
            Ok(progress) => progress,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => bail!(
                BadArgument,
                "another thread is in a collective on this team: give each thread its own team"
            ),
        };
        Ok(Call { runtime: self, team, progress })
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

    #[inline]
    fn remote(&self, rank: TeamRank, offset: Offset) -> Result<Remote> {
        Context { id: ContextId::COLLECTIVE, members: self.team.members() }.remote(rank, offset)
    }

    /// Lends `bytes` of the private buffer to `work`.
    #[inline]
    fn with_buffer<R>(&mut self, bytes: usize, work: impl FnOnce(&mut Self, &mut [u8]) -> R) -> R {
        let mut buffer = std::mem::take(&mut self.progress.buffer);
        buffer.resize(buffer.len().max(bytes.div_ceil(8)), 0);
        let result = work(self, &mut bytemuck::cast_slice_mut(&mut buffer)[..bytes]);
        self.progress.buffer = buffer;
        result
    }

    /// Reads `rank`'s copy of `from`, which lies within a segment, into private memory.
    fn fetch(&self, into: &mut [u8], rank: TeamRank, from: Offset) -> Result<()> {
        let from = self.remote(rank, from)?;
        // SAFETY: the slice is valid for the whole of a blocking get.
        unsafe {
            self.runtime.transport.get(into.as_mut_ptr(), from, into.len(), Completion::Blocking)
        }
    }

    /// Completes this PE's transfers, and waits until all members have completed theirs.
    fn finish(&mut self) -> Result<()> {
        self.runtime.transport.quiet(ContextId::COLLECTIVE, None)?;
        self.sync()
    }
}
