//! The driver of a job whose PEs are processes.
//!
//! Each PE keeps its own operations in flight, and lands them in its peers' mapped memory.
//!
//! A job begins by *taking turns*: one thread of one PE runs at a time, in the program's code as
//! in the library's, and hands on the turn where the seed says. So a seed is a whole run.
//!
//! A thread that spins on plain memory or blocks elsewhere would keep the turn for ever. When the
//! patience runs out, or a thread comes that the scheduler does not know, the job is set *free*:
//! all threads run at once, the network stays as hostile, and a courier thread lands what lingers.

mod baton;
mod checked;
mod log;
mod seats;
mod whims;

use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use baton::Baton;
use checked::Checked;
use log::Log;
use oxshmem_core::probe::{self, Tag};
use oxshmem_core::{
    Backoff, Bootstrap, ContextId, Offset, Pe, Result, Segment, SegmentSizes, Settings, Transport,
    bail, error, scheduler,
};
use seats::Threads;
use whims::Whims;

use crate::{Awaited, Call, Driver, Limits, Memory, Network, Serial, Sim};

/// The patience is counted in this many sleeps, so that a job that is stopped does not use it up.
const DOZES: u32 = 16;
const LONGEST_DOZE: Duration = Duration::from_millis(100);
/// How long the courier leaves pieces in flight between its rounds.
const LINGER: Duration = Duration::from_micros(200);
/// The pieces that it lands in a round, at least, if the PE has made no call since the last.
const IDLE_LANDINGS: usize = 8;
/// After this many polls with no work, the job sleeps for `LINGER` in every eighth.
const RESTLESS_POLLS: u32 = 1 << 16;

struct State {
    network: Network<Checked>,
    whims: Whims,
    threads: Threads,
    /// Counts signs of life.
    steps: u64,
    has_begun: bool,
    has_left: bool,
    courier_sleeps: bool,
}

type Guard<'a> = MutexGuard<'a, State>;

struct Scheduler {
    this: Weak<Self>,
    me: Pe,
    process: u32,
    baton: Baton,
    state: Mutex<State>,
    courier_needed: Condvar,
}

impl Sim {
    /// Joins this process to a simulated job, in which it takes turns from [`begin`](Self::begin)
    /// until [`leave`](Self::leave). All PEs call it.
    ///
    /// # Safety
    /// `connect` gives a transport of the job's PEs whose segments are zero and have the sizes
    /// that it is asked for.
    pub unsafe fn join<T: Transport + 'static>(
        job: &dyn Bootstrap,
        settings: &Settings,
        connect: impl FnOnce(SegmentSizes) -> Result<T>,
    ) -> Result<Self> {
        let (me, sizes, seed) =
            (job.my_pe(), SegmentSizes::new(settings), settings.sim_seed as u64);
        // The baton takes the place of one more team.
        let roomier = SegmentSizes { team_slots: sizes.team_slots + 1, ..sizes };
        let spare = Offset::new(Segment::CONTROL, sizes.of(Segment::CONTROL));
        // SAFETY: the caller's promise.
        let Some(memory) = (unsafe { Memory::of(connect(roomier)?, job.n_pes(), sizes) }) else {
            bail!(
                Unavailable,
                "the simulator needs all PEs on one machine, with their heaps in host memory: set \
                 OXSHMEM_DEVICE=cpu and start them with `oxshmem run`"
            );
        };
        let log = Log::open(job, settings.sim_log.as_deref(), seed)?;
        let observer = Checked::join(log, memory.clone(), me, sizes, seed);
        let scheduler = Arc::new_cyclic(|this| Scheduler {
            this: this.clone(),
            me,
            process: std::process::id(),
            // SAFETY: the runtime does not know of the spare area.
            baton: unsafe { Baton::new(memory.clone(), spare, me) },
            state: Mutex::new(State {
                network: Network::new(memory.clone(), Limits::default(), observer),
                whims: Whims::new(seed, me),
                threads: Threads::default(),
                steps: 0,
                has_begun: false,
                has_left: false,
                courier_sleeps: false,
            }),
            courier_needed: Condvar::new(),
        });
        let (courier, patience) = (scheduler.clone(), settings.sim_patience);
        let thread = oxshmem_core::threads::spawn("courier", move || {
            probe::tell(Tag::Mute, []);
            courier.keep_watch(patience);
            courier.deliver();
        });
        thread.map_err(|why| {
            error!(StartUp, "the simulator cannot start a thread: {why}; raise `ulimit -u`")
        })?;
        Ok(Self::new(me, memory, scheduler))
    }
}

impl State {
    /// Lands a piece that brings `awaited` nearer, or any piece, and says where it wrote what.
    fn land(&mut self, awaited: Option<Awaited>) -> Option<(Pe, Option<Range<Offset>>)> {
        let ready = self.network.ready();
        let first = (!ready.is_empty()).then(|| self.whims.first_to_try(ready.len()))?;
        let index = (0..=first)
            .rev()
            .chain(first + 1..ready.len())
            .find(|&index| awaited.is_none_or(|it| self.network.advances(&ready[index], it)))?;
        let landed = (ready[index].remote.pe, self.network.written(&ready[index]));
        // SAFETY: each call's caller vouched for its buffers.
        checked::at_once(|| unsafe { self.network.land(index) });
        Some(landed)
    }

    /// Lands the messages of collectives, under a seed that has them prompt.
    fn hurry(&mut self, origin: Pe) {
        let (context, target, end) = (ContextId::COLLECTIVE, None, Serial(u64::MAX));
        let all = Awaited::Quiet { origin, context, target, end };
        while self.whims.hurries_collectives && self.land(Some(all)).is_some() {}
    }
}

impl Scheduler {
    fn lock(&self) -> Guard<'_> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_serialized(&self, state: &State) -> bool {
        state.has_begun && !state.has_left && !self.baton.is_free()
    }

    /// Ends the taking of turns, because this PE does what `reason` says.
    fn set_free(&self, state: &mut State, reason: &str) {
        if self.is_serialized(state) && self.baton.set_free() {
            let line = format!("{} {reason}: from here on, the seed does not repeat", self.me);
            oxshmem_core::log!(Warn, "{line}");
            probe::tell(Tag::Unruly, []);
            state.network.observer.log.write(|| line);
            state.network.observer.log.flush();
        }
    }

    /// Lands a piece, and may let the PE that it reached see it before any other lands.
    fn land<'a>(&'a self, mut state: Guard<'a>, awaited: Option<Awaited>) -> Guard<'a> {
        let Some((target, written)) = state.land(awaited) else { return state };
        self.baton.note_work();
        let is_flag = written.is_some_and(|range| self.baton.is_polled(target, range));
        if !state.whims.yields_after_a_landing(is_flag) {
            state
        } else if !self.is_serialized(&state) {
            drop(state);
            std::thread::yield_now();
            self.lock()
        } else if target == self.me {
            self.yield_to_thread(state)
        } else {
            self.yield_to_pe(state, target)
        }
    }

    /// Lets another PE or thread run. Each thread of this PE is as likely as all other PEs.
    fn yield_to_any<'a>(&'a self, mut state: Guard<'a>) -> Guard<'a> {
        let waiting = state.threads.waiting();
        if state.whims.below(waiting + 1) == 0 {
            let pe = Pe(state.whims.below(self.baton.n_pes() as usize) as u32);
            state = self.yield_to_pe(state, pe);
        }
        self.yield_to_thread(state)
    }

    /// What may happen at any call: something lands, or another runs.
    fn stir<'a>(&'a self, mut state: Guard<'a>) -> Guard<'a> {
        if state.whims.lands_in_a_call() {
            state = self.land(state, None);
        }
        if state.whims.yields_in_a_call() { self.yield_to_any(state) } else { state }
    }

    /// A thread has polled in vain.
    fn idle(&self, backoff: &mut Backoff) {
        probe::tell(Tag::Idle, []);
        let mut state = self.enter();
        let ready = state.network.ready().len();
        state.whims.refresh();
        for _ in 0..state.whims.landings_in_a_pause(ready) {
            state = self.land(state, None);
        }
        if self.is_serialized(&state) {
            let polls = self.baton.note_poll();
            if polls > RESTLESS_POLLS && polls.is_multiple_of(8) {
                std::thread::sleep(LINGER);
            }
            drop(self.yield_to_any(state));
        } else if ready == 0 {
            drop(state);
            backoff.pause();
        }
    }

    /// The courier's work while turns are taken: it ends them if this PE keeps one for too long.
    fn keep_watch(&self, patience: Duration) {
        let doze = (patience / DOZES).min(LONGEST_DOZE);
        let (mut seen, mut silence) = (0, Duration::ZERO);
        loop {
            self.baton.doze(doze);
            let mut state = self.lock();
            let Threads { is_running, is_busy, .. } = state.threads;
            let is_silent = std::mem::replace(&mut seen, state.steps) == seen;
            silence =
                if is_silent && is_running && !is_busy { silence + doze } else { Duration::ZERO };
            if silence >= patience {
                let reason = format!("has made no call for {patience:?} (OXSHMEM_SIM_PATIENCE)");
                self.set_free(&mut state, &reason);
            }
            if state.has_left || self.baton.is_free() {
                return state.threads.wake_all();
            }
        }
    }

    /// Its work from then on: nothing stays in flight for want of a call.
    fn deliver(&self) {
        let mut state = self.lock();
        while !state.has_left {
            state.network.observer.log.flush();
            if state.network.ready().is_empty() {
                state.courier_sleeps = true;
                state = self.courier_needed.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            }
            let steps = state.steps;
            drop(state);
            std::thread::sleep(LINGER);
            state = self.lock();
            let ready = state.network.ready().len();
            let least = if state.steps == steps { IDLE_LANDINGS } else { 1 };
            for _ in 0..least.max(ready / 2) {
                state = self.land(state, None);
            }
        }
    }
}

// SAFETY: a call ends when the network says. Calls, pauses and the courier land the rest.
unsafe impl Driver for Scheduler {
    unsafe fn call(&self, pe: Pe, call: Call) -> Result<u64> {
        let mut state = self.stir(self.enter());
        // SAFETY: the caller's promise.
        let awaited = checked::at_once(|| unsafe { state.network.begin(pe, call) });
        match call {
            Call::Load { at, .. } => self.baton.note_load(at),
            Call::Fence { context: ContextId::COLLECTIVE, .. } => state.whims.refresh(),
            Call::Issue(it) if it.remote().context == ContextId::COLLECTIVE => state.hurry(pe),
            _ => {}
        }
        let value = loop {
            match state.network.finish(awaited) {
                Some(value) => break value,
                None => state = self.land(state, Some(awaited)),
            }
        };
        if !state.network.ready().is_empty() && std::mem::take(&mut state.courier_sleeps) {
            self.courier_needed.notify_one();
        }
        while state.has_left && state.land(None).is_some() {}
        state.network.observer.log.check().map(|()| value)
    }

    fn pause(&self, _: Pe, backoff: &mut Backoff) -> Result<()> {
        // A lane's poll comes by the proxy. Its workgroup pauses once all its lanes have polled.
        if !scheduler::holds_a_lock() {
            self.idle(backoff);
        }
        Ok(())
    }

    fn begin(&self) {
        self.seat_first_thread();
    }

    fn leave(&self, _: Pe) {
        // A forked child has no turn to hand on.
        if std::process::id() != self.process {
            return;
        }
        let mut state = self.enter();
        while !state.network.ready().is_empty() {
            state = self.land(state, None);
        }
        state.network.observer.log.flush();
        if !state.has_left {
            probe::tell(Tag::Leave, []);
        }
        if self.is_serialized(&state) {
            self.baton.leave();
            self.baton.taker(self.me).inspect(|&taker| self.baton.offer(taker));
        }
        state.has_left = true;
        state.threads.wake_all();
        self.courier_needed.notify_one();
    }
}
