//! The thread that updates this PE's words for peers whose NICs cannot.
//!
//! A message comes on its context's connection, so it follows that context's writes. The answer is
//! written into the sender's staging over a lane of the agent's own, which no caller ever holds.

use std::os::fd::BorrowedFd;

use bytemuck::{Pod, Zeroable};
use oxshmem_core::layout::ANSWERED_BIT;
use oxshmem_core::shim::{self, Ordering};
use oxshmem_core::transport::{Atomic, AtomicOp, Completion, Remote, Width};
use oxshmem_core::{ContextId, Offset, Pe, Result, Segment, SegmentSizes, Transport, error};

use crate::lane::{Far, Lane};
use crate::memory::{Local, Memory};
use crate::verbs::Inbox;
use crate::work::Place;

/// An answer is two words, each with half of the old value and a bit that says it has come.
pub const ANSWER_BYTES: usize = 16;

/// A request for one update.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Message {
    answer_at: Place,
    offset: u64,
    operand: u64,
    expected: u64,
    op: u32,
    segment: u16,
    width: u16,
}

impl Message {
    pub fn new(at: Offset, atomic: Atomic, answer_at: Place) -> Self {
        let Atomic { op, width, operand, expected } = atomic;
        let (offset, segment) = (at.bytes() as u64, at.segment().index() as u16);
        Self { answer_at, offset, operand, expected, op: op as u32, segment, width: width as u16 }
    }

    fn open(&self, sizes: SegmentSizes) -> Option<(Offset, Atomic)> {
        let Self { operand, expected, .. } = *self;
        let (segment, at) = (*Segment::ALL.get(usize::from(self.segment))?, self.offset as usize);
        let (op, width) = (AtomicOp::from_repr(self.op)?, Width::from_bytes(self.width.into())?);
        let fits = sizes.of(segment).checked_sub(at)? >= width.bytes();
        fits.then_some((Offset::new(segment, at), Atomic { op, width, operand, expected }))
    }
}

/// The old value, once the answer has come.
///
/// # Safety
/// `at` is an answer's place, aligned to 8.
pub unsafe fn read_answer(at: *const u8) -> Option<u64> {
    // SAFETY: the caller's promise.
    let [low, high] =
        [0, 8].map(|it| unsafe { shim::load(at.add(it), Width::Eight, Ordering::Acquire) });
    (low & high & ANSWERED_BIT != 0).then_some(high << 32 | u64::from(low as u32))
}

/// What `atomic` makes of a word that holds `old`.
pub fn outcome(atomic: Atomic, mut old: u64) -> u64 {
    // SAFETY: a narrow word lies in the low bytes.
    unsafe { shim::update((&raw mut old).cast(), atomic, Ordering::Relaxed) };
    old
}

pub struct Agent<L> {
    pub answers: Lane,
    pub inbox: Inbox<Message>,
    pub local: L,
    pub me: Pe,
    pub sizes: SegmentSizes,
}

impl<L: Transport> Agent<L> {
    /// Answers messages until `stop` can be read.
    pub fn serve(&mut self, memory: &Memory, stop: BorrowedFd) -> Result<()> {
        self.inbox.serve(stop, |arrival| {
            // A peer waits for ever for an answer that has failed.
            let Some((pe, message)) = arrival else { return self.answers.check() };
            let (offset, atomic) = message.open(self.sizes).ok_or_else(|| {
                error!(BadAddress, "{pe} asks for an atomic that is not within symmetric memory")
            })?;
            let word = Remote { context: ContextId::DEFAULT, pe: self.me, offset };
            // SAFETY: the word is checked, and both blocking calls have done with their sources.
            unsafe {
                // Nobody else updates the word, so this takes no kernel, which a full GPU would not run.
                let old = self.local.load(offset, atomic.width)?;
                let new = outcome(atomic, old);
                if new != old {
                    let (new, bytes) = ((&raw const new).cast(), atomic.width.bytes());
                    self.local.put(word, new, bytes, Completion::Blocking)?;
                }
                self.local.quiet(word.context, None)?;
                let mut answer =
                    [old as u32, (old >> 32) as u32].map(|half| ANSWERED_BIT | u64::from(half));
                let to = Far { pe, place: message.answer_at, segment: Segment::CONTROL };
                let source = Local { at: answer.as_mut_ptr().cast(), on_host: true };
                self.answers.write(memory, to, source, ANSWER_BYTES, Completion::Blocking).map(drop)
            }
        })
    }
}
