//! Which thread of a PE runs, and when it lets pieces land or others run.
//!
//! One thread is always the PE's *holder*. It runs, or waits for the run token while another PE does.
//! The other threads are *waiting* to become the holder, or are blocked until they are woken.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use oxshmem_core::probe::{self, Tag};
use oxshmem_core::{Backoff, ContextId, Pe, scheduler};

use super::checked::{self, ProbeObserver};
use super::policy::Policy;
use super::run_token::RunToken;
use crate::{Awaited, Network, Serial, Span};

/// How long the delivery thread leaves pieces in flight between its rounds.
pub const DELIVERY_DELAY: Duration = Duration::from_micros(200);
/// After this many polls with no work, the job sleeps for `DELIVERY_DELAY` in every eighth.
const BUSY_POLLS: u32 = 1 << 16;

thread_local! {
    /// The scheduler with which this thread is registered. A weak pointer keeps the address unique.
    pub static REGISTERED: RefCell<Weak<Scheduler>> = const { RefCell::new(Weak::new()) };
}

/// A thread is known by the condition variable on which it sleeps.
pub type Thread = Arc<Condvar>;

/// What the PE's threads are doing.
#[derive(Default)]
pub struct Threads {
    pub all: Vec<Thread>,
    pub holder: Thread,
    pub waiting: VecDeque<Thread>,
    /// Whether the holder has the run token.
    pub is_running: bool,
    /// Whether it is at work that needs no one's help.
    pub is_busy: bool,
    /// Counts signs of life.
    pub steps: u64,
    pub has_begun: bool,
    pub has_left: bool,
    pub delivery_sleeps: bool,
}

impl Threads {
    pub fn wake_all(&self) {
        self.all.iter().for_each(|thread| thread.notify_one());
    }
}

pub struct State {
    pub network: Network<ProbeObserver>,
    pub policy: Policy,
    pub threads: Threads,
}

pub type Guard<'a> = MutexGuard<'a, State>;

pub struct Scheduler {
    pub me: Pe,
    pub process: u32,
    pub token: RunToken,
    pub state: Mutex<State>,
    pub work_to_deliver: Condvar,
}

impl State {
    /// Lands a piece that brings `awaited` nearer, or any piece, and says where it wrote what.
    pub fn land(&mut self, awaited: Option<Awaited>) -> Option<(Pe, Option<Span>)> {
        let ready = self.network.ready();
        let first = (!ready.is_empty()).then(|| self.policy.first_to_try(ready.len()))?;
        let index = (0..=first)
            .rev()
            .chain(first + 1..ready.len())
            .find(|&index| awaited.is_none_or(|it| self.network.advances(&ready[index], it)))?;
        let landed = (ready[index].remote.pe, self.network.written(&ready[index]));
        // SAFETY: each call's caller vouched for its buffers.
        checked::atomically(|| unsafe { self.network.land(index) });
        Some(landed)
    }

    /// Lands the messages of collectives, if the seed makes them prompt.
    pub fn land_collectives(&mut self, origin: Pe) {
        let (context, target, end) = (ContextId::COLLECTIVE, None, Serial(u64::MAX));
        let all = Awaited::Quiet { origin, context, target, end };
        while self.policy.prompt_collectives && self.land(Some(all)).is_some() {}
    }
}

impl Scheduler {
    pub fn lock(&self) -> Guard<'_> {
        oxshmem_core::mutex::lock(&self.state)
    }

    pub fn is_serialized(&self, state: &State) -> bool {
        state.threads.has_begun && !state.threads.has_left && !self.token.is_free()
    }

    /// Ends the serialization, because this PE does what `reason` says.
    pub fn set_free(&self, state: &mut State, reason: &str) {
        if self.is_serialized(state) && self.token.set_free() {
            let line = format!("{} {reason}: from here on, the seed does not repeat", self.me);
            oxshmem_core::log!(Warn, "{line}");
            probe::tell(Tag::Unserialized, []);
            state.network.observer.log.write(|| line);
            state.network.observer.log.flush();
        }
    }

    /// Lands a piece, and may let the PE that it reached see it before any other lands.
    pub fn land<'a>(&'a self, mut state: Guard<'a>, awaited: Option<Awaited>) -> Guard<'a> {
        let Some((target, written)) = state.land(awaited) else { return state };
        self.token.note_work();
        let is_flag = written.is_some_and(|span| self.token.is_polled(span));
        if !state.policy.yields_after_a_landing(is_flag) {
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
        let waiting = state.threads.waiting.len();
        if state.policy.below(waiting + 1) == 0 {
            let pe = Pe(state.policy.below(self.token.n_pes() as usize) as u32);
            state = self.yield_to_pe(state, pe);
        }
        self.yield_to_thread(state)
    }

    /// What may happen at any call: something lands, or another runs.
    pub fn perturb<'a>(&'a self, mut state: Guard<'a>) -> Guard<'a> {
        if state.policy.lands_in_a_call() {
            state = self.land(state, None);
        }
        if state.policy.yields_in_a_call() { self.yield_to_any(state) } else { state }
    }

    /// A thread has polled without success.
    pub fn idle(&self, backoff: &mut Backoff) {
        probe::tell(Tag::Idle, []);
        let mut state = self.enter();
        let ready = state.network.ready().len();
        state.policy.reset_odds();
        for _ in 0..state.policy.landings_in_a_pause(ready) {
            state = self.land(state, None);
        }
        if self.is_serialized(&state) {
            let polls = self.token.note_poll();
            if polls > BUSY_POLLS && polls.is_multiple_of(8) {
                std::thread::sleep(DELIVERY_DELAY);
            }
            drop(self.yield_to_any(state));
        } else if ready == 0 {
            drop(state);
            backoff.pause();
        }
    }

    /// Locks the state for the calling thread. One that is not registered runs at times of its own, so
    /// the run cannot be reproduced.
    pub fn enter(&self) -> Guard<'_> {
        let mut state = self.lock();
        state.threads.steps += 1;
        if REGISTERED.try_with(|it| std::ptr::eq(it.borrow().as_ptr(), self)) != Ok(true) {
            self.set_free(&mut state, "calls from a thread of the program's own");
        }
        state
    }

    /// Lets `pe`, or if it has left the next that has not, run until this thread is scheduled again.
    fn yield_to_pe<'a>(&'a self, mut state: Guard<'a>, pe: Pe) -> Guard<'a> {
        let Some(next) = self.token.next_holder(pe).filter(|_| self.is_serialized(&state)) else {
            return state;
        };
        state.network.observer.log.flush();
        state.threads.is_running = false;
        self.token.pass_to(next);
        self.take_token(state)
    }

    /// Lets this PE's waiting threads run until this thread is scheduled again.
    fn yield_to_thread<'a>(&'a self, mut state: Guard<'a>) -> Guard<'a> {
        if state.threads.waiting.is_empty()
            || scheduler::holds_a_lock()
            || !self.is_serialized(&state)
        {
            return state;
        }
        let me = state.threads.holder.clone();
        self.pick_holder(&mut state);
        state.threads.waiting.push_back(me.clone());
        self.await_holding(state, &me)
    }

    pub fn take_token<'a>(&'a self, state: Guard<'a>) -> Guard<'a> {
        drop(state);
        self.token.take();
        let mut state = self.lock();
        state.threads.is_running = true;
        state.threads.steps += 1;
        state
    }

    /// Makes a waiting thread the holder: one of the first two, so that none waits for long.
    pub fn pick_holder(&self, state: &mut Guard) {
        if !self.is_serialized(state) {
            return;
        }
        let choices = state.threads.waiting.len().clamp(1, 2);
        let index = state.policy.below(choices);
        match state.threads.waiting.remove(index) {
            Some(next) => {
                next.notify_one();
                state.threads.holder = next;
            }
            None => self.set_free(state, "waits for a thread of the program's own"),
        }
    }

    pub fn await_holding<'a>(&'a self, state: Guard<'a>, thread: &Thread) -> Guard<'a> {
        let state = thread.wait_while(state, |state| {
            self.is_serialized(state) && !Arc::ptr_eq(&state.threads.holder, thread)
        });
        state.unwrap_or_else(PoisonError::into_inner)
    }
}
