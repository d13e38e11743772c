//! A group's collectives on the host, whose buffers are any host memory.
//!
//! Data moves in rounds. In each a member puts a piece in its own slot of every other member's bank,
//! and syncs. The two banks alternate as those of the sync's reports do, so a member overwrites a slot
//! only after its reader has come to the next sync.
//!
//! # Safety
//!
//! Each buffer is host memory that is valid for the call, and that has its numbers' alignment. A
//! destination may be the source, or the member's own block of it, or have the source as that block.
#![allow(clippy::missing_safety_doc, reason = "one contract, stated above, covers them all")]

use std::ops::Range;
use std::slice;

use super::area::{LEAST_SLOT, SHARE_GRAIN};
use super::{Call, part};
use crate::group::roster::name;
use crate::layout::{CollectiveKind, Signature};
use crate::transport::Completion;
use crate::{Fold, Offset, Result, Runtime, Segment, Span, Team, TeamRank, Transport, bail, shim};

/// A longer piece would leave the second-level cache before it is read.
const LONGEST_PIECE: usize = 128 << 10;
/// The totals of this many bytes stay in the first-level cache.
const FOLD_STEP: usize = 8 << 10;
/// While each member takes in no more than this, every member combines the whole array, in one round.
const ONE_ROUND_BYTES: usize = 16 << 10;

const NOTHING: Span = (std::ptr::null_mut(), 0);

/// What lies in `range` of a buffer, as far as that goes.
fn within((start, bytes): Span, range: Range<usize>) -> Span {
    (start.wrapping_add(range.start), range.end.min(bytes).saturating_sub(range.start))
}

fn block(start: *const u8, bytes: usize, rank: TeamRank) -> Span {
    (start.cast_mut().wrapping_add(rank.index() * bytes), bytes)
}

/// Ranges of `step` that cover `bytes`. There is one at least, so that empty calls are compared too.
fn pieces(bytes: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..bytes.max(1)).step_by(step).map(move |start| start..bytes.min(start + step))
}

impl<T: Transport> Runtime<T> {
    fn begin_staged<'a>(&'a self, team: &'a Team, signature: Signature) -> Result<Call<'a, T>> {
        // No offset in the heap is that of private memory.
        self.begin(team, Signature { dest: u64::MAX, ..signature })
    }

    /// Counts a call on a group, so that members who wait in it can tell who is missing.
    #[inline]
    pub fn count_call(&self, team: &Team) {
        team.roster().count_call(&self.transport);
    }

    /// Combines the members' `bytes` at `source` into the `dest` of `root`, or of every member.
    pub unsafe fn staged_reduce(
        &self,
        team: &Team,
        (dest, source, bytes): (*mut u8, *const u8, usize),
        fold: Fold,
        root: Option<TeamRank>,
    ) -> Result<()> {
        root.map(|root| team.members().pe(root)).transpose()?;
        let gets_result = |rank| root.is_none_or(|root| root == rank);
        let signature = Signature::new(CollectiveKind::Reduce, bytes, fold.detail());
        let signature = Signature { source: root.map_or(0, |it| it.0 as u64 + 1), ..signature };
        let mut call = self.begin_staged(team, signature)?;
        let (me, size, slot) = (team.rank(), call.size(), call.slot_bytes());
        let (dest, source) =
            ((dest, if gets_result(me) { bytes } else { 0 }), (source.cast_mut(), bytes));
        call.probe.moves(dest, (source.0, bytes));
        if bytes <= slot.min(ONE_ROUND_BYTES / size) {
            call.round_of(|rank| if gets_result(rank) { source } else { NOTHING })?;
            call.fold_into(dest, source.0, fold);
            return Ok(());
        }
        call.with_buffer(slot, |call, spare| {
            pieces(bytes, slot * size).try_for_each(|piece| {
                let each = piece.len().div_ceil(size).next_multiple_of(LEAST_SLOT);
                let share = |whole, rank: TeamRank| {
                    let start = piece.start + rank.index() * each;
                    within(whole, start..piece.end.min(start + each))
                };
                call.round_of(|rank| share(source, rank))?;
                let (terms, len) = share(source, me);
                let result =
                    if gets_result(me) { share(dest, me) } else { (spare.as_mut_ptr(), len) };
                call.fold_into(result, terms, fold);
                call.round_of(|rank| if gets_result(rank) { result } else { NOTHING })?;
                call.others().for_each(|rank| call.take_from(rank, share(dest, rank)));
                Ok(())
            })
        })
    }

    /// Combines the members' sources, which hold a block of `bytes` for each member, and leaves each
    /// its own block in `dest`.
    pub unsafe fn staged_reduce_scatter(
        &self,
        team: &Team,
        (dest, source, bytes): (*mut u8, *const u8, usize),
        fold: Fold,
    ) -> Result<()> {
        let signature = Signature::new(CollectiveKind::ReduceScatter, bytes, fold.detail());
        let mut call = self.begin_staged(team, signature)?;
        call.probe.moves((dest, bytes), (source, bytes * call.size()));
        pieces(bytes, call.slot_bytes()).try_for_each(|piece| {
            let terms = |rank| within(block(source, bytes, rank), piece.clone());
            call.round_of(terms)?;
            call.fold_into(within((dest, bytes), piece.clone()), terms(team.rank()).0, fold);
            Ok(())
        })
    }

    /// Fills block `rank` of every member's `dest`: in an all-gather with the one block of `source`,
    /// and in an all-to-all with that member's own block of it.
    pub unsafe fn staged_blocks(
        &self,
        team: &Team,
        (dest, source, bytes): (*mut u8, *const u8, usize),
        is_all_to_all: bool,
    ) -> Result<()> {
        let kind = if is_all_to_all { CollectiveKind::AllToAll } else { CollectiveKind::Gather };
        let mut call = self.begin_staged(team, Signature::new(kind, bytes, 0))?;
        let all = bytes * call.size();
        call.probe.moves((dest, all), (source, if is_all_to_all { all } else { bytes }));
        let sent = |rank| block(source, bytes, if is_all_to_all { rank } else { TeamRank(0) });
        call.transfer(bytes, sent, |rank| block(dest, bytes, rank))
    }

    /// Copies `root`'s `buffer` to every member's.
    pub unsafe fn staged_broadcast(&self, team: &Team, buffer: Span, root: TeamRank) -> Result<()> {
        team.members().pe(root)?;
        let signature = Signature::new(CollectiveKind::Broadcast, buffer.1, root.0.into());
        let mut call = self.begin_staged(team, signature)?;
        let (me, size) = (team.rank(), call.size());
        let only = |holds: bool, span| if holds { span } else { NOTHING };
        call.probe.moves(only(me != root, buffer), (buffer.0, only(me == root, buffer).1));
        if size <= 2 || buffer.1 <= call.slot_bytes().min(ONE_ROUND_BYTES) {
            return call.transfer(
                buffer.1,
                |_| only(me == root, buffer),
                |rank| only(rank == root, buffer),
            );
        }
        // The root sends each member a share, which that member passes on to the others.
        let share = |rank: TeamRank| within(buffer, part(0..buffer.1, size, rank.index()));
        let longest = share(TeamRank(0)).1;
        call.transfer(
            longest,
            |to| only(me == root, share(to)),
            |from| only(from == root, share(me)),
        )?;
        call.transfer(
            longest,
            |to| only(to != root, share(me)),
            |from| only(me != root, share(from)),
        )
    }

    /// Sends each member its entry of `sends`, and fills each entry of `receives` from that member. If
    /// two members disagree on a size, nothing passes between those, and only they fail.
    pub unsafe fn staged_exchange(
        &self,
        team: &Team,
        sends: &[Span],
        receives: &[Span],
    ) -> Result<()> {
        let mut call = self.begin_staged(team, Signature::new(CollectiveKind::Uneven, 0, 0))?;
        sends.iter().zip(receives).for_each(|(from, to)| call.probe.moves(*to, (from.0, from.1)));
        let most = sends.iter().map(|it| it.1).max().unwrap_or(0);
        let mine =
            Vec::from_iter(sends.iter().zip(receives).map(|(from, to)| [from.1, to.1, most]));
        let mut theirs = mine.clone();
        let (each, start) = (size_of_val(&mine[0]), theirs.as_mut_ptr().cast::<u8>());
        call.transfer(
            each,
            |to| block(mine.as_ptr().cast(), each, to),
            |from| block(start, each, from),
        )?;

        let longest = theirs.iter().map(|it| it[2]).max().unwrap_or(0);
        let agreed = |span: Span, other: usize| if span.1 == other { span } else { NOTHING };
        call.transfer(
            longest,
            |to| agreed(sends[to.index()], theirs[to.index()][1]),
            |from| agreed(receives[from.index()], theirs[from.index()][0]),
        )?;
        for (rank, (mine, theirs)) in team.members().ranks().zip(mine.iter().zip(&theirs)) {
            let peer = || team.members().pe(rank).map(|pe| name(rank, pe));
            let cure = "give both ends the same size";
            if mine[1] != theirs[0] {
                bail!(
                    BadArgument,
                    "{} sends {} bytes where this PE expects {}: {cure}",
                    peer()?,
                    theirs[0],
                    mine[1]
                );
            }
            if mine[0] != theirs[1] {
                bail!(
                    BadArgument,
                    "this PE sends {} bytes where {} expects {}: {cure}",
                    mine[0],
                    peer()?,
                    theirs[1]
                );
            }
        }
        Ok(())
    }
}

impl<'a, T: Transport> Call<'a, T> {
    fn others(&self) -> impl Iterator<Item = TeamRank> + use<'a, T> {
        self.team.rotation().take(self.size() - 1)
    }

    fn slot_bytes(&self) -> usize {
        let room = self.team.roster().banks.len() / 2 / self.size();
        let grain = if room < SHARE_GRAIN { LEAST_SLOT } else { SHARE_GRAIN };
        (room / grain * grain).min(LONGEST_PIECE)
    }

    /// The slot of `sender` in the bank of a sync.
    fn staged_slot(&self, sync: u64, sender: TeamRank) -> Offset {
        let banks = &self.team.roster().banks;
        let bank = banks.start + sync as usize % 2 * (banks.len() / 2);
        Offset::new(Segment::CONTROL, bank + sender.index() * self.slot_bytes())
    }

    /// Sends each other member its `piece`, which fits a slot, and waits for theirs.
    fn round_of(&mut self, piece: impl Fn(TeamRank) -> Span) -> Result<()> {
        let slot = self.staged_slot(self.progress.syncs + 1, self.team.rank());
        for rank in self.team.spread().filter(|&rank| rank != self.team.rank()) {
            let (to, (source, bytes)) = (self.remote(rank, slot)?, piece(rank));
            if bytes > 0 {
                // SAFETY: the module's contract.
                unsafe { self.runtime.transport.put(to, source, bytes, Completion::Blocking)? };
            }
        }
        // A sync of one step fences, and then reports to each member itself.
        if self.team.has_mailboxes { self.sync() } else { self.finish() }
    }

    fn arrived_from(&self, sender: TeamRank) -> *const u8 {
        self.runtime.address(self.staged_slot(self.progress.syncs, sender))
    }

    /// Copies out what `sender` has sent in the last round.
    fn take_from(&self, sender: TeamRank, (dest, bytes): Span) {
        if bytes > 0 {
            // SAFETY: the module's contract, and the slot is host memory that holds as much.
            unsafe { shim::copy(dest, self.arrived_from(sender), bytes) };
        }
    }

    /// Sends each member, this one too, what `sent` gives, into what its `received` gives. Nobody sends
    /// more than `longest`, which all members give alike.
    fn transfer(
        &mut self,
        longest: usize,
        sent: impl Fn(TeamRank) -> Span,
        received: impl Fn(TeamRank) -> Span,
    ) -> Result<()> {
        let me = self.team.rank();
        pieces(longest, self.slot_bytes()).try_for_each(|piece| {
            self.round_of(|rank| within(sent(rank), piece.clone()))?;
            let ((from, had), (to, room)) =
                (within(sent(me), piece.clone()), within(received(me), piece.clone()));
            if from != to && had.min(room) > 0 {
                // SAFETY: the module's contract.
                unsafe { shim::copy(to, from, had.min(room)) };
            }
            self.others()
                .for_each(|rank| self.take_from(rank, within(received(rank), piece.clone())));
            Ok(())
        })
    }

    /// Combines, in rank order, this member's `terms` and what the others have sent in the last round.
    fn fold_into(&self, (dest, bytes): Span, terms: *const u8, fold: Fold) {
        let mut room = std::mem::MaybeUninit::<[u64; FOLD_STEP / 8]>::uninit();
        for step in pieces(bytes, FOLD_STEP).filter(|it| !it.is_empty()) {
            let start =
                |rank| if rank == self.team.rank() { terms } else { self.arrived_from(rank) };
            // SAFETY: the module's contract. No member writes a slot before this one's next sync.
            unsafe {
                let of = |rank| slice::from_raw_parts(start(rank).add(step.start), step.len());
                let numbers = room.as_mut_ptr().cast::<u8>();
                numbers.copy_from_nonoverlapping(of(TeamRank(0)).as_ptr(), step.len());
                let mut total = fold.total(slice::from_raw_parts_mut(numbers, step.len()));
                self.team.members().ranks().skip(1).for_each(|rank| total.add(of(rank)));
                dest.add(step.start)
                    .copy_from_nonoverlapping(total.into_result().as_ptr(), step.len());
            }
        }
    }
}
