//! Collectives: which calls of a team's members are one, and what each member learns from it.

use oxshmem_core::layout::{CollectiveKind, Signature};
use rustc_hash::FxHashMap;

use super::Side;
use super::clock::Clock;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Team {
    pub id: u64,
    pub start: i64,
    pub stride: i64,
    pub size: usize,
}

impl Team {
    fn rank(&self, pe: usize) -> usize {
        ((pe as i64 - self.start).checked_div(self.stride).unwrap_or(0) as usize).min(self.size - 1)
    }
}

/// What one member asks for.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub side: Side,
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

/// Which of a team's collectives one is.
pub type Id = (Team, u64);

#[derive(Default)]
struct Gathering {
    arrivals: Vec<Option<(Request, Clock)>>,
    /// What all of them know, once all have come.
    all: Option<Clock>,
    departures: usize,
}

#[derive(Default)]
pub struct Meetings {
    counts: FxHashMap<(Team, usize), u64>,
    open: FxHashMap<Id, Gathering>,
}

impl Meetings {
    /// Also gives another member's request, if that differs.
    pub fn arrive(&mut self, team: Team, request: Request, news: Clock) -> (Id, Option<Request>) {
        let pe = request.side.scope.pe();
        let count = self.counts.entry((team, pe)).or_default();
        *count += 1;
        let arrivals = &mut self.open.entry((team, *count)).or_default().arrivals;
        arrivals.resize(team.size, None);
        let other = arrivals.iter().flatten().next().map(|it| it.0);
        arrivals[team.rank(pe)] = Some((request, news));
        ((team, *count), other.filter(|other| !other.matches(&request)))
    }

    /// What `pe` learns, and the sum of the members' sizes. It learns only of those whose data it
    /// needs, since no other need have begun.
    pub fn depart(&mut self, id: Id, pe: usize, request: Request) -> (Clock, u64) {
        let Some(Gathering { arrivals, all, departures }) = self.open.get_mut(&id) else {
            return Default::default();
        };
        let of = |ranks: std::ops::Range<usize>| {
            let heard = arrivals.get(ranks).into_iter().flatten().flatten();
            let mut learnt = Clock::default();
            heard.for_each(|it| learnt.learn(&it.1));
            learnt
        };
        let learnt = match request.kind {
            CollectiveKind::Broadcast => {
                let root = Signature::new(request.kind, 0, request.detail).root();
                of(root..root + 1)
            }
            CollectiveKind::InclusiveScan | CollectiveKind::ExclusiveScan => of(0..id.0.rank(pe)),
            _ if arrivals.iter().any(Option::is_none) => of(0..id.0.size),
            _ => all.get_or_insert_with(|| of(0..id.0.size)).clone(),
        };
        let total = arrivals.iter().flatten().map(|it| it.0.bytes).fold(0, u64::saturating_add);
        *departures += 1;
        if *departures == id.0.size {
            self.open.remove(&id);
        }
        (learnt, total)
    }

    /// The PEs that have not come.
    pub fn absent(&self, id: Id) -> Vec<usize> {
        let arrivals = self.open.get(&id).into_iter().flat_map(|it| it.arrivals.iter().zip(0..));
        let ranks = arrivals.filter(|it| it.0.is_none());
        ranks.map(|(_, rank)| (id.0.start + rank * id.0.stride) as usize).collect()
    }
}
