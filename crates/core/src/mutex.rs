//! Mutexes of the standard library, which loom does not see.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex` even after a panic, because a job must still be able to end then.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
