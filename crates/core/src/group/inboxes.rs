//! The host's sends and receives, which match by group and tag, and whose buffers are any host memory.
//!
//! Each PE has an inbox of a few slots for every sender. A message passes through it in pieces, each
//! with a head. Both the head and the data count on the slot's word, and the receiver counts the slots
//! that it has emptied on a word of the sender's. Nothing moves but in [`Inboxes::progress`].
//!
//! A receiver reads an inbox only while it wants something from that sender. What comes first and has
//! no receive yet goes to private memory.

use std::any::Any;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex, OnceLock};

use bytemuck::{Pod, Zeroable};

use crate::layout::Flag;
use crate::mutex::lock;
use crate::transport::{Completion, Fetch, Remote, Signal, SignalOp};
use crate::{
    ContextId, Members, Offset, Pe, Result, Runtime, Span, Transport, bail, error, probe, shim,
};

const SLOTS: usize = 4;
const LONGEST_SLOT: usize = 128 << 10;
/// An inbox begins with a line of the slots' words, and one with the word of emptied slots.
const WORDS_BYTES: usize = 2 * size_of::<Flag>();

/// What a send and its receive agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Envelope {
    /// The group's id.
    pub group: u64,
    /// The program's number.
    pub tag: i64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Head {
    envelope: Envelope,
    /// The size of the whole message.
    bytes: u64,
    unused: u64,
}

/// A send or a receive.
pub struct Request {
    envelope: Envelope,
    buffer: Span,
    /// A receive takes a message from any of these. A send has just one.
    peers: Members,
    outcome: OnceLock<Result<Pe>>,
    _owner: Box<dyn Any + Send + Sync>,
}

// SAFETY: the buffer is used only under the lock of the inboxes.
unsafe impl Send for Request {}
// SAFETY: as for `Send`.
unsafe impl Sync for Request {}

impl Request {
    /// # Safety
    /// `buffer` is host memory that is valid for as long as `owner` lives.
    pub unsafe fn new(
        envelope: Envelope,
        buffer: Span,
        peers: Members,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Arc<Self> {
        Arc::new(Self { envelope, buffer, peers, outcome: OnceLock::new(), _owner: owner })
    }

    /// The other end, once the buffer is the program's again.
    pub fn outcome(&self) -> Option<Result<Pe>> {
        self.outcome.get().cloned()
    }

    fn end(&self, outcome: Result<Pe>) {
        _ = self.outcome.set(outcome);
    }

    fn takes(&self, envelope: Envelope, from: Pe) -> bool {
        self.envelope == envelope && self.peers.rank_of(from).is_some()
    }

    /// Fails the receive, unless it has the size that `from` has sent.
    fn fits(&self, bytes: usize, from: Pe) -> bool {
        let (room, cure) = (self.buffer.1, "give both ends the same size");
        if bytes != room {
            self.end(Err(error!(
                Mismatch,
                "{from} sent {bytes} bytes where this PE expects {room}: {cure}"
            )));
        }
        bytes == room
    }
}

/// Where the message that is arriving goes.
enum Sink {
    Into(Arc<Request>),
    Kept(Vec<u8>),
    Nowhere,
}

#[derive(Default)]
struct Peer {
    sends: VecDeque<Arc<Request>>,
    /// How much of the first has gone, and how many slots have ever been filled.
    sent: usize,
    filled: u64,
    /// The message that is arriving and how much has come, and how many slots have ever been emptied.
    arriving: Option<(Sink, usize)>,
    emptied: u64,
}

impl Peer {
    /// Whether a message is arriving that a receive has met.
    fn is_receiving(&self) -> bool {
        matches!(self.arriving, Some((Sink::Into(_) | Sink::Nowhere, _)))
    }
}

#[derive(Default)]
struct State {
    peers: BTreeMap<Pe, Peer>,
    /// The receives that no message has met, in their order.
    receives: Vec<Arc<Request>>,
    /// The whole messages that no receive has met, in their order.
    early: HashMap<Envelope, VecDeque<(Pe, Vec<u8>)>>,
}

/// This PE's end of the host's messages.
pub struct Inboxes {
    start: Offset,
    slot_bytes: usize,
    /// It orders the program's threads alone, so it stays outside the shim.
    state: Mutex<State>,
}

impl Inboxes {
    /// All PEs give the same `bytes` at `start`, which are host memory that is zero.
    pub fn new(start: Offset, bytes: usize, n_pes: usize) -> Self {
        let slot = (bytes / n_pes).saturating_sub(WORDS_BYTES) / SLOTS;
        let slot_bytes = slot.min(LONGEST_SLOT) / size_of::<Head>() * size_of::<Head>();
        Self { start, slot_bytes, state: Mutex::default() }
    }

    /// Queues a send behind the earlier ones to its PE, or else a receive.
    pub fn post(&self, request: &Arc<Request>, sends: bool) -> Result<()> {
        if self.slot_bytes <= size_of::<Head>() {
            bail!(
                OutOfMemory,
                "messages in a job of this size need more staging: raise OXSHMEM_STAGING_SIZE"
            );
        }
        let State { peers, receives, early } = &mut *lock(&self.state);
        if sends {
            let to = Pe(request.peers.start() as u32);
            peers.entry(to).or_default().sends.push_back(request.clone());
            return Ok(());
        }
        let waiting = early.entry(request.envelope).or_default();
        let found = waiting.iter().position(|it| request.takes(request.envelope, it.0));
        match found.and_then(|index| waiting.remove(index)) {
            Some((from, data)) => deliver(request, from, &data),
            None => receives.push(request.clone()),
        }
        if waiting.is_empty() {
            early.remove(&request.envelope);
        }
        Ok(())
    }

    /// Gives up a group's messages, and drops those that no receive has met.
    pub fn forget_group(&self, group: u64) {
        self.cancel(|request| request.envelope.group == group);
        lock(&self.state).early.retain(|envelope, _| envelope.group != group);
    }

    /// Gives up the receives that `is_meant` picks, and such sends as have not begun. One that is under
    /// way goes on, and keeps its buffer.
    pub fn cancel(&self, is_meant: impl Fn(&Arc<Request>) -> bool) {
        let State { peers, receives, .. } = &mut *lock(&self.state);
        let stays = |request: &Arc<Request>| {
            let goes = is_meant(request);
            goes.then(|| request.end(Err(error!(BadArgument, "the message was given up"))))
                .is_none()
        };
        receives.retain(stays);
        for Peer { sends, sent, .. } in peers.values_mut() {
            let mut has_begun = *sent > 0;
            sends.retain(|request| std::mem::take(&mut has_begun) || stays(request));
        }
    }

    /// Moves what needs no waiting. It gives `None` if nothing is left to do, and else whether anything
    /// has moved.
    pub fn progress<T: Transport>(&self, runtime: &Runtime<T>) -> Result<Option<bool>> {
        let (state, mut has_moved) = (&mut *lock(&self.state), false);
        let is_busy = |peer: &Peer| !peer.sends.is_empty() || peer.is_receiving();
        let busy = state.peers.iter().filter(|it| is_busy(it.1)).map(|it| Ok(*it.0));
        let awaited =
            state.receives.iter().flat_map(|it| it.peers.ranks().map(|rank| it.peers.pe(rank)));
        let mut pes = busy.chain(awaited).collect::<Result<Vec<_>>>()?;
        pes.sort_unstable();
        pes.dedup();
        for &pe in &pes {
            // Each loop is bounded, so that one long message holds up no other, nor the lock.
            for _ in 0..SLOTS {
                let moves =
                    self.send_piece(runtime, pe, state)? | self.take_piece(runtime, pe, state)?;
                has_moved |= moves;
                if !moves {
                    break;
                }
            }
        }
        let is_idle = state.receives.is_empty() && !state.peers.values().any(is_busy);
        Ok((!is_idle).then_some(has_moved))
    }

    /// Where a PE has the inbox of `sender`.
    fn inbox(&self, sender: Pe) -> Offset {
        self.start + sender.index() * (WORDS_BYTES + SLOTS * self.slot_bytes)
    }

    /// The word and the slot of an inbox's piece `number`.
    fn slot(&self, sender: Pe, number: u64) -> (Offset, Offset) {
        let (inbox, index) = (self.inbox(sender), number as usize % SLOTS);
        (inbox + index * size_of::<u64>(), inbox + WORDS_BYTES + index * self.slot_bytes)
    }

    fn send_piece<T: Transport>(
        &self,
        runtime: &Runtime<T>,
        pe: Pe,
        state: &mut State,
    ) -> Result<bool> {
        let Peer { sends, sent, filled, .. } = state.peers.entry(pe).or_default();
        let Some(request) = sends.front() else { return Ok(false) };
        let emptied = || runtime.load_at::<u64>(self.inbox(pe) + size_of::<Flag>());
        if *filled >= SLOTS as u64 && emptied()? + SLOTS as u64 <= *filled {
            return Ok(false);
        }
        let ((word, slot), (source, bytes)) = (self.slot(runtime.my_pe(), *filled), request.buffer);
        let head = Head { envelope: request.envelope, bytes: bytes as u64, unused: 0 };
        let len = (bytes - *sent).min(self.slot_bytes - size_of::<Head>());
        let put = |offset, from: *const u8, len, value| {
            let signal = Signal { at: word, op: SignalOp::Add, value };
            let to = Remote { context: ContextId::COLLECTIVE, pe, offset };
            // SAFETY: the slot has the room, and the request's maker vouches for its buffer.
            unsafe { runtime.transport.put_signal(to, from, len, signal, Completion::Blocking) }
        };
        put(slot, (&raw const head).cast(), size_of::<Head>(), if len > 0 { 1 } else { 2 })?;
        if len > 0 {
            put(slot + size_of::<Head>(), source.wrapping_add(*sent), len, 1)?;
        }
        (*sent, *filled) = (*sent + len, *filled + 1);
        if *sent == bytes {
            request.end(Ok(pe));
            sends.pop_front();
            *sent = 0;
        }
        Ok(true)
    }

    fn take_piece<T: Transport>(
        &self,
        runtime: &Runtime<T>,
        pe: Pe,
        state: &mut State,
    ) -> Result<bool> {
        let State { peers, receives, early } = state;
        let peer = peers.entry(pe).or_default();
        let is_wanted =
            peer.is_receiving() || receives.iter().any(|it| it.peers.rank_of(pe).is_some());
        let Peer { arriving, emptied, .. } = peer;
        let (word, slot) = self.slot(pe, *emptied);
        if !is_wanted || runtime.load_at::<u64>(word)? < 2 * (*emptied / SLOTS as u64 + 1) {
            return Ok(false);
        }
        // SAFETY: the slot holds that much, and each caller gives as much room.
        let copy_out = |to: *mut u8, from, len| unsafe { copy(to, runtime.address(from), len) };
        let mut head = Head::zeroed();
        copy_out((&raw mut head).cast(), slot, size_of::<Head>());
        let mut meet = || {
            let index = receives.iter().position(|it| it.takes(head.envelope, pe))?;
            Some(receives.remove(index))
        };
        let bytes = head.bytes as usize;
        let (sink, have) = arriving.get_or_insert_with(|| match meet() {
            Some(request) if request.fits(bytes, pe) => (Sink::Into(request), 0),
            Some(_) => (Sink::Nowhere, 0),
            None => (Sink::Kept(vec![0; bytes]), 0),
        });
        let (data, len) =
            (slot + size_of::<Head>(), (bytes - *have).min(self.slot_bytes - size_of::<Head>()));
        match sink {
            Sink::Into(request) => copy_out(request.buffer.0.wrapping_add(*have), data, len),
            Sink::Kept(kept) => copy_out(kept[*have..].as_mut_ptr(), data, len),
            Sink::Nowhere => {}
        }
        (*have, *emptied) = (*have + len, *emptied + 1);
        let at = self.inbox(runtime.my_pe()) + size_of::<Flag>();
        let add = Signal { at, op: SignalOp::Add, value: 1 }.atomic();
        // SAFETY: it is an aligned word of the sender's inboxes.
        unsafe {
            runtime.transport.atomic(
                Remote { context: ContextId::COLLECTIVE, pe, offset: at },
                add,
                Fetch::No,
            )?
        };

        match arriving.take_if(|it| it.1 == bytes).map(|it| it.0) {
            Some(Sink::Into(request)) => request.end(Ok(pe)),
            // A receive may have come while it arrived.
            Some(Sink::Kept(data)) => match meet() {
                Some(request) => deliver(&request, pe, &data),
                None => early.entry(head.envelope).or_default().push_back((pe, data)),
            },
            _ => {}
        }
        Ok(true)
    }
}

fn deliver(request: &Request, from: Pe, data: &[u8]) {
    if request.fits(data.len(), from) {
        // SAFETY: the buffer has that size, and the request's maker vouches for it.
        unsafe { copy(request.buffer.0, data.as_ptr(), data.len()) };
        request.end(Ok(from));
    }
}

/// # Safety
/// Both are host memory of that size, unless it is zero.
unsafe fn copy(dest: *mut u8, source: *const u8, bytes: usize) {
    if bytes > 0 {
        probe::copies(dest, Some(source), bytes);
        // SAFETY: the caller's promise.
        unsafe { shim::copy(dest, source, bytes) };
    }
}
