//! The route through host memory, for PEs of one machine whose GPUs cannot map each other or lack
//! atomics on each other.

use std::any::Any;
use std::collections::VecDeque;

use oxshmem_backend::{Capabilities, LaunchNeeds, LocalTransport, Setup, SharedBlocks};
use oxshmem_core::{Pe, Pipe, Result, Settings, bail};

use crate::buffer::{Buffer, CAPACITY};
use crate::channel::{Carrier, Task, Window};
use crate::packet::{HEADER, Header};
use crate::route::Route;

/// What a PE's incoming pipes hold together, unless that leaves one less than `LEAST`.
const ALL_PIPES: usize = 8 << 20;
const LEAST: usize = 64 << 10;
const MOST: usize = 1 << 20;

/// The route that the `ipc` backend takes where mappings alone will not do.
pub struct Relay;

impl Route for Relay {
    const CAPABILITIES: Capabilities =
        Capabilities { spans_nodes: false, maps_every_pe: false, is_simulated: false };

    const IS_MPI: bool = false;

    fn readiness(_: &Settings) -> Result<Option<String>> {
        Ok(None)
    }

    fn launch_needs(_: usize, _: &Settings) -> LaunchNeeds {
        LaunchNeeds::default()
    }

    fn should_map(setup: &Setup, pe: Pe) -> bool {
        setup.is_on_node(pe)
    }

    /// All PEs are of one host. Each has a block with a pipe from every other.
    fn open<L: LocalTransport>(setup: &Setup, _: &L) -> Result<Box<dyn Carrier>> {
        let (me, n_pes) = setup.place();
        let capacity = (ALL_PIPES / n_pes.next_power_of_two()).clamp(LEAST, MOST);
        let size = Pipe::size_for(capacity);
        let SharedBlocks { bases, owner } = L::share(setup, n_pes * size)?;
        // SAFETY: each pipe has a part of its own, of which its two PEs each make one end.
        let end =
            |from: usize, to: usize| unsafe { Pipe::new(bases[to].add(from * size), capacity) };
        let peer = |pe| Peer {
            to: end(me.index(), pe),
            leaving: VecDeque::new(),
            written: 0,
            from: end(pe, me.index()),
            arriving: None,
        };
        let peers = (0..n_pes).map(peer).collect();
        let (rooms, sent, first) = Default::default();
        Ok(Box::new(Pipes { peers, rooms, sent, first, _memory: owner }))
    }
}

struct Peer {
    to: Pipe,
    leaving: VecDeque<Buffer>,
    /// How much of the first of those is in the pipe.
    written: usize,
    from: Pipe,
    /// A packet of which `len` bytes have come, and its whole size.
    arriving: Option<(Buffer, usize)>,
}

impl Peer {
    /// Writes what there is room for, and adds the packets that have left to `sent`.
    fn write(&mut self, sent: &mut Vec<Buffer>) {
        while let Some(packet) = self.leaving.front() {
            // SAFETY: that much of the packet is left.
            self.written +=
                unsafe { self.to.write(packet.at(self.written), packet.len - self.written) };
            if self.written < packet.len {
                return;
            }
            self.written = 0;
            sent.extend(self.leaving.pop_front());
        }
    }

    /// Reads what has come of the next packet, if there is room for it, and gives it once it is whole.
    fn read(&mut self, rooms: &mut Vec<Buffer>) -> Result<Option<Buffer>> {
        if self.arriving.is_none()
            && self.from.pending() >= HEADER
            && let Some(mut packet) = rooms.pop()
        {
            // SAFETY: a buffer holds a header.
            let header: Header = unsafe {
                packet.len = self.from.read(packet.at(0), HEADER);
                packet.read(0)
            };
            if !(HEADER..=CAPACITY).contains(&(header.bytes as usize)) {
                bail!(Mismatch, "a packet is not valid here: run one build on all PEs");
            }
            self.arriving = Some((packet, header.bytes as usize));
        }
        let Some((packet, bytes)) = &mut self.arriving else { return Ok(None) };
        // SAFETY: the size is checked.
        packet.len += unsafe { self.from.read(packet.at(packet.len), *bytes - packet.len) };
        Ok(self.arriving.take_if(|(packet, bytes)| packet.len == *bytes).map(|it| it.0))
    }
}

struct Pipes {
    peers: Vec<Peer>,
    rooms: Vec<Buffer>,
    sent: Vec<Buffer>,
    /// The peer that is read first. They take turns, since there may be too few rooms for all.
    first: usize,
    _memory: Box<dyn Any + Send + Sync>,
}

impl Carrier for Pipes {
    fn receive(&mut self, buffer: Buffer) -> Result<()> {
        self.rooms.push(buffer);
        Ok(())
    }

    fn send(&mut self, to: Pe, buffer: Buffer) -> Result<()> {
        let peer = &mut self.peers[to.index()];
        peer.leaving.push_back(buffer);
        peer.write(&mut self.sent);
        Ok(())
    }

    fn poll(&mut self, done: &mut Vec<Task>) -> Result<()> {
        self.first = (self.first + 1) % self.peers.len();
        let (later, earlier) = self.peers.split_at_mut(self.first);
        for peer in earlier.iter_mut().chain(later) {
            peer.write(&mut self.sent);
            while let Some(packet) = peer.read(&mut self.rooms)? {
                done.push(Task::Receive(packet));
            }
        }
        done.extend(self.sent.drain(..).map(Task::Send));
        Ok(())
    }

    fn window(&mut self) -> Option<&mut dyn Window> {
        None
    }

    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}
