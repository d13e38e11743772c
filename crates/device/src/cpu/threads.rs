//! Every way in which the CPU device starts a thread, blocks one or wakes one.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use oxshmem_core::{Backoff, Result, error};

pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name(format!("oxshmem-{name}")).spawn(body);
    thread.map(drop).map_err(|why| {
        error!(Device, "the CPU device cannot start a thread: {why}; raise `ulimit -u`")
    })
}

pub fn sleep(time: Duration) {
    std::thread::sleep(time);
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
        self.backoff.pause();
    }

    /// Yields if this thread has had its turn. Among threads that outnumber the cores, one that
    /// polls without yielding delays each hop by a whole time slice.
    pub fn take_turns(&mut self) {
        if self.turn_began.get_or_insert_with(Instant::now).elapsed() > TURN {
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
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Tells waiting threads that the value in a [`Lock`] has changed.
#[derive(Default)]
pub struct Signal(Condvar);

impl Signal {
    pub fn wake_one(&self) {
        self.0.notify_one();
    }

    pub fn wake_all(&self) {
        self.0.notify_all();
    }

    pub fn wait_until<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        mut ready: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'a, T> {
        self.0.wait_while(guard, |value| !ready(value)).unwrap_or_else(PoisonError::into_inner)
    }

    /// As `wait_until`, but gives up after `limit`.
    pub fn wait_at_most<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        limit: Duration,
        mut ready: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'a, T> {
        let outcome = self.0.wait_timeout_while(guard, limit, |value| !ready(value));
        outcome.unwrap_or_else(PoisonError::into_inner).0
    }
}
