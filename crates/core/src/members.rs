//! The sets of PEs that teams and contexts number their ranks in.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Mutex;

use crate::mutex::lock;
use crate::{Error, Pe, Result, TeamRank, error};

/// Each list of PEs that has been a set, by its key. It orders nothing, so it is outside the shim.
static LISTS: Mutex<BTreeMap<i32, &'static [Pe]>> = Mutex::new(BTreeMap::new());

/// Evenly spaced PEs, of which a strided subset is evenly spaced too. With a stride of zero they are
/// any list instead, and `start` is its key, which other processes have for it too.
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

    /// The `pes` in their order. They are different, and there is one at least.
    pub fn listed(pes: &[Pe]) -> Self {
        let (start, size) = (pes[0].0 as i32, pes.len() as u32);
        let step = |pair: &[Pe]| pair[1].0 as i32 - pair[0].0 as i32;
        let stride = pes.get(..2).map_or(1, step);
        if pes.windows(2).all(|pair| step(pair) == stride) {
            return Self { start, stride, size };
        }
        let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(pes);
        let (mut lists, mut key) = (lock(&LISTS), (digest >> 34) as i32);
        while *lists.entry(key).or_insert_with(|| pes.to_vec().leak()) != pes {
            key += 1;
        }
        Self { start: key, stride: 0, size }
    }

    /// The set that has this start, stride and size in a job of `n_pes`, if this process knows one.
    pub fn of_shape(n_pes: usize, [start, stride, size]: [i32; 3]) -> Option<Self> {
        let listed = || lock(&LISTS).get(&start).map(|pes| pes.len() as u32);
        match stride {
            0 if size > 1 => listed().map(|size| Self { start, stride, size }),
            _ => Self::all(n_pes).subset(start, stride, size),
        }
    }

    /// Its PEs, if they are not evenly spaced.
    #[inline]
    pub fn list(self) -> Option<&'static [Pe]> {
        #[cold]
        fn find(key: i32) -> &'static [Pe] {
            lock(&LISTS)[&key]
        }
        (self.stride == 0).then(|| find(self.start))
    }

    /// The ranks `start`, `start + stride` and so on, if they are `size` different members of an
    /// evenly spaced set.
    #[inline]
    pub fn subset(self, start: i32, stride: i32, size: i32) -> Option<Self> {
        debug_assert_ne!(self.stride, 0);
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
            let spaced = || Pe((self.start + rank.0 as i32 * self.stride) as u32);
            Ok(self.list().map_or_else(spaced, |pes| pes[rank.index()]))
        } else {
            Err(no_such_rank(rank, self.size))
        }
    }

    /// The rank of `pe`, if it is a member.
    pub fn rank_of(self, pe: Pe) -> Option<TeamRank> {
        if let Some(pes) = self.list() {
            return pes.iter().position(|&it| it == pe).map(|rank| TeamRank(rank as u32));
        }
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
    fn a_list_keeps_its_order_and_is_found_again_by_its_shape() {
        let listed = Members::listed(&[Pe(4), Pe(0), Pe(3)]);
        assert_eq!(pes(listed), [4, 0, 3]);
        assert_eq!([Pe(3), Pe(1)].map(|pe| listed.rank_of(pe)), [Some(TeamRank(2)), None]);
        assert_eq!(Members::of_shape(5, [listed.start(), listed.stride(), 3]), Some(listed));
        assert_eq!(Members::listed(&[Pe(4), Pe(2), Pe(0)]).list(), None);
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
