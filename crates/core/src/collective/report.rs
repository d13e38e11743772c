//! Reports: the word by which a member tells a peer that it has reached a sync, and in which call.
//!
//! Each peer of each step has a slot to itself. A team's syncs alternate between two banks. A
//! sender comes back to a bank only after the sync between, which its receiver began when it was
//! done with that bank.
//!
//! An active set remembers nothing between calls, so it has one bank, and a receiver subtracts each
//! report that it has read. A slot then holds at most two: its sender may be one sync ahead.

use super::area::{MAILBOX_BYTES, MAILBOXES_AT, PEERS, PSYNC_SLOTS_AT, SLOTS_AT};
use super::{Call, active_set, control_area};
use crate::group::roster::{Patience, Roster};
use crate::hang_report::{Awaited, Note, Place, Word};
use crate::layout::{Flag, SYNC_ROUNDS, SYNC_STEPS};
use crate::transport::{Completion, Fetch, Remote, Signal, SignalOp};
use crate::{Compare, ContextId, NumberKind, Offset, Result, Segment, TeamRank, Transport};

/// | Bits | Hold |
/// |---|---|
/// | 0 to 6 | One, so that a sum of reports counts them |
/// | 7 | Whether the sender knows that calls differ |
/// | 8 to 23 | The *serial*: which of a team's syncs this is, or which active set's |
/// | 24 to 63 | The call's digest; with bit 7, two ranks whose calls differ |
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Report(pub u64);

/// Bytes that land at `to` before the report that they travel with.
#[derive(Clone, Copy)]
pub(super) struct Message {
    pub to: Offset,
    pub source: *const u8,
    pub len: usize,
}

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
    fn new(serial: u16, digest: u64) -> Self {
        Self(digest & !HEAD | u64::from(serial) << 8 | 1)
    }

    /// Whether `word` is one report of the same sync.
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
    /// This member's report in the sync that it has last begun.
    #[inline(always)]
    pub(super) fn report(&self) -> Report {
        let digest = if self.is_reporting_mismatch { 0 } else { self.signature.digest() };
        Report::new(self.serial(), digest)
    }

    #[inline(always)]
    fn serial(&self) -> u16 {
        if self.team.psync.is_none() {
            return self.progress.syncs as u16;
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

    /// A slot of a step of the latest sync. In a team, a mailbox follows each of step 0.
    #[inline(always)]
    pub(super) fn slot(&self, step: usize, slot: usize) -> Offset {
        let (area, bank) = (control_area(self.team), self.bank());
        match (self.team.psync, step.checked_sub(1)) {
            (Some(words), _) => {
                words + PSYNC_SLOTS_AT + ((bank * SYNC_ROUNDS + step) * PEERS + slot) * 8
            }
            (None, None) => area + MAILBOXES_AT + (bank * PEERS + slot) * MAILBOX_BYTES,
            (None, Some(line)) => {
                area + SLOTS_AT + (bank * (SYNC_STEPS - 1) + line) * size_of::<Flag>() + slot * 8
            }
        }
    }

    /// The targets of `step` are about to get `report`. It gives what their slots hold until then.
    #[inline(always)]
    pub(super) fn note_sent(&mut self, step: usize, report: Report) -> u64 {
        let bank = self.bank();
        match self.team.psync {
            Some(_) => 0,
            None => std::mem::replace(&mut self.progress.sent[bank][step], report.0),
        }
    }

    /// Sends `message`, and then `report` to `rank`'s slot `at`, to which it has last sent `held`.
    ///
    /// # Safety
    /// The message is empty, or goes from host memory to a range of the control segment.
    #[inline(always)]
    pub(super) unsafe fn send(
        &self,
        (rank, at): (TeamRank, Offset),
        (report, held): (Report, u64),
        message: Message,
    ) -> Result<()> {
        let (transport, slot) = (&self.runtime.transport, self.remote(rank, at)?);
        if message.len > 0 {
            let (to, Message { source, len, .. }) =
                (Remote { offset: message.to, ..slot }, message);
            let signal = Signal { at, op: SignalOp::Set, value: report.0 };
            // SAFETY: the caller's promise.
            unsafe { transport.put_signal(to, source, len, signal, Completion::Blocking) }
        } else if self.team.psync.is_none()
            && transport.mapping(slot.pe, Segment::CONTROL).is_some()
        {
            // SAFETY: the slot is a word of the control segment, and the put is done with the report.
            unsafe { transport.put(slot, (&raw const report.0).cast(), 8, Completion::Blocking) }
        } else {
            // A network may hold a put back, and a NIC swaps in several operations.
            self.add(rank, at, report.0.wrapping_sub(held))
        }
    }

    /// Waits for the reports of a step's `senders`, each in its slot, and gives this member's next.
    #[inline(always)]
    pub(super) fn receive(
        &self,
        step: usize,
        mut report: Report,
        senders: impl Iterator<Item = (usize, TeamRank)> + Clone,
    ) -> Result<Report> {
        let (mine, is_active_set, wanted) =
            (report, self.team.psync.is_some(), senders.clone().count());
        for (slot, sender) in senders {
            let at = self.slot(step, slot);
            let seen = self.wait_for(
                wanted,
                #[inline(always)]
                || {
                    let seen = self.runtime.load_at(at)?;
                    let is_there = mine.is_in_step_with(seen) || is_active_set && seen != 0;
                    Ok((slot, is_there.then_some(seen)))
                },
            )?;
            let theirs = if is_active_set { self.subtract(at, mine, seen)? } else { Report(seen) };
            if theirs != mine {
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

    /// Adds to `rank`'s copy of a slot or a counter.
    pub(super) fn add(&self, rank: TeamRank, at: Offset, value: u64) -> Result<()> {
        let add = Signal { at, op: SignalOp::Add, value }.atomic();
        // SAFETY: it is an aligned word of the control segment, or a checked one of a `pSync`.
        unsafe { self.runtime.transport.atomic(self.remote(rank, at)?, add, Fetch::No).map(drop) }
    }

    /// Ends a group's long wait if a member will not come.
    #[cold]
    fn watch_members(&self, patience: &mut Patience) -> Result<()> {
        let (members, transport) = (self.team.members(), &self.runtime.transport);
        let look = |roster: &Roster| roster.watch_collective(transport, members, patience);
        self.team.roster.as_ref().map_or(Ok(()), look)
    }

    /// Repeats `look` until it gives a word. It also says how many of the `wanted` reports have come.
    #[inline(always)]
    pub(super) fn wait_for(
        &self,
        wanted: usize,
        look: impl Fn() -> Result<(usize, Option<u64>)>,
    ) -> Result<u64> {
        let (mut note, mut patience) = (Note::default(), Patience::default());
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
                    if note.is_posted() {
                        self.watch_members(&mut patience)?;
                    }
                }
                Ok(word)
            },
        )
    }
}
