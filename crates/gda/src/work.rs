//! What is asked of a NIC, whichever it is.

use bytemuck::{Pod, Zeroable};
use oxshmem_core::transport::Atomic;

/// An address as a NIC knows it.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Place {
    /// The address, in the process that registered it.
    pub address: u64,
    /// The key of its registration, which has 32 bits.
    pub key: u64,
}

impl Place {
    pub(crate) fn new(address: *const u8, key: u32) -> Self {
        Self { address: address.expose_provenance() as u64, key: key.into() }
    }

    /// The address, if it is this process's.
    pub(crate) fn ptr(self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address as usize)
    }
}

impl std::ops::Add<usize> for Place {
    type Output = Self;

    fn add(self, bytes: usize) -> Self {
        Self { address: self.address + bytes as u64, ..self }
    }
}

/// The kinds of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// A write whose bytes are copied from host memory as it is posted. They need no key.
    Inline,
    /// A write.
    Write,
    /// A read.
    Read,
    /// An update, whose old value comes to the local side.
    Atomic(Atomic),
    /// A message for the target's atomic service thread.
    Send,
}

/// One work request.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// What is done.
    pub action: Action,
    /// This PE's side.
    pub local: Place,
    /// The target's side.
    pub remote: Place,
    /// The size of both.
    pub bytes: usize,
}

/// How a request stands to the others in its queue.
#[derive(Clone, Copy, Debug)]
pub struct Flags {
    /// Its completion is reported, and stands for those of all before it.
    pub signalled: bool,
    /// What it may not pass.
    pub order: Order,
}

/// What a request and all after it wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Nothing more than the connection promises.
    Plain,
    /// Earlier reads and atomics are complete.
    Fenced,
    /// Earlier writes are placed, even under adaptive routing. Only an mlx5's own entries can ask for it.
    Strong,
}
