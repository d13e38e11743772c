//! The backend's own threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oxshmem_core::{Backoff, Result, error, threads};

/// Dropping it stops a thread, and joins it.
pub type Worker = Box<dyn Send>;

pub fn start(
    name: &str,
    work: impl FnOnce() + Send + 'static,
    stop: impl FnOnce() + Send + 'static,
) -> Result<Worker> {
    let thread = threads::spawn(name, work).map_err(|cause| {
        error!(StartUp, "cannot start the thread oxshmem-{name}: {cause}; raise `ulimit -u`")
    })?;
    Ok(Box::new(scopeguard::guard(thread, |thread| {
        stop();
        _ = thread.join();
    })))
}

/// Starts a thread that repeats `step`, and backs off while that says there was nothing to do.
pub fn start_polling(
    name: &str,
    mut step: impl FnMut() -> bool + Send + 'static,
) -> Result<Worker> {
    let stopping = Arc::new(AtomicBool::new(false));
    let seen = stopping.clone();
    let watch = move || {
        let mut backoff = Backoff::new();
        while !seen.load(Relaxed) {
            if step() { backoff = Backoff::new() } else { backoff.pause() }
        }
    };
    start(name, watch, move || stopping.store(true, Relaxed))
}
