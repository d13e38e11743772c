//! What is known to have happened.
//!
//! Time is the number of a record. A clock's entry says: of all that a *scope* did up to a time,
//! what its *domain* says is known. Scopes nest, as stream, workgroup, wave and lane do, so one
//! entry takes the place of a thousand lanes' once they have met.

use std::cmp::Reverse;
use std::rc::Rc;

use super::CallId;

pub type Time = u64;

pub const MAX_PES: usize = 1024;
pub const MAX_THREADS: usize = 1 << 17;

/// From the top: 10 bits of PE, 17 of thread, 24 of workgroup, 6 of wave and 7 of lane. The last
/// three count from one, so a scope sorts just before those within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope(u64);

/// The bits within a lane, a wave, a workgroup and a thread.
const SPANS: [u64; 4] = [0, (1 << 7) - 1, (1 << 13) - 1, (1 << 37) - 1];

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

    pub fn contains(self, other: Self) -> bool {
        let span = SPANS.into_iter().rfind(|span| self.0 & span == 0).unwrap_or(0);
        other.0 & !span == self.0
    }
}

/// What is known of a scope's calls and accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Domain(u32);

impl Domain {
    /// They have been made.
    pub const MADE: Self = Self(0);
    /// Other PEs see the stores.
    pub const PUBLISHED: Self = Self(1 << 29);

    fn new(kind: u32, context: u32, target: Option<usize>) -> Self {
        Self(kind << 29 | (context % (1 << 18)) << 11 | target.map_or(0, |pe| pe as u32 + 1))
    }

    /// A fence stands behind the context's updates.
    pub fn fenced(context: u32, target: Option<usize>) -> Self {
        Self::new(2, context, target)
    }

    /// Those updates have landed.
    pub fn delivered(context: u32, target: usize) -> Self {
        Self::new(3, context, Some(target))
    }

    /// All of the context's operations are complete.
    pub fn completed(context: u32, target: Option<usize>) -> Self {
        Self::new(4, context, target)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub domain: Domain,
    pub scope: Scope,
    pub time: Time,
    /// The call by which the scope's PE made it known.
    pub via: Option<CallId>,
}

/// Entries in order, none of which follows from another. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Clock(Rc<[Entry]>);

impl Clock {
    pub fn of(mut entries: Vec<Entry>) -> Self {
        entries.sort_by_key(|it| (it.domain, it.scope, Reverse(it.time)));
        let mut around: Vec<Entry> = Vec::new();
        entries.retain(|it| {
            let is_apart =
                |outer: &mut Entry| outer.domain != it.domain || !outer.scope.contains(it.scope);
            while around.pop_if(is_apart).is_some() {}
            let is_news = around.last().is_none_or(|outer| outer.time < it.time);
            around.extend(is_news.then_some(*it));
            is_news
        });
        Self(entries.into())
    }

    pub fn entries(&self) -> &[Entry] {
        &self.0
    }

    pub fn is_shared_with(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    pub fn learn(&mut self, news: &[Entry]) {
        if !news.is_empty() && !std::ptr::eq(news, self.entries()) {
            let joined = Self::of([self.entries(), news].concat());
            if joined.0 != self.0 {
                *self = joined;
            }
        }
    }

    fn find(&self, domain: Domain, scope: Scope, time: Time) -> Option<&Entry> {
        SPANS.into_iter().find_map(|span| {
            let key = (domain, Scope(scope.0 & !span));
            let index = self.0.binary_search_by_key(&key, |it| (it.domain, it.scope)).ok()?;
            Some(&self.0[index]).filter(|it| it.time >= time)
        })
    }
}

/// What comes before one access.
#[derive(Clone)]
pub struct View {
    pub clock: Clock,
    /// Who makes it. It knows that all it did up to `time` has been made.
    pub scope: Scope,
    pub time: Time,
    pub call: Option<CallId>,
    /// The context and target, if it is an update that lands behind their fences.
    pub route: Option<(u32, usize)>,
}

impl View {
    /// If it knows that something has been made, the call that told it so.
    pub fn informant(&self, scope: Scope, time: Time) -> Option<Option<CallId>> {
        if time <= self.time && self.scope.contains(scope) {
            return Some(None);
        }
        self.clock.find(Domain::MADE, scope, time).map(|it| it.via)
    }

    pub fn knows(&self, domain: Domain, scope: Scope, time: Time) -> bool {
        match domain {
            Domain::MADE => self.informant(scope, time).is_some(),
            _ => self.clock.find(domain, scope, time).is_some(),
        }
    }

    fn own_entry(&self) -> Entry {
        Entry { domain: Domain::MADE, scope: self.scope, time: self.time, via: None }
    }

    /// The clock, once all that it knows its own PE to have made is known in `domains` too.
    pub fn promoted(&self, domains: &[Domain]) -> Clock {
        let all = self.clock.entries();
        let made = all.iter().take_while(|it| it.domain == Domain::MADE).copied();
        let made = made.filter(|it| it.scope.pe() == self.scope.pe()).chain([self.own_entry()]);
        let news =
            domains.iter().flat_map(|&domain| made.clone().map(move |it| Entry { domain, ..it }));
        Clock::of(all.iter().copied().chain(news).collect())
    }

    /// What is learnt by whoever comes after it.
    pub fn news(&self) -> Vec<Entry> {
        let mut news = [self.clock.entries(), &[self.own_entry()]].concat();
        let mut landed = Vec::new();
        for entry in news.iter_mut().filter(|it| it.scope.pe() == self.scope.pe()) {
            entry.via = self.call.or(entry.via);
            if let Some((context, target)) = self.route
                && [None, Some(target)]
                    .map(|to| Domain::fenced(context, to))
                    .contains(&entry.domain)
            {
                landed.push(Entry { domain: Domain::delivered(context, target), ..*entry });
            }
        }
        news.append(&mut landed);
        news
    }
}
