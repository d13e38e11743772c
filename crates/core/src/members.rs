//! Strided sets of PEs, which teams and contexts number their ranks in.

use crate::{Error, Pe, Result, TeamRank, error};

/// Evenly spaced PEs. A strided subset of them is evenly spaced too.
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
