//! The host's barriers and collectives. With the invalid team, each does nothing.
//!
//! For those that only move data, `element` names the type, so that members can detect a mismatch.

use std::ffi::c_void;
use std::ops::Range;

use oxshmem_core::layout::{Activity, Blocks};
use oxshmem_core::{NumberKind, ReduceOp, Result, Team, TeamRank, bail};
use oxshmem_engine::process::Process;

use crate::boundary::CallName;

impl CallName {
    /// Counts and runs a collective, unless `team` is the invalid one.
    #[inline]
    pub(crate) fn on_team(
        self,
        team: *const c_void,
        bytes: usize,
        work: impl FnOnce(&Process, &Team) -> Result<()>,
    ) {
        self.run(|process| {
            process.teams.with(team, |team| {
                process.engine.statistics().count(Activity::Collective, bytes);
                work(process, team)
            })
        });
    }
}

/// Completes the context with the id `complete`, unless that is the invalid one, and waits for
/// the team.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_sync(call: CallName, team: *const c_void, complete: u32) {
    call.run(|process| process.sync(team, complete));
}

/// Copies `root`'s `source` to every member's `dest`.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_broadcast(
    call: CallName,
    team: *const c_void,
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    element: u32,
    root: i32,
) {
    call.on_team(team, bytes, |process, team| {
        let root = TeamRank(root as u32);
        process.engine.runtime().broadcast(team, dest.cast(), source.cast(), (bytes, element), root)
    });
}

/// Sends block `j` of member `i`'s `source` to block `i` of member `j`'s `dest`.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_all_to_all(
    call: CallName,
    team: *const c_void,
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    element: u32,
) {
    call.on_team(team, bytes, |process, team| {
        process.engine.runtime().all_to_all(team, dest.cast(), source.cast(), (bytes, element))
    });
}

/// Puts the members' sources side by side, in rank order, in every member's `dest`.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_all_gather(
    call: CallName,
    team: *const c_void,
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    element: u32,
) {
    call.on_team(team, bytes, |process, team| {
        process.engine.runtime().all_gather(team, dest.cast(), source.cast(), (bytes, element))
    });
}

/// Joins the members' sources, of any lengths, in rank order.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_collect(
    call: CallName,
    team: *const c_void,
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    element: u32,
) {
    call.on_team(team, bytes, |process, team| {
        process.engine.runtime().collect(team, dest.cast(), source.cast(), (bytes, element))
    });
}

/// Sends each member a block of its own length, counted in elements of `element` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_all_to_all_uneven(
    call: CallName,
    team: *const c_void,
    dest: Blocks,
    source: Blocks,
    element: usize,
) {
    call.on_team(team, 0, |process, team| {
        // SAFETY: the crate's contract.
        let (received, sent) =
            unsafe { (ranges(dest, team, element)?, ranges(source, team, element)?) };
        let (dest, source) = (dest.base.cast_mut().cast(), source.base.cast());
        process.engine.runtime().all_to_all_uneven(team, dest, &received, source, &sent)
    });
}

/// Each member's block, in bytes.
///
/// # Safety
/// The arrays of `blocks` have an entry for each member.
unsafe fn ranges(blocks: Blocks, team: &Team, element: usize) -> Result<Vec<Range<usize>>> {
    let range = |rank: TeamRank| {
        // SAFETY: the caller's promise.
        let (start, count) =
            unsafe { (*blocks.starts.add(rank.index()), *blocks.counts.add(rank.index())) };
        match start.checked_add(count).and_then(|end| end.checked_mul(element)) {
            Some(end) => Ok(start * element..end),
            None => bail!(BadArgument, "{count} elements from {start} on pass the end of memory"),
        }
    };
    team.members().ranks().map(range).collect()
}

/// An all-reduce of `count` numbers, or with `scatter`, of a block of that many for each member,
/// of which each gets its own.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_reduce(
    call: CallName,
    team: *const c_void,
    dest: *mut c_void,
    source: *const c_void,
    count: usize,
    kind: NumberKind,
    op: ReduceOp,
    scatter: bool,
) {
    let bytes = count.saturating_mul(kind.bytes());
    call.on_team(team, bytes, |process, team| {
        let (runtime, dest, source) = (process.engine.runtime(), dest.cast(), source.cast());
        if scatter {
            runtime.reduce_scatter(team, dest, source, count, kind, op)
        } else {
            runtime.all_reduce(team, dest, source, count, kind, op)
        }
    });
}
