//! What one PE has under way to another, and when each step of it may go.
//!
//! A *step* is a request, or one piece of a one-sided transfer. Steps go to the carrier in order.
//!
//! | Step | Is moving until | Is complete once |
//! |---|---|---|
//! | Request | its reply comes | what the reply brings has been copied out |
//! | One-sided get | MPI has filled the buffer | then |
//! | One-sided put | MPI has read the buffer | a flush has followed that |
//!
//! Requests are applied in order, so a fence between two costs nothing. A fence beside a one-sided
//! put holds the later step back here until the earlier is complete, and no caller waits for that.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use oxshmem_core::copy_queue::Ticket;
use oxshmem_core::{ContextId, Pe, Result};
use oxshmem_device::Side;

use crate::buffer::{Buffer, CAPACITY, Pool};
use crate::channel::{Channel, Transfer};
use crate::packet::{HEADER, Header, Operation};

/// Up to this many unanswered requests, an operation leaves at once. Beyond, operations gather in
/// one packet until the next poll.
const EAGER_REQUESTS: usize = 3;
/// The most unanswered requests. It bounds what a peer that has stopped must buffer.
const MAX_REQUESTS: usize = 10;
/// The most requests that wait to be sent before their caller must wait too.
const MAX_QUEUED: usize = 4;
/// The most one-sided pieces that move at once.
const MAX_MOVING: usize = 16;
/// MPI need not deliver a put until it is flushed, so one that no quiet asks for is after this time.
const FLUSH_AFTER: Duration = Duration::from_millis(1);

/// A set of contexts. It may seem to hold more than it was given, which only adds order.
#[derive(Clone, Copy, Default)]
pub struct Contexts(u64);

impl Contexts {
    #[inline]
    pub fn of(context: ContextId) -> Self {
        Self(1 << (context.0 % u64::BITS))
    }

    #[inline]
    fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// Where a step stands among all that this PE has issued.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    /// That of its first operation. They count up.
    pub number: u64,
    pub contexts: Contexts,
    /// How many fences came before its first operation, and before its last.
    pub fences: [u64; 2],
}

impl Stamp {
    fn must_follow(&self, earlier: &Self) -> bool {
        self.contexts.overlaps(earlier.contexts) && earlier.fences[0] < self.fences[1]
    }

    fn is_among(&self, contexts: Contexts, mark: u64) -> bool {
        self.number <= mark && self.contexts.overlaps(contexts)
    }
}

/// Where a part of a reply goes.
pub struct Landing {
    pub dest: Side,
    pub index: usize,
    pub bytes: usize,
}

pub struct Request {
    stamp: Stamp,
    /// The copies from the GPU after which its payloads are whole.
    gathers: Ticket,
    pub reply_bytes: usize,
    pub landings: Vec<Landing>,
}

enum Queued {
    Request(Request, Buffer),
    Piece(Stamp, Transfer),
}

#[derive(Default)]
pub struct Peer {
    rank: u32,
    queue: VecDeque<Queued>,
    queued_requests: usize,
    pub unanswered: VecDeque<Request>,
    /// How many of those have had their replies, which are still being copied out.
    pub landing: usize,
    moving: Vec<(Stamp, Transfer)>,
    unflushed: Vec<Stamp>,
    unflushed_since: Option<Instant>,
    /// No further piece starts while it is set, so that the flush finds none to wait for.
    wants_flush: bool,
    /// Whether pieces have started or ended since the peer last had a packet.
    needs_wake_up: bool,
    /// How many fences came before the latest operation of a request.
    fences: u64,
    sent: u32,
    /// The sequence number of its packet that is to be read next.
    pub expected: u32,
}

impl Peer {
    pub fn new(pe: Pe) -> Self {
        Self { rank: pe.0, ..Self::default() }
    }

    /// The request that `operation` can join.
    #[inline]
    fn open(&mut self, operation: &Operation) -> Option<(&mut Request, &mut Buffer)> {
        let Some(Queued::Request(request, buffer)) = self.queue.back_mut() else { return None };
        let fits = buffer.len + operation.request_bytes() <= CAPACITY
            && request.reply_bytes + operation.reply_bytes() <= CAPACITY;
        fits.then_some((request, buffer))
    }

    #[inline]
    pub fn has_room_for(&mut self, operation: &Operation) -> bool {
        self.queued_requests < MAX_QUEUED || self.open(operation).is_some()
    }

    /// Queues an operation whose fetched bytes go to `dest`, and gives the place for its payload.
    /// If that is filled later, [`await_gathers`](Self::await_gathers) follows.
    #[inline]
    pub fn add(
        &mut self,
        stamp: Stamp,
        operation: &Operation,
        dest: Side,
        pool: &mut Pool,
    ) -> Side {
        if self.open(operation).is_none() {
            let (request, buffer) = empty_request(stamp, pool);
            self.queue.push_back(Queued::Request(request, buffer));
            self.queued_requests += 1;
        }
        let is_fenced = std::mem::replace(&mut self.fences, stamp.fences[1]) != stamp.fences[1];
        let (request, buffer) = self.open(operation).expect("any operation fits an empty packet");
        request.stamp.contexts.0 |= stamp.contexts.0;
        request.stamp.fences[1] = stamp.fences[1];
        if operation.reply_bytes() > 0 {
            let index = request.reply_bytes + operation.skew();
            request.landings.push(Landing { dest, index, bytes: operation.bytes });
            request.reply_bytes += operation.reply_bytes();
        }
        let payload = operation.write(buffer, is_fenced);
        buffer.side(payload)
    }

    /// Holds the latest request back until these copies from the GPU are done.
    pub fn await_gathers(&mut self, gathers: Ticket) {
        if let Some(Queued::Request(request, _)) = self.queue.back_mut() {
            request.gathers = gathers;
        }
    }

    /// # Safety
    /// As for [`Channel::transfer`].
    pub unsafe fn add_piece(&mut self, stamp: Stamp, transfer: Transfer) {
        self.queue.push_back(Queued::Piece(stamp, transfer));
    }

    /// Whether a caller that has just added an operation should leave it for the next poll.
    #[inline]
    pub fn is_gathering(&self) -> bool {
        self.unanswered.len() >= EAGER_REQUESTS
            && self.queue.len() == 1
            && self.queued_requests == 1
    }

    /// Hands the carrier every step that may go, and says whether there was any.
    pub fn advance(
        &mut self,
        gathered: Ticket,
        channel: &mut Channel,
        pool: &mut Pool,
    ) -> Result<bool> {
        let mut advanced = false;
        loop {
            let may_go = self.front_may_go(gathered);
            self.wants_flush |= self.unflushed_since.is_some_and(|it| it.elapsed() > FLUSH_AFTER);
            if self.wants_flush && self.moving.is_empty() {
                channel.window().flush(Pe(self.rank))?;
                self.unflushed.clear();
                (self.unflushed_since, self.wants_flush, advanced) = (None, false, true);
                continue;
            }
            match self.queue.pop_front_if(|_| may_go) {
                Some(Queued::Request(request, buffer)) => {
                    self.queued_requests -= 1;
                    channel.sync()?;
                    self.unanswered.push_back(request);
                    self.send(buffer, false, channel)?;
                }
                Some(Queued::Piece(stamp, transfer)) => {
                    self.moving.push((stamp, transfer));
                    self.needs_wake_up = true;
                    // SAFETY: as was promised to `add_piece`.
                    unsafe { channel.transfer(Pe(self.rank), stamp.number, transfer)? };
                }
                None => break,
            }
            advanced = true;
        }
        // Most MPIs move a piece only while its target polls. A packet keeps its proxy from sleeping.
        if self.needs_wake_up && self.unanswered.is_empty() && !self.moving.is_empty() {
            let (request, buffer) = empty_request(Stamp::default(), pool);
            self.unanswered.push_back(request);
            self.send(buffer, false, channel)?;
        }
        Ok(advanced)
    }

    fn front_may_go(&mut self, gathered: Ticket) -> bool {
        let (stamp, has_room) = match self.queue.front() {
            None => return false,
            Some(Queued::Request(request, _)) => {
                (request.stamp, self.unanswered.len() < MAX_REQUESTS && request.gathers <= gathered)
            }
            Some(&Queued::Piece(stamp, Transfer { is_put, .. })) => {
                let has_room = self.moving.len() < MAX_MOVING && !self.wants_flush;
                if !is_put {
                    return has_room;
                }
                (stamp, has_room && !self.unanswered.iter().any(|it| stamp.must_follow(&it.stamp)))
            }
        };
        let awaits_flush = self.unflushed.iter().any(|put| stamp.must_follow(put));
        self.wants_flush |= awaits_flush;
        has_room
            && !awaits_flush
            && !self.moving.iter().any(|(earlier, it)| it.is_put && stamp.must_follow(earlier))
    }

    pub fn send(
        &mut self,
        mut buffer: Buffer,
        is_reply: bool,
        channel: &mut Channel,
    ) -> Result<()> {
        let (bytes, is_reply) = (buffer.len as u32, is_reply.into());
        buffer.write(0, Header { sender: channel.me.0, sequence: self.sent, bytes, is_reply });
        (self.sent, self.needs_wake_up) = (self.sent.wrapping_add(1), false);
        channel.send(Pe(self.rank), buffer)
    }

    pub fn piece_has_moved(&mut self, number: u64) {
        let index = self.moving.iter().position(|(stamp, _)| stamp.number == number);
        let (stamp, piece) = self.moving.swap_remove(index.expect("a piece finishes once"));
        self.needs_wake_up = true;
        if piece.is_put {
            self.unflushed.push(stamp);
            self.unflushed_since.get_or_insert_with(Instant::now);
        }
    }

    /// Whether the steps of `contexts` up to `mark` are done with their callers' buffers.
    pub fn has_released(&self, contexts: Contexts, mark: u64) -> bool {
        !self.has_open(contexts, mark, |request| !request.landings.is_empty())
    }

    /// Whether the steps of `contexts` up to `mark` are complete. It asks for the flush that they need.
    pub fn has_completed(&mut self, contexts: Contexts, mark: u64) -> bool {
        if self.has_open(contexts, mark, |_| true) {
            return false;
        }
        let awaits_flush = self.unflushed.iter().any(|it| it.is_among(contexts, mark));
        self.wants_flush |= awaits_flush;
        !awaits_flush
    }

    fn has_open(&self, contexts: Contexts, mark: u64, counts: impl Fn(&Request) -> bool) -> bool {
        let is_open = |request: &Request| request.stamp.is_among(contexts, mark) && counts(request);
        self.unanswered.iter().any(is_open)
            || self.moving.iter().any(|(stamp, _)| stamp.is_among(contexts, mark))
            || self.queue.iter().any(|step| match step {
                Queued::Request(request, _) => is_open(request),
                Queued::Piece(stamp, _) => stamp.is_among(contexts, mark),
            })
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
            && self.unanswered.is_empty()
            && self.moving.is_empty()
            && self.unflushed.is_empty()
    }
}

fn empty_request(stamp: Stamp, pool: &mut Pool) -> (Request, Buffer) {
    let (gathers, landings) = Default::default();
    (Request { stamp, gathers, reply_bytes: HEADER, landings }, pool.take(HEADER))
}
