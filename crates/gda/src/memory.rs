//! The memory that the NIC may touch: segments, staging, and buffers that the program registers.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use oxshmem_core::{Offset, Pe, Result, Segment, bail, shim};
use oxshmem_device::Device;

use crate::kernels::KernelQueues;
use crate::nic::{Buffer, Nic, Region};
use crate::work::Place;

/// Where one PE's segments begin, for its peers.
pub type Bases = [Place; Segment::ALL.len()];

/// Zeroed host memory that kernels and the NIC reach at one address.
pub struct Pinned {
    region: Region,
    _memory: oxshmem_device::Memory,
}

impl Pinned {
    pub fn new(nic: &Nic, device: &Device, bytes: usize, shared: bool) -> Result<Self> {
        let memory = device.alloc_pinned(bytes)?;
        // SAFETY: it is host memory of that size, and it is dropped after the region.
        let region = unsafe {
            shim::zero(memory.ptr(), bytes);
            nic.register(Buffer { base: memory.ptr(), bytes, on_host: true, shared }, device)?
        };
        Ok(Self { region, _memory: memory })
    }

    pub fn local(&self) -> Place {
        self.region.local
    }

    pub fn remote(&self) -> Place {
        self.region.remote
    }
}

/// A caller's buffer.
#[derive(Clone, Copy)]
pub struct Local {
    pub at: *mut u8,
    /// Whether it is known to be host memory.
    pub on_host: bool,
}

impl std::ops::Add<usize> for Local {
    type Output = Self;

    fn add(self, bytes: usize) -> Self {
        Self { at: self.at.wrapping_add(bytes), ..self }
    }
}

/// All that is registered, here and on the other PEs.
pub struct Memory {
    pub kernels: Option<KernelQueues>,
    pub segments: Vec<Region>,
    pub peers: Vec<Bases>,
    /// By their starts.
    pub buffers: RwLock<BTreeMap<usize, Region>>,
    pub nic: Nic,
    pub device: Device,
}

impl Memory {
    pub fn remote(&self, pe: Pe, offset: Offset) -> Place {
        self.peers[pe.index()][offset.segment().index()] + offset.bytes()
    }

    /// The local side of an operation on `offset`.
    pub fn local(&self, at: *const u8, offset: Offset) -> Local {
        let on_host = offset.segment() == Segment::CONTROL || self.device.is_on_host(at);
        Local { at: at.cast_mut(), on_host }
    }

    /// The place of a buffer, if all of it lies in one registration.
    pub fn find(&self, buffer: Local, bytes: usize) -> Option<Place> {
        self.segments.iter().find_map(|region| region.find(buffer.at, bytes)).or_else(|| {
            let buffers = self.buffers.read().unwrap_or_else(PoisonError::into_inner);
            buffers.range(..=buffer.at.addr()).next_back()?.1.find(buffer.at, bytes)
        })
    }

    /// Copies between staging and a buffer, which is the one side that may not be `on_host`.
    ///
    /// # Safety
    /// Both are valid for `bytes`.
    pub unsafe fn copy(
        &self,
        dest: *mut u8,
        source: *const u8,
        bytes: usize,
        on_host: bool,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if !on_host {
                return self.device.copy(dest, source, bytes);
            }
            shim::copy(dest, source, bytes);
        }
        Ok(())
    }

    /// # Safety
    /// The buffer outlives the registration.
    pub unsafe fn register(self: &Arc<Self>, base: *mut u8, bytes: usize) -> Result<Registration> {
        let mut buffers = self.buffers.write().unwrap_or_else(PoisonError::into_inner);
        if buffers.contains_key(&base.addr()) {
            bail!(BadAddress, "{base:p} is registered already: unregister it first");
        }
        let on_host = self.device.is_on_host(base);
        // SAFETY: the caller's promise.
        let region = unsafe {
            self.nic.register(Buffer { base, bytes, on_host, shared: false }, &self.device)?
        };
        if let Some(kernels) = &self.kernels {
            kernels.add_buffer(&region)?;
        }
        buffers.insert(base.addr(), region);
        Ok(Registration { memory: self.clone(), start: base.addr() })
    }
}

/// While this lives, the NIC reads and writes a local buffer in place. It is dropped only once the
/// buffer's operations are complete.
pub struct Registration {
    memory: Arc<Memory>,
    start: usize,
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut buffers = self.memory.buffers.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(kernels) = &self.memory.kernels {
            // This fails only once the device has, and then no kernel reads the table.
            _ = kernels.remove_buffer(self.start);
        }
        buffers.remove(&self.start);
    }
}
