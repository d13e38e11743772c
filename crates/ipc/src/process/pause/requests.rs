//! What a pause tells each thread, kept in pages of its own, since a fork holds `malloc`'s locks.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{io, slice};

use libc::pid_t;

use super::restart::SystemCall;
use crate::process::pages;

/// What the signal carries to one thread, which uses it only until it sets `has_arrived`.
pub struct Request {
    pub thread: pid_t,
    pub epoch: u32,
    pub asleep_in: Option<SystemCall>,
    pub has_arrived: AtomicBool,
}

/// A list whose entries never move.
pub struct Requests {
    first: *mut Request,
    len: usize,
    capacity: usize,
}

impl Requests {
    pub fn with_capacity(capacity: usize) -> io::Result<Self> {
        let first = pages::pointer(pages::private(capacity * size_of::<Request>())?).cast();
        Ok(Self { first, len: 0, capacity })
    }

    /// Gives the new entry, unless the list is full.
    pub fn push(&mut self, request: Request) -> Option<&Request> {
        if self.len == self.capacity {
            return None;
        }
        // SAFETY: the place is within the pages, and unused.
        unsafe { self.first.add(self.len).write(request) };
        self.len += 1;
        self.last()
    }
}

impl Deref for Requests {
    type Target = [Request];

    fn deref(&self) -> &[Request] {
        // SAFETY: so many have been written.
        unsafe { slice::from_raw_parts(self.first, self.len) }
    }
}

/// The pages stay for good if a thread is late, since it may be about to read its request.
impl Drop for Requests {
    fn drop(&mut self) {
        if self.iter().all(|it| it.has_arrived.load(SeqCst)) {
            // SAFETY: every thread has finished with them.
            unsafe { pages::discard(self.first.addr(), self.capacity * size_of::<Request>()) };
        }
    }
}
