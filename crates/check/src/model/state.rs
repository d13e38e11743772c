//! The model's state, and the steps that all kinds of record share: acquire, release and access.

use std::rc::Rc;

use oxshmem_core::probe::Tag;
use oxshmem_core::{Compare, NumberKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::actors::{Actors, Batch};
use super::calls::{Call, CallId, CallKind, Calls};
use super::clock::{Clock, Domain, View};
use super::collectives::{self, Collectives, Request};
use super::faults::{Fault, Location};
use super::memory::Memory;
use super::ranges::Bytes;
use super::runs;
use super::scopes::{Caller, Time};
use super::shadow::{Access, Role, Shadow};
use super::words::{Update, Word, Words};
use crate::channel::{Record, Who};
use crate::places::{PlaceId, Places};

/// An update that is not fully delivered.
pub struct InFlight {
    pub caller: Caller,
    pub target: usize,
    pub update: Rc<Update>,
    /// Where its payload begins, and how much is still on its way.
    pub start: u64,
    pub left: u64,
    /// The word of its atomic or signal, and whether that is replaced unread.
    pub word: Option<(Bytes, bool)>,
    pub fetch: Option<Fetch>,
}

pub enum Fetch {
    Now(Who),
    Later,
}

/// What a non-blocking atomic has fetched, which its caller has only after a quiet.
pub struct Fetched(pub Rc<Update>, pub Word);

#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub compare: Compare,
    pub value: u64,
    pub kind: NumberKind,
}

/// What a thread or lane is waiting for.
#[derive(Default)]
pub struct WaitState {
    pub is_waiting: bool,
    pub wants: Option<Wanted>,
    pub awaits: Option<(Caller, Time, Awaits)>,
}

pub enum Awaits {
    Word { pe: usize, bytes: Bytes, seen: Option<u64>, wanted: Option<Wanted> },
    Lock(u64),
    Collective { id: collectives::Id, request: Request, entry: Clock, uses: Vec<(Bytes, bool)> },
}

#[derive(Default)]
pub struct Lock {
    pub clock: Clock,
    pub holder: Option<Caller>,
}

/// What a record says of the job's progress.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Nothing,
    /// A wait has polled, and its condition was false.
    Poll,
    /// The program reads a word that it may be polling.
    OwnPoll,
    /// The thread does something that ends nobody's wait.
    Work,
    /// Something has happened that may end one.
    Change,
}

#[derive(Default)]
pub struct Pe {
    pub memory: Memory,
    pub shadow: Shadow,
    pub words: Words,
    pub actors: Actors,
    /// The contexts on which it has issued operations.
    pub contexts: FxHashSet<u32>,
    pub fetched: Vec<Fetched>,
    /// Where each piece of its streams' work was queued, until it starts.
    pub queued: FxHashMap<u64, PlaceId>,
    /// When each thread last released.
    pub released: FxHashMap<u32, Time>,
    pub is_in_the_job: bool,
    pub has_left: bool,
}

impl Pe {
    pub fn word(&mut self, bytes: &Bytes) -> &mut Word {
        self.words.at(bytes, &mut self.shadow)
    }

    pub fn forget(&mut self, bytes: &Bytes) {
        self.shadow.forget(bytes);
        self.words.forget(bytes);
    }
}

#[derive(Default)]
pub struct Model {
    pub compares_workgroups: bool,
    pub now: Time,
    pub places: Places,
    pub calls: Calls,
    pub faults: Vec<Fault>,
    /// The calls of each fault so far, and for a race whether the two have one role.
    pub reported: FxHashSet<(CallId, Option<CallId>, bool)>,
    /// The PEs disagree on a collective, so later records are ignored.
    pub has_mismatch: bool,
    /// Where processes have ended, in order.
    pub deaths: Vec<(usize, PlaceId)>,
    pub pes: Vec<Pe>,
    /// By the PE that issued them, and their number there.
    pub in_flight: FxHashMap<(usize, u64), InFlight>,
    pub last_gets: FxHashMap<(usize, u32), (usize, u64)>,
    pub waits: FxHashMap<Who, WaitState>,
    pub collectives: Collectives,
    pub locks: FxHashMap<u64, Lock>,
}

impl Model {
    pub fn call(&mut self, record: &Record, verb: CallKind, route: Option<(u32, usize)>) -> CallId {
        let pe = record.who.pe;
        let place = match verb {
            CallKind::Own | CallKind::Free if record.tag != Tag::Copy => {
                self.places.of_code(pe, record.site)
            }
            _ => self.places.of_site(pe, record.site),
        };
        let queued_at = self.pes[pe].actors.thread(record.who).queued_at;
        self.calls.id(Call { pe, place, queued_at, verb, route })
    }

    /// The caller's view just before it releases or acquires. Checks its buffered accesses first.
    pub fn view(&mut self, who: Who, call: Option<CallId>) -> View {
        let actor = self.pes[who.pe].actors.get(who);
        let (view, pending) = (actor.view(self.now, call), std::mem::take(&mut actor.pending));
        actor.has_acted = true;
        if !pending.is_empty() {
            self.record_runs((view.clone(), runs::join(pending)));
        }
        view
    }

    pub fn promote(&mut self, who: Who, domains: &[Domain]) {
        self.pes[who.pe].actors.get(who).clock = self.view(who, None).promoted(domains);
    }

    pub fn release(&mut self, who: Who, key: &Bytes) {
        let (clock, pe) = (self.view(who, None).released(), &mut self.pes[who.pe]);
        pe.word(key).clock.join(&clock);
        pe.released.insert(who.thread, self.now);
    }

    pub fn acquire(&mut self, who: Who, pe: usize, bytes: &Bytes) {
        let (mut view, word) = (self.view(who, None), self.pes[pe].word(bytes));
        view.clock.join(&word.clock);
        word.observe(&view);
        self.pes[who.pe].actors.get(who).clock = view.clock;
    }

    pub fn record_runs(&mut self, (view, runs): Batch) {
        for run in runs {
            let access = Access::local(&view, run.call, Role::Plain, run.writes);
            let access = Access { time: self.now, ..access };
            run.pieces().for_each(|bytes| self.record(view.scope.pe(), &bytes, &access, &view));
        }
    }

    pub fn record(&mut self, pe: usize, bytes: &Bytes, access: &Access, view: &View) {
        if !bytes.is_empty() {
            let memory = &self.pes[access.scope.pe()].memory;
            if let Some(at) = memory.out_of_bounds(bytes, access.role != Role::Plain)
                && self.reported.insert((access.call, None, false))
            {
                let location = Location::new(pe, at..bytes.end, memory);
                self.faults.push(Fault::OutOfBounds(access.clone(), location));
            }
            // Its race with the free would be the same mistake again.
            if !memory.is_freed(bytes.start) {
                self.compare(pe, bytes, access, view);
            }
        }
    }

    pub fn compare(&mut self, pe: usize, bytes: &Bytes, access: &Access, view: &View) {
        let mut races = Vec::new();
        if self.compares_workgroups && self.pes[pe].memory.is_in_heap(bytes.start) {
            self.pes[pe].shadow.compare_workgroups(bytes, access, view, &mut races);
        }
        self.pes[pe].shadow.record(bytes, access, view, &mut races);
        for (earlier, bytes) in races.into_iter().rev() {
            if self.reported.insert((earlier.call, Some(access.call), earlier.role == access.role))
            {
                // The target may still be inside the call that allocates these bytes.
                let location = Location::new(pe, bytes, &self.pes[access.scope.pe()].memory);
                let ordered_by = view.ordered_by(earlier.scope, earlier.time);
                self.faults.push(Fault::Race {
                    earlier,
                    later: access.clone(),
                    location,
                    ordered_by,
                });
            }
        }
    }
}
