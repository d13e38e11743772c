//! Every way in which the CPU device starts a thread, blocks one or wakes one.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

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

/// One wait for memory that someone else will write.
#[derive(Default)]
pub struct Poller(Backoff);

impl Poller {
    /// Lets time pass, and more of it the longer the wait has been.
    pub fn pause(&mut self) {
        self.0.pause();
    }

    /// Begins the wait anew.
    pub fn reset(&mut self) {
        self.0 = Backoff::new();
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
