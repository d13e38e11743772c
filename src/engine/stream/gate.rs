//! A gate is the host's dissemination sync made of a stream's word operations: write to peers' flags,
//! wait for one's own, and clear those. A collective lies between two gates, and a peer comes back to
//! one only through the other, which this PE enters after clearing.
//!
//! What opens the first gate is the call's signature, so streams whose calls differ stop there.

use std::mem::offset_of;

use oxshmem_core::layout::{CollectiveKind, SYNC_RADIX, SYNC_ROUNDS, Signature, TeamArea};
use oxshmem_core::{Result, Team, TeamRank, rounds};
use oxshmem_device::WordOp;

use super::StreamCalls;
use super::kernels::Builtin;
use super::order::{LastWord, Ticket};
use crate::engine::stream_waits::{Goal, Queued};

#[derive(Clone, Copy)]
pub enum Gate {
    In,
    Out,
}

/// What opens the second gate. No ticket is as low.
const LEAVING: u64 = 1;

impl Gate {
    /// Where in a team's area a member has the flag of its `peer`th sender in a round.
    pub fn flag(self, round: usize, peer: usize) -> usize {
        offset_of!(TeamArea, gates)
            + ((self as usize * SYNC_ROUNDS + round) * SYNC_RADIX + peer) * 8
    }

    /// Whether a flag that holds `word` has been set, and not yet been cleared.
    pub fn is_set(self, word: u64) -> bool {
        match self {
            Self::In => word != 0,
            Self::Out => word == LEAVING,
        }
    }
}

/// A signature in one word that is not zero: 3 bits of kind, the lowest 12 of the detail and 33 of
/// the size, and 16 of a digest of all of it.
pub(super) fn pack(signature: Signature) -> u64 {
    let Signature { kind, bytes, detail, .. } = signature;
    (kind + 1)
        | (detail % (1 << 12)) << 3
        | (bytes % (1 << 33)) << 15
        | signature.digest() >> 48 << 48
}

/// What [`pack`] has kept. The digest stands in for the buffers' places.
pub(super) fn unpack(word: u64) -> Signature {
    let (kind, detail) = ((word % 8).wrapping_sub(1), (word >> 3) % (1 << 12));
    Signature { kind, detail, bytes: (word >> 15) % (1 << 33), dest: word >> 48, source: 0 }
}

// A stream has no later kind.
const _: () = assert!((CollectiveKind::Reduce as u64) < 7);

impl StreamCalls<'_> {
    /// Queues a collective whose `work`, if it has any, begins once all members have come, and
    /// which ends once all have done theirs.
    pub(super) fn between_gates(
        &self,
        team: &Team,
        signature: Signature,
        work: Option<&dyn Fn() -> Result<()>>,
    ) -> Result<()> {
        // The gates stay paired even if the work cannot be queued.
        let mut done = Ok(());
        if !self.waits_by_word_ops() {
            let queued = self.in_order(team, LastWord::None, |_| {
                self.gate_kernel(team, signature)?;
                done = work.map_or(Ok(()), |work| work());
                self.gate_kernel(team, Signature::new(CollectiveKind::Sync, 0, 0))
            });
            return queued.and(done);
        }
        let last = rounds(team.members().size()).last();
        let last = last.map(|it| self.flag(team, team.rank(), Gate::Out.flag(it.index, it.peers)));
        self.in_order(team, last.map_or(LastWord::None, LastWord::OfGate), |Ticket(ticket)| {
            let goal =
                Queued::marks_gates(team.members().size()).then(|| Goal::Gate(team.members()));
            let marks = goal.map(|goal| self.side().queued.mark(self.stream, goal));
            let mut ops = Vec::from_iter(marks.map(|[before, _]| before));
            self.pass(team, Gate::In, (pack(signature), 0), &mut ops);
            if let Some(work) = work {
                // SAFETY: the flags lie in the members' team areas, and the mark lasts as long.
                unsafe { self.stream.word_ops(&std::mem::take(&mut ops))? };
                done = work();
            }
            self.pass(team, Gate::Out, (LEAVING, ticket), &mut ops);
            ops.extend(marks.map(|[_, after]| after));
            // SAFETY: as above.
            unsafe { self.stream.word_ops(&ops) }
        })?;
        done
    }

    fn gate_kernel(&self, team: &Team, signature: Signature) -> Result<()> {
        // SAFETY: the kernel is given no address.
        unsafe { self.launch(Builtin::Gate, 1, 0, (super::handle(team), signature)) }
    }

    /// Adds the operations of a gate whose flags are set to `open`, and then left at `shut`.
    fn pass(&self, team: &Team, gate: Gate, (open, shut): (u64, u64), ops: &mut Vec<WordOp>) {
        for round in rounds(team.members().size()) {
            let flag = |rank, peer| self.flag(team, rank, gate.flag(round.index, peer));
            let own = (1..=round.peers).map(|peer| flag(team.rank(), peer));
            let theirs =
                (1..=round.peers).map(|peer| flag(team.after(peer * round.distance), peer));
            ops.extend(theirs.map(|address| WordOp::Write { address, value: open }));
            ops.extend(own.clone().map(|address| WordOp::WaitEqual { address, value: open }));
            ops.extend(own.map(|address| WordOp::Write { address, value: shut }));
        }
    }

    fn flag(&self, team: &Team, rank: TeamRank, flag: usize) -> *mut u64 {
        self.mapped(team, rank, self.engine.runtime().kernel_area(team) + flag).cast()
    }
}
