//! The launch throttle, which keeps a stream's queue from filling.
//!
//! With about a thousand operations queued, CUDA's next launch waits while it holds the context's
//! lock. Once another thread has asked for an event, all calls wait behind that, and so the kernels
//! wait for their proxy for ever. So a caller that is far ahead waits here, outside the driver.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use oxshmem_core::mutex::lock;
use oxshmem_core::{Backoff, Result};

use crate::driver::{Driver, Resource};
use crate::op::{Op, Raw};

/// An event is recorded after each this many operations.
const STRIDE: u64 = 128;
/// How many of those events may be pending.
const MAX_EVENTS: usize = 6;

/// By handle, the streams that have had work.
#[derive(Default)]
pub struct Throttle(Mutex<HashMap<usize, Backlog>>);

#[derive(Default)]
struct Backlog {
    queued: u64,
    events: VecDeque<Raw>,
}

impl Throttle {
    fn with<T>(&self, stream: Raw, change: impl FnOnce(&mut Backlog) -> T) -> T {
        change(lock(&self.0).entry(stream.addr()).or_default())
    }

    /// Counts operations that have just been queued.
    ///
    /// # Safety
    /// The stream is live.
    pub unsafe fn count(&self, driver: &impl Driver, stream: Raw, count: u64) -> Result<()> {
        let is_due = self.with(stream, |it| {
            it.queued += count;
            it.queued % STRIDE < count
        });
        // SAFETY: the caller's promise. An event is taken off its list before it is used.
        unsafe {
            if !is_due || driver.capture_id(stream)?.is_some() {
                return Ok(());
            }
            let oldest = |it: &mut Backlog| {
                (it.events.len() >= MAX_EVENTS).then(|| it.events.pop_front())?
            };
            let event = self.with(stream, oldest).map_or_else(|| driver.create_event(), Ok)?;
            let mut backoff = Backoff::new();
            while !driver.event_done(event, false)? {
                backoff.pause();
            }
            driver.enqueue(stream, Op::Record(event))?;
            self.with(stream, |it| it.events.push_back(event));
        }
        Ok(())
    }

    /// The stream is being destroyed.
    pub fn forget(&self, driver: &impl Driver, stream: Raw) {
        let backlog = lock(&self.0).remove(&stream.addr()).unwrap_or_default();
        for event in backlog.events {
            // SAFETY: the list was its one owner.
            unsafe { driver.release(Resource::Event, event) }
        }
    }
}
