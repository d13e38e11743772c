//! Allocating, sharing and copying memory.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use oxshmem_core::{Result, bail};

use crate::device::{Device, Handle};
use crate::driver::{MemoryKind, Residence, Resource};
use crate::op::Transfer;

static PINNED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// The size of all that this process holds from [`Device::alloc_pinned`].
pub fn pinned_bytes() -> usize {
    PINNED_BYTES.load(Relaxed)
}

/// Memory that kernels can address, aligned to 256 bytes and not initialised. It is freed on drop,
/// which on a GPU may wait for running kernels.
#[derive(Debug)]
pub struct Memory {
    handle: Handle,
    len: usize,
}

impl Memory {
    /// The first byte. The host can load and store it only on the CPU device, or if it is pinned.
    pub fn ptr(&self) -> *mut u8 {
        self.handle.raw.cast()
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the size is zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A handle with which another process of this machine can [`Device::import`] this memory.
    #[doc(hidden)]
    pub fn export(&self) -> Result<[u8; 64]> {
        if self.handle.resource != Resource::Memory(MemoryKind::Shareable) {
            bail!(BadArgument, "this memory cannot be exported: get it from alloc_shareable");
        }
        // SAFETY: the allocation is live.
        unsafe { self.handle.driver().export(self.handle.raw) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.handle.resource == Resource::Memory(MemoryKind::Host) {
            PINNED_BYTES.fetch_sub(self.len, Relaxed);
        }
    }
}

/// Host memory that kernels can address until this is dropped.
#[derive(Debug)]
pub struct Pinned {
    _registration: Handle,
    on_device: Handle,
}

impl Pinned {
    /// The address at which kernels see the first byte.
    pub fn device_ptr(&self) -> *mut u8 {
        self.on_device.raw.cast()
    }
}

impl Device {
    /// Allocates the device's own memory.
    pub fn alloc(&self, bytes: usize) -> Result<Memory> {
        self.alloc_in(MemoryKind::Device, bytes)
    }

    /// Allocates device memory that can be [exported](Memory::export), and in which a running
    /// kernel sees what other processes write.
    #[doc(hidden)]
    pub fn alloc_shareable(&self, bytes: usize) -> Result<Memory> {
        // SAFETY: it has just been allocated.
        self.alloc_in(MemoryKind::Shareable, bytes).inspect(|it| unsafe { self.share(it.ptr()) })
    }

    /// Readies the device's allocation at `ptr` for a peer or a NIC, which do not wait for its streams.
    /// Otherwise the program's `cudaMemcpy` to it could return before the bytes are there. A driver
    /// refuses this for memory that was mapped page by page.
    ///
    /// # Safety
    ///
    /// `ptr` is a valid address.
    #[doc(hidden)]
    pub unsafe fn share(&self, ptr: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { self.driver.sync_memops(ptr.cast()) }
    }

    /// Allocates host memory that kernels and the host address through the same pointer.
    pub fn alloc_pinned(&self, bytes: usize) -> Result<Memory> {
        self.alloc_in(MemoryKind::Host, bytes)
            .inspect(|_| _ = PINNED_BYTES.fetch_add(bytes, Relaxed))
    }

    fn alloc_in(&self, place: MemoryKind, len: usize) -> Result<Memory> {
        let raw = self.driver.alloc(place, len.max(1))?;
        Ok(Memory { handle: self.handle(Resource::Memory(place), raw), len })
    }

    /// Maps the first `bytes` of memory that another process has [exported](Memory::export).
    /// The CPU device refuses.
    #[doc(hidden)]
    pub fn import(&self, handle: &[u8; 64], bytes: usize) -> Result<Memory> {
        let (raw, mapped) = self.driver.import(handle)?;
        let handle = self.handle(Resource::Import, raw);
        if bytes > mapped {
            bail!(BadArgument, "{bytes} bytes cannot be imported: only {mapped} were exported");
        }
        Ok(Memory { handle, len: bytes })
    }

    /// Lets kernels address existing host memory.
    ///
    /// # Safety
    ///
    /// The `len` bytes at `ptr` stay mapped until the result is dropped.
    #[doc(hidden)]
    pub unsafe fn pin(&self, ptr: *mut u8, len: usize) -> Result<Pinned> {
        // SAFETY: the caller's promise.
        unsafe { self.pin_as(ptr, len, false) }
    }

    /// As [`pin`](Self::pin), or with `is_io`, for the registers of another device.
    ///
    /// # Safety
    ///
    /// As for [`pin`](Self::pin).
    #[doc(hidden)]
    pub unsafe fn pin_as(&self, ptr: *mut u8, len: usize, is_io: bool) -> Result<Pinned> {
        if ptr.is_null() || len == 0 {
            bail!(BadArgument, "{len} bytes at {ptr:p} cannot be pinned: give at least one byte");
        }
        // SAFETY: the caller's promise.
        let on_device = unsafe { self.driver.pin(ptr.cast(), len, is_io) }?;
        Ok(Pinned {
            _registration: self.handle(Resource::Registration, ptr.cast()),
            on_device: self.handle(Resource::Borrowed, on_device),
        })
    }

    /// A dmabuf through which another device reaches a range of this one's memory, and how far into
    /// it the range begins.
    ///
    /// # Safety
    ///
    /// The range lies in one allocation.
    #[doc(hidden)]
    pub unsafe fn export_dmabuf(&self, ptr: *mut u8, len: usize) -> Result<(OwnedFd, u64)> {
        // SAFETY: the caller's promise.
        unsafe { self.driver.export_dmabuf(ptr.cast(), len) }
    }

    /// Whether the host is known to be able to load and store at a valid `address`. It costs far
    /// less than a [`copy`](Self::copy).
    #[doc(hidden)]
    pub fn is_on_host(&self, address: *const u8) -> bool {
        self.driver.residence(address.cast_mut().cast()) != Residence::Device
    }

    /// Whether kernels are known to be able to load and store at a valid `address`.
    #[doc(hidden)]
    pub fn is_addressable(&self, address: *const u8) -> bool {
        self.driver.residence(address.cast_mut().cast()) != Residence::Pageable
    }

    /// Copies between any two of host and device memory, and is complete on return. It waits for no
    /// stream's work, and may be called while a stream is capturing. The exception is CUDA with all
    /// its hardware queues held by waiting streams: there are 8, or 2 under MPS, or
    /// `CUDA_DEVICE_MAX_CONNECTIONS`.
    ///
    /// # Safety
    ///
    /// `src` and `dst` are valid for `len` bytes and do not overlap.
    pub unsafe fn copy(&self, dst: *mut u8, src: *const u8, len: usize) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.driver.transfer(Transfer::Copy { dst, src, len }) }
    }

    /// Sets `len` bytes to `byte`, with the ordering of [`copy`](Self::copy).
    ///
    /// # Safety
    ///
    /// `dst` is valid for `len` bytes, and kernels can address it.
    pub unsafe fn fill(&self, dst: *mut u8, byte: u8, len: usize) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.driver.transfer(Transfer::Fill { dst, byte, len }) }
    }
}
