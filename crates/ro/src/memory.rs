//! This PE's own memory as packets reach it: its segments, and its callers' buffers.
//!
//! Atomics are those of the processor that holds the word, the CPU or the GPU, so they exclude
//! those of intra-node peers too. Nothing here calls a GPU's driver.

use std::ptr;
use std::sync::Arc;

use oxshmem_core::copy_queue::Ticket;
use oxshmem_core::shim::{self, Ordering};
use oxshmem_core::transport::{Completion, Fetch, Remote};
use oxshmem_core::{ContextId, Offset, Pe, Result, Segment, SegmentSizes, Transport, bail};
use oxshmem_device::{Copier, Side};

use crate::buffer::{BULKY, Buffer, CAPACITY, Pool};
use crate::gpu::Gpu;
use crate::packet::{HEADER, Operation, Verb};

/// Work on a GPU is only begun. The buffers that it was given must last until the ticket of the
/// next [`flush`](Self::flush) is [`done`](Self::done).
pub struct Memory<L> {
    local: L,
    me: Pe,
    sizes: SegmentSizes,
    heap: *mut u8,
    gpu: Option<Gpu>,
}

impl<L: Transport> Memory<L> {
    pub fn new(
        local: L,
        (me, n_pes): (Pe, usize),
        sizes: SegmentSizes,
        copier: Option<&Arc<Copier>>,
    ) -> Self {
        let heap = local.mapping(me, Segment::HEAP).expect("own memory is mapped").base;
        Self { local, me, sizes, heap, gpu: copier.map(|it| Gpu::new(it.clone(), n_pes)) }
    }

    /// Copies a caller's buffer into a packet, and names what must be done before that is whole.
    ///
    /// # Safety
    /// Both are valid for `bytes`, for as long as `completion` says.
    #[inline]
    pub unsafe fn gather(
        &mut self,
        dest: Side,
        source: Side,
        bytes: usize,
        completion: Completion,
    ) -> Result<Ticket> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.gpu.as_mut().filter(|_| !source.on_host) {
                Some(gpu) if completion == Completion::NonBlocking && !dest.on_host => {
                    let ticket = gpu.read(dest.at, source.at, bytes);
                    // A long copy runs while the next packet is made.
                    return if bytes >= BULKY { gpu.poll().map(|_| ticket) } else { Ok(ticket) };
                }
                Some(gpu) => gpu.copier.copy(dest, source, bytes)?,
                None => shim::copy_whole(dest.at, source.at, bytes),
            }
        }
        Ok(Ticket::default())
    }

    /// Copies from a packet that has come into a caller's buffer.
    ///
    /// # Safety
    /// Both are valid for `bytes`.
    pub unsafe fn scatter(&mut self, dest: Side, source: *const u8, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.gpu.as_mut().filter(|_| !dest.on_host) {
                Some(gpu) => _ = gpu.write(dest.at, source, bytes),
                None => shim::copy_whole(dest.at, source, bytes),
            }
        }
    }

    /// Carries out a request that has come. If it fetches anything, it makes the `reply` for that.
    ///
    /// # Safety
    /// The request's bytes have been written.
    pub unsafe fn apply(
        &mut self,
        from: Pe,
        request: &Buffer,
        reply: &mut Option<Buffer>,
        pool: &mut Pool,
    ) -> Result<()> {
        let mut index = HEADER;
        while index < request.len {
            // SAFETY: the caller's promise.
            let (operation, payload, is_fenced) =
                unsafe { Operation::read(request, index, &self.sizes)? };
            if let Some(gpu) = self.gpu.as_mut().filter(|_| is_fenced) {
                gpu.fence(from);
            }
            index += operation.request_bytes();
            let mut fetched = Side { at: ptr::null_mut(), on_host: true };
            if operation.reply_bytes() > 0 {
                let reply = reply.get_or_insert_with(|| pool.take(HEADER));
                fetched = reply.side(reply.len + operation.skew());
                reply.len += operation.reply_bytes();
                if reply.len > CAPACITY {
                    bail!(Mismatch, "a peer asks for too long a reply: run one build on all PEs");
                }
            }
            // SAFETY: reading has checked the range, and both packets have room for it.
            unsafe { self.apply_one(from, operation, payload, fetched)? };
        }
        Ok(())
    }

    #[inline]
    unsafe fn apply_one(
        &mut self,
        from: Pe,
        Operation { verb, at, bytes }: Operation,
        payload: *const u8,
        fetched: Side,
    ) -> Result<()> {
        let (address, place) = (self.heap.wrapping_add(at.bytes()), self.place(at));
        // SAFETY: as `apply` has checked.
        unsafe {
            match (verb, self.gpu.as_mut().filter(|_| at.segment() == Segment::HEAP)) {
                (Verb::Put, Some(gpu)) => {
                    gpu.transfer(from, |it| Ok(it.write(address, payload, bytes)))
                }
                (Verb::Get, Some(gpu)) => gpu.transfer(from, |gpu| {
                    if !fetched.on_host {
                        return Ok(gpu.read(fetched.at, address, bytes));
                    }
                    gpu.copier.copy(fetched, Side { at: address, on_host: false }, bytes)?;
                    Ok(gpu.flush())
                }),
                (Verb::Atomic { atomic, .. }, Some(gpu)) => {
                    gpu.update(from, address, atomic, fetched.at);
                    Ok(())
                }
                (Verb::Put, None) => {
                    self.order_on_host(from)?;
                    self.local.put(place, payload, bytes, Completion::Blocking)
                }
                (Verb::Get, None) => self.local.get(fetched.at, place, bytes, Completion::Blocking),
                (Verb::Atomic { atomic, fetches }, None) => {
                    self.order_on_host(from)?;
                    let old = self.local.atomic(place, atomic, Fetch::Now)?;
                    if fetches {
                        shim::store(fetched.at, atomic.width, old, Ordering::Relaxed);
                    }
                    Ok(())
                }
            }
        }
    }

    /// Keeps the sender's next update after all its earlier ones.
    #[inline]
    fn order_on_host(&mut self, from: Pe) -> Result<()> {
        self.gpu.as_mut().map_or(Ok(()), |gpu| gpu.settle(from))?;
        self.local.fence(ContextId::DEFAULT, None)
    }

    /// Sets going all that has been begun, and names it.
    pub fn flush(&mut self) -> Result<Ticket> {
        let Some(gpu) = &mut self.gpu else { return Ok(Ticket::default()) };
        let ticket = gpu.flush();
        gpu.poll().map(|_| ticket)
    }

    /// Moves the GPU's work on, and says whether any has been done.
    #[inline]
    pub fn poll(&mut self) -> Result<bool> {
        self.gpu.as_mut().map_or(Ok(false), Gpu::poll)
    }

    /// Names the work that was last seen done.
    #[inline]
    pub fn done(&self) -> Ticket {
        self.gpu.as_ref().map_or_else(Ticket::default, |gpu| gpu.done)
    }

    /// Completes what the host itself has written.
    pub fn quiet(&self) -> Result<()> {
        self.local.quiet(ContextId::DEFAULT, None)
    }

    fn place(&self, offset: Offset) -> Remote {
        Remote { context: ContextId::DEFAULT, pe: self.me, offset }
    }
}
