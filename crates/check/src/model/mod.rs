//! Tracks one run's happens-before order, as `docs/memory-model.md` defines it, record by record.
//!
//! An operation is checked for races when it is issued, against its caller's vector clock. Its
//! delivery only decides what a reader of the word acquires. So the verdict does not depend on
//! whether this run happened to go wrong.

mod actors;
mod calls;
mod clock;
mod collectives;
mod faults;
mod memory;
mod operations;
mod ranges;
mod runs;
mod scopes;
mod shadow;
mod state;
mod waits;
mod words;

pub use calls::{CallId, CallKind};
use clock::Domain;
pub use collectives::Request;
pub use faults::{Fault, Location};
use memory::Memory;
pub use memory::{HEAP, Region, Variable};
use oxshmem_core::probe::Tag;
pub use ranges::Bytes;
use runs::Run;
pub use scopes::{Caller, MAX_PES, Time};
pub use shadow::{Access, Completion, Role};
use state::Pe;
pub use state::{Awaits, Effect, Model, Wanted};

use crate::channel::{Record, Who};

/// A lane's buffered accesses are checked once it has this many runs of them.
const MOST_PENDING: usize = 1 << 14;

impl Model {
    pub fn step(&mut self, record: &Record) -> Effect {
        self.now += 1;
        let (tag, who) = (record.tag, record.who);
        match tag {
            Tag::Join => self.join(record),
            Tag::Module | Tag::Site => self.places.add_record(record),
            Tag::Dies => self.deaths.push((who.pe, self.places.of_site(who.pe, record.site))),
            _ if self.has_mismatch || self.pes.get(who.pe).is_none_or(|it| !it.is_in_the_job) => {}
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
            Tag::Collective => self.enter_collective(record),
            Tag::Member => self.collectives.add_member(key as i64, count as usize, who.pe),
            Tag::Uses => self.uses(who, record.take()),
            Tag::CollectiveEnd => self.leave_collective(who),
            Tag::Idle => return Effect::Poll,
            Tag::Spin => {
                let (bytes, call) =
                    (pe.memory.bytes(key, count), self.call(record, CallKind::Own, None));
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
                self.waits.remove(&who);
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
            Tag::Barrier | Tag::Wave => self.sync_lanes(who, record.words.try_into().ok()),
            Tag::GroupEnd => {
                self.sync_lanes(who, None);
                let pe = &mut self.pes[who.pe];
                pe.actors.end_workgroup(who);
                pe.forget(&(key..key + count));
                self.waits.retain(|it, _| (it.pe, it.thread) != (who.pe, who.thread));
            }
            _ => return Effect::Nothing,
        }
        match tag {
            Tag::Land | Tag::Collective | Tag::CollectiveEnd | Tag::Leave => Effect::Change,
            Tag::Begin | Tag::End => Effect::Change,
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
            (self.in_flight, self.waits, self.collectives, self.locks) = Default::default();
        }
        self.pes.resize_with(self.pes.len().max(n_pes), Pe::default);
        let memory = Memory::new(heap as u64, size as u64);
        self.pes[pe] = Pe { memory, is_in_the_job: true, ..Pe::default() };
        self.pes[pe].actors.get(record.who);
    }

    fn access(&mut self, record: &Record) {
        let [address, size, stride, count, writes] = match (record.tag, record.take::<5>()) {
            (Tag::Copy, [address, size, writes, ..]) => [address, size, 0, 1, writes],
            (_, words) => words,
        };
        let (who, call) = (record.who, self.call(record, CallKind::Own, None));
        let pe = &mut self.pes[who.pe];
        let (start, actor) = (pe.memory.canonical(address), pe.actors.get(who));
        let run = Run { call, writes: writes != 0, start, size, stride, count: count.max(1) };
        actor.pending.push(run.coalesced());
        if who.lane.is_none() || actor.pending.len() >= MOST_PENDING {
            self.view(who, None);
        }
    }

    fn forget(&mut self, record: &Record) {
        let (who, [address, size]) = (record.who, record.take());
        let bytes = self.pes[who.pe].memory.bytes(address, size);
        if record.tag == Tag::Free && self.pes[who.pe].shadow.has_calls(&bytes) {
            let (call, view) = (self.call(record, CallKind::Free, None), self.view(who, None));
            self.compare(who.pe, &bytes, &Access::local(&view, call, Role::Free, true), &view);
        }
        self.pes[who.pe].forget(&bytes);
    }

    /// Synchronises the lanes of a wave, or else those of the whole workgroup.
    fn sync_lanes(&mut self, who: Who, wave: Option<[u64; 3]>) {
        let Some(group) = &mut self.pes[who.pe].actors.thread(who).workgroup else { return };
        let (scope, count) = (group.scope, group.lanes.len());
        let batches = match wave {
            None => group.sync(0..count, Some(scope), self.now),
            Some([wave, mask, is_whole]) => {
                let (wave, is_whole) = (wave as usize, is_whole != 0);
                let first = wave * group.wave_width;
                let lanes = first..count.min(first + group.wave_width);
                let lanes = lanes.filter(move |lane| is_whole || mask >> (lane - first) & 1 != 0);
                group.sync(lanes, is_whole.then(|| scope.wave(wave)), self.now)
            }
        };
        batches.into_iter().for_each(|batch| self.record_runs(batch));
    }

    /// Compares the accesses of workgroups that will never end.
    pub fn finish(&mut self) {
        for pe in 0..self.pes.len() {
            let threads: Vec<u32> = self.pes[pe].actors.threads.keys().copied().collect();
            for thread in threads {
                self.sync_lanes(Who { pe, thread, lane: None }, None);
            }
        }
    }
}
