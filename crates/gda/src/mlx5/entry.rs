//! The bytes of a work entry: big-endian fields, in segments of 16 bytes.

use oxshmem_core::shim;
use oxshmem_core::transport::{Atomic, AtomicOp, Width};

use crate::work::{Action, Flags, Order, Work};

/// The unit of a send queue, and the size of a completion.
pub const BLOCK: usize = 64;
/// The most bytes of an inline write, which then fills one block.
pub const INLINE_BYTES: usize = 28;
const SEGMENT: usize = 16;

const WRITE: u8 = 0x08;
pub(super) const READ: u8 = 0x10;
const COMPARE_SWAP: u8 = 0x11;
const FETCH_ADD: u8 = 0x12;
const MASKED_COMPARE_SWAP: u8 = 0x14;
const MASKED_FETCH_ADD: u8 = 0x15;
const SIGNALLED: u8 = 2 << 2;
const STRONG: u8 = 3 << 5;
const FENCED: u8 = 4 << 5;
const INLINE: u32 = 1 << 31;

/// One request as the NIC reads it.
pub struct Entry {
    bytes: [u8; 2 * BLOCK],
    len: usize,
}

impl Entry {
    /// The entry for `work` that begins at block `index` of the queue `number`.
    ///
    /// # Safety
    /// The bytes of an inline write can be read, and are at most [`INLINE_BYTES`].
    pub unsafe fn new(work: &Work, flags: Flags, number: u32, index: u16) -> Self {
        let mut entry = Self { bytes: [0; _], len: SEGMENT };
        entry.push(work.remote.address, 8).push(work.remote.key, 4).pad();
        let (opcode, modifier) = match work.action {
            Action::Inline | Action::Write => (WRITE, 0),
            Action::Read => (READ, 0),
            Action::Atomic(atomic) => entry.operands(atomic),
            Action::Send => unreachable!("an mlx5 does every atomic itself"),
        };
        if work.action == Action::Inline {
            entry.push(u64::from(INLINE) | work.bytes as u64, 4);
            let payload = entry.bytes[entry.len..][..work.bytes].as_mut_ptr();
            // SAFETY: the caller's promise.
            unsafe { shim::copy(payload, work.local.ptr(), work.bytes) };
            entry.len += work.bytes;
        } else {
            entry
                .pad()
                .push(work.bytes as u64, 4)
                .push(work.local.key, 4)
                .push(work.local.address, 8);
        }
        let segments = entry.pad().len / SEGMENT;
        let ([high, low], [_, a, b, c]) = (index.to_be_bytes(), number.to_be_bytes());
        entry.bytes[..8].copy_from_slice(&[modifier, high, low, opcode, a, b, c, segments as u8]);
        let order = match flags.order {
            Order::Plain => 0,
            Order::Fenced => FENCED,
            Order::Strong => STRONG,
        };
        entry.bytes[11] = u8::from(flags.signalled) * SIGNALLED + order;
        entry
    }

    /// Gives the opcode and its modifier, which for a masked atomic tells the word's size.
    fn operands(&mut self, atomic: Atomic) -> (u8, u8) {
        let Atomic { op, width, operand, expected } = atomic;
        let (wide, all) = (width == Width::Eight, u64::MAX);
        // A fetch compares with zero and swaps in zero, so it seldom writes.
        let (swap, compare) = if op == AtomicOp::Fetch { (0, 0) } else { (operand, expected) };
        let (opcode, fields): (u8, &[u64]) = match op {
            AtomicOp::Add if wide => (FETCH_ADD, &[operand, 0]),
            AtomicOp::Fetch | AtomicOp::CompareSwap if wide => (COMPARE_SWAP, &[swap, compare]),
            // The addend, and the bits from which no carry leaves.
            AtomicOp::Add => (MASKED_FETCH_ADD, &[operand, 0]),
            AtomicOp::Xor => (MASKED_FETCH_ADD, &[operand, all]),
            // The new value and the expected one, and then which bits of each count.
            AtomicOp::Fetch | AtomicOp::CompareSwap => {
                (MASKED_COMPARE_SWAP, &[swap, compare, all, all])
            }
            AtomicOp::Swap => (MASKED_COMPARE_SWAP, &[operand, 0, all, 0]),
            AtomicOp::And => (MASKED_COMPARE_SWAP, &[operand, 0, !operand, 0]),
            AtomicOp::Or => (MASKED_COMPARE_SWAP, &[operand, 0, operand, 0]),
        };
        fields.iter().for_each(|&field| _ = self.push(field, width.bytes()));
        (opcode, if opcode < MASKED_COMPARE_SWAP { 0 } else { 8 + u8::from(wide) })
    }

    fn push(&mut self, field: u64, bytes: usize) -> &mut Self {
        self.bytes[self.len..][..bytes].copy_from_slice(&field.to_be_bytes()[8 - bytes..]);
        self.len += bytes;
        self
    }

    fn pad(&mut self) -> &mut Self {
        self.len = self.len.next_multiple_of(SEGMENT);
        self
    }

    /// The one or two blocks that it takes.
    pub fn blocks(&self) -> &[[u8; BLOCK]] {
        &self.bytes.as_chunks().0[..self.len.div_ceil(BLOCK)]
    }

    /// Its first word, with which the doorbell is rung.
    pub(super) fn head(&self) -> u64 {
        u64::from_ne_bytes(self.bytes.as_chunks().0[0])
    }
}

/// How many blocks the entry at `index` takes, from the first word there. If a later entry has
/// taken its place, it is the one block that every entry has.
pub(super) fn blocks_if_at(head: u64, index: u16) -> u16 {
    let [_, high, low, _, _, _, _, segments] = head.to_ne_bytes();
    let is_long = usize::from(segments) * SEGMENT > BLOCK;
    1 + u16::from(is_long && u16::from_be_bytes([high, low]) == index)
}

/// The NIC answers an 8-byte atomic in the host's order of bytes, and a 4-byte one in the network's.
pub fn old_value(reply: u64, width: Width) -> u64 {
    if width == Width::Eight { reply } else { u32::from_be(reply as u32).into() }
}
