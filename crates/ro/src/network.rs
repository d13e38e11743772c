//! All that one PE has under way, and the poll that moves it on. Nothing here waits for a peer.

use oxshmem_core::transport::{Completion, Remote};
use oxshmem_core::{ContextId, Pe, Result, Transport, bail};
use oxshmem_device::Device;

use crate::buffer::{BULKY, Buffer, CAPACITY, Pool};
use crate::channel::{Channel, Task, Transfer};
use crate::memory::Memory;
use crate::packet::{HEADER, Header, Operation, Verb};
use crate::peer::{Contexts, Landing, Peer, Stamp};

/// How many packets can be arriving at once.
const RECEIVES: usize = 6;
/// The buffers that are kept for packets that leave.
const SENDS: usize = 12;
/// A caller that never waits polls after this many bytes of packets, or as much work in other
/// calls.
const POLL_AFTER: usize = 16 << 10;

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
    /// Packets that have been read, and the replies that are owed once the memory has settled.
    read: Vec<(Buffer, Option<(Pe, Buffer)>)>,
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
        (0..RECEIVES).try_for_each(|_| self.channel.receive(self.pool.take()))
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
        (buffer, completion): (*mut u8, Completion),
    ) -> Result<()> {
        let stamp = self.stamp(to, fences);
        let payload = self.peers[to.pe.index()].add(stamp, operation, buffer, &mut self.pool);
        self.since_poll += operation.request_bytes() + operation.reply_bytes();
        if matches!(operation.verb, Verb::Put) {
            // SAFETY: the caller's promise, and the packet has made room.
            let gathers =
                unsafe { self.memory.gather(payload, buffer, operation.bytes, completion)? };
            if gathers > 0 {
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
            peer.advance(self.memory.gathered(), &mut self.channel, &mut self.pool)?;
        }
        if self.since_poll >= POLL_AFTER { self.poll().map(drop) } else { Ok(()) }
    }

    /// Serves peers and moves this PE's own steps on. It says whether anything happened.
    pub fn poll(&mut self) -> Result<bool> {
        self.since_poll = 0;
        self.channel.poll(&mut self.done)?;
        let mut happened = !self.done.is_empty() || !self.read.is_empty();
        // These were left to the GPU while MPI fetched the next.
        self.finish_reading()?;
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
        let gathered = self.memory.gathered();
        for pe in &self.busy {
            happened |=
                self.peers[pe.index()].advance(gathered, &mut self.channel, &mut self.pool)?;
        }
        self.busy.retain(|pe| !self.peers[pe.index()].is_idle());
        Ok(happened)
    }

    fn read_arrivals(&mut self) -> Result<()> {
        self.channel.sync()?;
        // A reply's landings count as done from here on, so they cannot be left unsettled.
        let mut may_defer = true;
        while let Some(index) = (self.arrived.iter())
            .position(|(it, _)| it.sequence == self.peers[it.sender as usize].expected)
        {
            let (header, packet) = self.arrived.swap_remove(index);
            let (pe, peer) = (Pe(header.sender), &mut self.peers[header.sender as usize]);
            peer.expected = peer.expected.wrapping_add(1);
            may_defer &= header.is_reply == 0 && packet.len >= BULKY;
            let reply = (header.is_reply == 0).then(|| (pe, self.pool.take()));
            match self.read.push_mut((packet, reply)) {
                (request, Some((_, reply))) => {
                    reply.len = HEADER;
                    // SAFETY: MPI has filled the packet, and both are kept until they have settled.
                    unsafe { self.memory.apply(request, reply)? };
                }
                (reply, None) => {
                    let Some(request) =
                        peer.unanswered.pop_front().filter(|it| it.reply_bytes == reply.len)
                    else {
                        bail!(Mismatch, "{pe} sent a reply to nothing: run one build on all PEs");
                    };
                    for Landing { dest, index, bytes } in request.landings {
                        // SAFETY: the reply is as long as was asked, and the caller keeps `dest`.
                        unsafe { self.memory.scatter(dest, reply.at(index), bytes)? };
                    }
                }
            }
        }
        if may_defer && self.memory.is_busy() { Ok(()) } else { self.finish_reading() }
    }

    fn finish_reading(&mut self) -> Result<()> {
        if self.read.is_empty() {
            return Ok(());
        }
        self.memory.settle()?;
        if self.read.iter().any(|(_, reply)| reply.is_some()) {
            self.channel.sync()?;
        }
        for (packet, reply) in self.read.drain(..) {
            if let Some((pe, reply)) = reply {
                self.peers[pe.index()].send(reply, true, &mut self.channel)?;
            }
            self.channel.receive(packet)?;
        }
        Ok(())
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
