//! The staging buffer: registered memory for operations whose own buffers the NIC cannot reach.

use std::collections::VecDeque;

use oxshmem_core::Pe;
use oxshmem_core::transport::Width;

use crate::nic::Pinned;
use crate::provider::Span;
use crate::work::Place;

/// The size of a QP set's staging buffer.
pub const BYTES: usize = 512 << 10;
/// The largest slot. Several are in flight, so that copies overlap the transfer.
pub const PIECE: usize = 64 << 10;
/// Slots begin at cache lines, and the first line is the sink.
const LINE: usize = 64;

/// What is left to do once a slot's request is complete.
#[derive(Clone, Copy)]
pub enum Then {
    Nothing,
    /// The slot holds the bytes for the buffer.
    Deliver(Span),
    /// It holds the NIC's reply to an atomic.
    Reply(Span, Width),
    /// It will hold a service thread's answer, which may be wanted.
    Answer(Option<Span>),
}

/// The part of the staging buffer that one request is using.
#[derive(Clone, Copy)]
pub struct Slot {
    pub place: Place,
    pub pe: Pe,
    pub sequence: u64,
    pub then: Then,
}

/// A ring, whose slots are reserved and retired in order.
pub struct Staging {
    memory: Pinned,
    /// Counts of bytes, which take in those skipped at the ring's end.
    reserved: usize,
    retired: usize,
    /// Each with the count at its end.
    slots: VecDeque<(Slot, usize)>,
}

impl Staging {
    /// `memory` has [`BYTES`] bytes, and peers may write it.
    pub fn new(memory: Pinned) -> Self {
        Self { memory, reserved: 0, retired: 0, slots: VecDeque::new() }
    }

    pub fn sink(&self) -> Place {
        self.memory.region.local
    }

    /// The same place as peers name it.
    pub fn for_peers(&self, place: Place) -> Place {
        Place { key: self.memory.region.remote.key, ..place }
    }

    /// Sets aside room for the next slot, if there is any.
    pub fn reserve(&mut self, bytes: usize) -> Option<Place> {
        const RING: usize = BYTES - LINE;
        let bytes = bytes.next_multiple_of(LINE);
        if self.slots.is_empty() {
            // The front of the ring stays in the caches.
            (self.reserved, self.retired) = (0, 0);
        }
        let fits = self.reserved % RING + bytes <= RING;
        let start = if fits { self.reserved } else { self.reserved.next_multiple_of(RING) };
        (start + bytes - self.retired <= RING).then(|| {
            self.reserved = start + bytes;
            self.memory.region.local + LINE + start % RING
        })
    }

    /// Records the use of the room that was last set aside.
    pub fn push(&mut self, slot: Slot) {
        self.slots.push_back((slot, self.reserved));
    }

    pub fn pop(&mut self) -> Slot {
        let (slot, end) = self.slots.pop_front().expect("a slot is in use");
        self.retired = end;
        slot
    }

    /// How many slots there are up to the last that is for `target`, or for any PE.
    pub fn pending_for(&self, target: Option<Pe>) -> usize {
        let matches = |(slot, _): &(Slot, usize)| target.is_none_or(|pe| pe == slot.pe);
        self.slots.iter().rposition(matches).map_or(0, |last| last + 1)
    }
}
