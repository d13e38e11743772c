//! The model: which operations are in flight, and which of their pieces may land next.
//!
//! An operation is *held* behind a fence, or has *ready* pieces. The driver lands any ready piece
//! that it likes. The rules of `Transport` are all here:
//!
//! - A put or get is torn into pieces at word boundaries.
//! - A signal becomes ready when its own payload has landed.
//! - A fence holds later puts and atomics of one PE, context and target behind the earlier ones.
//!   Gets and fetched values pass it.
//! - A blocking put copies its source. A non-blocking one reads it as each piece lands.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use oxshmem_core::shim::{self, Ordering};
use oxshmem_core::transport::{Completion, Fetch, Remote};
use oxshmem_core::{ContextId, Pe};

use crate::memory::transfer;
use crate::{Call, Event, Local, Memory, Operation, Part, Serial, Span, Step, Transfer};

const WORD: usize = 8;

/// Is told of every step that a [`Network`] takes.
pub trait Observer {
    /// The step has just been taken.
    fn observe(&mut self, event: Event);
}

impl Observer for () {
    fn observe(&mut self, _: Event) {}
}

/// How much a network holds.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most pieces that an operation is torn into, at least 2. If it has more words, its first
    /// and last are pieces of their own where that leaves a piece for the rest.
    pub pieces: usize,
    /// The operations in flight at which the network is full.
    pub operations: usize,
    /// The bytes copied from blocking puts at which it is full.
    pub bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { pieces: 4, operations: 256, bytes: 8 << 20 }
    }
}

/// Something that may land now.
#[derive(Clone, Debug)]
pub struct Piece {
    /// The PE that issued the operation.
    pub origin: Pe,
    /// Which of that PE's operations it is.
    pub serial: Serial,
    /// Where the operation goes.
    pub remote: Remote,
    /// Which part of it this is.
    pub part: Part,
    fenced: bool,
}

/// What a call still waits for. [`Network::finish`] says when it has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Awaited {
    /// Nothing: the call gives this value.
    Nothing(u64),
    /// Room for the next operation.
    Room,
    /// The landing of the call's own operation.
    Landing { origin: Pe, serial: Serial },
    /// The completion of operations before `end`.
    Quiet { origin: Pe, context: ContextId, target: Option<Pe>, end: Serial },
}

struct InFlight {
    operation: Operation,
    /// The source of a blocking put.
    copy: Vec<u8>,
    is_held: bool,
    /// Ready pieces of the payload.
    pieces: usize,
}

/// The origin, context and target within which a fence orders.
type FenceKey = (Pe, ContextId, Pe);

/// The undelivered puts and atomics of one [`FenceKey`].
#[derive(Default)]
struct FenceQueue {
    /// How many are ahead of the first fence. It is above zero, or the queue is gone.
    ahead: usize,
    /// That fence, and all behind it. `None` is a fence.
    behind: VecDeque<Option<Serial>>,
}

/// The operations in flight. It touches memory only through the shim, and makes no choice.
pub struct Network<O = ()> {
    memory: Memory,
    limits: Limits,
    pub observer: O,
    issued: Vec<Serial>,
    in_flight: BTreeMap<(Pe, Serial), InFlight>,
    copied_bytes: usize,
    queues: BTreeMap<FenceKey, FenceQueue>,
    /// Oldest first.
    ready: Vec<Piece>,
    /// The values of blocking atomics, until their callers take them.
    fetched: BTreeMap<(Pe, Serial), u64>,
}

impl<O: Observer> Network<O> {
    /// A network with nothing in flight.
    pub fn new(memory: Memory, limits: Limits, observer: O) -> Self {
        assert!(limits.pieces >= 2 && limits.operations > 0 && limits.bytes > 0);
        Self {
            issued: vec![Serial(0); memory.n_pes()],
            memory,
            limits,
            observer,
            in_flight: BTreeMap::new(),
            copied_bytes: 0,
            queues: BTreeMap::new(),
            ready: Vec::new(),
            fetched: BTreeMap::new(),
        }
    }

    /// The PEs' memory.
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// The pieces that may land next, oldest first. There is one whenever anything is in flight.
    pub fn ready(&self) -> &[Piece] {
        &self.ready
    }

    /// The operation that a ready piece belongs to.
    pub fn operation(&self, piece: &Piece) -> &Operation {
        &self.in_flight[&(piece.origin, piece.serial)].operation
    }

    /// What a ready piece writes at its target.
    pub fn written(&self, piece: &Piece) -> Option<Span> {
        let Remote { pe, offset, .. } = piece.remote;
        match (self.operation(piece), &piece.part) {
            (Operation::Put { .. }, Part::Bytes(it)) => Some((pe, offset + it.start, it.len())),
            (Operation::Put { signal, .. }, _) => signal.map(|it| (pe, it.at, WORD)),
            (atomic @ Operation::Atomic { .. }, Part::Update) => Some((pe, offset, atomic.bytes())),
            _ => None,
        }
    }

    /// Begins a call of `pe`. It may return once [`finish`](Self::finish) gives a value.
    ///
    /// # Safety
    /// The call keeps the contract of `Transport`.
    pub unsafe fn begin(&mut self, pe: Pe, call: Call) -> Awaited {
        let local = |address| Some(self.memory.locate(pe, address));
        // SAFETY: the caller's promise, in each arm.
        let (step, value) = unsafe {
            match call {
                Call::Issue(operation) => return self.issue(pe, operation),
                Call::Quiet { context, target } => {
                    let end = self.issued[pe.index()];
                    return Awaited::Quiet { origin: pe, context, target, end };
                }
                Call::Fence { context, target } => {
                    self.fence(pe, context, target);
                    (Step::Fence { context, target }, 0)
                }
                Call::Load { at, width } => {
                    // Pairs with the release in `land`.
                    let seen = shim::load(self.memory.address(pe, at), width, Ordering::Acquire);
                    let (source, bytes) = (Some(Local::At(at)), width.bytes());
                    (Step::Local(Transfer { dest: None, source, bytes, value: Some(seen) }), seen)
                }
                Call::Copy { dest, source, bytes } => {
                    let value = transfer(dest, source, bytes);
                    let (dest, source) = (local(dest.cast_const()), local(source));
                    (Step::Local(Transfer { dest, source, bytes, value }), 0)
                }
                Call::Zero { dest, bytes } => {
                    shim::zero(dest, bytes);
                    let dest = local(dest.cast_const());
                    (Step::Local(Transfer { dest, source: None, bytes, value: Some(0) }), 0)
                }
            }
        };
        self.observer.observe(Event { pe, step });
        Awaited::Nothing(value)
    }

    /// Whether landing `piece` brings `awaited` nearer. One does for as long as it has not come.
    pub fn advances(&self, piece: &Piece, awaited: Awaited) -> bool {
        match awaited {
            Awaited::Nothing(_) => false,
            Awaited::Room => self.is_full(),
            Awaited::Landing { origin, serial } if piece.origin == origin => {
                let holds_it = |it: &InFlight| {
                    let at = it.operation.remote();
                    it.is_held && (at.context, at.pe) == (piece.remote.context, piece.remote.pe)
                };
                piece.serial == serial
                    || piece.fenced && self.in_flight.get(&(origin, serial)).is_some_and(holds_it)
            }
            Awaited::Landing { .. } => false,
            Awaited::Quiet { origin, context, target, end } => {
                (piece.origin, piece.remote.context) == (origin, context)
                    && piece.serial < end
                    && target.is_none_or(|target| target == piece.remote.pe)
            }
        }
    }

    /// Ends a call and gives its value, if what it waits for has come.
    pub fn finish(&mut self, awaited: Awaited) -> Option<u64> {
        match awaited {
            Awaited::Nothing(value) => Some(value),
            Awaited::Room => (!self.is_full()).then_some(0),
            Awaited::Landing { origin, serial } => {
                let key = (origin, serial);
                (!self.in_flight.contains_key(&key)).then(|| self.fetched.remove(&key).unwrap_or(0))
            }
            Awaited::Quiet { origin, context, target, .. } => {
                if self.ready.iter().any(|piece| self.advances(piece, awaited)) {
                    return None;
                }
                // Keeps what has landed before the caller's later loads.
                shim::fence(Ordering::SeqCst);
                self.observer.observe(Event { pe: origin, step: Step::Quiet { context, target } });
                Some(0)
            }
        }
    }

    /// Lands the piece at `index` of [`ready`](Self::ready).
    ///
    /// # Safety
    /// The buffers of the calls that began its operation are as valid as `Transport` asks.
    pub unsafe fn land(&mut self, index: usize) {
        let Piece { origin, serial, remote, part, fenced } = self.ready.remove(index);
        let key = (origin, serial);
        let flight = self.in_flight.get_mut(&key).expect("a ready piece is in flight");
        let (operation, there) = (flight.operation, self.memory.address(remote.pe, remote.offset));
        // Whoever sees this piece sees the earlier ones, and the stores of the PE that sent it.
        shim::fence(Ordering::AcqRel);
        // SAFETY: the callers of `begin` and of this vouch for all ranges.
        let (value, next) = unsafe {
            match (part.clone(), operation) {
                (Part::Bytes(range), Operation::Put { source, signal, completion, .. }) => {
                    let copied = completion == Completion::Blocking;
                    let source = if copied { flight.copy.as_ptr() } else { source };
                    let (dest, source) = (there.add(range.start), source.add(range.start));
                    flight.pieces -= 1;
                    let next = signal.filter(|_| flight.pieces == 0).map(|_| Part::Update);
                    (transfer(dest, source, range.len()), next)
                }
                (Part::Bytes(range), Operation::Get { dest, .. }) => {
                    let value =
                        transfer(dest.add(range.start), there.add(range.start), range.len());
                    shim::fence(Ordering::Acquire);
                    flight.pieces -= 1;
                    (value, None)
                }
                (Part::Update, Operation::Put { signal: Some(signal), .. }) => {
                    let word = self.memory.address(remote.pe, signal.at);
                    (Some(shim::update(word, signal.atomic(), Ordering::AcqRel)), None)
                }
                (Part::Update, Operation::Atomic { atomic, fetch, .. }) => {
                    let old = shim::update(there, atomic, Ordering::AcqRel);
                    if fetch == Fetch::Now {
                        self.fetched.insert(key, old);
                    }
                    (Some(old), matches!(fetch, Fetch::Later(_)).then_some(Part::Reply(old)))
                }
                (Part::Reply(old), Operation::Atomic { atomic, fetch: Fetch::Later(dest), .. }) => {
                    (transfer(dest, (&raw const old).cast(), atomic.width.bytes()), None)
                }
                _ => unreachable!("an operation has only its own kinds of piece"),
            }
        };

        let is_delivered = flight.pieces == 0 && next != Some(Part::Update);
        if let Some(part) = next {
            self.ready.push(Piece { origin, serial, remote, fenced: !is_delivered, part });
        } else if is_delivered {
            self.copied_bytes -= flight.copy.len();
            self.in_flight.remove(&key);
        }
        if is_delivered && fenced {
            self.leave_queue((origin, remote.context, remote.pe));
        }
        let step = Step::Land { serial, operation, part, value };
        self.observer.observe(Event { pe: origin, step });
    }

    fn is_full(&self) -> bool {
        self.in_flight.len() >= self.limits.operations || self.copied_bytes >= self.limits.bytes
    }

    /// # Safety
    /// As for `begin`.
    unsafe fn issue(&mut self, origin: Pe, operation: Operation) -> Awaited {
        let mut copy = Vec::new();
        match operation {
            Operation::Put { bytes: 0, signal: None, .. } | Operation::Get { bytes: 0, .. } => {
                return Awaited::Nothing(0);
            }
            Operation::Put {
                source, bytes: bytes @ 1.., completion: Completion::Blocking, ..
            } => {
                copy.reserve_exact(bytes);
                // SAFETY: the caller vouches for the source, and the copy fills the room made.
                unsafe {
                    transfer(copy.as_mut_ptr(), source, bytes);
                    copy.set_len(bytes);
                }
            }
            _ => {}
        }
        let serial = self.issued[origin.index()];
        self.issued[origin.index()].0 += 1;
        self.copied_bytes += copy.len();
        let flight = InFlight { operation, copy, is_held: true, pieces: 0 };
        self.in_flight.insert((origin, serial), flight);
        self.observer.observe(Event { pe: origin, step: Step::Issue { serial, operation } });

        let Remote { context, pe, .. } = operation.remote();
        match operation.is_fenced().then(|| self.queues.entry((origin, context, pe)).or_default()) {
            Some(queue) if !queue.behind.is_empty() => queue.behind.push_back(Some(serial)),
            queue => {
                queue.into_iter().for_each(|queue| queue.ahead += 1);
                self.release(origin, serial);
            }
        }
        if operation.is_awaited() { Awaited::Landing { origin, serial } } else { Awaited::Room }
    }

    fn fence(&mut self, origin: Pe, context: ContextId, target: Option<Pe>) {
        let (first, last) = (target.unwrap_or(Pe(0)), target.unwrap_or(Pe(u32::MAX)));
        for (_, queue) in self.queues.range_mut((origin, context, first)..=(origin, context, last))
        {
            if queue.behind.back() != Some(&None) {
                queue.behind.push_back(None);
            }
        }
    }

    /// Makes a held operation's first pieces ready.
    fn release(&mut self, origin: Pe, serial: Serial) {
        let flight = self.in_flight.get_mut(&(origin, serial)).expect("it is in flight");
        let (remote, fenced) = (flight.operation.remote(), flight.operation.is_fenced());
        let piece = |part| Piece { origin, serial, remote, part, fenced };
        flight.is_held = false;
        match flight.operation {
            Operation::Put { bytes: bytes @ 1.., .. } | Operation::Get { bytes, .. } => {
                let ranges = split(remote.offset.bytes(), bytes, self.limits.pieces);
                flight.pieces = ranges.len();
                self.ready.extend(ranges.map(Part::Bytes).map(piece));
            }
            _ => self.ready.push(piece(Part::Update)),
        }
    }

    /// One operation of the queue has been delivered, which may lift a fence.
    fn leave_queue(&mut self, key: FenceKey) {
        let queue = self.queues.get_mut(&key).expect("a fenced operation is in a queue");
        queue.ahead -= 1;
        if queue.ahead > 0 {
            return;
        }
        let mut behind = std::mem::take(&mut queue.behind);
        behind.pop_front();
        let mut ahead = 0;
        while let Some(Some(serial)) = behind.pop_front_if(|next| next.is_some()) {
            self.release(key.0, serial);
            ahead += 1;
        }
        match ahead {
            0 => self.queues.remove(&key),
            _ => self.queues.insert(key, FenceQueue { ahead, behind }),
        };
    }
}

/// Cuts `bytes` bytes that begin at `start` into at most `limit` ranges, between aligned words.
fn split(start: usize, bytes: usize, limit: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
    let skew = start % WORD;
    let words = (skew + bytes).div_ceil(WORD);
    let pieces = words.min(limit);
    let cut = move |piece: usize| {
        let word = match piece {
            0 => 0,
            _ if piece == pieces => words,
            _ if piece == pieces - 1 => words - 1,
            _ => 1 + (piece - 1) * (words - 2) / (pieces - 2),
        };
        (word * WORD).saturating_sub(skew).min(bytes)
    };
    (0..pieces).map(move |piece| cut(piece)..cut(piece + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_cover_an_operation_and_never_part_an_aligned_word() {
        for (start, bytes) in (0..16).flat_map(|start| (1..100).map(move |bytes| (start, bytes))) {
            for limit in 2..9 {
                let pieces: Vec<_> = split(start, bytes, limit).collect();
                assert_eq!((pieces[0].start, pieces[pieces.len() - 1].end), (0, bytes));
                assert!(pieces.len() <= limit && pieces.iter().all(|piece| !piece.is_empty()));
                for pair in pieces.windows(2) {
                    assert!(pair[0].end == pair[1].start && (start + pair[0].end) % WORD == 0);
                }
            }
        }
    }

    #[test]
    fn the_first_and_last_words_of_a_long_put_travel_alone() {
        assert_eq!(split(0, 800, 4).collect::<Vec<_>>(), [0..8, 8..400, 400..792, 792..800]);
    }
}
