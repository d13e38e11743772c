//! The host's collectives, written once over any transport.

mod active_set;
mod all_to_all;
pub(crate) mod area;
mod bounds;
mod broadcast;
mod fetch;
mod mailbox;
mod mismatch;
mod reduce;
mod report;
mod rounds;
mod scan;
mod scratch;
mod signature;
mod sync;
mod tree;
mod uneven;

use std::ops::Range;
use std::sync::TryLockError;

use area::{CONTROL_BYTES_PER_TEAM, PSYNC_SCRATCH_AT, SCRATCH_AT};
pub(crate) use reduce::Share;
pub use rounds::{Round, rounds};

use crate::layout::Signature;
use crate::probe::Collective;
use crate::shim::{self, MutexGuard};
use crate::team::Progress;
use crate::transport::Remote;
use crate::{
    Context, ContextId, Error, Offset, Result, Runtime, Segment, Team, TeamRank, Transport, error,
};

/// The size in bytes of one member's block, and its element type.
pub type Block = (usize, u32);

/// Members' shares begin at multiples of this, so that no two write one cache line.
const SHARE_GRAIN: usize = 128;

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
        self.share_of(self.team.rank().index(), bytes)
    }

    fn share_of(&self, rank: usize, bytes: usize) -> Range<usize> {
        let share = bytes.div_ceil(self.size()).next_multiple_of(SHARE_GRAIN);
        let start = bytes.min(share * rank);
        start..bytes.min(start + share)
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

    /// Completes this PE's transfers, and waits until all members have completed theirs.
    fn finish(&mut self) -> Result<()> {
        self.runtime.transport.quiet(ContextId::COLLECTIVE, None)?;
        self.sync()
    }
}
