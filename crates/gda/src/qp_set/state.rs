//! One queue pair's flow control, signalling and fences.

use std::time::Instant;

use oxshmem_core::shim::{self, Ordering};
use oxshmem_core::{Capability, Error, Pe, Result, Segment};

use crate::memory::Memory;
use crate::nic::{Nic, Queue, TIMEOUT, timed_out};
use crate::work::{Action, Flags, Order, Place, Work};

/// A queue, and counts of the requests that it has had.
pub struct QpState {
    pub queue: Queue,
    pe: Pe,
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
    /// Whether the next request must follow all earlier ones.
    fenced: bool,
    /// Whether a fence has come since the last quiet. Only without one may a write pass others on PCIe.
    pub has_open_fence: bool,
    /// For each segment, whether a write to it may not be in the target's memory yet.
    pub unflushed: [bool; Segment::ALL.len()],
    /// Messages that the target's service thread has yet to answer.
    pub messages: usize,
    /// Whether its QP set lists it as having work that no quiet has completed.
    pub listed: bool,
}

impl QpState {
    pub fn new(queue: Queue, pe: Pe, sink: Place) -> Self {
        Self {
            queue,
            pe,
            sink,
            posted: 0,
            signalled: 0,
            completed: 0,
            fetching: 0,
            stalled: None,
            failure: None,
            fenced: false,
            has_open_fence: false,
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
        memory: &Memory,
        work: &Work,
        segment: Segment,
        awaited: bool,
    ) -> Result<u64> {
        let (sequence, nic, depth) = (self.posted + 1, &memory.nic, memory.terms.host_depth as u64);
        self.await_signalled(nic, sequence.saturating_sub(depth))?;
        let is_write = matches!(work.action, Action::Inline | Action::Write);
        let reorders = !memory.terms.capabilities.has(Capability::InOrderPlacement);
        let awaits_writes = reorders && !self.queue.has_strong_order();
        // A full queue always holds a signalled request, whose completion makes room.
        let signalled =
            awaited || !is_write || awaits_writes || 2 * (sequence - self.signalled) >= depth;

        // What a read or an atomic follows is placed by the time that it is complete.
        let is_fenced = std::mem::take(&mut self.fenced);
        let follows_fetch = is_fenced && self.completed < self.fetching;
        let follows_write =
            reorders && (is_fenced || !is_write) && self.completed.max(self.fetching) < self.posted;
        let (first, order) = match (follows_fetch, follows_write) {
            (false, false) => (0, Order::Plain),
            (true, false) if self.queue.can_fence() => (0, Order::Fenced),
            (true, false) => (self.fetching, Order::Plain),
            (_, true) if awaits_writes => (self.posted, Order::Plain),
            (false, true) => (0, Order::Strong),
            // An entry can ask for only one of the two.
            (true, true) => (self.fetching, Order::Strong),
        };
        self.await_signalled(nic, first)?;
        let flags = Flags { signalled, order };
        // SAFETY: the caller's promise, and there is room.
        unsafe { self.queue.post(work, flags, sequence)? };
        self.posted = sequence;
        self.unflushed[segment.index()] =
            is_write || memory.needs_flushes() && work.action != Action::Read;
        if matches!(work.action, Action::Read | Action::Atomic(_)) {
            self.fetching = sequence;
        }
        if signalled {
            self.signalled = sequence;
        }
        Ok(sequence)
    }

    /// Keeps all later requests behind all earlier ones.
    pub fn fence(&mut self, memory: &Memory) -> Result<()> {
        if memory.needs_flushes() {
            self.flush(memory)?;
        }
        (self.fenced, self.has_open_fence) = (true, true);
        Ok(())
    }

    /// Posts the reads whose completion shows that all earlier writes are in the target's memory.
    pub fn flush(&mut self, memory: &Memory) -> Result<()> {
        for segment in Segment::ALL {
            if self.unflushed[segment.index()] {
                let remote = memory.peers[self.pe.index()].segments[segment.index()];
                let read = Work { action: Action::Read, local: self.sink, remote, bytes: 1 };
                // SAFETY: the sink outlives the queue.
                unsafe { self.post(memory, &read, segment, true)? };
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
