//! Puts, gets and atomics: their accesses, their delivery, and fence and quiet.

use std::rc::Rc;

use oxshmem_core::probe::Tag;
use oxshmem_core::transport::AtomicOp;

use super::calls::CallKind;
use super::clock::{Domain, View};
use super::memory::HEAP;
use super::ranges::Bytes;
use super::scopes::Caller;
use super::shadow::{Access, Completion, Role};
use super::state::{Effect, Fetch, Fetched, InFlight, Model};
use super::words::Update;
use crate::channel::{Record, Who};

impl Model {
    pub(super) fn issue(&mut self, record: &Record) -> Effect {
        let [serial, context, target, offset, buffer, size, blocks, signal, op] = record.take();
        let (who, target, blocks) = (record.who, target as usize, blocks != 0);
        let (route, op) = ((context as u32, target), AtomicOp::from_repr(op as u32));
        let verb = match record.tag {
            Tag::Put if signal != 0 => CallKind::PutSignal,
            Tag::Put => CallKind::Put,
            Tag::Get => CallKind::Get,
            _ => CallKind::Atomic,
        };
        let call = self.call(record, verb, Some(route));
        let local = self.view(who, Some(call));
        self.pes[who.pe].contexts.insert(route.0);
        let at_return = if blocks { Completion::AtOnce } else { Completion::Completed };
        let access =
            Access { route, ends: at_return, ..Access::local(&local, call, Role::Buffer, true) };
        let is_put = record.tag == Tag::Put;
        if buffer != 0 {
            let bytes = self.pes[who.pe].memory.bytes(buffer, size);
            self.record(who.pe, &bytes, &Access { writes: !is_put, ..access.clone() }, &local);
        }
        let there = HEAP + offset..HEAP + offset + size;
        if verb == CallKind::Get {
            let access = Access { role: Role::Remote, writes: false, ..access };
            self.record_remote(&there, &access, &local);
            let last = self.last_gets.insert((who.pe, who.thread), (target, offset));
            if last != Some((target, offset)) {
                return Effect::Change;
            }
            self.polls(who, call, target, there, None);
            return Effect::OwnPoll;
        }

        let view = View { route: Some(route), ..local };
        let update = Rc::new(Update { view: view.clone(), observers: Rc::default() });
        let ends = if blocks && !is_put { Completion::AtOnce } else { Completion::Delivered };
        let access = Access { ends, observers: Some(update.observers.clone()), ..access };
        let word = match verb {
            CallKind::Put => None,
            CallKind::PutSignal => Some(HEAP + signal - 1..HEAP + signal + 7),
            _ => Some(there.clone()),
        };
        if is_put {
            self.record_remote(&there, &Access { role: Role::Remote, ..access.clone() }, &view);
        }
        if let Some(word) = &word {
            let role = Role::Atomic {
                size: (word.end - word.start) as u8,
                alignment: word.start as u8 % 16,
            };
            let writes = op != Some(AtomicOp::Fetch);
            self.record_remote(word, &Access { role, writes, ..access }, &view);
        }
        let fetch = match verb {
            CallKind::Atomic if blocks => Some(Fetch::Now(who)),
            CallKind::Atomic if buffer != 0 => Some(Fetch::Later),
            _ => None,
        };
        if let Some(Fetch::Now(_)) = fetch {
            self.polls(who, call, target, there.clone(), None);
        }
        let word = word.map(|word| (word, op == Some(AtomicOp::Swap) && fetch.is_none()));
        let (caller, left) = (Caller { scope: view.scope, call }, if is_put { size } else { 0 });
        let operation = InFlight { caller, target, update, start: there.start, left, word, fetch };
        self.in_flight.insert((who.pe, serial), operation);
        Effect::Work
    }

    /// What lies past the program's heap is the library's own.
    fn record_remote(&mut self, bytes: &Bytes, access: &Access, view: &View) {
        if self.pes[access.route.1].memory.is_in_heap(bytes.start) {
            self.record(access.route.1, bytes, access, view);
        }
    }

    pub(super) fn land(&mut self, pe: usize, [serial, start, end]: [u64; 3]) {
        let Some(operation) = self.in_flight.get_mut(&(pe, serial)) else { return };
        let bytes = operation.start + start..operation.start + end;
        self.pes[operation.target].words.land(&bytes, operation.update.clone());
        operation.left -= end - start;
        if operation.left == 0 && operation.word.is_none() {
            self.in_flight.remove(&(pe, serial));
        }
    }

    /// An update that changes nothing cannot be observed, so it releases nothing.
    pub(super) fn update(&mut self, pe: usize, [serial, changes]: [u64; 2]) -> Effect {
        let Some(InFlight { target, update, word: Some((bytes, replaces)), fetch, .. }) =
            self.in_flight.remove(&(pe, serial))
        else {
            return Effect::Work;
        };
        if let Some(Fetch::Now(who)) = fetch {
            self.acquire(who, target, &bytes);
            // What was fenced before it has landed too.
            self.pes[pe].actors.get(who).clock.join(&update.view.released());
        }
        let now = self.now;
        let word = self.pes[target].word(&bytes);
        let fetched = matches!(fetch, Some(Fetch::Later)).then(|| word.clone());
        if changes != 0 {
            word.apply(&update, replaces);
            // The next to fetch then knows who has seen the earlier updates.
            if let Some(Fetch::Now(_)) = fetch {
                let view = View { time: now, ..update.view.clone() };
                update.observers.add(&view);
                word.clock.join(&view.released());
            }
        }
        self.pes[pe].fetched.extend(fetched.map(|word| Fetched(update, word)));
        if changes != 0 { Effect::Change } else { Effect::OwnPoll }
    }

    /// A fence or a quiet. Either publishes the caller's stores.
    pub(super) fn order(&mut self, who: Who, tag: Tag, [context, target]: [u64; 2]) {
        let (context, target) = (context as u32, target.checked_sub(1).map(|pe| pe as usize));
        if !self.pes[who.pe].contexts.contains(&context) {
            return self.promote(who, &[Domain::PUBLISHED]);
        }
        let domain = if tag == Tag::Fence { Domain::fenced } else { Domain::completed };
        self.promote(who, &[Domain::PUBLISHED, domain(context, target)]);
        if tag == Tag::Fence {
            return;
        }
        let (view, pe) = (self.view(who, None), &mut self.pes[who.pe]);
        let is_done = |Fetched(update, _): &mut Fetched| {
            let View { scope, time, route, .. } = update.view;
            route.is_some_and(|it| it.0 == context && target.is_none_or(|pe| pe == it.1))
                && view.knows(Domain::ISSUED, scope, time)
        };
        for Fetched(_, word) in pe.fetched.extract_if(.., is_done) {
            word.observe(&view);
            pe.actors.get(who).clock.join(&word.clock);
        }
    }
}
