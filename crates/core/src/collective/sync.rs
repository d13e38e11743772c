//! Sync and barrier, by dissemination.
//!
//! In each round a PE reports to up to seven others and waits for as many reports. Whoever finds one
//! that differs from its own says so in all later rounds. So either all members' calls match, or all
//! members learn that they do not.

use super::Call;
use super::report::Report;
use super::rounds::{Round, rounds};
use crate::layout::{CollectiveKind, Signature};
use crate::{ContextId, Result, Runtime, Team, TeamRank, Transport};

impl<T: Transport> Runtime<T> {
    /// Waits for all members, and makes this thread's earlier stores visible. It completes no put.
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
        // The one-round case is separate, so that it compiles to straight-line code.
        let report = match self.fits_mailbox(0) {
            true => {
                let only = Round { index: 0, distance: 1, peers: self.size() - 1 };
                self.round(only, self.report(), message)?
            }
            false => self.all_rounds()?,
        };
        report.witnesses().map_or(Ok(()), |witnesses| self.report_mismatch(witnesses))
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
