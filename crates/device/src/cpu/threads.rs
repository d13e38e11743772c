//! Every way in which the CPU device starts a thread, blocks one or wakes one.
//!
//! Under the simulator, scheduler hooks run these threads and the PE's own one at a time, so that a
//! run is deterministic. No time passes there: a sleep or a timed wait lasts while the hooks are
//! active. No mutex of the CPU device is held while its holder blocks on anything but a [`Signal`].

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use oxshmem_core::mutex::lock;
use oxshmem_core::scheduler::{self, SchedulerHooks};
use oxshmem_core::{Backoff, Result, error};

pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<()> {
    oxshmem_core::threads::spawn(name, scheduler::scheduled(body)).map(drop).map_err(|why| {
        error!(Device, "the CPU device cannot start a thread: {why}; raise `ulimit -u`")
    })
}

pub fn sleep(time: Duration) {
    match scheduler::active_hooks() {
        Some(hooks) => hooks.block(),
        None => std::thread::sleep(time),
    }
}

/// Whether scheduler hooks run this thread, so that it may not depend on the time or the machine.
pub fn is_deterministic() -> bool {
    scheduler::active_hooks().is_some()
}

/// Yields to the scheduler hooks, without which a loop that queries a stream would never end.
pub fn may_be_polling() {
    scheduler::active_hooks().inspect(|hooks| hooks.yield_now());
}

/// How long work that may be polling runs before it offers its core to others.
const YIELD_AFTER: Duration = Duration::from_micros(20);

/// One wait for memory that someone else will write.
#[derive(Default)]
pub struct Poller {
    backoff: Backoff,
    running_since: Option<Instant>,
}

impl Poller {
    /// Lets time pass, and more of it the longer the wait has been.
    pub fn pause(&mut self) {
        match scheduler::hooks() {
            Some(hooks) => hooks.pause(&mut self.backoff),
            None => self.backoff.pause(),
        }
    }

    /// Yields if this thread has run for [`YIELD_AFTER`]. Among threads that outnumber the cores,
    /// one that polls without yielding delays each hop by a whole time slice.
    pub fn yield_if_due(&mut self) {
        if let Some(hooks) = scheduler::active_hooks() {
            hooks.yield_now();
        } else if self.running_since.get_or_insert_with(Instant::now).elapsed() > YIELD_AFTER {
            std::thread::yield_now();
            self.running_since = None;
        }
    }

    /// Begins the wait anew.
    pub fn reset(&mut self) {
        self.backoff = Backoff::new();
    }
}

/// Tells waiting threads that the value in a mutex has changed.
#[derive(Default)]
pub struct Signal {
    changed: Condvar,
    /// The waiting threads that scheduler hooks run.
    blocked: Mutex<VecDeque<Arc<dyn SchedulerHooks>>>,
}

impl Signal {
    pub fn wake_one(&self) {
        lock(&self.blocked).pop_front().inspect(|hooks| hooks.wake());
        self.changed.notify_one();
    }

    pub fn wake_all(&self) {
        lock(&self.blocked).drain(..).for_each(|hooks| hooks.wake());
        self.changed.notify_all();
    }

    /// Waits for `ready`, and gives up after `limit`, if there is one. `guard` is of `mutex`.
    pub fn wait<'a, T>(
        &self,
        (mutex, mut guard): (&'a Mutex<T>, MutexGuard<'a, T>),
        limit: Option<Duration>,
        mut ready: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'a, T> {
        while let Some(hooks) = scheduler::active_hooks().filter(|_| !ready(&mut guard)) {
            lock(&self.blocked).push_back(hooks.clone());
            drop(guard);
            hooks.block();
            guard = lock(mutex);
        }
        let waits = |value: &mut T| !ready(value);
        let Some(limit) = limit else {
            return self.changed.wait_while(guard, waits).unwrap_or_else(PoisonError::into_inner);
        };
        self.changed
            .wait_timeout_while(guard, limit, waits)
            .unwrap_or_else(PoisonError::into_inner)
            .0
    }
}
