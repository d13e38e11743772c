//! The memory in which packets are built and received.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use bytemuck::Pod;
use oxshmem_core::Result;
use oxshmem_device::{Device, Memory};

/// The size of the largest packet: a chunk of a long transfer, and its two heads. Chunks are a power
/// of two, as most transfers are, so that no packet is left with a few bytes.
pub const CAPACITY: usize = (512 << 10) + 32;

type Block = MaybeUninit<[u64; CAPACITY / 8]>;

/// Room for one packet, aligned to 8 bytes. Its pages cost nothing until they are written.
pub struct Buffer {
    base: NonNull<u8>,
    /// How many bytes are in use.
    pub len: usize,
    /// Where the bytes are from, unless they are a boxed [`Block`].
    pinned: Option<Memory>,
}

impl Buffer {
    fn plain() -> Self {
        let block: Box<Block> = Box::new_uninit();
        Self { base: NonNull::from(Box::leak(block)).cast(), len: 0, pinned: None }
    }

    fn pinned(device: &Device) -> Result<Self> {
        let memory = device.alloc_pinned(CAPACITY)?;
        let base = NonNull::new(memory.ptr()).expect("an allocation has an address");
        Ok(Self { base, len: 0, pinned: Some(memory) })
    }

    #[inline]
    pub fn at(&self, index: usize) -> *mut u8 {
        self.base.as_ptr().wrapping_add(index)
    }

    #[inline]
    pub fn write<V: Pod>(&mut self, index: usize, value: V) {
        assert!(index + size_of::<V>() <= CAPACITY);
        // SAFETY: the range lies within the buffer.
        unsafe { self.at(index).cast::<V>().write_unaligned(value) }
    }

    #[inline]
    pub fn push<V: Pod>(&mut self, value: V) {
        self.write(self.len, value);
        self.len += size_of::<V>();
    }

    /// # Safety
    /// Those bytes have been written.
    #[inline]
    pub unsafe fn read<V: Pod>(&self, index: usize) -> V {
        assert!(index + size_of::<V>() <= CAPACITY);
        // SAFETY: the range lies within the buffer, and the caller's promise.
        unsafe { self.at(index).cast::<V>().read_unaligned() }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.pinned.is_none() {
            // SAFETY: `plain` has leaked this box.
            drop(unsafe { Box::from_raw(self.base.as_ptr().cast::<Block>()) });
        }
    }
}

/// The buffers that are not in use.
///
/// It never refuses, since a reply must not wait for one. With a GPU its own stock is pinned at
/// the start and freed only with it: freeing pinned memory waits for running kernels.
pub struct Pool {
    spare: Vec<Buffer>,
    stock: usize,
}

impl Pool {
    pub fn new(stock: usize, gpu: Option<&Device>) -> Result<Self> {
        let make = |_| gpu.map_or_else(|| Ok(Buffer::plain()), Buffer::pinned);
        Ok(Self { spare: (0..stock).map(make).collect::<Result<_>>()?, stock })
    }

    pub fn has_spare(&self) -> bool {
        !self.spare.is_empty()
    }

    pub fn take(&mut self) -> Buffer {
        self.spare.pop().unwrap_or_else(Buffer::plain)
    }

    pub fn give(&mut self, buffer: Buffer) {
        if buffer.pinned.is_some() {
            self.spare.push(buffer);
        } else if self.spare.len() < self.stock {
            let plain = self.spare.partition_point(|it| it.pinned.is_none());
            self.spare.insert(plain, buffer);
        }
    }
}
