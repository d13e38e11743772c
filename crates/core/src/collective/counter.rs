//! The counters by which members tell each other that they have come so far.
//!
//! Signals are added, since adds may land in any order and stores may not. A team's own counters
//! never reset. An active set's are taken back to zero, and any signals that have come early stay.

use super::{Call, control_area};
use crate::layout::{Flag, SYNC_ROUNDS};
use crate::transport::{Fetch, Signal, SignalOp};
use crate::{Compare, Offset, Result, TeamRank, Transport};

/// How many counters a team has.
pub(super) const COUNTERS: usize = SYNC_ROUNDS + 2;

/// Each round of a sync has the counter of its index.
#[derive(Clone, Copy)]
pub(super) struct Counter(pub usize);

impl Counter {
    /// From children in a tree.
    pub const REPORTS: Self = Self(SYNC_ROUNDS);
    /// From the parent in a tree.
    pub const RELEASES: Self = Self(SYNC_ROUNDS + 1);
}

impl<T: Transport> Call<'_, T> {
    /// Adds one to `rank`'s counter.
    #[inline]
    pub(super) fn signal(&self, rank: TeamRank, counter: Counter) -> Result<()> {
        self.add(rank, counter, 1, Fetch::No)
    }

    /// Waits for `signals` more on this PE's counter.
    #[inline]
    pub(super) fn await_signals(&mut self, counter: Counter, signals: usize) -> Result<()> {
        if signals == 0 {
            return Ok(());
        }
        let (at, signals) = (self.place_of(counter), signals as u64);
        if self.team.lent.is_some() {
            self.runtime.wait_in(self.team, at, Compare::Ge, signals)?;
            // It is fetched, so it lands now.
            return self.add(self.team.rank(), counter, signals.wrapping_neg(), Fetch::Now);
        }
        self.progress.awaited[counter.0] += signals;
        self.runtime.wait_in(self.team, at, Compare::Ge, self.progress.awaited[counter.0]).map(drop)
    }

    #[inline]
    fn add(&self, rank: TeamRank, counter: Counter, value: u64, fetch: Fetch) -> Result<()> {
        let at = self.place_of(counter);
        let add = Signal { at, op: SignalOp::Add, value }.atomic();
        // SAFETY: the counter is an aligned word of the control segment, or a checked, lent one.
        unsafe { self.runtime.transport.atomic(self.remote(rank, at)?, add, fetch).map(drop) }
    }

    #[inline]
    fn place_of(&self, counter: Counter) -> Offset {
        match self.team.lent {
            Some(words) => words + counter.0 * size_of::<u64>(),
            None => control_area(self.team) + counter.0 * size_of::<Flag>(),
        }
    }
}
