//! This PE's own memory as packets reach it: its segments, and its callers' buffers.
//!
//! On the host, atomics are the processor's, so they exclude those of intra-node peers too. A word
//! of a GPU's heap is updated by copies, out and back, which is atomic because every atomic on it
//! comes here, under the transport's lock. No kernel runs for it, so it works while the program's
//! kernels fill the GPU.

use oxshmem_core::shim::{self, Ordering};
use oxshmem_core::transport::{Atomic, Completion, Fetch, Mapping, Remote};
use oxshmem_core::{ContextId, Offset, Pe, Result, Segment, SegmentSizes, Transport, bail};
use oxshmem_device::Device;

use crate::buffer::{Buffer, CAPACITY};
use crate::gpu::Gpu;
use crate::packet::{HEADER, Operation, Verb};

/// Work on a GPU is only begun, in order. [`settle`](Self::settle) finishes it, and the buffers
/// that it was given must last until then.
pub struct Memory<L> {
    local: L,
    me: Pe,
    sizes: SegmentSizes,
    segments: [Mapping; Segment::ALL.len()],
    gpu: Option<Gpu>,
}

impl<L: Transport> Memory<L> {
    pub fn new(local: L, me: Pe, sizes: SegmentSizes, device: &Device) -> Result<Self> {
        let segments = Segment::ALL.map(|it| local.mapping(me, it).expect("own memory is mapped"));
        let (heap, bytes) = (segments[Segment::HEAP.index()], sizes.of(Segment::HEAP));
        let gpu = (!heap.on_host).then(|| Gpu::new(device, heap.base, bytes)).transpose()?;
        Ok(Self { local, me, sizes, segments, gpu })
    }

    /// Copies a caller's buffer into a packet. If that is only begun, it gives the count that
    /// [`gathered`](Self::gathered) must reach, and else zero.
    ///
    /// # Safety
    /// Both are valid for `bytes`, for as long as `completion` says.
    #[inline]
    pub unsafe fn gather(
        &mut self,
        dest: *mut u8,
        source: *const u8,
        bytes: usize,
        completion: Completion,
    ) -> Result<u64> {
        // SAFETY: the caller's promise.
        unsafe {
            match (self.gpu.as_mut().filter(|gpu| gpu.holds(source)), completion) {
                (Some(gpu), Completion::NonBlocking) => return gpu.gather(dest, source, bytes),
                (Some(_), Completion::Blocking) => self.local.copy_local(dest, source, bytes)?,
                (None, _) => copy(dest, source, bytes),
            }
        }
        Ok(0)
    }

    /// How many copies into packets were last seen to be done.
    #[inline]
    pub fn gathered(&self) -> u64 {
        self.gpu.as_ref().map_or(0, |gpu| gpu.gathered)
    }

    /// Looks at the copies into packets, and says whether any was under way.
    pub fn poll(&mut self) -> Result<bool> {
        self.gpu.as_mut().map_or(Ok(false), Gpu::poll)
    }

    /// Copies from a packet into a caller's buffer.
    ///
    /// # Safety
    /// Both are valid for `bytes`.
    pub unsafe fn scatter(&mut self, dest: *mut u8, source: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match &mut self.gpu {
                Some(gpu) if gpu.holds(dest) => gpu.write(dest, source, bytes)?,
                _ => copy(dest, source, bytes),
            }
        }
        Ok(())
    }

    /// Carries out a request in order, and adds what it fetches to the reply.
    ///
    /// # Safety
    /// The request's bytes have been written.
    pub unsafe fn apply(&mut self, request: &Buffer, reply: &mut Buffer) -> Result<()> {
        let mut index = HEADER;
        while index < request.len {
            // SAFETY: the caller's promise.
            let (operation, payload, is_fenced) =
                unsafe { Operation::read(request, index, &self.sizes)? };
            if let Some(gpu) = self.gpu.as_mut().filter(|_| is_fenced) {
                gpu.fence()?;
            }
            let fetched = reply.at(reply.len + operation.skew());
            index += operation.request_bytes();
            reply.len += operation.reply_bytes();
            if reply.len > CAPACITY {
                bail!(Mismatch, "a peer asks for too long a reply: run one build on all PEs");
            }
            // SAFETY: reading has checked the range, and both packets have room for it.
            unsafe { self.apply_one(operation, payload, fetched)? };
        }
        Ok(())
    }

    #[inline]
    unsafe fn apply_one(
        &mut self,
        Operation { verb, at, bytes }: Operation,
        payload: *const u8,
        fetched: *mut u8,
    ) -> Result<()> {
        let Mapping { base, on_host } = self.segments[at.segment().index()];
        let (address, place) = (base.wrapping_add(at.bytes()), self.place(at));
        // SAFETY: as `apply` has checked.
        unsafe {
            match (verb, self.gpu.as_mut().filter(|_| !on_host)) {
                (Verb::Atomic { atomic, fetches }, _) => {
                    let old = self.update(at, atomic)?;
                    if fetches {
                        shim::store(fetched, atomic.width, old, Ordering::Relaxed);
                    }
                    Ok(())
                }
                (Verb::Put, Some(gpu)) => gpu.write(address, payload, bytes),
                (Verb::Get, Some(gpu)) => gpu.copy(fetched, address, bytes),
                (Verb::Put, None) => {
                    self.order_on_host()?;
                    self.local.put(place, payload, bytes, Completion::Blocking)
                }
                (Verb::Get, None) => self.local.get(fetched, place, bytes, Completion::Blocking),
            }
        }
    }

    /// Updates one of this PE's words, and gives its old value.
    ///
    /// # Safety
    /// It is an aligned word of a segment.
    pub unsafe fn update(&mut self, at: Offset, atomic: Atomic) -> Result<u64> {
        let Mapping { base, on_host } = self.segments[at.segment().index()];
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(gpu) = self.gpu.as_mut().filter(|_| !on_host) {
                return gpu.update(base.add(at.bytes()), atomic);
            }
            self.order_on_host()?;
            self.local.atomic(self.place(at), atomic, Fetch::Now)
        }
    }

    /// Keeps the next update after all earlier ones.
    #[inline]
    fn order_on_host(&mut self) -> Result<()> {
        self.gpu.as_mut().map_or(Ok(()), Gpu::settle)?;
        self.local.fence(ContextId::DEFAULT, None)
    }

    /// Completes all that has been begun.
    pub fn settle(&mut self) -> Result<()> {
        self.gpu.as_mut().map_or(Ok(()), Gpu::settle)?;
        self.local.quiet(ContextId::DEFAULT, None)
    }

    /// Whether settling would wait for a GPU.
    pub fn is_busy(&self) -> bool {
        self.gpu.as_ref().is_some_and(|gpu| gpu.is_busy)
    }

    fn place(&self, offset: Offset) -> Remote {
        Remote { context: ContextId::DEFAULT, pe: self.me, offset }
    }
}

/// A copy on the host. Another thread may be waiting on a single word.
#[inline(always)]
unsafe fn copy(dest: *mut u8, source: *const u8, bytes: usize) {
    // SAFETY: the caller passes valid ranges, and `one_word` checks the alignment.
    unsafe {
        match shim::one_word(dest, source, bytes) {
            Some(width) => {
                let value = shim::load(source, width, Ordering::Relaxed);
                shim::store(dest, width, value, Ordering::Relaxed);
            }
            None => shim::copy(dest, source, bytes),
        }
    }
}
