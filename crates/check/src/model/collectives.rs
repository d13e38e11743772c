//! Collectives: matches the members' calls, and computes what each member acquires.

use oxshmem_core::layout::{CollectiveKind, Signature};
use rustc_hash::FxHashMap;

use super::clock::Clock;
use super::scopes::Caller;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Team {
    pub id: u64,
    pub start: i64,
    pub stride: i64,
    pub size: usize,
}

/// The members of the teams that are not evenly spaced, by those teams' starts.
#[derive(Default)]
struct Lists {
    ranks: FxHashMap<(i64, usize), usize>,
    pes: FxHashMap<(i64, usize), usize>,
}

impl Lists {
    fn rank(&self, team: Team, pe: usize) -> usize {
        let spaced = (pe as i64 - team.start).checked_div(team.stride).map(|it| it as usize);
        let listed = || self.ranks.get(&(team.start, pe)).copied();
        spaced.or_else(listed).unwrap_or(0).min(team.size - 1)
    }

    fn pe(&self, team: Team, rank: usize) -> Option<usize> {
        match team.stride {
            0 => self.pes.get(&(team.start, rank)).copied(),
            stride => Some((team.start + rank as i64 * stride) as usize),
        }
    }
}

/// What one member asks for.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub caller: Caller,
    pub kind: CollectiveKind,
    pub bytes: u64,
    pub detail: u64,
}

impl Request {
    fn matches(&self, other: &Self) -> bool {
        (self.kind, self.detail) == (other.kind, other.detail)
            && (self.bytes == other.bytes || self.kind == CollectiveKind::Collect)
    }
}

/// A team, and a collective's sequence number on it.
pub type Id = (Team, u64);

#[derive(Default)]
struct Instance {
    arrivals: Vec<Option<(Request, Clock)>>,
    /// The join of all their clocks, once all have arrived.
    all: Option<Clock>,
    departures: usize,
}

#[derive(Default)]
pub struct Collectives {
    counts: FxHashMap<(Team, usize), u64>,
    open: FxHashMap<Id, Instance>,
    lists: Lists,
}

impl Collectives {
    pub fn add_member(&mut self, start: i64, rank: usize, pe: usize) {
        self.lists.ranks.insert((start, pe), rank);
        self.lists.pes.insert((start, rank), pe);
    }

    /// Also returns another member's request, if that does not match.
    pub fn arrive(&mut self, team: Team, request: Request, clock: Clock) -> (Id, Option<Request>) {
        let pe = request.caller.scope.pe();
        let count = self.counts.entry((team, pe)).or_default();
        *count += 1;
        let arrivals = &mut self.open.entry((team, *count)).or_default().arrivals;
        arrivals.resize(team.size, None);
        let other = arrivals.iter().flatten().next().map(|it| it.0);
        arrivals[self.lists.rank(team, pe)] = Some((request, clock));
        ((team, *count), other.filter(|other| !other.matches(&request)))
    }

    /// What `pe` acquires, and the sum of the members' sizes. It acquires only from members whose
    /// data it needs, since the others need not have arrived.
    pub fn depart(&mut self, id: Id, pe: usize, request: Request) -> (Clock, u64) {
        let Some(Instance { arrivals, all, departures }) = self.open.get_mut(&id) else {
            return Default::default();
        };
        let of = |ranks: std::ops::Range<usize>| {
            let heard = arrivals.get(ranks).into_iter().flatten().flatten();
            let mut acquired = Clock::default();
            heard.for_each(|it| acquired.join(&it.1));
            acquired
        };
        let acquired = match request.kind {
            CollectiveKind::Broadcast => {
                let root = Signature::new(request.kind, 0, request.detail).root();
                of(root..root + 1)
            }
            CollectiveKind::InclusiveScan | CollectiveKind::ExclusiveScan => {
                of(0..self.lists.rank(id.0, pe))
            }
            _ if arrivals.iter().any(Option::is_none) => of(0..id.0.size),
            _ => all.get_or_insert_with(|| of(0..id.0.size)).clone(),
        };
        let total = arrivals.iter().flatten().map(|it| it.0.bytes).fold(0, u64::saturating_add);
        *departures += 1;
        if *departures == id.0.size {
            self.open.remove(&id);
        }
        (acquired, total)
    }

    /// The PEs that have not arrived.
    pub fn absent(&self, id: Id) -> Vec<usize> {
        let arrivals = self.open.get(&id).into_iter().flat_map(|it| it.arrivals.iter().zip(0..));
        let ranks = arrivals.filter(|it| it.0.is_none());
        ranks.filter_map(|(_, rank)| self.lists.pe(id.0, rank)).collect()
    }
}
