//! Registered room that is lent to operations whose own buffers the NIC cannot reach.

use std::collections::VecDeque;

use oxshmem_core::Pe;
use oxshmem_core::transport::Width;

use crate::memory::{Local, Pinned};
use crate::work::Place;

/// The size of a lane's staging.
pub const BYTES: usize = 512 << 10;
/// The largest loan. Several are in flight, so that copies overlap the transfer.
pub const PIECE: usize = 64 << 10;
/// Loans begin at cache lines, and the first line is the sink.
const LINE: usize = 64;

/// What is left to do once a loan's request is complete.
#[derive(Clone, Copy)]
pub enum Then {
    Nothing,
    /// The loan holds this many bytes for the buffer.
    Deliver(Local, usize),
    /// It holds the NIC's reply to an atomic.
    Reply(Local, Width),
    /// It will hold an agent's answer, which may be wanted.
    Answer(Option<Local>, Width),
}

/// Room that one request is using.
#[derive(Clone, Copy)]
pub struct Loan {
    pub place: Place,
    pub pe: Pe,
    pub sequence: u64,
    pub then: Then,
}

/// A ring, from which loans are made and repaid in order.
pub struct Staging {
    memory: Pinned,
    /// Counts of bytes, which take in those skipped at the ring's end.
    lent: usize,
    repaid: usize,
    /// Each with the count at its end.
    loans: VecDeque<(Loan, usize)>,
}

// SAFETY: a loan's buffer is one that its caller has given up until a quiet, from any thread.
unsafe impl Send for Staging {}

impl Staging {
    /// `memory` has [`BYTES`] bytes, and peers may write it.
    pub fn new(memory: Pinned) -> Self {
        Self { memory, lent: 0, repaid: 0, loans: VecDeque::new() }
    }

    pub fn sink(&self) -> Place {
        self.memory.local()
    }

    /// The same place as peers name it.
    pub fn for_peers(&self, place: Place) -> Place {
        Place { key: self.memory.remote().key, ..place }
    }

    /// Sets aside room for the next loan, if there is any.
    pub fn reserve(&mut self, bytes: usize) -> Option<Place> {
        const RING: usize = BYTES - LINE;
        let bytes = bytes.next_multiple_of(LINE);
        if self.loans.is_empty() {
            // The front of the ring stays in the caches.
            (self.lent, self.repaid) = (0, 0);
        }
        let fits = self.lent % RING + bytes <= RING;
        let start = if fits { self.lent } else { self.lent.next_multiple_of(RING) };
        (start + bytes - self.repaid <= RING).then(|| {
            self.lent = start + bytes;
            self.memory.local() + LINE + start % RING
        })
    }

    /// Records the use of the room that was last set aside.
    pub fn lend(&mut self, loan: Loan) {
        self.loans.push_back((loan, self.lent));
    }

    pub fn oldest(&self) -> Option<Loan> {
        self.loans.front().map(|&(loan, _)| loan)
    }

    pub fn repay_oldest(&mut self) {
        self.repaid = self.loans.pop_front().map_or(self.repaid, |(_, end)| end);
    }

    /// How many loans there are up to the last that is for `target`, or for any PE.
    pub fn owed_for(&self, target: Option<Pe>) -> usize {
        let is_meant = |(loan, _): &(Loan, usize)| target.is_none_or(|pe| pe == loan.pe);
        self.loans.iter().rposition(is_meant).map_or(0, |last| last + 1)
    }
}
