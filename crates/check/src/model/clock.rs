//! Vector clocks.
//!
//! A clock has a set of stamps for each *domain*. A stamp says that all of a scope's operations up
//! to a time are issued, published, fenced, delivered or complete, as the domain has it.

use std::rc::Rc;

use super::calls::CallId;
use super::scopes::{Scope, Stamp, Stamps, Time};

/// How far a scope's calls and accesses are known to have progressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Domain(u32);

impl Domain {
    /// They have been issued.
    pub const ISSUED: Self = Self(0);
    /// Other PEs see the stores.
    pub const PUBLISHED: Self = Self(1 << 29);

    fn new(kind: u32, context: u32, target: Option<usize>) -> Self {
        Self(kind << 29 | (context % (1 << 18)) << 11 | target.map_or(0, |pe| pe as u32 + 1))
    }

    /// A fence follows the context's updates.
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

/// Sorted by domain.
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

    fn add(&mut self, domain: Domain, incoming: &Stamps) {
        match self.0.binary_search_by_key(&domain, |it| it.0) {
            Ok(index) => {
                let joined = self.0[index].1.join(incoming);
                if !joined.is_shared_with(&self.0[index].1) {
                    Rc::make_mut(&mut self.0)[index].1 = joined;
                }
            }
            Err(index) => Rc::make_mut(&mut self.0).insert(index, (domain, incoming.clone())),
        }
    }

    /// Records that all that `scope` did up to `time` has been issued.
    pub fn note(&mut self, scope: Scope, time: Time, via: Option<CallId>) {
        self.add(Domain::ISSUED, &Stamps::one(scope, Stamp { time, via }));
    }

    pub fn join(&mut self, incoming: &Self) {
        if self.0.is_empty() {
            *self = incoming.clone();
        } else if !self.is_shared_with(incoming) {
            incoming.0.iter().for_each(|(domain, stamps)| self.add(*domain, stamps));
        }
    }
}

/// What happens before one access.
#[derive(Clone)]
pub struct View {
    pub clock: Clock,
    /// Who makes it. Its own operations up to `time` count as issued.
    pub scope: Scope,
    pub time: Time,
    pub call: Option<CallId>,
    /// The context and target, if it is an update that lands behind their fences.
    pub route: Option<(u32, usize)>,
}

impl View {
    /// If what `scope` did at `time` happens before this view, the call that released it.
    pub fn ordered_by(&self, scope: Scope, time: Time) -> Option<Option<CallId>> {
        if self.has_issued(scope, time) {
            return Some(None);
        }
        let made = self.clock.of_pe(Domain::ISSUED, scope.pe());
        let stamp = made.covering(scope, time).last()?;
        Some(stamp.via.or_else(|| made.first_release(stamp.time)?.via))
    }

    fn has_issued(&self, scope: Scope, time: Time) -> bool {
        time <= self.time && self.scope.contains(scope)
    }

    pub fn knows(&self, domain: Domain, scope: Scope, time: Time) -> bool {
        domain == Domain::ISSUED && self.has_issued(scope, time)
            || self.clock.get(domain).is_some_and(|it| it.covering(scope, time).next().is_some())
    }

    /// The clock, with its own PE's issued operations added to `domains`.
    pub fn promoted(&self, domains: &[Domain]) -> Clock {
        let own = Stamps::one(self.scope, Stamp { time: self.time, via: None });
        let made = self.clock.of_pe(Domain::ISSUED, self.scope.pe()).join(&own);
        let mut clock = self.clock.clone();
        domains.iter().for_each(|&domain| clock.add(domain, &made));
        clock
    }

    /// The clock that a release from this view passes to whoever acquires it.
    pub fn released(&self) -> Clock {
        let mut incoming = self.clock.clone();
        incoming.note(self.scope, self.time, self.call);
        if let Some((context, target)) = self.route {
            let fences = [None, Some(target)].map(|to| Domain::fenced(context, to));
            for fenced in fences.into_iter().filter_map(|it| self.clock.get(it)) {
                incoming.add(Domain::delivered(context, target), &fenced.of_pe(self.scope.pe()));
            }
        }
        incoming
    }
}
