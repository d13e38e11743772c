//! Shadow memory: the accesses to one PE that a later one could still race with, and the rules
//! that order two accesses.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::calls::CallId;
use super::clock::{Domain, View};
use super::ranges::{Bytes, Ranges};
use super::scopes::{Scope, Time};

/// The most accesses that are kept for a byte. Past it one is dropped, which can only hide a race.
const KEPT: usize = 32;

/// Who has seen an update land, by a wait or a fetch.
#[derive(Default)]
pub struct Observers {
    by: RefCell<BTreeMap<Scope, Time>>,
    /// If these observed one word of a put, the observers of the whole put.
    whole: Option<Rc<Observers>>,
}

fn knows_any<'a>(view: &View, mut all: impl Iterator<Item = (&'a Scope, &'a Time)>) -> bool {
    all.any(|(&scope, &time)| view.knows(Domain::ISSUED, scope, time))
}

impl PartialEq for Observers {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Observers {
    /// Adds `view`, unless a quick test finds an observer before it. Returns whether it was added.
    pub fn add(&self, view: &View) -> bool {
        let mut by = self.by.borrow_mut();
        let is_new = !knows_any(view, by.iter().take(2).chain(by.get_key_value(&view.scope)));
        by.extend(is_new.then_some((view.scope, view.time)));
        is_new
    }

    /// Of a large grid's observers, a lane most likely knows its own or its workgroup's.
    fn has_own(&self, view: &View) -> bool {
        let by = self.by.borrow();
        let (own, workgroup) = (by.get_key_value(&view.scope), by.range(view.scope.neighbours()));
        knows_any(view, own.into_iter().chain(workgroup).chain(&*by))
    }

    fn has(&self, view: &View) -> bool {
        self.has_own(view) || self.whole.as_ref().is_some_and(|whole| whole.has(view))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The program's own load or store.
    Plain,
    /// A call's use of a buffer on its own PE.
    Buffer,
    /// A put's or a get's use of its target.
    Remote,
    /// An atomic or a signal, on the word of this size and this address modulo 16.
    Atomic { size: u8, alignment: u8 },
    /// The memory is freed.
    Free,
}

/// When an access is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// When its call returns.
    AtOnce,
    /// At once for its own PE, and for others at a fence.
    Published,
    /// At a quiet, before an update behind a fence, or when it is seen.
    Delivered,
    /// At a quiet.
    Completed,
}

#[derive(Clone, PartialEq)]
pub struct Access {
    pub scope: Scope,
    pub time: Time,
    pub call: CallId,
    pub role: Role,
    pub writes: bool,
    pub ends: Completion,
    /// The context and target of its operation.
    pub route: (u32, usize),
    pub observers: Option<Rc<Observers>>,
}

impl Access {
    /// An access that is no part of a put, get or atomic.
    pub fn local(view: &View, call: CallId, role: Role, writes: bool) -> Self {
        let ends =
            if role == Role::Plain && writes { Completion::Published } else { Completion::AtOnce };
        let View { scope, time, .. } = *view;
        Self { scope, time, call, role, writes, ends, route: (0, 0), observers: None }
    }

    fn is_before(&self, view: &View) -> bool {
        let (knows, (context, target)) = (|it| view.knows(it, self.scope, self.time), self.route);
        let toward = |domain: fn(u32, Option<usize>) -> Domain| {
            knows(domain(context, None)) || knows(domain(context, Some(target)))
        };
        let is_own = self.scope.pe() == view.scope.pe();
        let is_over = match self.ends {
            Completion::AtOnce => knows(Domain::ISSUED),
            Completion::Published => knows(if is_own { Domain::ISSUED } else { Domain::PUBLISHED }),
            Completion::Completed => toward(Domain::completed),
            Completion::Delivered => {
                toward(Domain::completed)
                    || knows(Domain::delivered(context, target))
                    || is_own && view.route == Some(self.route) && toward(Domain::fenced)
            }
        };
        is_over || self.observers.as_ref().is_some_and(|it| it.has(view))
    }

    fn races_with(&self, later: &Self, view: &View) -> bool {
        let is_same_step = (self.scope, self.time) == (later.scope, later.time);
        let conflicts = match (self.role, later.role) {
            _ if is_same_step => false,
            // The allocator's own order among threads is not seen.
            (role, Role::Free) => role == Role::Buffer && self.ends == Completion::Completed,
            // Atomics from one source line have one type.
            (Role::Atomic { .. }, role) if role == self.role && self.call == later.call => false,
            _ => self.writes || later.writes,
        };
        conflicts && !self.is_before(view)
    }

    /// Whether whatever would race with `earlier` races with this one too.
    fn supersedes(&self, earlier: &Self, view: &View) -> bool {
        let is_as_strong = match self.role {
            Role::Atomic { .. } => earlier.role == self.role && earlier.call == self.call,
            _ => true,
        };
        let is_repeat = (earlier.scope, earlier.call, earlier.role, earlier.writes)
            == (self.scope, self.call, self.role, self.writes);
        is_repeat || is_as_strong && (self.writes || !earlier.writes) && earlier.is_before(view)
    }
}

/// Earlier accesses, each with the bytes on which it races.
type Races = Vec<(Access, Bytes)>;

/// Two of the program's own accesses are seldom compared, so they are kept apart from the library's.
#[derive(Default)]
pub struct Shadow {
    plain: Ranges<Vec<Access>>,
    calls: Ranges<Vec<Access>>,
}

impl Shadow {
    /// Adds to `found` the earlier accesses that race with `new`, and then keeps `new`.
    pub fn record(&mut self, bytes: &Bytes, new: &Access, view: &View, found: &mut Races) {
        let is_own = matches!(new.role, Role::Plain | Role::Free);
        let plain = (!is_own).then(|| self.plain.within(bytes)).into_iter().flatten();
        for (part, earlier) in self.calls.within(bytes).chain(plain) {
            let races = earlier.iter().filter(|it| it.races_with(new, view));
            found.extend(races.map(|it| (it.clone(), part.clone())));
        }
        if new.role == Role::Free {
            return;
        }
        let kept = if is_own { &mut self.plain } else { &mut self.calls };
        kept.change(bytes, |all| {
            all.retain(|it| !new.supersedes(it, view));
            if all.len() == KEPT {
                all.remove(all.iter().position(|it| it.call == new.call).unwrap_or(0));
            }
            all.push(new.clone());
        });
    }

    /// Adds to `found` other workgroups' plain accesses that race with a workgroup's plain `new`.
    pub fn compare_workgroups(&self, bytes: &Bytes, new: &Access, view: &View, found: &mut Races) {
        let workgroup = |it: &Access| Some((it.scope.slot(), it.scope.workgroup_number()?));
        let Some(own) = workgroup(new).filter(|_| new.role == Role::Plain) else { return };
        for (part, earlier) in self.plain.within(bytes) {
            let others = earlier.iter().filter(|it| workgroup(it).is_some_and(|it| it != own));
            let races = others.filter(|it| it.races_with(new, view));
            found.extend(races.map(|it| (it.clone(), part.clone())));
        }
    }

    pub fn has_calls(&self, bytes: &Bytes) -> bool {
        self.calls.within(bytes).next().is_some()
    }

    pub fn forget(&mut self, bytes: &Bytes) {
        self.plain.remove(bytes);
        self.calls.remove(bytes);
    }

    /// Gives one word of a put observers of its own.
    pub fn split_word(&mut self, word: &Bytes, whole: &Rc<Observers>) -> Rc<Observers> {
        let own = Rc::new(Observers { by: RefCell::default(), whole: Some(whole.clone()) });
        self.calls.change(word, |all| {
            let its = all.iter_mut().filter(|it| it.observers.as_ref() == Some(whole));
            its.for_each(|it| it.observers = Some(own.clone()));
        });
        own
    }
}
