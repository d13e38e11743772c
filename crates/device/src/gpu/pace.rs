//! Keeps a stream's queue from filling.
//!
//! With about a thousand pieces of work queued, CUDA's next launch waits while it holds the context's
//! lock. Once another thread has asked for an event, all calls wait behind that, and so the kernels
//! wait for their proxy for ever. So a caller that is far ahead waits here, outside the driver.

use std::collections::{HashMap, VecDeque};

use oxshmem_core::mutex::lock;
use oxshmem_core::{Backoff, Result};

use super::Gpu;
use crate::driver::{Driver, Op, Raw, Resource};

/// An event follows each this many pieces of work.
const STRIDE: u64 = 128;
/// How many of those events may be still to come.
const MARKS: usize = 6;

/// By handle, the streams that have had work.
pub type Paces = HashMap<usize, Pace>;

#[derive(Default)]
pub struct Pace {
    queued: u64,
    marks: VecDeque<Raw>,
}

impl Pace {
    /// Says whether an event is due.
    fn count(&mut self, pieces: u64) -> bool {
        self.queued += pieces;
        self.queued % STRIDE < pieces
    }

    fn take_oldest(&mut self) -> Option<Raw> {
        if self.marks.len() >= MARKS { self.marks.pop_front() } else { None }
    }
}

impl Gpu {
    /// Counts pieces of work that have just been queued.
    ///
    /// # Safety
    /// The stream is live.
    pub(super) unsafe fn count_work(&self, stream: Raw, pieces: u64) -> Result<()> {
        let Some(paces) = self.paces.get() else { return Ok(()) };
        let key = stream.addr();
        let is_due = lock(paces).entry(key).or_default().count(pieces);
        // SAFETY: the caller's promise. An event is taken off its list before it is used.
        unsafe {
            if !is_due || self.capture_id(stream)?.is_some() {
                return Ok(());
            }
            let oldest = lock(paces).entry(key).or_default().take_oldest();
            let mark = oldest.map_or_else(|| self.create_event(), Ok)?;
            let mut backoff = Backoff::new();
            while !self.event_done(mark, false)? {
                backoff.pause();
            }
            self.enqueue(stream, Op::Record(mark))?;
            lock(paces).entry(key).or_default().marks.push_back(mark);
        }
        Ok(())
    }

    /// The stream is being destroyed.
    pub(super) fn forget_pace(&self, stream: Raw) {
        let pace = self.paces.get().and_then(|paces| lock(paces).remove(&stream.addr()));
        for mark in pace.into_iter().flat_map(|pace| pace.marks) {
            // SAFETY: the list was its one owner.
            unsafe { self.release(Resource::Event, mark) }
        }
    }
}
