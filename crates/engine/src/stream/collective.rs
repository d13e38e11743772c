//! Collectives on a stream.
//!
//! On mapped memory each is two barriers with the transfers between them, unless it is one kernel.

use std::mem::offset_of;

use oxshmem_core::layout::{Activity, CollectiveKind, INVALID_CONTEXT, Signature, TeamArea};
use oxshmem_core::{ContextId, Fold, NumberKind, Offset, ReduceOp, Result, Team, TeamRank};

use super::builtins::Builtin;
use super::calls::{StreamCalls, handle};
use super::order::{LastWord, Ticket};

impl StreamCalls<'_> {
    /// Holds the stream until every member's has come here. It completes no put of a kernel's.
    pub fn sync(&self, team: &Team) -> Result<()> {
        self.wait_for_team(team, CollectiveKind::Sync, ContextId(INVALID_CONTEXT))
    }

    /// A [`quiet`](Self::quiet), and then a [`sync`](Self::sync).
    pub fn barrier(&self, team: &Team) -> Result<()> {
        self.wait_for_team(team, CollectiveKind::Barrier, ContextId::DEFAULT)
    }

    fn wait_for_team(&self, team: &Team, kind: CollectiveKind, complete: ContextId) -> Result<()> {
        self.engine.statistics().count(Activity::Sync, 0);
        if self.waits_by_memory_ops() {
            return self.between_barriers(team, Signature::new(kind, 0, 0), None);
        }
        // SAFETY: the kernel is given no address.
        self.in_order(team, LastWord::None, |_| unsafe {
            self.launch(Builtin::Sync, 1, 0, (handle(team), complete))
        })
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
        self.engine.statistics().count(Activity::Collective, bytes);
        let runtime = self.engine.runtime();
        let (to, from) = runtime.same_or_apart(dest, bytes, source, bytes)?;
        team.members().pe(root)?;
        let read = if team.rank() == root { bytes } else { 0 };
        runtime.require_in_bounds((to, bytes), (from, read))?;
        if self.is_one_kernel(bytes) {
            // SAFETY: both ranges are checked.
            return self.in_one_kernel(team, |Ticket(ticket)| unsafe {
                let args = (handle(team), dest, source, bytes, root, ticket);
                self.launch(Builtin::Broadcast, 1, bytes, args)
            });
        }
        let signature = Signature::new(CollectiveKind::Broadcast, bytes, root.0.into());
        let pull = || self.copy(team, (team.rank(), to), (root, from), bytes);
        self.between_barriers(team, signature.with_source(from), Some(&pull))
    }

    /// Sends block `j` of member `i`'s `source` to block `i` of member `j`'s `dest`.
    pub fn all_to_all(
        &self,
        team: &Team,
        dest: *mut u8,
        source: *const u8,
        bytes: usize,
    ) -> Result<()> {
        self.send_blocks(team, dest, source, bytes, true)
    }

    /// Puts each member's `bytes` at `source` side by side, in rank order, in every member's `dest`.
    pub fn all_gather(
        &self,
        team: &Team,
        dest: *mut u8,
        source: *const u8,
        bytes: usize,
    ) -> Result<()> {
        self.send_blocks(team, dest, source, bytes, false)
    }

    fn send_blocks(
        &self,
        team: &Team,
        dest: *mut u8,
        source: *const u8,
        bytes: usize,
        is_all_to_all: bool,
    ) -> Result<()> {
        self.engine.statistics().count(Activity::Collective, bytes);
        let runtime = self.engine.runtime();
        let (own_block, from) = runtime.block_places(team, dest, source, bytes, is_all_to_all)?;
        let all = bytes * team.members().size();
        let to = runtime.offset(dest, all)?;
        runtime.require_in_bounds((to, all), (from, if is_all_to_all { all } else { bytes }))?;
        if self.is_one_kernel(all) {
            // SAFETY: both ranges are checked.
            return self.in_one_kernel(team, |Ticket(ticket)| unsafe {
                let args = (handle(team), dest, source, bytes, is_all_to_all, ticket);
                self.launch(Builtin::SendBlocks, 1, bytes, args)
            });
        }
        let kind = if is_all_to_all { CollectiveKind::AllToAll } else { CollectiveKind::Gather };
        let push = || {
            team.rotation().try_for_each(|rank| {
                let block = from + if is_all_to_all { rank.index() * bytes } else { 0 };
                self.copy(team, (rank, own_block), (team.rank(), block), bytes)
            })
        };
        self.between_barriers(team, Signature::new(kind, bytes, 0).with_dest(to), Some(&push))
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
        self.engine.statistics().count(Activity::Collective, bytes);
        let fold = Fold::new(kind, op)?;
        runtime.word_offset(dest, kind.width(), count)?;
        runtime.word_offset(source, kind.width(), count)?;
        let (to, from) = runtime.same_or_apart(dest, bytes, source, bytes)?;
        runtime.require_in_bounds((to, bytes), (from, bytes))?;
        if self.is_one_kernel(bytes) {
            // SAFETY: both ranges are checked.
            return self.in_one_kernel(team, |Ticket(ticket)| unsafe {
                let args = (handle(team), dest, source, count, kind, op, ticket);
                self.launch(Builtin::Reduce, 1, bytes, args)
            });
        }
        let (workgroups, share) =
            (2 * self.engine.device().compute_units(), bytes / team.members().size());
        let args = (handle(team), dest, source, count, kind, op);
        // SAFETY: both ranges are checked.
        let combine = || unsafe { self.launch(Builtin::ReduceShare, workgroups, share, args) };
        let signature = Signature::new(CollectiveKind::Reduce, bytes, fold.detail());
        self.between_barriers(team, signature.with_dest(to).with_source(from), Some(&combine))
    }

    /// Queues a kernel that is a whole collective, and then stores its ticket.
    fn in_one_kernel(&self, team: &Team, launch: impl FnOnce(Ticket) -> Result<()>) -> Result<()> {
        let runtime = self.engine.runtime();
        let finished = runtime.address(runtime.kernel_area(team) + offset_of!(TeamArea, finished));
        self.in_order(team, LastWord::OfKernel(finished.cast()), launch)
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

    pub(super) fn mapped(&self, team: &Team, rank: TeamRank, offset: Offset) -> *mut u8 {
        let pe = team.members().pe(rank).expect("the rank is checked");
        self.engine.runtime().peer_address(offset, pe).expect("every heap is mapped")
    }
}
