//! Collectives on a stream.
//!
//! On mapped memory each is two gates with the transfers between them. A gate is the host's
//! dissemination sync made of a stream's word operations: write 1 to peers, wait for 1, and clear
//! it. A peer comes back to a gate only through the other, which this PE enters after clearing.

use std::mem::offset_of;
use std::sync::atomic::Ordering::SeqCst;

use oxshmem_core::layout::{INVALID_CONTEXT, SYNC_RADIX, SYNC_ROUNDS, TeamArea};
use oxshmem_core::{ContextId, NumberKind, Offset, ReduceOp, Result, Team, TeamRank, rounds};
use oxshmem_device::WordOp;

use super::StreamCalls;
use super::kernels::Builtin;
use crate::engine::stream_waits::{Goal, Queued};

#[derive(Clone, Copy)]
enum Gate {
    In,
    Out,
}

impl StreamCalls<'_> {
    /// Holds the stream until every member's has come here. It completes no put of a kernel's.
    pub fn sync(&self, team: &Team) -> Result<()> {
        self.meet(team, ContextId(INVALID_CONTEXT))
    }

    /// A [`quiet`](Self::quiet), and then a [`sync`](Self::sync).
    pub fn barrier(&self, team: &Team) -> Result<()> {
        self.meet(team, ContextId::DEFAULT)
    }

    fn meet(&self, team: &Team, complete: ContextId) -> Result<()> {
        let handle = self.enlist(team);
        if self.waits_by_word_ops() {
            return self.pass(team, &[Gate::In, Gate::Out]);
        }
        // SAFETY: the kernel is given no address.
        unsafe { self.launch(Builtin::Sync, 1, 0, (handle, complete)) }
    }

    /// Copies `root`'s `source` to every member's `dest`, the root's too. Both are symmetric.
    pub fn broadcast(
        &self,
        team: &Team,
        dest: *mut u8,
        source: *const u8,
        bytes: usize,
        root: TeamRank,
    ) -> Result<()> {
        let runtime = self.engine.runtime();
        let (to, from) = runtime.same_or_apart(dest, bytes, source, bytes)?;
        team.members().pe(root)?;
        let handle = self.enlist(team);
        if self.is_one_kernel(bytes) {
            // SAFETY: both ranges are checked.
            return unsafe {
                self.launch(Builtin::Broadcast, 1, bytes, (handle, dest, source, bytes, root))
            };
        }
        self.between_gates(team, || self.copy(team, (team.rank(), to), (root, from), bytes))
    }

    /// Sends block `j` of member `i`'s `source` to block `i` of member `j`'s `dest`.
    pub fn all_to_all(
        &self,
        team: &Team,
        dest: *mut u8,
        source: *const u8,
        bytes: usize,
    ) -> Result<()> {
        self.distribute(team, dest, source, bytes, true)
    }

    /// Puts each member's `bytes` at `source` side by side, in rank order, in every member's `dest`.
    pub fn all_gather(
        &self,
        team: &Team,
        dest: *mut u8,
        source: *const u8,
        bytes: usize,
    ) -> Result<()> {
        self.distribute(team, dest, source, bytes, false)
    }

    fn distribute(
        &self,
        team: &Team,
        dest: *mut u8,
        source: *const u8,
        bytes: usize,
        each: bool,
    ) -> Result<()> {
        let runtime = self.engine.runtime();
        let (own_block, from) = runtime.distribution_places(team, dest, source, bytes, each)?;
        let handle = self.enlist(team);
        if self.is_one_kernel(bytes * team.members().size()) {
            // SAFETY: both ranges are checked.
            return unsafe {
                self.launch(Builtin::Distribute, 1, bytes, (handle, dest, source, bytes, each))
            };
        }
        self.between_gates(team, || {
            team.rotation().try_for_each(|rank| {
                let block = from + if each { rank.index() * bytes } else { 0 };
                self.copy(team, (rank, own_block), (team.rank(), block), bytes)
            })
        })
    }

    /// Combines the members' `count` numbers at `source` into every member's `dest`. Both are
    /// symmetric, and they are the same array or apart.
    pub fn all_reduce(
        &self,
        team: &Team,
        dest: *mut u8,
        source: *const u8,
        count: usize,
        kind: NumberKind,
        op: ReduceOp,
    ) -> Result<()> {
        let (runtime, bytes) = (self.engine.runtime(), count.saturating_mul(kind.bytes()));
        kind.check(op)?;
        runtime.word_offset(dest, kind.width(), count)?;
        runtime.word_offset(source, kind.width(), count)?;
        runtime.same_or_apart(dest, bytes, source, bytes)?;
        let args = (self.enlist(team), dest, source, count, kind, op);
        if self.is_one_kernel(bytes) {
            // SAFETY: both ranges are checked.
            return unsafe { self.launch(Builtin::Reduce, 1, bytes, args) };
        }
        let (workgroups, share) =
            (2 * self.engine.device().compute_units(), bytes / team.members().size());
        // SAFETY: both ranges are checked.
        self.between_gates(team, || unsafe {
            self.launch(Builtin::ReduceShare, workgroups, share, args)
        })
    }

    /// Notes that a stream has work on `team`, and gives the team's handle for kernels.
    fn enlist(&self, team: &Team) -> usize {
        self.side().queued.teams_in_use[team.slot() as usize].store(true, SeqCst);
        team.slot() as usize + 1
    }

    fn between_gates(&self, team: &Team, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.pass(team, &[Gate::In])?;
        // The gates stay paired even if the work cannot be queued.
        work().and(self.pass(team, &[Gate::Out]))
    }

    fn pass(&self, team: &Team, gates: &[Gate]) -> Result<()> {
        if !self.waits_by_word_ops() {
            return self.sync(team);
        }
        let flags = self.engine.runtime().kernel_area(team) + offset_of!(TeamArea, gates);
        let mut ops = Vec::new();
        for &gate in gates {
            for round in rounds(team.members().size()) {
                let first = flags + (gate as usize * SYNC_ROUNDS + round.index) * SYNC_RADIX * 8;
                let flag = |rank, peer: usize| self.mapped(team, rank, first + peer * 8).cast();
                let own = (1..=round.peers).map(|peer| flag(team.rank(), peer));
                let theirs =
                    (1..=round.peers).map(|peer| flag(team.after(peer * round.distance), peer));
                ops.extend(theirs.map(|address| WordOp::Write { address, value: 1 }));
                ops.extend(own.clone().map(|address| WordOp::WaitEqual { address, value: 1 }));
                ops.extend(own.map(|address| WordOp::Write { address, value: 0 }));
            }
        }
        if Queued::marks_gates(team.members().size()) {
            let [before, after] = self.side().queued.mark(self.stream, Goal::Gate(team.members()));
            ops = [&[before], &ops[..], &[after]].concat();
        }
        // SAFETY: the flags lie in the members' team areas, and the mark lasts as long.
        unsafe { self.stream.word_ops(&ops) }
    }

    /// Copies between checked ranges of two members, which lie apart or are the same.
    fn copy(
        &self,
        team: &Team,
        to: (TeamRank, Offset),
        from: (TeamRank, Offset),
        bytes: usize,
    ) -> Result<()> {
        let (dest, source) = (self.mapped(team, to.0, to.1), self.mapped(team, from.0, from.1));
        // SAFETY: callers check both ranges.
        if to == from { Ok(()) } else { unsafe { self.stream.copy(dest, source, bytes) } }
    }

    fn mapped(&self, team: &Team, rank: TeamRank, offset: Offset) -> *mut u8 {
        let pe = team.members().pe(rank).expect("the rank is checked");
        self.engine.runtime().peer_address(offset, pe).expect("every heap is mapped")
    }
}
