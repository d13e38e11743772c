//! A QP set: a queue pair to every PE, which some contexts share, and the host's operations on it.
//!
//! One thread at a time holds a set. It waits only for the NIC and for atomic service threads,
//! never for a program.

mod staging;
mod state;

use std::sync::Arc;

use oxshmem_core::hang_report::{Awaited, Note};
use oxshmem_core::transport::{Atomic, AtomicOp, Completion};
use oxshmem_core::{Backoff, Offset, Pe, Result, Segment, shim};
use staging::{PIECE, Slot, Staging, Then};
use state::QpState;

use crate::layout::NIC_RELAXED_FROM;
use crate::memory::{Memory, Target};
use crate::message::{ANSWER_BYTES, Message, outcome, read_answer};
use crate::nic::{Nic, Pinned, Queue};
use crate::provider::{Access, Span};
use crate::work::{Action, Place, Work};

/// Up to this size, a blocking put copies even a registered source rather than wait for the target.
const MAX_EAGER_COPY: usize = 8 << 10;

pub struct QpSet {
    qps: Vec<QpState>,
    /// The PEs whose queue pairs are `listed`.
    busy: Vec<Pe>,
    staging: Staging,
    /// Whether a read may have filled a GPU's memory that running kernels do not see yet.
    has_fetched: bool,
    /// How many unanswered messages a queue pair may have.
    max_messages: usize,
    memory: Arc<Memory>,
}

impl QpSet {
    pub fn new(
        queues: impl Iterator<Item = Queue>,
        memory: Arc<Memory>,
        max_messages: usize,
    ) -> Result<Self> {
        let staging =
            Staging::new(Pinned::new(&memory.nic, &memory.device, staging::BYTES, Access::Shared)?);
        let state = |(pe, queue)| QpState::new(queue, Pe(pe), staging.sink());
        let qps = (0..).zip(queues).map(state).collect();
        Ok(Self { qps, busy: Vec::new(), staging, has_fetched: false, max_messages, memory })
    }

    /// Begins a write. It gives the request that must be complete before a blocking call returns.
    ///
    /// # Safety
    /// The source is valid for as long as that, or as `completion` says.
    pub unsafe fn write(
        &mut self,
        to: Target,
        source: Span,
        completion: Completion,
    ) -> Result<Option<u64>> {
        let blocks = completion == Completion::Blocking;
        let inline_bytes = self.qps[to.pe.index()].queue.inline_bytes();
        let copies =
            source.on_host && source.bytes <= if blocks { MAX_EAGER_COPY } else { inline_bytes };
        let registered = if copies { None } else { self.memory.find(source) };
        let mut last = None;
        for (at, bytes) in self.pieces(to, source.bytes, registered.is_some()) {
            let part = source.part(at, bytes);
            let work = |action, local| Work { action, local, remote: to.place + at, bytes };
            // SAFETY: the caller's promise, and a slot lasts until its request is complete.
            unsafe {
                if let Some(place) = registered {
                    let mut work = work(Action::Write, place + at);
                    let is_large = to.segment == Segment::HEAP && bytes >= NIC_RELAXED_FROM;
                    if is_large && !self.qps[to.pe.index()].has_open_fence {
                        work.remote.key = self.memory.peers[to.pe.index()].relaxed_key;
                    }
                    let sequence = self.post(to, &work, blocks)?;
                    last = blocks.then_some(sequence);
                } else if source.on_host && bytes <= inline_bytes {
                    self.post(to, &work(Action::Inline, Place::new(part.at, 0)), false)?;
                } else {
                    let place = self.reserve(bytes)?;
                    self.memory.copy(place.ptr(), part.at, part)?;
                    let is_large = bytes > MAX_EAGER_COPY;
                    self.post_staged(to, &work(Action::Write, place), is_large, Then::Nothing)?;
                }
            }
        }
        Ok(last)
    }

    /// # Safety
    /// The destination is valid for as long as `completion` says.
    pub unsafe fn read(&mut self, dest: Span, from: Target, completion: Completion) -> Result<()> {
        let (registered, mut last) = (self.memory.find(dest), 0);
        for (at, bytes) in self.pieces(from, dest.bytes, registered.is_some()) {
            let work = |local| Work { action: Action::Read, local, remote: from.place + at, bytes };
            // SAFETY: the caller's promise, and a slot lasts until its request is complete.
            unsafe {
                if let Some(place) = registered {
                    last = self.post(from, &work(place + at), true)?;
                } else {
                    let place = self.reserve(bytes)?;
                    self.post_staged(
                        from,
                        &work(place),
                        true,
                        Then::Deliver(dest.part(at, bytes)),
                    )?;
                }
            }
        }
        self.has_fetched |= registered.is_some() && from.segment == Segment::HEAP;
        match (completion, registered) {
            (Completion::NonBlocking, _) => Ok(()),
            (_, Some(_)) => self.complete(from.pe, last).and_then(|()| self.show_fetched()),
            (_, None) => self.retire(Some(from.pe)),
        }
    }

    /// Shows running kernels what complete reads have fetched, by a read from their GPU.
    fn show_fetched(&mut self) -> Result<()> {
        if self.has_fetched && self.memory.needs_flushes() {
            let own = &mut self.qps[self.memory.me.index()];
            own.unflushed[Segment::HEAP.index()] = true;
            own.flush(&self.memory)?;
            own.complete(&self.memory, own.posted)?;
        }
        Ok(())
    }

    /// The starts and sizes of a transfer's requests. They are split at the target's words.
    fn pieces(
        &self,
        target: Target,
        bytes: usize,
        in_place: bool,
    ) -> impl Iterator<Item = (usize, usize)> + use<> {
        let most = self.memory.terms.message_bytes.min(if in_place { usize::MAX } else { PIECE });
        let skew = target.place.address as usize % 8;
        (0..if bytes == 0 { 0 } else { skew + bytes }).step_by(most).map(move |at| {
            let start = at.saturating_sub(skew);
            (start, (at + most - skew).min(bytes) - start)
        })
    }

    /// Updates a word. Its old value is in `into`, if there is one, after [`retire`](Self::retire).
    ///
    /// # Safety
    /// `into` is valid until then.
    pub unsafe fn update(
        &mut self,
        (pe, offset): (Pe, Offset),
        atomic: Atomic,
        into: Option<Span>,
    ) -> Result<()> {
        let target = self.memory.target(pe, offset);
        let is_native = matches!(atomic.op, AtomicOp::Add | AtomicOp::CompareSwap)
            || !matches!(self.memory.nic, Nic::Verbs(_));
        // SAFETY: the caller's promise.
        unsafe {
            if self
                .memory
                .terms
                .narrowest_atomic
                .is_none_or(|least| atomic.width.bytes() < least.bytes())
            {
                self.update_by_message(target, offset, atomic, into)
            } else if is_native {
                self.update_by_nic(target, atomic, into)
            } else {
                self.update_by_swaps(target, atomic, into)
            }
        }
    }

    /// # Safety
    /// As for [`update`](Self::update).
    unsafe fn update_by_nic(
        &mut self,
        target: Target,
        atomic: Atomic,
        into: Option<Span>,
    ) -> Result<()> {
        let bytes = atomic.width.bytes();
        let work =
            |local| Work { action: Action::Atomic(atomic), local, remote: target.place, bytes };
        // SAFETY: the sink outlives the queue, and a slot lasts until its request is complete.
        unsafe {
            let Some(into) = into else {
                return self.post(target, &work(self.staging.sink()), true).map(drop);
            };
            let place = self.reserve(bytes)?;
            self.post_staged(target, &work(place), true, Then::Reply(into, atomic.width))
        }
    }

    /// Makes any update out of compare-swaps, and is done when it returns. A plain write would not
    /// do even for a swap, since it can land within another PE's atomic and be lost.
    ///
    /// # Safety
    /// As for [`update`](Self::update).
    unsafe fn update_by_swaps(
        &mut self,
        target: Target,
        atomic: Atomic,
        into: Option<Span>,
    ) -> Result<()> {
        // Signals are mostly set to a count.
        let mut expected =
            if atomic.op == AtomicOp::Swap { atomic.operand.wrapping_sub(1) } else { 0 };
        loop {
            let (mut found, operand) = (0u64, outcome(atomic, expected));
            let swap = Atomic { op: AtomicOp::CompareSwap, operand, expected, ..atomic };
            let word = Span::on_host(&raw mut found, atomic.width.bytes());
            // SAFETY: `found` is valid until it is retired, and the caller vouches for `into`.
            unsafe {
                self.update_by_nic(target, swap, Some(word))?;
                self.retire(Some(target.pe))?;
                // An update that would leave the word as it was found has as good as happened.
                if found == expected || outcome(atomic, found) == found {
                    return into.map_or(Ok(()), |into| self.memory.deliver(into, found));
                }
            }
            expected = found;
        }
    }

    /// # Safety
    /// As for [`update`](Self::update).
    unsafe fn update_by_message(
        &mut self,
        target: Target,
        offset: Offset,
        atomic: Atomic,
        into: Option<Span>,
    ) -> Result<()> {
        while self.qps[target.pe.index()].messages == self.max_messages {
            self.retire_oldest()?;
        }
        let bytes = size_of::<Message>();
        let place = self.reserve(bytes + ANSWER_BYTES)?;
        let message = Message::new(offset, atomic, self.staging.for_peers(place + bytes));
        let work = Work { action: Action::Send, local: place, remote: target.place, bytes };
        // SAFETY: the slot has room for both, and lasts until the answer has come.
        unsafe {
            shim::copy(place.ptr(), (&raw const message).cast(), bytes);
            shim::zero((place + bytes).ptr(), ANSWER_BYTES);
            self.post_staged(target, &work, true, Then::Answer(into))?;
        }
        self.qps[target.pe.index()].messages += 1;
        Ok(())
    }

    pub fn fence(&mut self, target: Option<Pe>) -> Result<()> {
        for at in 0..target.map_or(self.busy.len(), |_| 1) {
            let pe = target.unwrap_or_else(|| self.busy[at]);
            self.qps[pe.index()].fence(&self.memory)?;
            // A service thread acts some time after the NIC has taken its message.
            while self.qps[pe.index()].messages > 0 {
                self.retire_oldest()?;
            }
        }
        Ok(())
    }

    pub fn quiet(&mut self, target: Option<Pe>) -> Result<()> {
        let matches = |pe: &Pe| target.is_none_or(|target| target == *pe);
        let targets = self.busy.iter().copied().filter(matches);
        targets.clone().try_for_each(|pe| self.qps[pe.index()].flush(&self.memory))?;
        for pe in targets {
            let qp = &mut self.qps[pe.index()];
            qp.complete(&self.memory, qp.posted)?;
        }
        self.retire(target)?;
        for pe in self.busy.extract_if(.., |pe| matches(pe)) {
            let qp = &mut self.qps[pe.index()];
            (qp.listed, qp.has_open_fence) = (false, false);
        }
        self.has_fetched |= self.memory.kernels.is_some();
        self.show_fetched()?;
        self.has_fetched &= !self.busy.is_empty();
        Ok(())
    }

    /// Makes the next quiet flush writes to `pe`'s heap that another queue pair has had
    /// acknowledged.
    pub fn adopt_writes(&mut self, pe: Pe) -> Result<()> {
        self.mark_busy(pe);
        let qp = &mut self.qps[pe.index()];
        // A fence may have followed them.
        (qp.unflushed[Segment::HEAP.index()], qp.has_open_fence) = (true, true);
        if self.memory.needs_flushes() { qp.fence(&self.memory) } else { Ok(()) }
    }

    /// Reports a failure of work that nobody is waiting for.
    pub fn check(&mut self) -> Result<()> {
        self.busy.iter().try_for_each(|pe| self.qps[pe.index()].check())
    }

    pub fn complete(&mut self, pe: Pe, sequence: u64) -> Result<()> {
        self.qps[pe.index()].complete(&self.memory, sequence)
    }

    /// Finishes the operations on `target`, or on every PE, that hold staging slots.
    pub fn retire(&mut self, target: Option<Pe>) -> Result<()> {
        (0..self.staging.pending_for(target)).try_for_each(|_| self.retire_oldest())
    }

    fn retire_oldest(&mut self) -> Result<()> {
        // It is taken off first, because after a failure its buffer may be gone.
        let Slot { place, pe, sequence, then } = self.staging.pop();
        let qp = &mut self.qps[pe.index()];
        qp.complete(&self.memory, sequence)?;
        // SAFETY: the slot holds what `then` says, and a buffer is valid until its slot is retired.
        unsafe {
            match then {
                Then::Nothing => Ok(()),
                Then::Deliver(dest) => self.memory.copy(dest.at, place.ptr(), dest),
                Then::Reply(into, width) => {
                    let reply = shim::load(place.ptr(), width, shim::Ordering::Relaxed);
                    self.memory.deliver(into, qp.queue.old_value(reply, width))
                }
                Then::Answer(into) => {
                    let (mut backoff, mut note) = (Backoff::new(), Note::default());
                    let old = loop {
                        match read_answer((place + size_of::<Message>()).ptr()) {
                            Some(old) => break old,
                            None => backoff.pause(),
                        }
                        note.poll_failed(|| Awaited::Network);
                    };
                    qp.messages -= 1;
                    into.map_or(Ok(()), |into| self.memory.deliver(into, old))
                }
            }
        }
    }

    fn reserve(&mut self, bytes: usize) -> Result<Place> {
        loop {
            match self.staging.reserve(bytes) {
                Some(place) => return Ok(place),
                None => self.retire_oldest()?,
            }
        }
    }

    fn mark_busy(&mut self, pe: Pe) {
        if !std::mem::replace(&mut self.qps[pe.index()].listed, true) {
            self.busy.push(pe);
        }
    }

    /// # Safety
    /// As for [`QpState::post`].
    unsafe fn post(&mut self, target: Target, work: &Work, awaited: bool) -> Result<u64> {
        self.mark_busy(target.pe);
        // SAFETY: the caller's promise.
        unsafe { self.qps[target.pe.index()].post(&self.memory, work, target.segment, awaited) }
    }

    /// # Safety
    /// The work's local side is the slot that was last reserved, and `then` names a valid buffer.
    unsafe fn post_staged(
        &mut self,
        target: Target,
        work: &Work,
        awaited: bool,
        then: Then,
    ) -> Result<()> {
        // SAFETY: the slot is not reserved again until the request is complete.
        let sequence = unsafe { self.post(target, work, awaited)? };
        self.staging.push(Slot { place: work.local, pe: target.pe, sequence, then });
        Ok(())
    }
}
