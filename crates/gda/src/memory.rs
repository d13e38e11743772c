//! The memory that the NIC may touch: segments, and buffers that the program registers.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};

use oxshmem_backend::NetworkRegistration;
use oxshmem_core::{Capability, Offset, Pe, Result, Segment, bail, shim};
use oxshmem_device::{Copier, Device, Side};

use crate::kernels::KernelQueues;
use crate::nic::Nic;
use crate::provider::{Access, Bases, Region, Span};
use crate::terms::Terms;
use crate::work::Place;

/// The remote side of an operation.
#[derive(Clone, Copy)]
pub struct Target {
    pub pe: Pe,
    pub place: Place,
    pub segment: Segment,
}

/// All that is registered with one NIC, here and on the other PEs.
pub struct Memory {
    pub kernels: Option<KernelQueues>,
    pub segments: Vec<Region>,
    pub peers: Vec<Bases>,
    /// By their starts.
    pub buffers: RwLock<BTreeMap<usize, Region>>,
    pub nic: Nic,
    pub me: Pe,
    pub terms: Terms,
    pub device: Device,
    pub copier: Option<Arc<Copier>>,
}

impl Memory {
    /// Whether a running kernel may see a NIC's writes out of order, until that NIC has read from its GPU.
    pub fn needs_flushes(&self) -> bool {
        !self.terms.capabilities.has(Capability::OrderedWrites)
    }

    pub fn target(&self, pe: Pe, offset: Offset) -> Target {
        let segment = offset.segment();
        Target {
            pe,
            place: self.peers[pe.index()].segments[segment.index()] + offset.bytes(),
            segment,
        }
    }

    /// The local side of an operation on `offset`. The caller holds no QP set.
    pub fn local(&self, at: *const u8, bytes: usize, offset: Offset) -> Span {
        let copier = self.copier.as_ref().filter(|_| offset.segment() == Segment::HEAP);
        let on_host = copier.is_none_or(|it| it.is_on_host(at));
        Span { at: at.cast_mut(), bytes, on_host }
    }

    /// The place of a buffer, if all of it lies in one registration.
    pub fn find(&self, buffer: Span) -> Option<Place> {
        self.segments.iter().find_map(|region| region.find(buffer)).or_else(|| {
            let buffers = self.buffers.read().unwrap_or_else(PoisonError::into_inner);
            buffers.range(..=buffer.at.addr()).next_back()?.1.find(buffer)
        })
    }

    /// Copies between `buffer`, which is one of the two sides, and a staging buffer.
    ///
    /// # Safety
    /// Both sides are valid for the buffer's size.
    pub unsafe fn copy(&self, dest: *mut u8, source: *const u8, buffer: Span) -> Result<()> {
        let side = |at| Side { at, on_host: false };
        // SAFETY: the caller's promise, and kernels can address a staging buffer.
        unsafe {
            match self.copier.as_ref().filter(|_| !buffer.on_host) {
                Some(copier) => {
                    return copier.copy(side(dest), side(source.cast_mut()), buffer.bytes);
                }
                None => shim::copy(dest, source, buffer.bytes),
            }
        }
        Ok(())
    }

    /// Writes a fetched value.
    ///
    /// # Safety
    /// `into` is a valid word.
    pub unsafe fn deliver(&self, into: Span, mut value: u64) -> Result<()> {
        let value = Span::on_host(&raw mut value, into.bytes);
        // SAFETY: the caller's promise, and a narrow word lies in the low bytes.
        unsafe {
            match &self.copier {
                Some(copier) => return copier.copy(into.side(), value.side(), into.bytes),
                None => shim::copy(into.at, value.at, into.bytes),
            }
        }
        Ok(())
    }

    /// While the result lives, the NIC reads and writes a local buffer in place.
    ///
    /// # Safety
    /// The buffer outlives the result, which is dropped only once its operations are complete.
    pub unsafe fn register(
        self: &Arc<Self>,
        base: *mut u8,
        bytes: usize,
    ) -> Result<NetworkRegistration> {
        // The proxy needs the lock, so it is not held while the driver is called.
        if self.buffers().contains_key(&base.addr()) {
            bail!(BadAddress, "{base:p} is registered already: unregister it first");
        }
        let span = Span { at: base, bytes, on_host: self.device.is_on_host(base) };
        // SAFETY: the caller's promise.
        let region = unsafe { self.nic.register(span, Access::Local, &self.device)? };
        if let Some(kernels) = &self.kernels {
            kernels.add_buffer(&region)?;
        }
        self.buffers().insert(base.addr(), region);
        let start = base.addr();
        Ok(Box::new(scopeguard::guard(self.clone(), move |memory| memory.unregister(start))))
    }

    fn unregister(&self, start: usize) {
        if let Some(kernels) = &self.kernels {
            // This fails only once the device has, and then no kernel reads the table.
            _ = kernels.remove_buffer(start);
        }
        let region = self.buffers().remove(&start);
        drop(region);
    }

    fn buffers(&self) -> RwLockWriteGuard<'_, BTreeMap<usize, Region>> {
        self.buffers.write().unwrap_or_else(PoisonError::into_inner)
    }
}
