//! What a pause tells each thread, kept in pages of its own, since a fork holds `malloc`'s locks.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{io, slice};

use libc::pid_t;

use super::restart::SystemCall;
use crate::process::pages;

/// What the signal carries to one thread, which uses it only until it sets `has_arrived`.
pub struct Summons {
    pub thread: pid_t,
    pub gate: u32,
    pub asleep_in: Option<SystemCall>,
    pub has_arrived: AtomicBool,
}

/// A list whose entries never move.
pub struct Summoned {
    first: *mut Summons,
    len: usize,
    capacity: usize,
}

impl Summoned {
    pub fn with_capacity(capacity: usize) -> io::Result<Self> {
        let first = pages::pointer(pages::private(capacity * size_of::<Summons>())?).cast();
        Ok(Self { first, len: 0, capacity })
    }

    /// Gives the new entry, unless the list is full.
    pub fn push(&mut self, summons: Summons) -> Option<&Summons> {
        if self.len == self.capacity {
            return None;
        }
        // SAFETY: the place is within the pages, and unused.
        unsafe { self.first.add(self.len).write(summons) };
        self.len += 1;
        self.last()
    }
}

impl Deref for Summoned {
    type Target = [Summons];

    fn deref(&self) -> &[Summons] {
        // SAFETY: so many have been written.
        unsafe { slice::from_raw_parts(self.first, self.len) }
    }
}

/// The pages stay for good if a thread is late, since it may be about to read its summons.
impl Drop for Summoned {
    fn drop(&mut self) {
        if self.iter().all(|it| it.has_arrived.load(SeqCst)) {
            // SAFETY: every thread has finished with them.
            unsafe { pages::discard(self.first.addr(), self.capacity * size_of::<Summons>()) };
        }
    }
}
