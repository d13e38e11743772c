//! What is known to have happened.
//!
//! A clock has stamps for each *domain*. One says: of all that a scope did up to a time, what the
//! domain says is known.

use std::rc::Rc;

use super::CallId;
use super::scopes::{Scope, Stamp, Stamps, Time};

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

/// In the order of the domains.
#[derive(Clone, Default)]
pub struct Clock(Rc<Vec<(Domain, Stamps)>>);

impl Clock {
    pub fn is_shared_with(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    fn get(&self, domain: Domain) -> Option<&Stamps> {
        Some(&self.0[self.0.binary_search_by_key(&domain, |it| it.0).ok()?].1)
    }

    fn of_pe(&self, domain: Domain, pe: usize) -> Stamps {
        self.get(domain).map(|it| it.of_pe(pe)).unwrap_or_default()
    }

    fn add(&mut self, domain: Domain, news: &Stamps) {
        match self.0.binary_search_by_key(&domain, |it| it.0) {
            Ok(index) => {
                let joined = self.0[index].1.join(news);
                if !joined.is_shared_with(&self.0[index].1) {
                    Rc::make_mut(&mut self.0)[index].1 = joined;
                }
            }
            Err(index) => Rc::make_mut(&mut self.0).insert(index, (domain, news.clone())),
        }
    }

    /// All that `scope` did up to `time` has been made.
    pub fn note(&mut self, scope: Scope, time: Time, via: Option<CallId>) {
        self.add(Domain::MADE, &Stamps::one(scope, Stamp { time, via }));
    }

    pub fn learn(&mut self, news: &Self) {
        if self.0.is_empty() {
            *self = news.clone();
        } else if !self.is_shared_with(news) {
            news.0.iter().for_each(|(domain, stamps)| self.add(*domain, stamps));
        }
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
    /// If it knows that something has been made, the call by which that PE made it known.
    pub fn informant(&self, scope: Scope, time: Time) -> Option<Option<CallId>> {
        if self.has_made(scope, time) {
            return Some(None);
        }
        let made = self.clock.of_pe(Domain::MADE, scope.pe());
        let stamp = made.covering(scope, time).last()?;
        Some(stamp.via.or_else(|| made.first_told(stamp.time)?.via))
    }

    fn has_made(&self, scope: Scope, time: Time) -> bool {
        time <= self.time && self.scope.contains(scope)
    }

    pub fn knows(&self, domain: Domain, scope: Scope, time: Time) -> bool {
        domain == Domain::MADE && self.has_made(scope, time)
            || self.clock.get(domain).is_some_and(|it| it.covering(scope, time).next().is_some())
    }

    /// The clock, once all that it knows its own PE to have made is known in `domains` too.
    pub fn promoted(&self, domains: &[Domain]) -> Clock {
        let own = Stamps::one(self.scope, Stamp { time: self.time, via: None });
        let made = self.clock.of_pe(Domain::MADE, self.scope.pe()).join(&own);
        let mut clock = self.clock.clone();
        domains.iter().for_each(|&domain| clock.add(domain, &made));
        clock
    }

    /// What is learnt by whoever comes after it.
    pub fn news(&self) -> Clock {
        let mut news = self.clock.clone();
        news.note(self.scope, self.time, self.call);
        if let Some((context, target)) = self.route {
            let fences = [None, Some(target)].map(|to| Domain::fenced(context, to));
            for fenced in fences.into_iter().filter_map(|it| self.clock.get(it)) {
                news.add(Domain::delivered(context, target), &fenced.of_pe(self.scope.pe()));
            }
        }
        news
    }
}
