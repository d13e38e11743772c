//! Waits, locks and collectives: what each caller acquires, and what blocks it until then.

use std::collections::BTreeMap;

use oxshmem_core::layout::{CollectiveKind, DEFAULT_CONTEXT, INVALID_CONTEXT};
use oxshmem_core::probe::{self, Tag};
use oxshmem_core::{Compare, NumberKind};

use super::calls::{CallId, CallKind};
use super::clock::{Domain, View};
use super::collectives::{Request, Team};
use super::faults::Fault;
use super::memory::HEAP;
use super::ranges::Bytes;
use super::scopes::{Caller, Time};
use super::shadow::{Access, Role};
use super::state::{Awaits, Effect, Model, WaitState, Wanted};
use crate::channel::{Record, Who};

impl Model {
    fn wait_state(&mut self, who: Who) -> &mut WaitState {
        self.waits.entry(who).or_default()
    }

    fn awaits(&mut self, who: Who, call: CallId, what: Awaits) {
        let (scope, now) = (self.pes[who.pe].actors.get(who).scope, self.now);
        self.wait_state(who).awaits = Some((Caller { scope, call }, now, what));
    }

    /// Records a read of a word that the program may be polling.
    pub(super) fn polls(
        &mut self,
        who: Who,
        call: CallId,
        pe: usize,
        bytes: Bytes,
        seen: Option<u64>,
    ) {
        let wanted = self.wait_state(who).wants.take();
        self.awaits(who, call, Awaits::Word { pe, bytes, seen, wanted });
    }

    pub(super) fn wait(&mut self, record: &Record) -> Effect {
        let (who, [first, second, third]) = (record.who, record.take());
        match record.tag {
            Tag::Waiting => self.wait_state(who).is_waiting = true,
            Tag::Waited => {
                self.waits.remove(&who);
                return Effect::Change;
            }
            Tag::Wants => {
                let types =
                    Compare::from_repr(first as u32).zip(NumberKind::from_repr(third as u32));
                self.wait_state(who).wants =
                    types.map(|(compare, kind)| Wanted { compare, value: second, kind });
            }
            _ => return self.load(record),
        }
        Effect::Nothing
    }

    /// A wait acquires only from the value that ends it.
    fn load(&mut self, record: &Record) -> Effect {
        let (who, [address, size, seen, is_own]) = (record.who, record.take());
        let bytes = self.pes[who.pe].memory.bytes(address, size);
        let WaitState { is_waiting, wants, .. } = *self.wait_state(who);
        let fails = wants.is_some_and(|it| !probe::is_wanted(seen, it.compare, it.value, it.kind));
        if !(is_waiting && fails) {
            self.acquire(who, who.pe, &bytes);
        }
        let call =
            self.call(record, if is_own != 0 { CallKind::Own } else { CallKind::Wait }, None);
        self.polls(who, call, who.pe, bytes, Some(seen));
        if is_waiting { Effect::Nothing } else { Effect::OwnPoll }
    }

    pub(super) fn lock(&mut self, record: &Record) -> Effect {
        let (who, [offset]) = (record.who, record.take());
        match record.tag {
            Tag::Locking => {
                let call = self.call(record, CallKind::Lock, None);
                self.awaits(who, call, Awaits::Lock(offset));
                return Effect::OwnPoll;
            }
            Tag::Locked => {
                let holder = self.waits.remove(&who).and_then(|it| it.awaits).map(|it| it.0);
                self.view(who, None);
                let lock = self.locks.entry(offset).or_default();
                self.pes[who.pe].actors.get(who).clock.join(&lock.clock);
                lock.holder = holder;
            }
            _ => {
                self.order(who, Tag::Quiet, [DEFAULT_CONTEXT.into(), 0]);
                let call = self.call(record, CallKind::Lock, None);
                let released = self.view(who, Some(call)).released();
                let lock = self.locks.entry(offset).or_default();
                lock.clock.join(&released);
                lock.holder = None;
            }
        }
        Effect::Change
    }

    pub(super) fn enter_collective(&mut self, record: &Record) {
        let (who, [id, start, stride, size, kind, bytes, detail, completes]) =
            (record.who, record.take());
        let Some(kind) = CollectiveKind::from_repr(kind as u32) else { return };
        match completes as u32 {
            INVALID_CONTEXT => self.promote(who, &[Domain::PUBLISHED]),
            _ => self.order(who, Tag::Quiet, [completes, 0]),
        }
        let verb = match kind {
            CollectiveKind::Sync | CollectiveKind::Barrier | CollectiveKind::Finalize => {
                CallKind::Sync
            }
            _ => CallKind::Collective,
        };
        let call = self.call(record, verb, None);
        let view = self.view(who, Some(call));
        let team = Team { id, start: start as i64, stride: stride as i64, size: size as usize };
        let request = Request { caller: Caller { scope: view.scope, call }, kind, bytes, detail };
        let (id, other) = self.collectives.arrive(team, request, view.released());
        if let Some(other) = other.filter(|_| !self.has_mismatch) {
            self.faults.push(Fault::Mismatch(other, request));
            self.has_mismatch = true;
        }
        let what = Awaits::Collective { id, request, entry: view.clock, uses: Vec::new() };
        self.awaits(who, call, what);
    }

    pub(super) fn uses(&mut self, who: Who, [address, size, writes]: [u64; 3]) {
        let bytes = self.pes[who.pe].memory.bytes(address, size);
        if let Some((.., Awaits::Collective { uses, .. })) = &mut self.wait_state(who).awaits {
            uses.push((bytes, writes != 0));
        }
    }

    /// A collective may use its buffers from the moment of its call, and until it returns.
    pub(super) fn leave_collective(&mut self, who: Who) {
        let awaits = self.waits.remove(&who).and_then(|it| it.awaits);
        let Some((Caller { call, .. }, _, Awaits::Collective { id, request, entry, uses })) =
            awaits
        else {
            return;
        };
        let (acquired, total) = self.collectives.depart(id, who.pe, request);
        self.pes[who.pe].actors.get(who).clock.join(&acquired);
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
    pub fn waiters(&self, since: Time) -> impl Iterator<Item = (Caller, &Awaits)> {
        BTreeMap::from_iter(&self.waits).into_values().filter_map(move |state| {
            let (caller, time, awaits) = state.awaits.as_ref()?;
            let is_stale =
                matches!(awaits, Awaits::Word { .. }) && !state.is_waiting && *time < since;
            (!is_stale).then_some((*caller, awaits))
        })
    }
}
