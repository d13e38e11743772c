//! Every way in which the CPU device starts a thread, blocks one or wakes one.
//!
//! Under the simulator these threads take turns with the PE's own, so that a run repeats. There no
//! time passes: a sleep or a timed wait lasts until turns are no longer taken.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use oxshmem_core::scheduler::{self, SchedulerHooks};
use oxshmem_core::{Backoff, Result, error};

pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<()> {
    oxshmem_core::threads::spawn(name, scheduler::scheduled(body)).map(drop).map_err(|why| {
        error!(Device, "the CPU device cannot start a thread: {why}; raise `ulimit -u`")
    })
}

pub fn sleep(time: Duration) {
    match scheduler::active_hooks() {
        Some(seat) => seat.block(),
        None => std::thread::sleep(time),
    }
}

/// Whether this thread takes turns, so that nothing it does may depend on the time or the machine.
pub fn must_repeat() -> bool {
    scheduler::active_hooks().is_some()
}

/// The caller asks whether work is done, which where threads take turns needs it to give up some.
pub fn may_be_polling() {
    scheduler::active_hooks().inspect(|seat| seat.yield_now());
}

/// How long work that may be polling runs before it offers its core to others.
const TURN: Duration = Duration::from_micros(20);

/// One wait for memory that someone else will write.
#[derive(Default)]
pub struct Poller {
    backoff: Backoff,
    turn_began: Option<Instant>,
}

impl Poller {
    /// Lets time pass, and more of it the longer the wait has been.
    pub fn pause(&mut self) {
        match scheduler::hooks() {
            Some(seat) => seat.pause(&mut self.backoff),
            None => self.backoff.pause(),
        }
    }

    /// Yields if this thread has had its turn. Among threads that outnumber the cores, one that
    /// polls without yielding delays each hop by a whole time slice.
    pub fn take_turns(&mut self) {
        if let Some(seat) = scheduler::active_hooks() {
            seat.yield_now();
        } else if self.turn_began.get_or_insert_with(Instant::now).elapsed() > TURN {
            std::thread::yield_now();
            self.turn_began = None;
        }
    }

    /// Begins the wait anew.
    pub fn reset(&mut self) {
        self.backoff = Backoff::new();
    }
}

/// A lock that is never held while its holder blocks on anything but a [`Signal`].
#[derive(Default)]
pub struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub fn lock(&self) -> Guard<'_, T> {
        Guard { lock: self, held: self.0.lock().unwrap_or_else(PoisonError::into_inner) }
    }
}

/// A [`Lock`] that is held.
pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    held: MutexGuard<'a, T>,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.held
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.held
    }
}

/// Tells waiting threads that the value in a [`Lock`] has changed.
#[derive(Default)]
pub struct Signal {
    changed: Condvar,
    /// The waiting threads that take turns.
    seated: Lock<VecDeque<Arc<dyn SchedulerHooks>>>,
}

impl Signal {
    pub fn wake_one(&self) {
        self.seated.lock().pop_front().inspect(|seat| seat.wake());
        self.changed.notify_one();
    }

    pub fn wake_all(&self) {
        self.seated.lock().drain(..).for_each(|seat| seat.wake());
        self.changed.notify_all();
    }

    pub fn wait_until<'a, T>(
        &self,
        guard: Guard<'a, T>,
        mut ready: impl FnMut(&mut T) -> bool,
    ) -> Guard<'a, T> {
        let Guard { lock, held } = self.wait_in_turns(guard, &mut ready);
        let held = self.changed.wait_while(held, |value| !ready(value));
        Guard { lock, held: held.unwrap_or_else(PoisonError::into_inner) }
    }

    /// As `wait_until`, but gives up after `limit`.
    pub fn wait_at_most<'a, T>(
        &self,
        guard: Guard<'a, T>,
        limit: Duration,
        mut ready: impl FnMut(&mut T) -> bool,
    ) -> Guard<'a, T> {
        let Guard { lock, held } = self.wait_in_turns(guard, &mut ready);
        let outcome = self.changed.wait_timeout_while(held, limit, |value| !ready(value));
        Guard { lock, held: outcome.unwrap_or_else(PoisonError::into_inner).0 }
    }

    /// Waits for `ready` for as long as this thread takes turns.
    fn wait_in_turns<'a, T>(
        &self,
        mut guard: Guard<'a, T>,
        ready: &mut impl FnMut(&mut T) -> bool,
    ) -> Guard<'a, T> {
        while let Some(seat) = scheduler::active_hooks().filter(|_| !ready(&mut guard)) {
            let lock = guard.lock;
            self.seated.lock().push_back(seat.clone());
            drop(guard);
            seat.block();
            guard = lock.lock();
        }
        guard
    }
}
