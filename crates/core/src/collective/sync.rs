//! Sync and barrier, by dissemination.
//!
//! In each round a PE reports to up to seven others and waits for as many reports. Whoever finds one
//! that differs from its own says so in all later rounds. So either all members' calls match, or all
//! members learn that they do not.

use super::Call;
use super::report::Report;
use crate::layout::{CollectiveKind, SYNC_RADIX, Signature};
use crate::{ContextId, Result, Runtime, Team, TeamRank, Transport};

/// One round of a sync: a PE reports to those `distance`, `2 * distance`, … ranks after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Round {
    /// Which round this is.
    pub index: usize,
    /// The ranks between one peer and the next.
    pub distance: usize,
    /// How many PEs a PE reports to, and hears from.
    pub peers: usize,
}

/// One more than the peers of a full round. A model may lower it, so that few PEs take many rounds.
#[inline]
pub(super) fn radix() -> usize {
    cfg_select! {
        loom => { crate::shim::model::sync_radix().min(SYNC_RADIX) }
        _ => { SYNC_RADIX }
    }
}

/// The rounds after which each of `size` PEs has heard, at some remove, from all.
#[inline]
pub fn rounds(size: usize) -> impl Iterator<Item = Round> {
    let radix = radix();
    let distances = (0..).map(move |index| (index, radix.pow(index as u32)));
    distances.take_while(move |&(_, distance)| distance < size).map(move |(index, distance)| {
        Round { index, distance, peers: ((size - 1) / distance).min(radix - 1) }
    })
}

impl<T: Transport> Runtime<T> {
    /// Waits for all members, and shows them this thread's earlier stores. It completes no put.
    pub fn sync(&self, team: &Team) -> Result<()> {
        self.sync_as(team, CollectiveKind::Sync)
    }

    /// Completes the operations of `context`, and then syncs.
    pub fn barrier(&self, context: ContextId, team: &Team) -> Result<()> {
        self.transport.quiet(context, None)?;
        self.sync_as(team, CollectiveKind::Barrier)
    }

    /// A sync that is a step of a collective of this `kind`.
    #[inline(always)]
    pub fn sync_as(&self, team: &Team, kind: CollectiveKind) -> Result<()> {
        self.begin(team, Signature::new(kind, 0, 0))?.exchange(|_| &[])
    }
}

impl<T: Transport> Call<'_, T> {
    pub(super) fn sync(&mut self) -> Result<()> {
        self.exchange(|_| &[])
    }

    /// A sync that also leaves each other member its message. Where there is more than one round,
    /// or no mailbox, all messages are empty.
    #[inline(always)]
    pub(super) fn exchange<'m>(&mut self, message: impl Fn(TeamRank) -> &'m [u8]) -> Result<()> {
        self.progress.syncs += 1;
        // Spelt apart, so that the common case is straight code.
        let report = match self.fits_mailbox(0) {
            true => {
                let only = Round { index: 0, distance: 1, peers: self.size() - 1 };
                self.round(only, self.report(), message)?
            }
            false => self.all_rounds()?,
        };
        report.witnesses().map_or(Ok(()), |witnesses| self.explain(witnesses))
    }

    #[inline(never)]
    fn all_rounds(&mut self) -> Result<Report> {
        rounds(self.size())
            .try_fold(self.report(), |report, round| self.round(round, report, |_| &[]))
    }

    /// Gives this member's report for the next round.
    #[inline(always)]
    fn round<'m>(
        &mut self,
        round: Round,
        report: Report,
        message: impl Fn(TeamRank) -> &'m [u8],
    ) -> Result<Report> {
        // Passes on this thread's stores, and those that it learnt of in earlier rounds.
        self.runtime.transport.fence(ContextId::COLLECTIVE, None)?;
        self.send(round, report, message)?;
        self.receive(round, report)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_the_rounds_a_pe_has_heard_from_all() {
        for size in (1..600).chain([4096, 4097, crate::MAX_PES]) {
            let mut heard = vec![false; size];
            heard[0] = true;
            for round in rounds(size) {
                let before = heard.clone();
                for (from, peer) in (0..size).flat_map(|at| (1..=round.peers).map(move |p| (at, p)))
                {
                    heard[(from + peer * round.distance) % size] |= before[from];
                }
            }
            assert!(heard.iter().all(|&heard| heard), "{size} PEs");
        }
    }
}
