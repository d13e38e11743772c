//! A team's state on one PE, and the slots that give each team an area in each segment.

use std::ops::Range;

use crate::collective::area::TREE_COUNTERS;
use crate::layout::{SHARED_SLOT, SYNC_ROUNDS};
use crate::shim::{Mutex, lock};
use crate::{Members, Offset, Pe, TeamRank};

/// A team that this PE is in.
pub struct Team {
    slot: u32,
    members: Members,
    rank: TeamRank,
    /// An active set's `pSync`, which it uses in place of a slot's area.
    pub(crate) psync: Option<Offset>,
    /// Held for the whole of a collective.
    pub(crate) progress: Mutex<Progress>,
}

impl Team {
    pub(crate) fn new(slot: u32, members: Members, me: Pe) -> Self {
        let rank = members.rank_of(me).expect("a PE holds only teams that it is in");
        Self { slot, members, rank, psync: None, progress: Mutex::default() }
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

    /// The rank that lies `steps` after this PE's, wrapping around. `steps` is at most the size.
    #[inline]
    pub fn after(&self, steps: usize) -> TeamRank {
        let rank = self.rank.0 + steps as u32;
        TeamRank(rank.checked_sub(self.members.size() as u32).unwrap_or(rank))
    }

    /// Every rank, from the next one round to this PE's, so that PEs do not all aim at one target.
    pub fn rotation(&self) -> impl Iterator<Item = TeamRank> {
        (1..=self.members.size()).map(|steps| self.after(steps))
    }
}

/// What a PE remembers of a team's collectives.
#[derive(Default)]
pub(crate) struct Progress {
    /// How many syncs it has begun.
    pub syncs: u64,
    /// Whether an odd number of collectives have been a tree with no sync.
    pub odd_trees: bool,
    /// What it last sent in each bank and round.
    pub sent: [[u64; SYNC_ROUNDS]; 2],
    /// The sum of what it has taken from each of the tree's counters.
    pub taken: [u64; TREE_COUNTERS],
    /// The blocks that held the last destination and source.
    pub blocks: [Range<usize>; 2],
    /// How many allocations there had been by then.
    pub allocations: u64,
    /// Private host memory, aligned for every number, that is kept between calls.
    pub buffer: Vec<u64>,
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
