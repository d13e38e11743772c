//! A connection to every PE, which some contexts share, and the host's operations on them.
//!
//! One thread at a time has a lane. It waits only for the NIC and for agents, never for a program.

mod link;
mod staging;

use link::Link;
pub use link::await_nic;
use oxshmem_core::stuck::{Awaited, Note};
use oxshmem_core::transport::{Atomic, AtomicOp, Completion, Width};
use oxshmem_core::{Backoff, Offset, Pe, Result, Segment, shim};
use staging::{Loan, PIECE, Staging, Then};

use crate::agent::{ANSWER_BYTES, Message, read_answer};
use crate::memory::{Local, Memory, Pinned};
use crate::nic::{Nic, Queue};
use crate::work::{Action, Place, Work};

/// Up to this size, a blocking put copies even a registered source rather than wait for the target.
const COPY_RATHER_THAN_WAIT: usize = 8 << 10;

/// The fixed facts of a job's lanes.
#[derive(Clone, Copy)]
pub struct Rules {
    pub depth: usize,
    pub message_bytes: usize,
    /// The narrowest word that every NIC of the job updates. Agents do the rest.
    pub narrowest_atomic: Option<Width>,
    /// How many unanswered messages a connection may have.
    pub messages: usize,
}

/// The target's side of a transfer.
#[derive(Clone, Copy)]
pub struct Far {
    pub pe: Pe,
    pub place: Place,
    pub segment: Segment,
}

pub struct Lane {
    links: Vec<Link>,
    /// The PEs whose links are `listed`.
    busy: Vec<Pe>,
    staging: Staging,
    rules: Rules,
}

impl Lane {
    pub fn new(queues: impl Iterator<Item = Queue>, memory: &Memory, rules: Rules) -> Result<Self> {
        let staging = Staging::new(Pinned::new(&memory.nic, &memory.device, staging::BYTES, true)?);
        let link = |(pe, queue)| Link::new(queue, Pe(pe), rules.depth, staging.sink());
        Ok(Self { links: (0..).zip(queues).map(link).collect(), busy: Vec::new(), staging, rules })
    }

    /// Whether there is work that no quiet has completed.
    pub fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    /// Begins a write. It gives the request that must be complete before a blocking call returns.
    ///
    /// # Safety
    /// The source is valid for as long as that, or as `completion` says.
    pub unsafe fn write(
        &mut self,
        memory: &Memory,
        to: Far,
        source: Local,
        bytes: usize,
        completion: Completion,
    ) -> Result<Option<u64>> {
        let blocks = completion == Completion::Blocking;
        let inline_bytes = self.links[to.pe.index()].queue.inline_bytes();
        let copies =
            source.on_host && bytes <= if blocks { COPY_RATHER_THAN_WAIT } else { inline_bytes };
        let registered = if copies { None } else { memory.find(source, bytes) };
        let mut last = None;
        for (at, bytes) in self.pieces(to, bytes, registered.is_some()) {
            let work = |action, local| Work { action, local, remote: to.place + at, bytes };
            // SAFETY: the caller's promise, and a loan lasts until its request is complete.
            unsafe {
                if let Some(place) = registered {
                    let sequence =
                        self.post(memory, to, &work(Action::Write, place + at), blocks)?;
                    last = blocks.then_some(sequence);
                } else if source.on_host && bytes <= inline_bytes {
                    self.post(
                        memory,
                        to,
                        &work(Action::Inline, Place::new((source + at).at, 0)),
                        false,
                    )?;
                } else {
                    let place = self.borrow(memory, bytes)?;
                    memory.copy(place.ptr(), (source + at).at, bytes, source.on_host)?;
                    let is_large = bytes > COPY_RATHER_THAN_WAIT;
                    self.post_loan(
                        memory,
                        to,
                        &work(Action::Write, place),
                        is_large,
                        Then::Nothing,
                    )?;
                }
            }
        }
        Ok(last)
    }

    /// # Safety
    /// The destination is valid for as long as `completion` says.
    pub unsafe fn read(
        &mut self,
        memory: &Memory,
        dest: Local,
        from: Far,
        bytes: usize,
        completion: Completion,
    ) -> Result<()> {
        let (registered, mut last) = (memory.find(dest, bytes), 0);
        for (at, bytes) in self.pieces(from, bytes, registered.is_some()) {
            let work = |local| Work { action: Action::Read, local, remote: from.place + at, bytes };
            // SAFETY: the caller's promise, and a loan lasts until its request is complete.
            unsafe {
                if let Some(place) = registered {
                    last = self.post(memory, from, &work(place + at), true)?;
                } else {
                    let place = self.borrow(memory, bytes)?;
                    self.post_loan(
                        memory,
                        from,
                        &work(place),
                        true,
                        Then::Deliver(dest + at, bytes),
                    )?;
                }
            }
        }
        match (completion, registered) {
            (Completion::NonBlocking, _) => Ok(()),
            (_, Some(_)) => self.complete(memory, from.pe, last),
            (_, None) => self.repay(memory, Some(from.pe)),
        }
    }

    /// The starts and sizes of a transfer's requests. They meet at the target's words.
    fn pieces(
        &self,
        far: Far,
        bytes: usize,
        in_place: bool,
    ) -> impl Iterator<Item = (usize, usize)> + use<> {
        let most =
            if in_place { self.rules.message_bytes } else { PIECE.min(self.rules.message_bytes) };
        let skew = far.place.address as usize % 8;
        (0..if bytes == 0 { 0 } else { skew + bytes }).step_by(most).map(move |at| {
            let start = at.saturating_sub(skew);
            (start, (at + most - skew).min(bytes) - start)
        })
    }

    /// Updates a word. Its old value is in `into`, if there is one, after [`repay`](Self::repay).
    ///
    /// # Safety
    /// `into` is valid until then.
    pub unsafe fn update(
        &mut self,
        memory: &Memory,
        (pe, offset): (Pe, Offset),
        atomic: Atomic,
        into: Option<Local>,
    ) -> Result<()> {
        let far = Far { pe, place: memory.remote(pe, offset), segment: offset.segment() };
        let is_native = matches!(atomic.op, AtomicOp::Add | AtomicOp::CompareSwap)
            || !matches!(memory.nic, Nic::Verbs(_));
        // SAFETY: the caller's promise.
        unsafe {
            match self.rules.narrowest_atomic {
                Some(least) if least.bytes() <= atomic.width.bytes() && is_native => {
                    self.update_by_nic(memory, far, atomic, into)
                }
                Some(least) if least.bytes() <= atomic.width.bytes() => {
                    self.update_by_swaps(memory, far, atomic, into)
                }
                _ => self.update_by_agent(memory, far, offset, atomic, into),
            }
        }
    }

    /// # Safety
    /// As for [`update`](Self::update).
    unsafe fn update_by_nic(
        &mut self,
        memory: &Memory,
        far: Far,
        atomic: Atomic,
        into: Option<Local>,
    ) -> Result<()> {
        let bytes = atomic.width.bytes();
        let work = |local| Work { action: Action::Atomic(atomic), local, remote: far.place, bytes };
        // SAFETY: the sink outlives the queue, and a loan lasts until its request is complete.
        unsafe {
            let Some(into) = into else {
                return self.post(memory, far, &work(self.staging.sink()), true).map(drop);
            };
            let place = self.borrow(memory, bytes)?;
            self.post_loan(memory, far, &work(place), true, Then::Reply(into, atomic.width))
        }
    }

    /// Makes any update out of compare-swaps, and is done when it returns. A plain write would not
    /// do even for a swap, since it can land within another PE's atomic and be lost.
    ///
    /// # Safety
    /// As for [`update`](Self::update).
    unsafe fn update_by_swaps(
        &mut self,
        memory: &Memory,
        far: Far,
        atomic: Atomic,
        into: Option<Local>,
    ) -> Result<()> {
        // Signals are mostly set to a count.
        let mut expected =
            if atomic.op == AtomicOp::Swap { atomic.operand.wrapping_sub(1) } else { 0 };
        loop {
            let (mut found, operand) = (0u64, crate::agent::outcome(atomic, expected));
            let swap = Atomic { op: AtomicOp::CompareSwap, operand, expected, ..atomic };
            let word = Local { at: (&raw mut found).cast(), on_host: true };
            // SAFETY: `found` is valid until the repayment, and the caller vouches for `into`.
            unsafe {
                self.update_by_nic(memory, far, swap, Some(word))?;
                self.repay(memory, Some(far.pe))?;
                // An update that would leave the word as it was found has as good as happened.
                if found == expected || crate::agent::outcome(atomic, found) == found {
                    return into.map_or(Ok(()), |into| deliver(memory, into, found, atomic.width));
                }
            }
            expected = found;
        }
    }

    /// # Safety
    /// As for [`update`](Self::update).
    unsafe fn update_by_agent(
        &mut self,
        memory: &Memory,
        far: Far,
        offset: Offset,
        atomic: Atomic,
        into: Option<Local>,
    ) -> Result<()> {
        while self.links[far.pe.index()].messages == self.rules.messages {
            self.repay_oldest(memory)?;
        }
        let bytes = size_of::<Message>();
        let place = self.borrow(memory, bytes + ANSWER_BYTES)?;
        let message = Message::new(offset, atomic, self.staging.for_peers(place + bytes));
        let work = Work { action: Action::Send, local: place, remote: far.place, bytes };
        // SAFETY: the loan has room for both, and lasts until the answer has come.
        unsafe {
            shim::copy(place.ptr(), (&raw const message).cast(), bytes);
            shim::zero((place + bytes).ptr(), ANSWER_BYTES);
            self.post_loan(memory, far, &work, true, Then::Answer(into, atomic.width))?;
        }
        self.links[far.pe.index()].messages += 1;
        Ok(())
    }

    pub fn fence(&mut self, memory: &Memory, target: Option<Pe>) -> Result<()> {
        for at in 0..target.map_or(self.busy.len(), |_| 1) {
            let pe = target.unwrap_or_else(|| self.busy[at]);
            self.links[pe.index()].fenced = true;
            // An agent acts some time after the NIC has taken its message.
            while self.links[pe.index()].messages > 0 {
                self.repay_oldest(memory)?;
            }
        }
        Ok(())
    }

    pub fn quiet(&mut self, memory: &Memory, target: Option<Pe>) -> Result<()> {
        let is_meant = |pe: &Pe| target.is_none_or(|target| target == *pe);
        let mut meant = self.busy.iter().copied().filter(is_meant);
        meant.clone().try_for_each(|pe| self.links[pe.index()].flush(memory))?;
        meant.try_for_each(|pe| self.links[pe.index()].drain(memory))?;
        self.repay(memory, target)?;
        for pe in self.busy.extract_if(.., |pe| is_meant(pe)) {
            self.links[pe.index()].listed = false;
        }
        Ok(())
    }

    /// Has the next quiet see to it that writes to `pe`'s heap by another connection are in place.
    pub fn adopt_writes(&mut self, pe: Pe) {
        self.link(pe).adopt_writes(Segment::HEAP);
    }

    /// Reports a failure of work that nobody is waiting for.
    pub fn check(&mut self) -> Result<()> {
        self.busy.iter().try_for_each(|pe| self.links[pe.index()].check())
    }

    pub fn complete(&mut self, memory: &Memory, pe: Pe, sequence: u64) -> Result<()> {
        self.links[pe.index()].complete(memory, sequence)
    }

    /// Finishes the operations on `target`, or on every PE, that have loans.
    pub fn repay(&mut self, memory: &Memory, target: Option<Pe>) -> Result<()> {
        (0..self.staging.owed_for(target)).try_for_each(|_| self.repay_oldest(memory))
    }

    fn repay_oldest(&mut self, memory: &Memory) -> Result<()> {
        let Loan { place, pe, sequence, then } = self.staging.oldest().expect("a loan is owed");
        let link = &mut self.links[pe.index()];
        // After a failure, the loan's buffer may be gone.
        self.staging.repay_oldest();
        link.complete(memory, sequence)?;
        // SAFETY: the room holds what `then` says, and a buffer is valid until its loan is repaid.
        unsafe {
            match then {
                Then::Nothing => Ok(()),
                Then::Deliver(dest, bytes) => {
                    memory.copy(dest.at, place.ptr(), bytes, dest.on_host)
                }
                Then::Reply(into, width) => {
                    let reply = shim::load(place.ptr(), width, shim::Ordering::Relaxed);
                    deliver(memory, into, link.queue.old_value(reply, width), width)
                }
                Then::Answer(into, width) => {
                    let (mut backoff, mut note) = (Backoff::new(), Note::default());
                    let old = loop {
                        match read_answer((place + size_of::<Message>()).ptr()) {
                            Some(old) => break old,
                            None => backoff.pause(),
                        }
                        note.poll_failed(|| Awaited::Network);
                    };
                    link.messages -= 1;
                    into.map_or(Ok(()), |into| deliver(memory, into, old, width))
                }
            }
        }
    }

    fn borrow(&mut self, memory: &Memory, bytes: usize) -> Result<Place> {
        loop {
            match self.staging.reserve(bytes) {
                Some(place) => return Ok(place),
                None => self.repay_oldest(memory)?,
            }
        }
    }

    fn link(&mut self, pe: Pe) -> &mut Link {
        let link = &mut self.links[pe.index()];
        if !std::mem::replace(&mut link.listed, true) {
            self.busy.push(pe);
        }
        link
    }

    /// # Safety
    /// As for [`Link::post`].
    unsafe fn post(
        &mut self,
        memory: &Memory,
        far: Far,
        work: &Work,
        awaited: bool,
    ) -> Result<u64> {
        // SAFETY: the caller's promise.
        unsafe { self.link(far.pe).post(&memory.nic, work, far.segment, awaited) }
    }

    /// # Safety
    /// The work's local side is the room that was last borrowed, and `then` names a valid buffer.
    unsafe fn post_loan(
        &mut self,
        memory: &Memory,
        far: Far,
        work: &Work,
        awaited: bool,
        then: Then,
    ) -> Result<()> {
        // SAFETY: the room is not lent again until the request is complete.
        let sequence = unsafe { self.post(memory, far, work, awaited)? };
        self.staging.lend(Loan { place: work.local, pe: far.pe, sequence, then });
        Ok(())
    }
}

/// # Safety
/// `into` is a valid word.
unsafe fn deliver(memory: &Memory, into: Local, value: u64, width: Width) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { memory.copy(into.at, value.to_le_bytes().as_ptr(), width.bytes(), into.on_host) }
}
