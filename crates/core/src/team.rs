//! A team's state on one PE, and the slots that give each team an area in each segment.

use std::ops::Range;
use std::sync::OnceLock;

use crate::group::roster::Roster;
use crate::layout::{
    Algorithm, Flag, HeapRange, NETWORK_COUNTERS, NetworkHead, SHARED_SLOT, SYNC_STEPS, TeamInfo,
    TeamShape,
};
use crate::selector::{Facts, Selector};
use crate::shim::{Mutex, lock};
use crate::topology::{Topology, radix};
use crate::{Members, Nodes, Offset, Pe, SegmentSizes, TeamRank};

const LINE: u64 = size_of::<Flag>() as u64;
/// Across nodes only the smallest collectives use the banks, so the network gets the rest.
const NETWORK_BANKS_BYTES: u64 = 8 << 10;

/// A team that this PE is in.
pub struct Team {
    slot: u32,
    members: Members,
    rank: TeamRank,
    topology: Topology,
    /// It is made when first needed, which an active set's barrier is spared.
    selector: OnceLock<Selector>,
    preferred: Option<Algorithm>,
    is_oversubscribed: bool,
    banks: HeapRange,
    network: HeapRange,
    /// The host's staging buffer, in the control segment.
    pub(crate) host_staging: Range<usize>,
    /// Whether the host's sync is one step, in which each member reports to every other.
    pub(crate) has_mailboxes: bool,
    /// An active set's `pSync`, which it uses in place of a slot's area.
    pub(crate) psync: Option<Offset>,
    /// What a group's team has beside.
    pub(crate) roster: Option<Roster>,
    /// Held for the whole of a collective.
    pub(crate) progress: Mutex<Progress>,
}

/// What all of a PE's teams are made from.
pub(crate) struct TeamMaker {
    pub me: Pe,
    pub nodes: Nodes,
    pub sizes: SegmentSizes,
    pub preferred: Option<Algorithm>,
    pub is_oversubscribed: bool,
}

impl TeamMaker {
    pub fn in_slot(&self, slot: u32, members: Members) -> Team {
        self.with_staging(slot, members, self.sizes.staging(slot as usize))
    }

    /// A team whose kernels and streams have `all` as their staging buffer.
    pub fn with_staging(&self, slot: u32, members: Members, all: HeapRange) -> Team {
        let topology = Topology::new(members, self.rank(members), &self.nodes);
        let few = NETWORK_BANKS_BYTES.min(all.bytes / 4).next_multiple_of(2 * LINE);
        let banks =
            HeapRange { bytes: if topology.is_one_node() { all.bytes } else { few }, ..all };
        Team {
            slot,
            banks,
            network: HeapRange { start: all.start + banks.bytes, bytes: all.bytes - banks.bytes },
            host_staging: self.sizes.host_staging(slot as usize),
            has_mailboxes: members.size() <= radix() && topology.local_steps() == 0,
            ..self.without_memory(members, topology, None)
        }
    }

    pub fn active_set(&self, members: Members, psync: Offset) -> Team {
        let topology = Topology::flat(members, self.rank(members), &self.nodes);
        self.without_memory(members, topology, Some(psync))
    }

    fn rank(&self, members: Members) -> TeamRank {
        members.rank_of(self.me).expect("a PE holds only teams that it is in")
    }

    fn without_memory(&self, members: Members, topology: Topology, psync: Option<Offset>) -> Team {
        Team {
            slot: u32::MAX,
            members,
            rank: self.rank(members),
            topology,
            selector: OnceLock::new(),
            preferred: self.preferred,
            is_oversubscribed: self.is_oversubscribed,
            banks: HeapRange::default(),
            network: HeapRange::default(),
            host_staging: 0..0,
            has_mailboxes: false,
            psync,
            roster: None,
            progress: Mutex::default(),
        }
    }
}

impl Team {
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

    /// Whether it is a [group](crate::group)'s.
    #[inline]
    pub fn is_group(&self) -> bool {
        self.roster.is_some()
    }

    pub(crate) fn roster(&self) -> &Roster {
        self.roster.as_ref().expect("the team is a group's")
    }

    /// Where the members are.
    #[inline]
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// What picks the algorithms of its collectives.
    #[inline]
    pub fn selector(&self) -> &Selector {
        self.selector.get_or_init(|| {
            let facts = Facts {
                size: self.members.size(),
                placement: self.topology.placement,
                bank_bytes: self.banks.bytes as usize / 2,
                network_bytes: self.network.bytes as usize,
                host_bytes: self.host_staging.len(),
                is_oversubscribed: self.is_oversubscribed,
                has_mailboxes: self.psync.is_none(),
            };
            Selector::new(facts, self.preferred)
        })
    }

    /// What kernels are told of it.
    pub fn info(&self) -> TeamInfo {
        let Self { members, banks, network, .. } = *self;
        let (start, stride, size) = (members.start(), members.stride(), members.size() as i32);
        let shape = TeamShape { start, stride, size, rank: self.rank.0 as i32 };
        let (placement, choices) = (self.topology.placement, self.selector().of_kernels());
        TeamInfo { shape, placement, banks, network, choices }
    }

    /// The head and the table with which its staging buffer for the network begins, if it has one.
    pub(crate) fn network_table(&self) -> Option<Vec<u32>> {
        let Self { members, topology, network, .. } = self;
        let nodes = topology.placement.nodes as usize;
        let head = NetworkHead::new(members.size(), nodes, network.bytes as usize)?;
        let head = NetworkHead { largest: topology.largest() as u32, ..head };
        let mut words: Vec<u32> = bytemuck::cast_slice(&[head]).to_vec();
        words.extend((0..=nodes).map(|node| topology.start_of(node) as u32));
        words.extend(topology.ranks().iter().map(|rank| rank.0));
        words.extend(members.ranks().map(|rank| topology.node_of(rank) as u32));
        Some(words)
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

    /// The same, with the other nodes' members first, so that local copies overlap the network's.
    pub(crate) fn spread(&self) -> impl Iterator<Item = TeamRank> {
        let on =
            |is_local| self.rotation().filter(move |&it| self.topology.is_local(it) == is_local);
        on(false).chain(on(true))
    }
}

/// What a PE remembers of a team's collectives.
#[derive(Default)]
pub(crate) struct Progress {
    /// How many syncs it has begun.
    pub syncs: u64,
    /// What it last sent in each bank and step.
    pub sent: [[u64; SYNC_STEPS]; 2],
    /// How many arrivals it has taken from each counter.
    pub taken: [u64; NETWORK_COUNTERS],
    /// Whether it has begun to wait for a counter, and not finished.
    pub is_taking: bool,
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
