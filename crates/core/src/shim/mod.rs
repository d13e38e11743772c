//! Every atomic, fence, load, store and copy of shared memory passes through this module.
//!
//! Callers choose each ordering, so that it stands beside the protocol that needs it. Memory is
//! named by address, which lets a model checker put its own cells behind these functions.
//!
//! Every function's caller passes host memory that is valid for the access, and words that are
//! aligned to their width.

mod memmove;
#[cfg(loom)]
pub mod model;
mod native;
mod whole;

pub use std::sync::atomic::Ordering;

#[cfg(loom)]
pub use {
    loom::sync::{Mutex, MutexGuard},
    model::{copy, fence, load, store, update, zero},
};
#[cfg(not(loom))]
pub use {
    native::{copy, load, store, update, zero},
    std::sync::{Mutex, MutexGuard, atomic::fence},
};

pub use self::whole::copy_whole;
use crate::number::Width;

/// The width at which `bytes` bytes at both addresses are one aligned word, if they are.
#[inline(always)]
pub fn one_word(dest: *const u8, source: *const u8, bytes: usize) -> Option<Width> {
    Width::from_bytes(bytes).filter(|_| (dest.addr() | source.addr()) & (bytes - 1) == 0)
}

/// Locks a mutex whose data no panic leaves half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
