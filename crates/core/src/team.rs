//! Teams: who is in one, and the slot that gives it an area in each segment.

use crate::collective::Progress;
use crate::layout::{SHARED_SLOT, TeamArea, TeamShape};
use crate::shim::{Mutex, lock};
use crate::{Error, Offset, Pe, Result, Runtime, Segment, TeamRank, Transport, error};

/// Evenly spaced PEs. A part of such a set that is evenly spaced in it is such a set again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Members {
    start: i32,
    stride: i32,
    size: u32,
}

impl Members {
    /// The first `n_pes` PEs.
    #[inline]
    pub fn all(n_pes: usize) -> Self {
        Self { start: 0, stride: 1, size: n_pes as u32 }
    }

    /// The ranks `start`, `start + stride` and so on, if they are `size` different members.
    #[inline]
    pub fn subset(self, start: i32, stride: i32, size: i32) -> Option<Self> {
        let stride = if size == 1 { 1 } else { stride };
        let last = i64::from(start) + i64::from(stride) * (i64::from(size) - 1);
        let ranks = 0..i64::from(self.size);
        (size > 0 && stride != 0 && ranks.contains(&start.into()) && ranks.contains(&last)).then(
            || Self {
                start: self.start + start * self.stride,
                stride: stride * self.stride,
                size: size as u32,
            },
        )
    }

    /// The PE of rank 0.
    pub fn start(self) -> i32 {
        self.start
    }

    /// How many PEs lie from one rank to the next.
    pub fn stride(self) -> i32 {
        self.stride
    }

    /// How many PEs there are.
    #[inline]
    pub fn size(self) -> usize {
        self.size as usize
    }

    /// All ranks, in order.
    pub fn ranks(self) -> impl ExactSizeIterator<Item = TeamRank> + Clone {
        (0..self.size).map(TeamRank)
    }

    /// The PE of `rank`.
    #[inline]
    pub fn pe(self, rank: TeamRank) -> Result<Pe> {
        if rank.0 < self.size {
            Ok(Pe((self.start + rank.0 as i32 * self.stride) as u32))
        } else {
            Err(no_such_rank(rank, self.size))
        }
    }

    /// The rank of `pe`, if it is a member.
    pub fn rank_of(self, pe: Pe) -> Option<TeamRank> {
        let (distance, stride) = (i64::from(pe.0) - i64::from(self.start), i64::from(self.stride));
        let rank = u32::try_from(distance / stride).ok()?;
        (distance % stride == 0 && rank < self.size).then_some(TeamRank(rank))
    }
}

#[cold]
fn no_such_rank(rank: TeamRank, size: u32) -> Error {
    error!(BadPe, "there is no PE {}: give a number from 0 to {}", rank.0 as i32, size - 1)
}

/// A team that this PE is in.
pub struct Team {
    slot: u32,
    members: Members,
    rank: TeamRank,
    /// The program's words that stand in for a slot, in an active set.
    pub(crate) lent: Option<Offset>,
    /// Held for the whole of a collective.
    pub(crate) progress: Mutex<Progress>,
}

impl Team {
    pub(crate) fn new(slot: u32, members: Members, me: Pe) -> Self {
        let rank = members.rank_of(me).expect("a PE holds only teams that it is in");
        Self { slot, members, rank, lent: None, progress: Mutex::default() }
    }

    /// Which area the team has. All its members have the same.
    pub fn slot(&self) -> u32 {
        self.slot
    }

    /// Who is in the team.
    #[inline]
    pub fn members(&self) -> Members {
        self.members
    }

    /// This PE's rank.
    #[inline]
    pub fn rank(&self) -> TeamRank {
        self.rank
    }

    /// The rank that lies `steps` after this PE's, going round. `steps` is at most the size.
    #[inline]
    pub fn after(&self, steps: usize) -> TeamRank {
        let rank = self.rank.0 + steps as u32;
        TeamRank(rank.checked_sub(self.members.size).unwrap_or(rank))
    }

    /// Every rank, from the next one round to this PE's, so that PEs do not all aim at one target.
    pub fn rotation(&self) -> impl Iterator<Item = TeamRank> {
        (1..=self.members.size()).map(|steps| self.after(steps))
    }
}

/// Which team slots are free on this PE, a bit each.
pub(crate) struct Slots(pub(crate) Mutex<Vec<u64>>);

impl Slots {
    pub(crate) fn new(slots: usize) -> Self {
        let new = Self(Mutex::new(vec![0; slots.div_ceil(64)]));
        (SHARED_SLOT + 1..slots as u32).for_each(|slot| new.release(slot));
        new
    }

    /// Says whether the slot was free.
    pub(crate) fn take(&self, slot: u32) -> bool {
        let word = &mut lock(&self.0)[slot as usize / 64];
        let bit = 1 << (slot % 64);
        std::mem::replace(word, *word & !bit) & bit != 0
    }

    pub(crate) fn release(&self, slot: u32) {
        lock(&self.0)[slot as usize / 64] |= 1 << (slot % 64);
    }
}

impl<T: Transport> Runtime<T> {
    /// Where the kernels' [`TeamArea`] of `team` lies.
    pub fn kernel_area(&self, team: &Team) -> Offset {
        Offset::new(Segment::HEAP, self.sizes().heap_bytes)
            + team.slot as usize * size_of::<TeamArea>()
    }

    /// Frees a team's slot. It waits for no PE: a collective awaits all that is sent to this PE,
    /// and a slot is used again only once all of the new team's members have freed it.
    pub fn destroy_team(&self, team: Team) {
        self.slots.release(team.slot);
    }

    pub(crate) fn describe_to_kernels(&self, team: &Team) -> Result<()> {
        let Members { start, stride, size } = team.members;
        let shape = TeamShape { start, stride, size: size as i32, rank: team.rank.0 as i32 };
        let area = self.address(self.kernel_area(team));
        // SAFETY: the area lies in this PE's heap segment, and begins with the shape.
        unsafe { self.transport.copy_local(area, (&raw const shape).cast(), size_of_val(&shape)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pes(members: Members) -> Vec<u32> {
        members.ranks().map(|rank| members.pe(rank).unwrap().0).collect()
    }

    #[test]
    fn subsets_nest_and_may_run_backwards() {
        let odd = Members::all(10).subset(1, 2, 5).unwrap();
        let back = odd.subset(4, -2, 3).unwrap();
        assert_eq!(pes(back), [9, 5, 1]);
        let ranks: Vec<_> = (0..12).filter_map(|pe| Some((pe, back.rank_of(Pe(pe))?.0))).collect();
        assert_eq!(ranks, [(1, 2), (5, 1), (9, 0)]);
    }

    #[test]
    fn triplets_that_leave_the_parent_or_repeat_a_pe_are_refused() {
        let world = Members::all(4);
        let bad = [(0, 1, 0), (0, 1, -1), (0, 0, 2), (-1, 1, 2), (0, 2, 3), (1, -1, 3), (4, 1, 1)];
        for (start, stride, size) in bad.into_iter().chain([(1, i32::MAX, 3), (0, 1, i32::MAX)]) {
            assert_eq!(world.subset(start, stride, size), None, "{start} {stride} {size}");
        }
        assert_eq!(pes(world.subset(3, 0, 1).unwrap()), [3]);
    }
}
