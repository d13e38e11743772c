//! The request for an atomic that goes to a peer's service thread, and its answer.

use bytemuck::{Pod, Zeroable};
use oxshmem_core::layout::ANSWERED_BIT;
use oxshmem_core::shim::{self, Ordering};
use oxshmem_core::transport::{Atomic, AtomicOp, Width};
use oxshmem_core::{Offset, Segment, SegmentSizes};

use crate::work::Place;

/// An answer is two words, each with half of the old value and a bit that says it has come.
pub const ANSWER_BYTES: usize = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Message {
    pub answer_at: Place,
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

    pub fn decode(&self, sizes: SegmentSizes) -> Option<(Offset, Atomic)> {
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
