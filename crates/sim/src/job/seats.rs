//! Which of a PE's threads has the turn, and how it is handed on.
//!
//! One thread is always the PE's *holder*. It runs, or waits for the baton while another PE does.
//! The other threads are *waiting* for the turn, or are blocked until they are woken.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, PoisonError, Weak};

use oxshmem_core::scheduler::{self, SchedulerHooks};
use oxshmem_core::{Backoff, Pe};

use super::{Guard, Scheduler};

/// Stands for a thread, which sleeps on it.
type Bell = Arc<Condvar>;

#[derive(Default)]
pub struct Threads {
    all: Vec<Bell>,
    holder: Bell,
    waiting: VecDeque<Bell>,
    /// Whether the holder has the baton.
    pub is_running: bool,
    /// Whether it is at work that needs no one's help.
    pub is_busy: bool,
}

impl Threads {
    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn wake_all(&self) {
        self.all.iter().for_each(|bell| bell.notify_one());
    }
}

struct Chair {
    scheduler: Weak<Scheduler>,
    bell: Bell,
}

thread_local! {
    /// The scheduler in which this thread has a chair. A weak pointer keeps the address its own.
    static SEATED_IN: std::cell::RefCell<Weak<Scheduler>> = const { std::cell::RefCell::new(Weak::new()) };
}

impl Scheduler {
    /// Makes the calling thread the holder, and waits for this PE's first turn.
    pub(super) fn seat_first_thread(&self) {
        let mut state = self.lock();
        let bell = state.threads.holder.clone();
        state.threads.all.push(bell.clone());
        state.has_begun = true;
        state.network.observer.log.begin();
        SEATED_IN.set(self.this.clone());
        scheduler::set_hooks(Arc::new(Chair { scheduler: self.this.clone(), bell }));
        if self.me == Pe(0) {
            state.threads.is_running = true;
        } else {
            drop(self.take_baton(state));
        }
    }

    /// Locks the state for the calling thread. One that has no chair came at a time of its own, so
    /// the run cannot repeat.
    pub(super) fn enter(&self) -> Guard<'_> {
        let mut state = self.lock();
        state.steps += 1;
        let is_seated = SEATED_IN.try_with(|it| std::ptr::eq(it.borrow().as_ptr(), self));
        if is_seated != Ok(true) {
            self.set_free(&mut state, "calls from a thread of the program's own");
        }
        state
    }

    /// Lets `pe`, or if it has left the next that has not, run until the turn comes back.
    pub(super) fn yield_to_pe<'a>(&'a self, mut state: Guard<'a>, pe: Pe) -> Guard<'a> {
        let Some(taker) = self.baton.taker(pe).filter(|_| self.is_serialized(&state)) else {
            return state;
        };
        state.network.observer.log.flush();
        state.threads.is_running = false;
        self.baton.offer(taker);
        self.take_baton(state)
    }

    /// Lets this PE's waiting threads run until the turn comes back.
    pub(super) fn yield_to_thread<'a>(&'a self, mut state: Guard<'a>) -> Guard<'a> {
        if state.threads.waiting.is_empty()
            || scheduler::holds_a_lock()
            || !self.is_serialized(&state)
        {
            return state;
        }
        let me = state.threads.holder.clone();
        self.call_next(&mut state);
        state.threads.waiting.push_back(me.clone());
        self.await_turn(state, &me)
    }

    fn take_baton<'a>(&'a self, state: Guard<'a>) -> Guard<'a> {
        drop(state);
        self.baton.take();
        let mut state = self.lock();
        state.threads.is_running = true;
        state.steps += 1;
        state
    }

    /// Makes a waiting thread the holder: one of the first two, so that none waits for long.
    fn call_next(&self, state: &mut Guard) {
        if !self.is_serialized(state) {
            return;
        }
        let choices = state.threads.waiting.len().clamp(1, 2);
        let index = state.whims.below(choices);
        match state.threads.waiting.remove(index) {
            Some(next) => {
                next.notify_one();
                state.threads.holder = next;
            }
            None => self.set_free(state, "waits for a thread of the program's own"),
        }
    }

    fn await_turn<'a>(&'a self, state: Guard<'a>, bell: &Bell) -> Guard<'a> {
        let state = bell.wait_while(state, |state| {
            self.is_serialized(state) && !Arc::ptr_eq(&state.threads.holder, bell)
        });
        state.unwrap_or_else(PoisonError::into_inner)
    }
}

impl Chair {
    /// Does nothing once the job has ended.
    fn with(&self, work: impl for<'a> FnOnce(&'a Scheduler, Guard<'a>)) {
        if let Some(scheduler) = self.scheduler.upgrade() {
            work(&scheduler, scheduler.enter());
        }
    }
}

impl SchedulerHooks for Chair {
    fn is_serialized(&self) -> bool {
        self.scheduler.upgrade().is_some_and(|it| it.is_serialized(&it.lock()))
    }

    fn add(&self) -> Arc<dyn SchedulerHooks> {
        let bell = Bell::default();
        self.with(|_, mut state| {
            state.threads.all.push(bell.clone());
            state.threads.waiting.push_back(bell.clone());
        });
        Arc::new(Self { scheduler: self.scheduler.clone(), bell })
    }

    fn sit(&self) {
        SEATED_IN.set(self.scheduler.clone());
        self.with(|scheduler, state| drop(scheduler.await_turn(state, &self.bell)));
    }

    fn rise(&self) {
        self.with(|scheduler, mut state| {
            state.threads.all.retain(|bell| !Arc::ptr_eq(bell, &self.bell));
            state.threads.waiting.retain(|bell| !Arc::ptr_eq(bell, &self.bell));
            scheduler.call_next(&mut state);
        });
    }

    fn block(&self) {
        self.with(|scheduler, mut state| {
            scheduler.call_next(&mut state);
            drop(scheduler.await_turn(state, &self.bell));
        });
    }

    fn wake(&self) {
        self.with(|scheduler, mut state| {
            if scheduler.is_serialized(&state) {
                state.threads.waiting.push_back(self.bell.clone());
            }
        });
    }

    fn yield_now(&self) {
        self.with(|scheduler, state| drop(scheduler.stir(state)));
    }

    fn pause(&self, backoff: &mut Backoff) {
        match self.scheduler.upgrade() {
            Some(scheduler) => scheduler.idle(backoff),
            None => backoff.pause(),
        }
    }

    fn set_busy(&self, busy: bool) {
        self.with(|_, mut state| state.threads.is_busy = busy);
    }
}
