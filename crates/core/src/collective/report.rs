//! Reports: the word by which a member tells a peer that it has reached a sync, and in which call.
//!
//! Each peer of each round has a slot to itself. A team's syncs alternate between two banks. A
//! sender comes back to a bank only after the sync between, which its receiver began when it was
//! done with that bank.
//!
//! An active set remembers nothing between calls, so it has one bank, and a receiver subtracts each
//! report that it has read. A slot then holds at most two: its sender may be one sync ahead.

use super::area::{MAILBOX_BYTES, MAILBOXES_AT, PEERS, PSYNC_SLOTS_AT, SLOTS_AT};
use super::{Call, Round, active_set, control_area};
use crate::hang_report::{Awaited, Note, Place, Word};
use crate::layout::{Flag, SYNC_ROUNDS};
use crate::transport::{Completion, Fetch, Signal, SignalOp};
use crate::{Compare, ContextId, NumberKind, Offset, Result, Segment, TeamRank, Transport};

/// | Bits | Hold |
/// |---|---|
/// | 0 to 6 | One, so that a sum of reports counts them |
/// | 7 | Whether the sender knows that calls differ |
/// | 8 to 23 | The *step*: which of a team's syncs and trees this is, or which active set's |
/// | 24 to 63 | The call's digest; with bit 7, two ranks whose calls differ |
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Report(pub u64);

const DIFFER: u64 = 1 << 7;
const DIGEST_AT: u32 = 24;
const HEAD: u64 = (1 << DIGEST_AT) - 1;

/// How many reports make up `sum`, if they are alike.
#[inline(always)]
pub(super) fn count(sum: u64) -> usize {
    (sum % DIFFER) as usize
}

impl Report {
    #[inline(always)]
    fn new(step: u16, digest: u64) -> Self {
        Self(digest & !HEAD | u64::from(step) << 8 | 1)
    }

    /// Whether `word` is one report of the same step.
    #[inline(always)]
    fn is_in_step_with(self, word: u64) -> bool {
        (self.0 ^ word) & HEAD & !DIFFER == 0
    }

    /// Two ranks whose calls differ, if any are known.
    #[inline(always)]
    pub(super) fn witnesses(self) -> Option<[TeamRank; 2]> {
        let rank = |at: u32| TeamRank((self.0 >> at) as u16 as u32);
        (self.0 & DIFFER != 0).then(|| [rank(32), rank(48)])
    }

    /// What `me` reports from now on, once `sender` has reported `theirs`, which differs from it.
    #[cold]
    fn differing(self, me: TeamRank, sender: TeamRank, theirs: Self) -> Self {
        let [first, second] = self.witnesses().or(theirs.witnesses()).unwrap_or([me, sender]);
        Self(self.0 & HEAD | DIFFER | u64::from(first.0) << 32 | u64::from(second.0) << 48)
    }
}

const _: () = assert!(crate::MAX_PES <= 1 << 16);

impl<T: Transport> Call<'_, T> {
    /// This member's report in the sync that it has last begun, or in a tree after that.
    #[inline(always)]
    pub(super) fn report(&self) -> Report {
        let digest = if self.is_reporting_mismatch { 0 } else { self.signature.digest() };
        Report::new(self.step(self.progress.syncs), digest)
    }

    #[inline(always)]
    fn step(&self, syncs: u64) -> u16 {
        if self.team.psync.is_none() {
            return (syncs << 1) as u16 | u16::from(self.progress.odd_trees);
        }
        let members = self.team.members();
        let digest = [members.start(), members.stride(), members.size() as i32]
            .into_iter()
            .fold(0u32, |sum, it| (sum ^ it as u32).wrapping_mul(0x9e37_79b1));
        // No small number looks like a report.
        (digest >> 16) as u16 | 0x8000
    }

    #[inline(always)]
    fn bank(&self) -> usize {
        match self.team.psync {
            // A report that says that calls differ cannot be told apart in a sum of two.
            Some(_) => self.is_reporting_mismatch.into(),
            None => self.progress.syncs as usize % 2,
        }
    }

    /// The slot of each sender of a round, from 1. A mailbox follows one of round 0.
    #[inline(always)]
    fn slots(&self, bank: usize, round: usize) -> impl Fn(usize) -> Offset + use<T> {
        let area = control_area(self.team);
        let (first, step) = match (self.team.psync, round.checked_sub(1)) {
            (Some(words), _) => {
                (words + PSYNC_SLOTS_AT + (bank * SYNC_ROUNDS + round) * PEERS * 8, 8)
            }
            (None, None) => (area + MAILBOXES_AT + bank * PEERS * MAILBOX_BYTES, MAILBOX_BYTES),
            (None, Some(line)) => {
                (area + SLOTS_AT + (bank * (SYNC_ROUNDS - 1) + line) * size_of::<Flag>(), 8)
            }
        };
        move |peer| first + (peer - 1) * step
    }

    /// Where the latest sync has left the message of the member `distance` before this one.
    #[inline(always)]
    pub(super) fn mailbox(&self, distance: usize) -> Offset {
        self.slots(self.bank(), 0)(distance) + 8
    }

    /// Reports to the peers of a round, each with its message.
    #[inline(always)]
    pub(super) fn send<'m>(
        &mut self,
        round: Round,
        report: Report,
        message: impl Fn(TeamRank) -> &'m [u8],
    ) -> Result<()> {
        let (bank, is_active_set, transport) =
            (self.bank(), self.team.psync.is_some(), &self.runtime.transport);
        let slots = self.slots(bank, round.index);
        let held = match is_active_set {
            true => 0,
            false => std::mem::replace(&mut self.progress.sent[bank][round.index], report.0),
        };
        for peer in 1..=round.peers {
            let rank = self.team.after(peer * round.distance);
            let to = self.remote(rank, slots(peer))?;
            let message = message(rank);
            if !message.is_empty() {
                self.mail(to, message, report)?;
            } else if !is_active_set && transport.mapping(to.pe, Segment::CONTROL).is_some() {
                // SAFETY: the slot is a word of the control segment, and the put is done with the report.
                unsafe {
                    transport.put(to, (&raw const report.0).cast(), 8, Completion::Blocking)?
                };
            } else {
                // A network may hold a put back, and a NIC swaps in several operations.
                self.add(rank, to.offset, report.0.wrapping_sub(held))?;
            }
        }
        Ok(())
    }

    /// Waits for the reports of a round, and gives this member's for the next.
    #[inline(always)]
    pub(super) fn receive(&self, round: Round, mut report: Report) -> Result<Report> {
        let (mine, is_active_set, slots) =
            (report, self.team.psync.is_some(), self.slots(self.bank(), round.index));
        for peer in 1..=round.peers {
            let at = slots(peer);
            let seen = self.wait_for(
                round.peers,
                #[inline(always)]
                || {
                    let seen = self.runtime.load_at(at)?;
                    let is_there = mine.is_in_step_with(seen) || is_active_set && seen != 0;
                    Ok((peer - 1, is_there.then_some(seen)))
                },
            )?;
            let theirs = if is_active_set { self.subtract(at, mine, seen)? } else { Report(seen) };
            if theirs != mine {
                let sender = self.team.after(self.size() - peer * round.distance);
                report = report.differing(self.team.rank(), sender, theirs);
            }
        }
        if is_active_set {
            self.complete_subtractions()?;
        }
        Ok(report)
    }

    /// Takes the first report out of an active set's slot, which holds `seen`.
    #[inline(never)]
    fn subtract(&self, at: Offset, mine: Report, seen: u64) -> Result<Report> {
        let first = if mine.is_in_step_with(seen) {
            Report(seen)
        } else if mine.is_in_step_with(seen.wrapping_sub(mine.0)) {
            // The sender has left this sync for the next, so all calls match.
            mine
        } else {
            return Err(active_set::dirty(seen));
        };
        self.add(self.team.rank(), at, first.0.wrapping_neg()).map(|()| first)
    }

    /// The next poll of a `pSync` word, and the program, must see the subtractions.
    pub(super) fn complete_subtractions(&self) -> Result<()> {
        self.runtime.transport.quiet(ContextId::COLLECTIVE, Some(self.runtime.my_pe()))
    }

    /// Whether the previous member has begun a sync in place of the tree that this one is in.
    pub(super) fn predecessor_is_in_a_sync(&self) -> Result<bool> {
        let next = self.progress.syncs + 1;
        let seen = self.runtime.load_at(self.slots(next as usize % 2, 0)(1))?;
        Ok(Report::new(self.step(next), 0).is_in_step_with(seen))
    }

    /// Adds to `rank`'s copy of a slot or a counter.
    pub(super) fn add(&self, rank: TeamRank, at: Offset, value: u64) -> Result<()> {
        let add = Signal { at, op: SignalOp::Add, value }.atomic();
        // SAFETY: it is an aligned word of the control segment, or a checked one of a `pSync`.
        unsafe { self.runtime.transport.atomic(self.remote(rank, at)?, add, Fetch::No).map(drop) }
    }

    /// Repeats `look` until it gives a word. It also says how many of the `wanted` reports have come.
    #[inline(always)]
    pub(super) fn wait_for(
        &self,
        wanted: usize,
        look: impl Fn() -> Result<(usize, Option<u64>)>,
    ) -> Result<u64> {
        let mut note = Note::default();
        self.runtime.poll(
            #[inline(always)]
            || {
                let (arrived, word) = look()?;
                if word.is_none() {
                    note.poll_failed(|| {
                        Awaited::Word(Word {
                            place: Place::Team(self.team.members()),
                            count: 1,
                            kind: NumberKind::U64,
                            compare: Compare::Ge,
                            wanted: wanted as u64,
                            seen: arrived as u64,
                        })
                    });
                }
                Ok(word)
            },
        )
    }
}
