//! Waits, locks and collectives: what each caller learns, and what it waits for until then.

use oxshmem_core::layout::{CollectiveKind, DEFAULT_CONTEXT, INVALID_CONTEXT};
use oxshmem_core::probe::{self, Tag};
use oxshmem_core::{Compare, NumberKind};

use super::clock::{Clock, Domain, View};
use super::meetings::{self, Request, Team};
use super::memory::HEAP;
use super::ranges::Bytes;
use super::scopes::Time;
use super::shadow::{Access, Role};
use super::{CallId, Effect, Fault, Model, Side, Spot, Verb};
use crate::channel::{Record, Who};

#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub compare: Compare,
    pub value: u64,
    pub kind: NumberKind,
}

/// What a thread or lane is in the middle of.
#[derive(Default)]
pub struct Strand {
    is_waiting: bool,
    wants: Option<Wanted>,
    awaits: Option<(Side, Time, Awaits)>,
}

enum Awaits {
    Word { pe: usize, bytes: Bytes, seen: Option<u64>, wanted: Option<Wanted> },
    Lock(u64),
    Meeting { id: meetings::Id, request: Request, entry: Clock, uses: Vec<(Bytes, bool)> },
}

#[derive(Default)]
pub struct Lock {
    clock: Clock,
    holder: Option<Side>,
}

/// Why a caller cannot go on.
pub enum Obstacle {
    Word { spot: Spot, seen: Option<u64>, wanted: Option<Wanted>, last_call: Option<CallId> },
    Lock { spot: Spot, holder: Option<Side> },
    Meeting { absent: Vec<usize> },
}

impl Model {
    fn strand(&mut self, who: Who) -> &mut Strand {
        self.strands.entry(who).or_default()
    }

    fn awaits(&mut self, who: Who, call: CallId, what: Awaits) {
        let (scope, now) = (self.pes[who.pe].actors.get(who).scope, self.now);
        self.strand(who).awaits = Some((Side { scope, call }, now, what));
    }

    /// The caller reads a word, as it might in a loop of its own.
    pub(super) fn polls(
        &mut self,
        who: Who,
        call: CallId,
        pe: usize,
        bytes: Bytes,
        seen: Option<u64>,
    ) {
        let wanted = self.strand(who).wants.take();
        self.awaits(who, call, Awaits::Word { pe, bytes, seen, wanted });
    }

    pub(super) fn wait(&mut self, record: &Record) -> Effect {
        let (who, [first, second, third]) = (record.who, record.take());
        match record.tag {
            Tag::Waiting => self.strand(who).is_waiting = true,
            Tag::Waited => {
                self.strands.remove(&who);
                return Effect::Change;
            }
            Tag::Wants => {
                let types =
                    Compare::from_repr(first as u32).zip(NumberKind::from_repr(third as u32));
                self.strand(who).wants =
                    types.map(|(compare, kind)| Wanted { compare, value: second, kind });
            }
            _ => return self.load(record),
        }
        Effect::Nothing
    }

    /// A wait learns only from the value that ends it.
    fn load(&mut self, record: &Record) -> Effect {
        let (who, [address, size, seen, is_own]) = (record.who, record.take());
        let bytes = self.pes[who.pe].memory.bytes(address, size);
        let Strand { is_waiting, wants, .. } = *self.strand(who);
        let fails = wants.is_some_and(|it| !probe::is_wanted(seen, it.compare, it.value, it.kind));
        if !(is_waiting && fails) {
            self.acquire(who, who.pe, &bytes);
        }
        let call = self.call(record, if is_own != 0 { Verb::Own } else { Verb::Wait }, None);
        self.polls(who, call, who.pe, bytes, Some(seen));
        if is_waiting { Effect::Nothing } else { Effect::OwnPoll }
    }

    pub(super) fn lock(&mut self, record: &Record) -> Effect {
        let (who, [offset]) = (record.who, record.take());
        match record.tag {
            Tag::Locking => {
                let call = self.call(record, Verb::Lock, None);
                self.awaits(who, call, Awaits::Lock(offset));
                return Effect::OwnPoll;
            }
            Tag::Locked => {
                let holder = self.strands.remove(&who).and_then(|it| it.awaits).map(|it| it.0);
                self.view(who, None);
                let lock = self.locks.entry(offset).or_default();
                self.pes[who.pe].actors.get(who).clock.learn(&lock.clock);
                lock.holder = holder;
            }
            _ => {
                self.order(who, Tag::Quiet, [DEFAULT_CONTEXT.into(), 0]);
                let call = self.call(record, Verb::Lock, None);
                let news = self.view(who, Some(call)).news();
                let lock = self.locks.entry(offset).or_default();
                lock.clock.learn(&news);
                lock.holder = None;
            }
        }
        Effect::Change
    }

    pub(super) fn meet(&mut self, record: &Record) {
        let (who, [id, start, stride, size, kind, bytes, detail, completes]) =
            (record.who, record.take());
        let Some(kind) = CollectiveKind::from_repr(kind as u32) else { return };
        match completes as u32 {
            INVALID_CONTEXT => self.promote(who, &[Domain::PUBLISHED]),
            _ => self.order(who, Tag::Quiet, [completes, 0]),
        }
        let verb = match kind {
            CollectiveKind::Sync | CollectiveKind::Barrier | CollectiveKind::Finalize => Verb::Sync,
            _ => Verb::Collective,
        };
        let call = self.call(record, verb, None);
        let view = self.view(who, Some(call));
        let team = Team { id, start: start as i64, stride: stride as i64, size: size as usize };
        let request = Request { side: Side { scope: view.scope, call }, kind, bytes, detail };
        let (id, other) = self.meetings.arrive(team, request, view.news());
        if let Some(other) = other.filter(|_| !self.is_lost) {
            self.faults.all.push(Fault::Mismatch(other, request));
            self.is_lost = true;
        }
        self.awaits(
            who,
            call,
            Awaits::Meeting { id, request, entry: view.clock, uses: Vec::new() },
        );
    }

    pub(super) fn uses(&mut self, who: Who, [address, size, writes]: [u64; 3]) {
        let bytes = self.pes[who.pe].memory.bytes(address, size);
        if let Some((.., Awaits::Meeting { uses, .. })) = &mut self.strand(who).awaits {
            uses.push((bytes, writes != 0));
        }
    }

    /// A collective may use its buffers from the moment of its call, and until it returns.
    pub(super) fn part(&mut self, who: Who) {
        let awaits = self.strands.remove(&who).and_then(|it| it.awaits);
        let Some((Side { call, .. }, _, Awaits::Meeting { id, request, entry, uses })) = awaits
        else {
            return;
        };
        let (learnt, total) = self.meetings.depart(id, who.pe, request);
        self.pes[who.pe].actors.get(who).clock.learn(&learnt);
        let exit = self.view(who, Some(call));
        let entry = View { clock: entry, ..exit.clone() };
        for (mut bytes, writes) in uses {
            match request.kind {
                CollectiveKind::Allocate if writes => self.pes[who.pe].memory.allocate(bytes, call),
                kind => {
                    if kind == CollectiveKind::Collect && writes {
                        bytes.end = bytes.start.saturating_add(total);
                    }
                    let access = Access::local(&entry, call, Role::Buffer, writes);
                    self.record(who.pe, &bytes, &access, &entry);
                }
            }
        }
        if request.kind == CollectiveKind::Free
            && let Some(bytes) =
                self.pes[who.pe].memory.free(HEAP.wrapping_add(request.detail), call)
        {
            self.compare(who.pe, &bytes, &Access::local(&exit, call, Role::Buffer, true), &exit);
            self.pes[who.pe].forget(&bytes);
        }
    }

    /// Who waits, or has polled since `since`, and for what.
    pub fn obstacles(&mut self, since: Time) -> Vec<(Side, Obstacle)> {
        let mut strands: Vec<_> = self.strands.iter().collect();
        strands.sort_by_key(|it| it.0);
        let mut found = Vec::new();
        for (who, strand) in strands {
            let Some((side, time, awaits)) = &strand.awaits else { continue };
            let spot = |pe: usize, bytes: &Bytes| Spot {
                pe,
                bytes: bytes.clone(),
                holder: self.pes[pe].memory.holder(bytes.start),
            };
            let obstacle = match *awaits {
                Awaits::Word { .. } if !strand.is_waiting && *time < since => continue,
                Awaits::Word { pe, ref bytes, seen, wanted } => {
                    let spot = spot(pe, bytes);
                    Obstacle::Word {
                        spot,
                        seen,
                        wanted,
                        last_call: self.pes[pe].word(bytes).last_call,
                    }
                }
                Awaits::Lock(offset) => {
                    let holder = self.locks.get(&offset).and_then(|it| it.holder);
                    Obstacle::Lock {
                        spot: spot(who.pe, &(HEAP + offset..HEAP + offset + 8)),
                        holder,
                    }
                }
                Awaits::Meeting { id, .. } => {
                    Obstacle::Meeting { absent: self.meetings.absent(id) }
                }
            };
            found.push((*side, obstacle));
        }
        found
    }
}
