//! Follows one run's happens-before, as `docs/memory-model.md` defines it, record by record.
//!
//! An operation's accesses are compared with earlier ones when it is issued, by what its caller
//! knows then. Its landing matters only to who learns what from a word. So the verdict does not
//! depend on whether this run happened to go wrong.

mod actors;
mod clock;
mod faults;
mod meetings;
mod memory;
mod operations;
mod ranges;
mod runs;
mod scopes;
mod shadow;
mod waits;
mod words;

use actors::{Actors, Batch};
use clock::{Domain, View};
pub use faults::{Call, CallId, Fault, Side, Spot, Touch, Verb};
use faults::{Calls, Faults};
use meetings::Meetings;
pub use meetings::Request;
use memory::Memory;
pub use memory::{HEAP, Holder, Variable};
use operations::{Fetched, Flight};
use oxshmem_core::probe::Tag;
use ranges::Bytes;
use runs::Run;
use rustc_hash::{FxHashMap, FxHashSet};
pub use scopes::{MAX_PES, Time};
use shadow::{Access, Shadow};
pub use shadow::{Ends, Role};
use waits::{Lock, Strand};
pub use waits::{Obstacle, Wanted};
use words::{Word, Words};

use crate::channel::{Record, Who};
use crate::places::{PlaceId, Places};

/// A lane's accesses are compared at the latest when it has this many runs of them.
const MOST_PENDING: usize = 1 << 14;

/// What a record says of the job's progress.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Nothing,
    /// A wait has looked in vain.
    Poll,
    /// The program reads a word, as a loop of its own would.
    OwnPoll,
    /// The thread does something that ends nobody's wait.
    Work,
    /// Something has happened that may end one.
    Change,
}

#[derive(Default)]
struct Pe {
    memory: Memory,
    shadow: Shadow,
    words: Words,
    actors: Actors,
    /// Those on which it has issued anything.
    contexts: FxHashSet<u32>,
    fetched: Vec<Fetched>,
    /// Where each piece of its streams' work was queued, until it starts.
    queued: FxHashMap<u64, PlaceId>,
    /// When each thread last released.
    released: FxHashMap<u32, Time>,
    is_in_the_job: bool,
    has_left: bool,
}

impl Pe {
    fn word(&mut self, bytes: &Bytes) -> &mut Word {
        self.words.at(bytes, &mut self.shadow)
    }

    fn forget(&mut self, bytes: &Bytes) {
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
    pub faults: Faults,
    /// The PEs disagree on a collective, so nothing that follows has a meaning.
    pub is_lost: bool,
    /// Where processes have ended, in order.
    pub deaths: Vec<(usize, PlaceId)>,
    pes: Vec<Pe>,
    /// By the PE that issued them, and their number there.
    flights: FxHashMap<(usize, u64), Flight>,
    last_gets: FxHashMap<(usize, u32), (usize, u64)>,
    strands: FxHashMap<Who, Strand>,
    meetings: Meetings,
    locks: FxHashMap<u64, Lock>,
}

impl Model {
    pub fn step(&mut self, record: &Record) -> Effect {
        self.now += 1;
        let (tag, who) = (record.tag, record.who);
        match tag {
            Tag::Join => self.join(record),
            Tag::Module | Tag::Site => self.places.learn(record),
            Tag::Dies => self.deaths.push((who.pe, self.places.of_site(who.pe, record.site))),
            _ if self.is_lost || self.pes.get(who.pe).is_none_or(|it| !it.is_in_the_job) => {}
            _ => return self.step_in_the_job(record),
        }
        if tag == Tag::Join { Effect::Change } else { Effect::Nothing }
    }

    fn step_in_the_job(&mut self, record: &Record) -> Effect {
        let (tag, who, [key, count]) = (record.tag, record.who, record.take());
        let pe = &mut self.pes[who.pe];
        let (key_bytes, actors) = (pe.memory.bytes(key, 1), &mut pe.actors);
        match tag {
            Tag::Access | Tag::Copy => self.access(record),
            Tag::Put | Tag::Get | Tag::Atomic => return self.issue(record),
            Tag::Land => self.land(who.pe, record.take()),
            Tag::Update => return self.update(who.pe, record.take()),
            Tag::Fence | Tag::Quiet => self.order(who, tag, record.take()),
            Tag::Waiting | Tag::Waited | Tag::Wants | Tag::Load => return self.wait(record),
            Tag::Locking | Tag::Locked | Tag::Unlocking => return self.lock(record),
            Tag::Meet => self.meet(record),
            Tag::Uses => self.uses(who, record.take()),
            Tag::Part => self.part(who),
            Tag::Idle => return Effect::Poll,
            Tag::Spin => {
                let (bytes, call) =
                    (pe.memory.bytes(key, count), self.call(record, Verb::Own, None));
                self.polls(who, call, who.pe, bytes, None);
                return Effect::OwnPoll;
            }

            Tag::Opaque => actors.is_opaque = true,
            Tag::Statics => pe.memory.share_statics(record.take()),
            Tag::Leave => (pe.is_in_the_job, pe.has_left) = (false, true),
            Tag::Free | Tag::Forget => self.forget(record),
            Tag::Publish => self.promote(who, &[Domain::PUBLISHED]),
            Tag::Release => self.release(who, &key_bytes),
            Tag::Acquire => self.acquire(who, who.pe, &key_bytes),
            Tag::Begin => {
                let clock = pe.word(&key_bytes).clock.clone();
                pe.actors.begin(who, clock);
                pe.words.forget(&key_bytes);
            }
            Tag::End => {
                actors.end(who, pe.released.remove(&who.thread).unwrap_or(self.now));
                self.strands.remove(&who);
                self.last_gets.remove(&(who.pe, who.thread));
            }

            Tag::Queued | Tag::Done => {
                if tag == Tag::Queued {
                    pe.queued.insert(key, self.places.of_site(who.pe, record.site));
                }
                self.promote(who, &[Domain::PUBLISHED]);
                self.release(who, &key_bytes);
            }
            Tag::Start => {
                actors.start_work(who, pe.queued.remove(&key));
                self.acquire(who, who.pe, &key_bytes);
            }
            Tag::Launch => {
                let start = self.view(who, None);
                self.pes[who.pe].actors.launch(who, key, start);
            }
            Tag::Launched => actors.end_grid(who, key),
            Tag::Group => actors.begin_workgroup(who, record.take()),
            Tag::Barrier | Tag::Wave => self.lanes_meet(who, record.words.try_into().ok()),
            Tag::GroupEnd => {
                self.lanes_meet(who, None);
                let pe = &mut self.pes[who.pe];
                pe.actors.end_workgroup(who);
                pe.forget(&(key..key + count));
                self.strands.retain(|it, _| (it.pe, it.thread) != (who.pe, who.thread));
            }
            _ => return Effect::Nothing,
        }
        match tag {
            Tag::Land | Tag::Meet | Tag::Part | Tag::Leave | Tag::Begin | Tag::End => {
                Effect::Change
            }
            Tag::Start | Tag::Done | Tag::Group | Tag::GroupEnd => Effect::Change,
            Tag::Free | Tag::Forget => Effect::Nothing,
            _ => Effect::Work,
        }
    }

    /// A PE that has left joins a new job, which all the others have left too.
    fn join(&mut self, record: &Record) {
        let [pe, n_pes, heap, size] = record.take().map(|word| word as usize);
        if self.pes.get(pe).is_some_and(|it| it.has_left || it.is_in_the_job) {
            self.pes.clear();
            (self.flights, self.strands, self.meetings, self.locks) = Default::default();
        }
        self.pes.resize_with(self.pes.len().max(n_pes), Pe::default);
        let memory = Memory::new(heap as u64, size as u64);
        self.pes[pe] = Pe { memory, is_in_the_job: true, ..Pe::default() };
        self.pes[pe].actors.get(record.who);
    }

    pub fn holder(&self, pe: usize, byte: u64) -> Holder {
        self.pes[pe].memory.holder(byte)
    }

    pub fn set_variables(&mut self, pe: usize, variables: Vec<Variable>) {
        self.pes[pe].memory.set_variables(variables);
    }

    fn call(&mut self, record: &Record, verb: Verb, route: Option<(u32, usize)>) -> CallId {
        let pe = record.who.pe;
        let place = match verb {
            Verb::Own | Verb::Free if record.tag != Tag::Copy => {
                self.places.of_code(pe, record.site)
            }
            _ => self.places.of_site(pe, record.site),
        };
        let queued_at = self.pes[pe].actors.thread(record.who).queued_at;
        self.calls.id(Call { pe, place, queued_at, verb, route })
    }

    /// What the caller knows, as it is about to tell or learn something.
    fn view(&mut self, who: Who, call: Option<CallId>) -> View {
        let actor = self.pes[who.pe].actors.get(who);
        let (view, pending) = (actor.view(self.now, call), std::mem::take(&mut actor.pending));
        actor.has_acted = true;
        if !pending.is_empty() {
            self.record_runs((view.clone(), runs::join(pending)));
        }
        view
    }

    fn promote(&mut self, who: Who, domains: &[Domain]) {
        self.pes[who.pe].actors.get(who).clock = self.view(who, None).promoted(domains);
    }

    fn release(&mut self, who: Who, key: &Bytes) {
        let (news, pe) = (self.view(who, None).news(), &mut self.pes[who.pe]);
        pe.word(key).clock.learn(&news);
        pe.released.insert(who.thread, self.now);
    }

    fn acquire(&mut self, who: Who, pe: usize, bytes: &Bytes) {
        let (mut view, word) = (self.view(who, None), self.pes[pe].word(bytes));
        view.clock.learn(&word.clock);
        word.show_to(&view);
        self.pes[who.pe].actors.get(who).clock = view.clock;
    }

    fn access(&mut self, record: &Record) {
        let [address, size, stride, count, writes] = match (record.tag, record.take::<5>()) {
            (Tag::Copy, [address, size, writes, ..]) => [address, size, 0, 1, writes],
            (_, words) => words,
        };
        let (who, call) = (record.who, self.call(record, Verb::Own, None));
        let pe = &mut self.pes[who.pe];
        let (start, actor) = (pe.memory.name_of(address), pe.actors.get(who));
        let run = Run { call, writes: writes != 0, start, size, stride, count: count.max(1) };
        actor.pending.push(run.closed());
        if who.lane.is_none() || actor.pending.len() >= MOST_PENDING {
            self.view(who, None);
        }
    }

    fn forget(&mut self, record: &Record) {
        let (who, [address, size]) = (record.who, record.take());
        let bytes = self.pes[who.pe].memory.bytes(address, size);
        if record.tag == Tag::Free && self.pes[who.pe].shadow.has_calls(&bytes) {
            let (call, view) = (self.call(record, Verb::Free, None), self.view(who, None));
            self.compare(who.pe, &bytes, &Access::local(&view, call, Role::Free, true), &view);
        }
        self.pes[who.pe].forget(&bytes);
    }

    /// The lanes of a wave meet, or else those of the whole workgroup.
    fn lanes_meet(&mut self, who: Who, wave: Option<[u64; 3]>) {
        let Some(group) = &mut self.pes[who.pe].actors.thread(who).workgroup else { return };
        let (scope, count) = (group.scope, group.lanes.len());
        let batches = match wave {
            None => group.meet(0..count, Some(scope), self.now),
            Some([wave, mask, is_whole]) => {
                let (wave, is_whole) = (wave as usize, is_whole != 0);
                let first = wave * group.wave_width;
                let lanes = first..count.min(first + group.wave_width);
                let lanes = lanes.filter(move |lane| is_whole || mask >> (lane - first) & 1 != 0);
                group.meet(lanes, is_whole.then(|| scope.wave(wave)), self.now)
            }
        };
        batches.into_iter().for_each(|batch| self.record_runs(batch));
    }

    fn record_runs(&mut self, (view, runs): Batch) {
        for run in runs {
            let access = Access::local(&view, run.call, Role::Plain, run.writes);
            let access = Access { time: self.now, ..access };
            run.pieces().for_each(|bytes| self.record(view.scope.pe(), &bytes, &access, &view));
        }
    }

    fn record(&mut self, pe: usize, bytes: &Bytes, access: &Access, view: &View) {
        if !bytes.is_empty() {
            let memory = &self.pes[access.scope.pe()].memory;
            self.faults.bound(access, pe, bytes, memory);
            // Its race with the free would be the same mistake again.
            if !memory.is_freed(bytes.start) {
                self.compare(pe, bytes, access, view);
            }
        }
    }

    fn compare(&mut self, pe: usize, bytes: &Bytes, access: &Access, view: &View) {
        let mut clashes = Vec::new();
        if self.compares_workgroups && self.pes[pe].memory.is_in_heap(bytes.start) {
            clashes.extend(self.pes[pe].shadow.clashes_of_workgroups(bytes, access, view));
        }
        self.pes[pe]
            .shadow
            .record(bytes, access, view, |it, part| clashes.push((it.clone(), part)));
        for (earlier, bytes) in clashes.into_iter().rev() {
            // The target may not yet have left the allocation.
            let memory = &self.pes[access.scope.pe()].memory;
            let spot = || Spot { pe, holder: memory.holder(bytes.start), bytes };
            self.faults.race(&earlier, access, view, spot);
        }
    }

    /// Compares the accesses of workgroups that will never end.
    pub fn finish(&mut self) {
        for pe in 0..self.pes.len() {
            let threads: Vec<u32> = self.pes[pe].actors.threads.keys().copied().collect();
            threads
                .into_iter()
                .for_each(|thread| self.lanes_meet(Who { pe, thread, lane: None }, None));
        }
    }

    pub fn in_flight(&self) -> impl Iterator<Item = Side> {
        self.flights.values().map(|it| it.side)
    }
}
