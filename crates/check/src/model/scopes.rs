//! Scopes (threads, workgroups, waves and lanes), and the compressed vectors of a vector clock.
//!
//! Time is the number of a record. Scopes nest, as stream, workgroup, wave and lane do, so one time
//! replaces a thousand lanes' once they have synchronised.

use std::ops::RangeInclusive;
use std::rc::Rc;

use super::calls::CallId;

pub type Time = u64;

pub const MAX_PES: usize = 1024;
pub const MAX_THREADS: usize = 1 << 17;

/// From the top: 10 bits of PE, 17 of thread, 24 of workgroup, 6 of wave and 7 of lane. The last
/// three count from one, so the zeros at its end say how wide a scope is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope(u64);

/// The bits within a lane, a wave, a workgroup and a thread.
const SPANS: [u64; 4] = [0, (1 << 7) - 1, (1 << 13) - 1, (1 << 37) - 1];
const PE_SPAN: u64 = (1 << 54) - 1;

impl Scope {
    pub fn thread(pe: usize, slot: usize) -> Self {
        Self((pe as u64) << 54 | (slot as u64) << 37)
    }

    pub fn workgroup(self, number: u64) -> Self {
        Self(self.0 | (number % ((1 << 24) - 1) + 1) << 13)
    }

    pub fn wave(self, wave: usize) -> Self {
        Self(self.0 | (wave as u64 + 1) << 7)
    }

    pub fn lane(self, lane: usize) -> Self {
        Self(self.0 | (lane as u64 + 1))
    }

    pub fn pe(self) -> usize {
        (self.0 >> 54) as usize
    }

    pub fn slot(self) -> usize {
        (self.0 >> 37) as usize % MAX_THREADS
    }

    pub fn workgroup_number(self) -> Option<u64> {
        ((self.0 & SPANS[3]) >> 13).checked_sub(1)
    }

    /// All scopes in its workgroup.
    pub fn neighbours(self) -> RangeInclusive<Self> {
        Self(self.0 & !SPANS[2])..=Self(self.0 | SPANS[2])
    }

    pub fn contains(self, other: Self) -> bool {
        self.prefix().contains(other.prefix())
    }

    fn prefix(self) -> Prefix {
        Prefix { bits: self.0, span: SPANS.into_iter().rfind(|it| self.0 & it == 0).unwrap_or(0) }
    }
}

/// A call, and who makes it.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub scope: Scope,
    pub call: CallId,
}

/// All scopes that begin with the same bits.
#[derive(Clone, Copy, PartialEq)]
struct Prefix {
    bits: u64,
    /// The low bits, in which they may differ.
    span: u64,
}

impl Prefix {
    fn contains(self, other: Self) -> bool {
        other.span <= self.span && other.bits & !self.span == self.bits
    }

    /// Which of its halves has `inner`.
    fn side(self, inner: Self) -> usize {
        usize::from(inner.bits & self.span > self.span / 2)
    }
}

/// All that a scope did up to `time` is known.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    pub time: Time,
    /// The call by which the scope released it.
    pub via: Option<CallId>,
}

struct Node {
    prefix: Prefix,
    stamp: Stamp,
    /// The greatest time here or below.
    latest: Time,
    halves: [Stamps; 2],
}

/// A radix tree of stamps. Trees share their equal parts, so a join costs only what they differ in.
#[derive(Clone, Default)]
pub struct Stamps(Option<Rc<Node>>);

impl Stamps {
    pub fn one(scope: Scope, stamp: Stamp) -> Self {
        Self::new(scope.prefix(), stamp, Default::default())
    }

    fn new(prefix: Prefix, stamp: Stamp, halves: [Self; 2]) -> Self {
        let latest = halves.iter().map(Self::latest).fold(stamp.time, Time::max);
        Self(Some(Rc::new(Node { prefix, stamp, latest, halves })))
    }

    fn latest(&self) -> Time {
        self.0.as_ref().map_or(0, |it| it.latest)
    }

    fn address(&self) -> Option<*const Node> {
        self.0.as_ref().map(Rc::as_ptr)
    }

    pub fn is_shared_with(&self, other: &Self) -> bool {
        self.address() == other.address()
    }

    pub fn join(&self, other: &Self) -> Self {
        let (Some(a), Some(b)) = (&self.0, &other.0) else {
            return Self(self.0.as_ref().or(other.0.as_ref()).cloned());
        };
        if Rc::ptr_eq(a, b) {
            return self.clone();
        }
        // Of two equal trees the same one is always kept, so that copies die out.
        if (a.prefix.span, self.address()) < (b.prefix.span, other.address()) {
            return other.join(self);
        }
        if !a.prefix.contains(b.prefix) {
            let span = u64::MAX >> (a.prefix.bits ^ b.prefix.bits).leading_zeros();
            let halves = if a.prefix.bits < b.prefix.bits { [self, other] } else { [other, self] };
            let prefix = Prefix { bits: a.prefix.bits & !span, span };
            return Self::new(prefix, Stamp::default(), halves.map(Self::clone));
        }
        let is_level = a.prefix == b.prefix;
        let stamp = if is_level { a.stamp.max(b.stamp) } else { a.stamp };
        let halves = [0, 1].map(|side| {
            let (own, none) = (&a.halves[side], &Self::default());
            let beside = if a.prefix.side(b.prefix) == side { other } else { none };
            let incoming = if is_level { &b.halves[side] } else { beside };
            let [own, incoming] =
                [own, incoming].map(|it| if it.latest() > stamp.time { it } else { none });
            own.join(incoming)
        });
        let is_same = |it: &Node| {
            (it.prefix, it.stamp) == (a.prefix, stamp)
                && it.halves.iter().zip(&halves).all(|(old, new)| old.is_shared_with(new))
        };
        match [a, b].into_iter().find(|it| is_same(it)) {
            Some(same) => Self(Some(same.clone())),
            None => Self::new(a.prefix, stamp, halves),
        }
    }

    /// The trees on the way down to `goal`.
    fn path(&self, goal: Prefix) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), move |tree| {
            let node =
                tree.0.as_ref().filter(|it| it.prefix.contains(goal) && it.prefix != goal)?;
            Some(&node.halves[node.prefix.side(goal)])
        })
    }

    pub fn of_pe(&self, pe: usize) -> Self {
        let all = Prefix { bits: Scope::thread(pe, 0).0, span: PE_SPAN };
        let is_its = |tree: &&Self| tree.0.as_ref().is_some_and(|it| all.contains(it.prefix));
        self.path(all).find(is_its).cloned().unwrap_or_default()
    }

    /// The stamps that cover what `scope` did at `time`, from the outermost in.
    pub fn covering(&self, scope: Scope, time: Time) -> impl Iterator<Item = Stamp> {
        let goal = scope.prefix();
        let nodes = self.path(goal).map_while(|tree| tree.0.as_deref());
        nodes
            .take_while(move |it| it.latest >= time && it.prefix.contains(goal))
            .map(|it| it.stamp)
            .filter(move |it| it.time >= time)
    }

    /// The first stamp from `time` on that names a call.
    pub fn first_release(&self, time: Time) -> Option<Stamp> {
        let node = self.0.as_ref().filter(|it| it.latest >= time)?;
        let own = Some(node.stamp).filter(|it| it.time >= time && it.via.is_some());
        node.halves.iter().filter_map(|half| half.first_release(time)).chain(own).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joined_trees_know_what_a_list_of_their_stamps_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut any = move || {
            let thread = Scope::thread(random.usize(..3), random.usize(..2));
            let workgroup = thread.workgroup(random.u64(..3));
            let wave = workgroup.wave(random.usize(..2));
            let scopes = [thread, workgroup, wave, wave.lane(random.usize(..3))];
            (scopes[random.usize(..8).min(3)], random.u64(1..40))
        };
        for count in 0..200 {
            let list: Vec<_> = (0..count % 50).map(|_| any()).collect();
            let join = |all: Stamps, it: Stamps| all.join(&it);
            let tree_of = |part: &[(Scope, Time)]| {
                let one = |&(scope, time)| Stamps::one(scope, Stamp { time, via: None });
                part.iter().map(one).fold(Stamps::default(), join)
            };
            let tree = list.chunks(7).map(tree_of).fold(Stamps::default(), join);
            for (scope, time) in (0..200).map(|_| any()) {
                let is_known = list.iter().any(|it| it.0.contains(scope) && it.1 >= time);
                let knows = |tree: &Stamps| tree.covering(scope, time).next().is_some();
                assert_eq!(knows(&tree), is_known);
                assert_eq!(knows(&tree.of_pe(1)), is_known && scope.pe() == 1);
            }
        }
    }
}
