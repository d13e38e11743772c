//! The collectives on a stream, which check their arguments.

use oxshmem_core::layout::{Activity, CollectiveKind, INVALID_CONTEXT, ON_STREAM, Signature};
use oxshmem_core::{ContextId, Fold, NumberKind, ReduceOp, Result, Team, TeamRank};

use super::builtins::Builtin;
use super::calls::{StreamCalls, handle};
use super::order::LastWord;
use super::plan::Call;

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
        if !self.has_memory_op_barriers(team) {
            // SAFETY: the kernel is given no address.
            return self.in_order(team, LastWord::None, |_| unsafe {
                self.launch_wave(Builtin::Sync, (handle(team), complete))
            });
        }
        if kind == CollectiveKind::Barrier && self.engine.kernels().has_ring() {
            // SAFETY: as above.
            unsafe { self.launch_wave(Builtin::Sync, (0usize, complete))? };
        }
        self.between_barriers(team, Signature::new(kind, 0, 0), None, None)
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
        let mut signature = signature_of(CollectiveKind::Broadcast, bytes, root.0.into());
        if self.pushes_to_dest(team, signature) {
            signature = signature.with_dest(to);
        }
        // SAFETY: both ranges are checked.
        unsafe { self.queue(team, Call { signature: signature.with_source(from), dest, source }) }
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
        let (_, from) = runtime.block_places(team, dest, source, bytes, is_all_to_all)?;
        let all = bytes * team.members().size();
        let to = runtime.offset(dest, all)?;
        runtime.require_in_bounds((to, all), (from, if is_all_to_all { all } else { bytes }))?;
        let kind = if is_all_to_all { CollectiveKind::AllToAll } else { CollectiveKind::Gather };
        let signature = signature_of(kind, bytes, 0).with_dest(to);
        // SAFETY: both ranges are checked.
        unsafe { self.queue(team, Call { signature, dest, source }) }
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
        self.combine(team, CollectiveKind::Reduce, (dest, source), count, (kind, op))
    }

    /// Combines the members' sources, which hold a block of `count` numbers for each member, and
    /// leaves each member its own block in `dest`. `dest` is the start of `source`, or apart.
    pub fn reduce_scatter(
        &self,
        team: &Team,
        dest: *mut u8,
        source: *const u8,
        count: usize,
        kind: NumberKind,
        op: ReduceOp,
    ) -> Result<()> {
        self.combine(team, CollectiveKind::ReduceScatter, (dest, source), count, (kind, op))
    }

    fn combine(
        &self,
        team: &Team,
        collective: CollectiveKind,
        (dest, source): (*mut u8, *const u8),
        count: usize,
        (kind, op): (NumberKind, ReduceOp),
    ) -> Result<()> {
        let scatters = collective == CollectiveKind::ReduceScatter;
        let (runtime, bytes) = (self.engine.runtime(), count.saturating_mul(kind.bytes()));
        let all = bytes.saturating_mul(if scatters { team.members().size() } else { 1 });
        self.engine.statistics().count(Activity::Collective, all);
        let fold = Fold::new(kind, op)?;
        runtime.word_offset(dest, kind.width(), count)?;
        runtime.word_offset(source, kind.width(), count)?;
        let (to, from) = runtime.same_or_apart(dest, bytes, source, all)?;
        runtime.require_in_bounds((to, bytes), (from, all))?;
        let signature = signature_of(collective, bytes, fold.detail()).with_source(from);
        let signature = if scatters { signature } else { signature.with_dest(to) };
        // SAFETY: both ranges are checked.
        unsafe { self.queue(team, Call { signature, dest, source }) }
    }
}

pub(super) fn signature_of(kind: CollectiveKind, bytes: usize, detail: u64) -> Signature {
    Signature::new(kind, bytes, detail | ON_STREAM)
}
