//! What all providers have in common.

use std::any::Any;

use bytemuck::{Pod, Zeroable};
use oxshmem_core::transport::Width;
use oxshmem_core::{Bootstrap, Error, Pe, Result, Segment, bail, error};
use oxshmem_device::Side;

use crate::work::Place;

/// Where one PE's segments begin, for its peers.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Bases {
    pub segments: [Place; Segment::ALL.len()],
    /// A key of the heap for writes that may pass earlier ones on PCIe. It may be the heap's own.
    pub relaxed_key: u64,
}

/// Who may reach a registration.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Local,
    Shared,
    /// Peers, whose writes may pass earlier ones on PCIe.
    Relaxed,
}

/// Gives each PE the numbers of the queues that lead to it. Both lists are rows with one for each PE.
pub fn exchange_numbers(job: &dyn Bootstrap, own: &[u32]) -> Result<Vec<u32>> {
    let n_pes = job.n_pes();
    let column = |pe| Vec::from_iter(own.iter().copied().skip(pe).step_by(n_pes));
    let columns = Vec::from_iter((0..n_pes).map(column));
    let theirs =
        job.all_to_all(&Vec::from_iter(columns.iter().map(|it| bytemuck::cast_slice(it))))?;
    if let Some(pe) = theirs.iter().position(|it| it.len() != size_of_val(&*columns[0])) {
        bail!(Mismatch, "PE {pe} has another number of queues than this one: run one build on all");
    }
    let number = |at: usize| u32::from_ne_bytes(theirs[at % n_pes].as_chunks().0[at / n_pes]);
    Ok((0..own.len()).map(number).collect())
}

/// What a NIC can take, or what every NIC of a job can.
#[derive(Clone, Copy)]
pub struct Limits {
    pub queues: usize,
    pub depth: usize,
    pub message_bytes: usize,
    /// The narrowest word that it updates itself, if there is any. Service threads do the rest.
    pub narrowest_atomic: Option<Width>,
    /// Whether its atomics exclude a CPU's, and other NICs'.
    pub has_global_atomics: bool,
}

/// Memory, as this process addresses it.
#[derive(Clone, Copy)]
pub struct Span {
    pub at: *mut u8,
    pub bytes: usize,
    /// Whether it is known to be host memory.
    pub on_host: bool,
}

// SAFETY: it is an address, which any thread may hand to the shim or the copy queue.
unsafe impl Send for Span {}

impl Span {
    pub fn on_host<T>(at: *mut T, bytes: usize) -> Self {
        Self { at: at.cast(), bytes, on_host: true }
    }

    pub fn side(self) -> Side {
        Side { at: self.at, on_host: self.on_host }
    }

    pub fn part(self, start: usize, bytes: usize) -> Self {
        Self { at: self.at.wrapping_add(start), bytes, ..self }
    }
}

/// A registration, which ends when this is dropped.
pub struct Region {
    pub local: Place,
    pub remote: Place,
    pub bytes: usize,
    pub _owner: Box<dyn Any + Send + Sync>,
}

impl Region {
    /// The place of a span, if it lies within the region.
    pub fn find(&self, Span { at, bytes, .. }: Span) -> Option<Place> {
        let offset = at.addr().wrapping_sub(self.local.address as usize);
        (bytes <= self.bytes.checked_sub(offset)?).then(|| self.local + offset)
    }
}

/// The kinds of error completion that have a cure of their own.
#[derive(Clone, Copy)]
pub enum Fault {
    NoAnswer,
    Access,
    Other,
}

/// The error for a request to `pe` that ended with `status`.
#[cold]
pub fn failed(pe: Pe, fault: Fault, status: &str) -> Error {
    match fault {
        Fault::NoAnswer => error!(
            PeFailed,
            "{pe} does not answer the NIC ({status}): it has died or its link is down, or else \
             ROCSHMEM_USE_IB_HCA or OXSHMEM_GDA_GID_INDEX picks a network that does not reach it"
        ),
        Fault::Access => error!(
            BadAddress,
            "the NIC refused work for {pe} ({status}): a range is not in registered memory; keep \
             buffers registered until a quiet, and build kernels without OXSHMEM_UNCHECKED"
        ),
        Fault::Other => error!(
            Device,
            "the NIC failed work for {pe} ({status}): see the other PEs' errors, and `dmesg`"
        ),
    }
}
