//! What carries packets between PEs.

use oxshmem_core::{Pe, Result};

use crate::buffer::Buffer;

/// What a PE has handed to its carrier so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Messages, replies among them.
    pub messages: u64,
    /// Their bytes.
    pub message_bytes: u64,
    /// One-sided puts and gets.
    pub one_sided: u64,
    /// Their bytes.
    pub one_sided_bytes: u64,
}

/// What a carrier has been asked to do.
pub enum Task {
    Receive(Buffer),
    Send(Buffer),
    /// A one-sided transfer, by its target and the number of its step.
    Transfer(Pe, u64),
}

/// A transfer between a caller's buffer and a peer's heap.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub is_put: bool,
    pub buffer: *mut u8,
    pub offset: usize,
    /// It fits MPI's `int`.
    pub bytes: usize,
}

/// No call of it waits for a peer. It holds the addresses of its buffers, so it is either
/// [closed](Self::close) or never dropped.
pub trait Carrier {
    /// Takes room for a packet from any PE. Those of one sender take such rooms in order.
    fn receive(&mut self, buffer: Buffer) -> Result<()>;

    fn send(&mut self, to: Pe, buffer: Buffer) -> Result<()>;

    /// Makes progress, and adds the tasks that have finished to `done`.
    fn poll(&mut self, done: &mut Vec<Task>) -> Result<()>;

    /// Its window on the heaps, if it has one.
    fn window(&mut self) -> Option<&mut dyn Window>;

    /// All PEs call it, once each has had all its replies.
    fn close(&mut self) -> Result<()>;
}

/// One-sided access to peers' heaps.
pub trait Window {
    /// # Safety
    /// The buffer lasts until the task has finished, and the range lies within the heap.
    unsafe fn transfer(&mut self, pe: Pe, step: u64, transfer: Transfer) -> Result<()>;

    /// Delivers the puts to `pe`. It waits for that peer.
    fn flush(&mut self, pe: Pe) -> Result<()>;

    /// Orders this PE's loads and stores against peers' one-sided calls, as MPI's standard wants
    /// wherever a message stands between the two.
    fn sync(&mut self) -> Result<()>;
}

/// A PE's carrier, and the count of what it has been given.
pub struct Channel {
    pub me: Pe,
    pub carrier: Box<dyn Carrier>,
    pub traffic: Traffic,
}

impl Channel {
    pub fn send(&mut self, to: Pe, buffer: Buffer) -> Result<()> {
        self.traffic.messages += 1;
        self.traffic.message_bytes += buffer.len as u64;
        self.carrier.send(to, buffer)
    }

    pub fn window(&mut self) -> &mut dyn Window {
        self.carrier.window().expect("only a job with a window makes one-sided calls")
    }

    /// # Safety
    /// As for [`Window::transfer`].
    pub unsafe fn transfer(&mut self, pe: Pe, step: u64, transfer: Transfer) -> Result<()> {
        self.traffic.one_sided += 1;
        self.traffic.one_sided_bytes += transfer.bytes as u64;
        // SAFETY: the caller's promise.
        unsafe { self.window().transfer(pe, step, transfer) }
    }

    /// See [`Window::sync`].
    pub fn sync(&mut self) -> Result<()> {
        self.carrier.window().map_or(Ok(()), Window::sync)
    }
}
