//! The hooks through which the library's threads take part in the scheduling.

use std::sync::{Arc, Weak};

use oxshmem_core::scheduler::{self, SchedulerHooks};
use oxshmem_core::{Backoff, Pe};

use super::scheduler::{Guard, REGISTERED, Scheduler, Thread};

struct Hooks {
    scheduler: Weak<Scheduler>,
    thread: Thread,
}

impl Scheduler {
    /// Makes the calling thread the holder, and waits until this PE first gets the run token.
    pub fn register_first_thread(self: &Arc<Self>) {
        let mut state = self.lock();
        let thread = state.threads.holder.clone();
        state.threads.all.push(thread.clone());
        state.threads.has_begun = true;
        state.network.observer.log.has_begun = true;
        REGISTERED.set(Arc::downgrade(self));
        scheduler::set_hooks(Arc::new(Hooks { scheduler: Arc::downgrade(self), thread }));
        if self.me == Pe(0) {
            state.threads.is_running = true;
        } else {
            drop(self.take_token(state));
        }
    }
}

impl Hooks {
    /// Does nothing once the job has ended.
    fn with(&self, work: impl for<'a> FnOnce(&'a Scheduler, Guard<'a>)) {
        if let Some(scheduler) = self.scheduler.upgrade() {
            work(&scheduler, scheduler.enter());
        }
    }
}

impl SchedulerHooks for Hooks {
    fn is_serialized(&self) -> bool {
        self.scheduler.upgrade().is_some_and(|it| it.is_serialized(&it.lock()))
    }

    fn add(&self) -> Arc<dyn SchedulerHooks> {
        let thread = Thread::default();
        self.with(|_, mut state| {
            state.threads.all.push(thread.clone());
            state.threads.waiting.push_back(thread.clone());
        });
        Arc::new(Self { scheduler: self.scheduler.clone(), thread })
    }

    fn on_start(&self) {
        REGISTERED.set(self.scheduler.clone());
        self.with(|scheduler, state| drop(scheduler.await_holding(state, &self.thread)));
    }

    fn on_exit(&self) {
        self.with(|scheduler, mut state| {
            state.threads.all.retain(|thread| !Arc::ptr_eq(thread, &self.thread));
            state.threads.waiting.retain(|thread| !Arc::ptr_eq(thread, &self.thread));
            scheduler.pick_holder(&mut state);
        });
    }

    fn block(&self) {
        self.with(|scheduler, mut state| {
            scheduler.pick_holder(&mut state);
            drop(scheduler.await_holding(state, &self.thread));
        });
    }

    fn wake(&self) {
        self.with(|scheduler, mut state| {
            if scheduler.is_serialized(&state) {
                state.threads.waiting.push_back(self.thread.clone());
            }
        });
    }

    fn yield_now(&self) {
        self.with(|scheduler, state| drop(scheduler.perturb(state)));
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
