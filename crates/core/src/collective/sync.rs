//! Sync and barrier, by dissemination.
//!
//! In each round a PE reports to up to seven others and waits for as many reports. Reports are
//! added to a counter that never resets, since adds may land in any order and stores may not. A
//! report from the next sync can stand in for a late one from this, which is sound: its sender has
//! left this sync, so every member has entered it.

use super::{Call, control_area};
use crate::layout::{Flag, SYNC_RADIX};
use crate::transport::{Fetch, Signal, SignalOp};
use crate::{Compare, ContextId, Result, Runtime, Team, Transport};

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

/// The rounds after which each of `size` PEs has heard, at some remove, from all.
#[inline]
pub fn rounds(size: usize) -> impl Iterator<Item = Round> {
    let radix = cfg_select! {
        loom => { crate::shim::model::sync_radix().min(SYNC_RADIX) }
        _ => { SYNC_RADIX }
    };
    let distances = (0..).map(move |index| (index, radix.pow(index as u32)));
    distances.take_while(move |&(_, distance)| distance < size).map(move |(index, distance)| {
        Round { index, distance, peers: ((size - 1) / distance).min(radix - 1) }
    })
}

impl<T: Transport> Runtime<T> {
    /// Waits for all members, and shows them this thread's earlier stores. It completes no put.
    pub fn sync(&self, team: &Team) -> Result<()> {
        self.begin(team)?.sync()
    }

    /// Completes the operations of `context`, and then syncs.
    pub fn barrier(&self, context: ContextId, team: &Team) -> Result<()> {
        self.transport.quiet(context, None)?;
        self.sync(team)
    }
}

impl<T: Transport> Call<'_, T> {
    pub(super) fn sync(&mut self) -> Result<()> {
        let transport = &self.runtime.transport;
        self.progress.syncs += 1;
        for round in rounds(self.size()) {
            let at = match self.team.lent {
                Some(words) => words + round.index * size_of::<u64>(),
                None => control_area(self.team) + round.index * size_of::<Flag>(),
            };
            let report = Signal { at, op: SignalOp::Add, value: 1 }.atomic();
            // Passes on this thread's stores, and those that it learnt of in earlier rounds.
            transport.fence(ContextId::COLLECTIVE, None)?;
            for peer in 1..=round.peers {
                let counter = self.remote(self.team.after(peer * round.distance), at)?;
                // SAFETY: the counter is an aligned word of the control segment.
                unsafe { transport.atomic(counter, report, Fetch::No)? };
            }
            if self.team.lent.is_some() {
                self.take_reports(at, round.peers as u64)?;
            } else {
                self.runtime.wait_at(at, Compare::Ge, self.progress.syncs * round.peers as u64)?;
            }
        }
        Ok(())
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
