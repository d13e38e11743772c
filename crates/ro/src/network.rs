//! All that one PE has under way, and the poll that moves it on. Nothing here waits for a peer.

use std::collections::VecDeque;

use oxshmem_core::copy_queue::Ticket;
use oxshmem_core::transport::{Completion, Remote};
use oxshmem_core::{ContextId, Pe, Result, Transport, bail};
use oxshmem_device::{Device, Side};

use crate::buffer::{BULKY, Buffer, CAPACITY, Pool};
use crate::channel::{Channel, Task, Transfer};
use crate::memory::Memory;
use crate::packet::{HEADER, Header, Operation, Verb};
use crate::peer::{Contexts, Landing, Peer, Stamp};

/// How many packets can be arriving at once.
const RECEIVES: usize = 12;
/// The buffers that are kept for packets that leave.
const SENDS: usize = 20;
/// A caller that never waits polls after this many bytes of packets, or as much work in other
/// calls.
const POLL_AFTER: usize = 16 << 10;

/// A packet that has been read, and whose work the GPU may still be doing.
struct Read {
    header: Header,
    packet: Buffer,
    /// What a request has fetched.
    reply: Option<Buffer>,
    /// Names its work, once all of that is in the copy queue.
    ticket: Option<Ticket>,
}

pub struct Network<L> {
    pub channel: Channel,
    pub memory: Memory<L>,
    pool: Pool,
    peers: Vec<Peer>,
    /// The peers that are not idle.
    busy: Vec<Pe>,
    /// The number of the latest operation.
    pub mark: u64,
    since_poll: usize,
    done: Vec<Task>,
    /// Packets that have come, with those that have overtaken an earlier one.
    arrived: Vec<(Header, Buffer)>,
    read: VecDeque<Read>,
}

impl<L: Transport> Network<L> {
    pub fn new(
        n_pes: usize,
        channel: Channel,
        memory: Memory<L>,
        gpu: Option<&Device>,
    ) -> Result<Self> {
        let (busy, done, arrived, read) = Default::default();
        let pool = Pool::new(RECEIVES + SENDS, gpu)?;
        let peers = (0..n_pes as u32).map(|pe| Peer::new(Pe(pe))).collect();
        let (mark, since_poll) = (0, 0);
        Ok(Self { channel, memory, pool, peers, busy, mark, since_poll, done, arrived, read })
    }

    pub fn listen(&mut self) -> Result<()> {
        (0..RECEIVES).try_for_each(|_| self.channel.carrier.receive(self.pool.take(0)))
    }

    #[inline]
    pub fn has_room_for(&mut self, pe: Pe, operation: &Operation) -> bool {
        self.peers[pe.index()].has_room_for(operation)
            && (operation.bytes < BULKY || self.pool.has_spare())
    }

    #[inline]
    fn stamp(&mut self, to: Remote, fences: u64) -> Stamp {
        if self.peers[to.pe.index()].is_idle() {
            self.busy.push(to.pe);
        }
        self.mark += 1;
        Stamp { number: self.mark, contexts: Contexts::of(to.context), fences: [fences; 2] }
    }

    /// Queues an operation. `buffer` is a put's source, or takes what is fetched.
    ///
    /// # Safety
    /// The operation's range is symmetric, and the buffer lasts until the peer has released it.
    #[inline]
    pub unsafe fn add(
        &mut self,
        to: Remote,
        fences: u64,
        operation: &Operation,
        (buffer, completion): (Side, Completion),
    ) -> Result<()> {
        let stamp = self.stamp(to, fences);
        let payload = self.peers[to.pe.index()].add(stamp, operation, buffer, &mut self.pool);
        self.since_poll += operation.request_bytes() + operation.reply_bytes();
        if matches!(operation.verb, Verb::Put) {
            // SAFETY: the caller's promise, and the packet has made room.
            let gathers =
                unsafe { self.memory.gather(payload, buffer, operation.bytes, completion)? };
            if gathers > self.memory.done() {
                self.peers[to.pe.index()].await_gathers(gathers);
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Channel::transfer`].
    pub unsafe fn add_piece(&mut self, to: Remote, fences: u64, transfer: Transfer) {
        let stamp = self.stamp(to, fences);
        self.since_poll = POLL_AFTER;
        // SAFETY: the caller's promise.
        unsafe { self.peers[to.pe.index()].add_piece(stamp, transfer) }
    }

    /// Sends what has been queued for `pe`, unless it is better sent with what follows.
    #[inline]
    pub fn release(&mut self, pe: Pe) -> Result<()> {
        let peer = &mut self.peers[pe.index()];
        if !peer.is_gathering() {
            peer.advance(self.memory.done(), &mut self.channel, &mut self.pool)?;
        }
        if self.since_poll >= POLL_AFTER { self.poll().map(drop) } else { Ok(()) }
    }

    /// Serves peers and moves this PE's own steps on. It says whether anything happened.
    pub fn poll(&mut self) -> Result<bool> {
        self.since_poll = 0;
        self.channel.carrier.poll(&mut self.done)?;
        let mut happened = !self.done.is_empty();
        while let Some(task) = self.done.pop() {
            match task {
                Task::Send(buffer) => self.pool.give(buffer),
                Task::Transfer(pe, number) => self.peers[pe.index()].piece_has_moved(number),
                Task::Receive(mut buffer) => {
                    // SAFETY: every packet begins with one.
                    let header: Header = unsafe { buffer.read(0) };
                    buffer.len = header.bytes as usize;
                    if header.sender as usize >= self.peers.len() || buffer.len > CAPACITY {
                        bail!(Mismatch, "a packet is not valid here: run one build on all PEs");
                    }
                    self.arrived.push((header, buffer));
                }
            }
        }
        if happened && !self.arrived.is_empty() {
            self.read_arrivals()?;
        }
        happened |= self.memory.poll()?;
        happened |= self.finish_reading()?;
        let gathered = self.memory.done();
        for pe in &self.busy {
            happened |=
                self.peers[pe.index()].advance(gathered, &mut self.channel, &mut self.pool)?;
        }
        self.busy.retain(|pe| !self.peers[pe.index()].is_idle());
        Ok(happened)
    }

    fn read_arrivals(&mut self) -> Result<()> {
        self.channel.sync()?;
        while let Some(index) = (self.arrived.iter())
            .position(|(it, _)| it.sequence == self.peers[it.sender as usize].expected)
        {
            let (header, packet) = self.arrived.swap_remove(index);
            let (pe, peer) = (Pe(header.sender), &mut self.peers[header.sender as usize]);
            peer.expected = peer.expected.wrapping_add(1);
            // Both buffers are kept until their work is done, even if some of it fails.
            let Read { packet, reply, .. } =
                self.read.push_back_mut(Read { header, packet, reply: None, ticket: None });
            if header.is_reply == 0 {
                // SAFETY: the carrier has filled the packet.
                unsafe { self.memory.apply(pe, packet, reply, &mut self.pool)? };
            } else {
                let request = peer.unanswered.get(peer.landing);
                let Some(request) = request.filter(|it| it.reply_bytes == packet.len) else {
                    bail!(Mismatch, "{pe} sent a reply to nothing: run one build on all PEs");
                };
                peer.landing += 1;
                for &Landing { dest, index, bytes } in &request.landings {
                    // SAFETY: the reply is as long as was asked, and the caller keeps `dest`.
                    unsafe { self.memory.scatter(dest, packet.at(index), bytes) };
                }
            }
            if packet.len >= BULKY {
                self.flush()?;
            }
        }
        self.flush()
    }

    /// Sets going the work of all packets that have been read.
    fn flush(&mut self) -> Result<()> {
        let ticket = self.memory.flush()?;
        let latest = self.read.iter_mut().rev().take_while(|it| it.ticket.is_none());
        latest.for_each(|it| it.ticket = Some(ticket));
        Ok(())
    }

    /// Answers the requests whose work is done, and ends those whose replies have been copied out.
    /// It says whether there were any.
    fn finish_reading(&mut self) -> Result<bool> {
        let done = self.memory.done();
        let count =
            self.read.iter().take_while(|it| it.ticket.is_some_and(|it| it <= done)).count();
        if count == 0 {
            return Ok(false);
        }
        self.memory.quiet()?;
        if self.read.range(..count).any(|it| it.header.is_reply == 0) {
            self.channel.sync()?;
        }
        for Read { header, packet, reply, .. } in self.read.drain(..count) {
            let peer = &mut self.peers[header.sender as usize];
            if header.is_reply == 0 {
                peer.send(
                    reply.unwrap_or_else(|| self.pool.take(HEADER)),
                    true,
                    &mut self.channel,
                )?;
            } else {
                peer.unanswered.pop_front();
                peer.landing -= 1;
            }
            self.channel.carrier.receive(packet)?;
        }
        Ok(true)
    }

    /// Whether the context's operations to one PE, up to `mark`, are done with their buffers.
    pub fn has_released(&self, to: Remote, mark: u64) -> bool {
        self.peers[to.pe.index()].has_released(Contexts::of(to.context), mark)
    }

    /// Whether the context's operations up to `mark` are complete, to `target` or to all PEs.
    pub fn has_completed(&mut self, context: ContextId, target: Option<Pe>, mark: u64) -> bool {
        let targets = if target.is_some() { target.as_slice() } else { &self.busy };
        let open = |pe: &&Pe| !self.peers[pe.index()].has_completed(Contexts::of(context), mark);
        // Each is asked, so that none's flush waits for another's reply.
        targets.iter().filter(open).count() == 0
    }

    pub fn is_idle(&self) -> bool {
        self.busy.is_empty()
    }
}
