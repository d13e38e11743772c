//! One queue pair's flow control, signalling and fences.

use std::time::Instant;

use oxshmem_core::shim::{self, Ordering};
use oxshmem_core::{Error, Pe, Result, Segment};

use crate::memory::Memory;
use crate::nic::{Nic, Queue, TIMEOUT, timed_out};
use crate::work::{Action, Flags, Place, Work};

/// A queue, and counts of the requests that it has had.
pub struct QpState {
    pub queue: Queue,
    pe: Pe,
    depth: u64,
    /// A registered word for values that nobody wants.
    sink: Place,
    pub posted: u64,
    signalled: u64,
    completed: u64,
    /// The latest read or atomic.
    fetching: u64,
    /// The count of complete requests at which checks have found the NIC, and since when.
    stalled: Option<(u64, Instant)>,
    /// The NIC reports a failure once, and the queue never recovers.
    failure: Option<Error>,
    /// Whether the next request must wait for earlier reads and atomics.
    pub fenced: bool,
    /// For each segment, whether a write to it may not be in the target's memory yet.
    pub unflushed: [bool; Segment::ALL.len()],
    /// Messages that the target's service thread has yet to answer.
    pub messages: usize,
    /// Whether its QP set lists it as having work that no quiet has completed.
    pub listed: bool,
}

impl QpState {
    pub fn new(queue: Queue, pe: Pe, depth: usize, sink: Place) -> Self {
        Self {
            queue,
            pe,
            depth: depth as u64,
            sink,
            posted: 0,
            signalled: 0,
            completed: 0,
            fetching: 0,
            stalled: None,
            failure: None,
            fenced: false,
            unflushed: Default::default(),
            messages: 0,
            listed: false,
        }
    }

    /// Posts once there is room, and gives the request's sequence number.
    ///
    /// # Safety
    /// The local side stays valid until the request is complete.
    pub unsafe fn post(
        &mut self,
        nic: &Nic,
        work: &Work,
        segment: Segment,
        awaited: bool,
    ) -> Result<u64> {
        let sequence = self.posted + 1;
        self.await_signalled(nic, sequence.saturating_sub(self.depth))?;
        let is_write = matches!(work.action, Action::Inline | Action::Write);
        // A full queue always holds a signalled request, whose completion makes room.
        let signalled = awaited || !is_write || 2 * (sequence - self.signalled) >= self.depth;
        let mut fenced = std::mem::take(&mut self.fenced) && self.completed < self.fetching;
        if fenced && !self.queue.can_fence() {
            self.await_signalled(nic, self.fetching)?;
            fenced = false;
        }
        let flags = Flags { signalled, fenced };
        // SAFETY: the caller's promise, and there is room.
        unsafe { self.queue.post(work, flags, sequence)? };
        self.posted = sequence;
        self.unflushed[segment.index()] = is_write;
        if matches!(work.action, Action::Read | Action::Atomic(_)) {
            self.fetching = sequence;
        }
        if signalled {
            self.signalled = sequence;
        }
        Ok(sequence)
    }

    /// Posts the reads whose completion shows that all earlier writes are in the target's memory.
    pub fn flush(&mut self, memory: &Memory) -> Result<()> {
        for segment in Segment::ALL {
            if self.unflushed[segment.index()] {
                let remote = memory.peers[self.pe.index()][segment.index()];
                let read = Work { action: Action::Read, local: self.sink, remote, bytes: 1 };
                // SAFETY: the sink outlives the queue.
                unsafe { self.post(&memory.nic, &read, segment, true)? };
            }
        }
        Ok(())
    }

    /// Waits until the request `sequence` is complete.
    pub fn complete(&mut self, memory: &Memory, sequence: u64) -> Result<()> {
        // Only a write goes unsignalled, so there is one to flush.
        if sequence > self.signalled {
            self.flush(memory)?;
        }
        self.await_signalled(&memory.nic, sequence)
    }

    /// Reports a failure of work that nobody is waiting for, or that the NIC has stopped at it.
    pub fn check(&mut self) -> Result<()> {
        self.poll()?;
        let stalled = self.stalled.filter(|&(at, _)| at == self.completed);
        self.stalled = (self.completed < self.signalled)
            .then(|| stalled.unwrap_or((self.completed, Instant::now())));
        match self.stalled {
            Some((_, since)) if since.elapsed() > TIMEOUT => Err(timed_out(self.pe)),
            _ => Ok(()),
        }
    }

    /// Takes in completions, and reports a failure.
    fn poll(&mut self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        if let Some(sequence) =
            self.queue.poll().inspect_err(|it| self.failure = Some(it.clone()))?
        {
            self.completed = sequence;
            // Shows this thread what the requests fetched.
            shim::fence(Ordering::Acquire);
        }
        Ok(())
    }

    #[inline]
    fn await_signalled(&mut self, nic: &Nic, sequence: u64) -> Result<()> {
        if self.completed >= sequence {
            return Ok(());
        }
        nic.wait_until(self.pe, || self.poll().map(|()| self.completed >= sequence))
    }
}
