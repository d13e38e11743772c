//! One PE's threads, workgroups and lanes.

use rustc_hash::FxHashMap;

use super::calls::CallId;
use super::clock::{Clock, Domain, View};
use super::runs::{self, Run};
use super::scopes::{MAX_THREADS, Scope, Time};
use crate::channel::Who;
use crate::places::PlaceId;

/// A thread or a lane.
pub struct Actor {
    pub scope: Scope,
    pub clock: Clock,
    /// A lane's accesses since its last release or acquire. Most are checked at a barrier.
    pub pending: Vec<Run>,
    /// Whether it has released, acquired or recorded under its own scope since its last barrier.
    pub has_acted: bool,
}

impl Actor {
    fn new(scope: Scope, clock: Clock) -> Self {
        Self { scope, clock, pending: Vec::new(), has_acted: false }
    }

    pub fn view(&self, time: Time, call: Option<CallId>) -> View {
        View { clock: self.clock.clone(), scope: self.scope, time, call, route: None }
    }
}

/// Accesses, and the view from which they are made.
pub type Batch = (View, Vec<Run>);

pub struct Workgroup {
    pub scope: Scope,
    pub grid: u64,
    pub wave_width: usize,
    pub lanes: Vec<Actor>,
}

impl Workgroup {
    /// Joins the clocks of `lanes`. If `whole` is given, they are all the live lanes of that scope.
    pub fn sync(
        &mut self,
        lanes: impl Iterator<Item = usize> + Clone,
        whole: Option<Scope>,
        now: Time,
    ) -> Vec<Batch> {
        let mut batches = Vec::<Batch>::new();
        let (mut clock, mut last) = (Clock::default(), Clock::default());
        for index in lanes.clone() {
            let lane = &mut self.lanes[index];
            if !last.is_shared_with(&lane.clock) {
                last = lane.clock.clone();
                clock.join(&last);
            }
            if whole.is_none() {
                clock.note(lane.scope, now, None);
            }
            if lane.pending.is_empty() {
                continue;
            }
            // Only this barrier can order these accesses before others.
            let view = match whole.filter(|_| !lane.has_acted) {
                Some(scope) => View { scope, ..lane.view(0, None) },
                None => lane.view(now, None),
            };
            match batches.last_mut() {
                Some((its, runs)) if its.scope == view.scope && its.clock.is_shared_with(&last) => {
                    runs.append(&mut lane.pending);
                }
                _ => batches.push((view, lane.pending.drain(..).collect())),
            }
        }
        if let Some(scope) = whole {
            clock.note(scope, now, None);
        }
        for index in lanes {
            (self.lanes[index].clock, self.lanes[index].has_acted) = (clock.clone(), false);
        }
        batches.into_iter().map(|(view, runs)| (view, runs::join(runs))).collect()
    }
}

#[derive(Default)]
pub struct Thread {
    slot: Option<usize>,
    is_stream: bool,
    pub workgroup: Option<Workgroup>,
    /// Where the work that it is doing for a stream was queued.
    pub queued_at: Option<PlaceId>,
}

struct Grid {
    stream: Scope,
    start: Clock,
    queued_at: Option<PlaceId>,
    /// The join of its finished workgroups' clocks.
    acquired: Clock,
}

#[derive(Default)]
pub struct Actors {
    /// All of the program's host threads count as the one in slot 0.
    pub is_opaque: bool,
    slots: Vec<Actor>,
    /// The slots of threads that have ended, and when they last released.
    vacant: Vec<(usize, Time)>,
    pub threads: FxHashMap<u32, Thread>,
    grids: FxHashMap<u64, Grid>,
}

impl Actors {
    pub fn thread(&mut self, who: Who) -> &mut Thread {
        self.threads.entry(who.thread).or_default()
    }

    fn new_slot(&mut self, pe: usize, clock: Clock) -> usize {
        if self.slots.len() < MAX_THREADS {
            self.slots.push(Actor::new(Scope::thread(pe, self.slots.len()), clock));
        }
        self.slots.len() - 1
    }

    pub fn get(&mut self, who: Who) -> &mut Actor {
        let is_opaque = self.is_opaque && !self.slots.is_empty();
        let thread = self.thread(who);
        if let Some(lane) = who.lane.filter(|_| thread.workgroup.is_some()) {
            let workgroup = self.thread(who).workgroup.as_mut().expect("it has just been seen");
            return &mut workgroup.lanes[usize::from(lane)];
        }
        let slot = match thread.slot {
            _ if is_opaque && !thread.is_stream => 0,
            Some(slot) => slot,
            None => {
                let slot = self.new_slot(who.pe, Clock::default());
                *self.thread(who).slot.insert(slot)
            }
        };
        &mut self.slots[slot]
    }

    /// A thread that starts after another has ended reuses its slot, so that clocks stay short.
    pub fn begin(&mut self, who: Who, clock: Clock) {
        if self.is_opaque || self.thread(who).slot.is_some() {
            return self.get(who).clock.join(&clock);
        }
        let view = Actor::new(Scope::thread(who.pe, 0), clock.clone()).view(0, None);
        let is_past = |&(slot, time): &(usize, Time)| {
            view.knows(Domain::ISSUED, Scope::thread(who.pe, slot), time)
        };
        let slot = match self.vacant.iter().position(is_past) {
            Some(index) => self.vacant.swap_remove(index).0,
            None => self.new_slot(who.pe, Clock::default()),
        };
        self.slots[slot].clock = clock;
        self.thread(who).slot = Some(slot);
    }

    pub fn end(&mut self, who: Who, last_release: Time) {
        let slot = self.threads.remove(&who.thread).and_then(|it| it.slot);
        self.vacant.extend(slot.filter(|_| !self.is_opaque).map(|slot| (slot, last_release)));
    }

    pub fn start_work(&mut self, who: Who, queued_at: Option<PlaceId>) {
        let thread = self.thread(who);
        (thread.is_stream, thread.queued_at) = (true, queued_at);
    }

    pub fn launch(&mut self, who: Who, key: u64, start: View) {
        let (stream, start) = (start.scope, start.released());
        let queued_at = self.thread(who).queued_at;
        self.grids.insert(key, Grid { stream, start, queued_at, acquired: Clock::default() });
    }

    pub fn begin_workgroup(&mut self, who: Who, [key, number, lanes, width]: [u64; 4]) {
        let Some(grid) = self.grids.get(&key) else { return };
        let (scope, width, queued_at) =
            (grid.stream.workgroup(number), width as usize, grid.queued_at);
        let lane =
            |at: usize| Actor::new(scope.wave(at / width).lane(at % width), grid.start.clone());
        let lanes = (0..lanes as usize).map(lane).collect();
        let thread = self.thread(who);
        thread.workgroup = Some(Workgroup { scope, grid: key, wave_width: width, lanes });
        thread.queued_at = queued_at;
    }

    /// Its lanes have just synchronised.
    pub fn end_workgroup(&mut self, who: Who) {
        let Some(workgroup) = self.thread(who).workgroup.take() else { return };
        let Some(grid) = self.grids.get_mut(&workgroup.grid) else { return };
        grid.acquired.join(&workgroup.lanes[0].clock);
    }

    pub fn end_grid(&mut self, who: Who, key: u64) {
        if let Some(grid) = self.grids.remove(&key) {
            self.get(who).clock.join(&grid.acquired);
        }
    }
}
