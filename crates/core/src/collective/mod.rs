//! The host's collectives, written once over any transport.

mod active_set;
mod all_to_all;
pub(crate) mod area;
mod bounds;
mod broadcast;
mod counters;
mod fetch;
mod mailbox;
mod mismatch;
mod one_shot;
mod reduce;
mod report;
mod rounds;
mod scan;
mod scratch;
mod signature;
mod staged;
mod sync;
mod tree;
mod two_level;
mod two_level_reduce;
mod uneven;

use std::ops::Range;
use std::sync::TryLockError;

use area::{CONTROL_BYTES_PER_TEAM, PSYNC_SCRATCH_AT, SCRATCH_AT, SHARE_GRAIN};
pub use rounds::{Round, rounds};

use crate::layout::{Algorithm, CollectiveKind, Signature};
use crate::probe::Collective;
use crate::selector::Caller;
use crate::shim::{self, MutexGuard};
use crate::team::Progress;
use crate::transport::{Completion, Remote};
use crate::{
    Context, ContextId, Error, Offset, Result, Runtime, Segment, Team, TeamRank, Transport, error,
};

/// The size in bytes of one member's block, and its element type.
pub type Block = (usize, u32);

/// One collective call in progress.
struct Call<'a, T> {
    runtime: &'a Runtime<T>,
    team: &'a Team,
    progress: MutexGuard<'a, Progress>,
    signature: Signature,
    /// The members have found that their calls differ, and are telling each other how.
    is_reporting_mismatch: bool,
    probe: Collective,
}

#[cold]
fn busy() -> Error {
    error!(
        BadArgument,
        "another thread is in a collective on this team: give each thread its own team"
    )
}

/// One of `parts` parts of `whole`. The last ones may be short or empty, and any beyond them is empty.
fn part(whole: Range<usize>, parts: usize, index: usize) -> Range<usize> {
    let each = whole.len().div_ceil(parts).next_multiple_of(SHARE_GRAIN);
    let start = whole.end.min(whole.start + each * index);
    start..whole.end.min(start + each)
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
        Ok(Call { runtime: self, team, progress, signature, is_reporting_mismatch: false, probe })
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
        match self.team.psync {
            Some(words) => words + PSYNC_SCRATCH_AT,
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
        part(0..bytes, self.size(), self.team.rank().index())
    }

    /// The selector's choice for blocks of `bytes`.
    #[inline(always)]
    fn algorithm(&self, kind: CollectiveKind, bytes: usize) -> Algorithm {
        self.team.selector().algorithm(Caller::Host, kind, bytes)
    }

    fn staging(&self) -> Offset {
        Offset::new(Segment::CONTROL, self.team.host_staging.start)
    }

    /// The half of the staging buffer that belongs to the latest sync.
    fn current_bank(&self) -> Offset {
        self.staging() + self.progress.syncs as usize % 2 * (self.team.host_staging.len() / 2)
    }

    /// The other half. Every member was done with it when it began the latest sync.
    fn next_bank(&self) -> Offset {
        self.staging() + !self.progress.syncs as usize % 2 * (self.team.host_staging.len() / 2)
    }

    /// Copies between two of this PE's checked ranges, which are the same or lie apart.
    fn copy(&self, to: Offset, from: Offset, bytes: usize) -> Result<()> {
        let (dest, source) = (self.runtime.address(to), self.runtime.address(from));
        if to == from {
            return Ok(());
        }
        // SAFETY: the callers check both ranges.
        unsafe { self.runtime.transport.copy_local(dest, source, bytes) }
    }

    /// Fills a checked range of this PE's from one of another member's.
    fn pull(&self, to: Offset, (rank, from): (TeamRank, Offset), bytes: usize) -> Result<()> {
        let (dest, from) = (self.runtime.address(to), self.remote(rank, from)?);
        // SAFETY: the callers check both ranges.
        unsafe { self.runtime.transport.get(dest, from, bytes, Completion::Blocking) }
    }

    /// Runs `work` with `bytes` of the private buffer.
    #[inline(always)]
    fn with_buffer<R>(&mut self, bytes: usize, work: impl FnOnce(&mut Self, &mut [u8]) -> R) -> R {
        let mut buffer = std::mem::take(&mut self.progress.buffer);
        buffer.resize(buffer.len().max(bytes.div_ceil(8)), 0);
        let result = work(self, &mut bytemuck::cast_slice_mut(&mut buffer)[..bytes]);
        self.progress.buffer = buffer;
        result
    }

    /// Reads `len` bytes at each rank's place, within a segment, and passes them to `each` in order.
    fn fetch_each(
        &mut self,
        places: impl ExactSizeIterator<Item = (TeamRank, Offset)>,
        len: usize,
        each: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.with_buffer(fetch::staging_bytes(places.len(), len), |call, staging| {
            let places = places.map(|(rank, offset)| call.remote(rank, offset));
            fetch::fetch_each(&call.runtime.transport, places, staging, len, each)
        })
    }

    /// Completes this PE's transfers.
    fn complete(&self) -> Result<()> {
        self.runtime.transport.quiet(ContextId::COLLECTIVE, None)
    }

    /// Completes this PE's transfers, and waits until all members have completed theirs.
    fn finish(&mut self) -> Result<()> {
        self.complete()?;
        self.sync()
    }
}
