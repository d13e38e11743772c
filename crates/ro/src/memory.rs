//! This PE's own memory as packets reach it: its segments, and its callers' buffers.
//!
//! On the host, atomics are the processor's, so they exclude those of near PEs too. A word of a
//! GPU's heap is updated by copies, out and back, which is atomic because every atomic on it comes
//! here, under the transport's lock. No kernel runs for it, so it works while the program's
//! kernels fill the card.

use std::ptr;

use oxshmem_core::settings::DeviceKind;
use oxshmem_core::shim::{self, Ordering};
use oxshmem_core::transport::{Atomic, Completion, Fetch, Mapping, Remote, Width};
use oxshmem_core::{ContextId, Offset, Pe, Result, Segment, SegmentSizes, Transport, bail};
use oxshmem_device::{Device, Stream, WordOp};

use crate::buffer::{Buffer, CAPACITY};
use crate::packet::{HEADER, Operation, Verb};

/// From this many words, one batch of a stream's writes is quicker than a copy for each.
const WORDS_WORTH_A_BATCH: usize = 4;

/// Work on a GPU is only begun, in order. [`settle`](Self::settle) finishes it, and the buffers
/// that it was given must last until then.
pub struct Memory<L> {
    local: L,
    me: Pe,
    sizes: SegmentSizes,
    segments: [Mapping; Segment::ALL.len()],
    gpu: Option<Gpu>,
}

struct Gpu {
    device: Device,
    stream: Stream,
    is_busy: bool,
    /// Whole words that are yet to be given to the stream, and the places that hold their values.
    words: Vec<(*mut u64, *const u64)>,
    /// The word of the latest atomic, whose value stands in `scratch`, and whether it has changed.
    held: Option<(*mut u8, Width, bool)>,
    /// Two pinned words. Atomics use them in turn, so one can be written back as the other is read.
    scratch: oxshmem_device::Memory,
    turn: usize,
}

impl<L: Transport> Memory<L> {
    pub fn new(local: L, me: Pe, sizes: SegmentSizes, device: &Device) -> Result<Self> {
        let segments = Segment::ALL.map(|it| local.mapping(me, it).expect("own memory is mapped"));
        let gpu = segments.iter().any(|it| !it.on_host).then(|| Gpu::new(device)).transpose()?;
        Ok(Self { local, me, sizes, segments, gpu })
    }

    /// Copies a caller's buffer into a packet, at once.
    ///
    /// # Safety
    /// Both are valid for `bytes`.
    #[inline]
    pub unsafe fn gather(&mut self, dest: *mut u8, source: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match &self.gpu {
                Some(gpu) if !gpu.device.is_on_host(source) => {
                    self.local.copy_local(dest, source, bytes)?
                }
                _ => copy(dest, source, bytes),
            }
        }
        Ok(())
    }

    /// Copies from a packet into a caller's buffer.
    ///
    /// # Safety
    /// Both are valid for `bytes`.
    pub unsafe fn scatter(&mut self, dest: *mut u8, source: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match &mut self.gpu {
                Some(gpu) if !gpu.device.is_on_host(dest) => gpu.write(dest, source, bytes)?,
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
            let (operation, payload) = unsafe { Operation::read(request, index, &self.sizes)? };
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

    /// Keeps the next update after all earlier ones, since a sender's fence is only packet order.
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

/// Each unsafe method takes ranges that stay valid until the next `settle`.
impl Gpu {
    fn new(device: &Device) -> Result<Self> {
        let (stream, scratch) = (device.create_urgent_stream()?, device.alloc_pinned(16)?);
        let (device, words) = (device.clone(), Vec::new());
        Ok(Self { device, stream, is_busy: false, words, held: None, scratch, turn: 0 })
    }

    fn value(&self) -> *mut u8 {
        self.scratch.ptr().wrapping_add(8 * self.turn)
    }

    /// Begins a copy from the host.
    unsafe fn write(&mut self, dest: *mut u8, source: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            // On AMD GPUs a stream's write is a kernel, and gains nothing.
            if shim::one_word(dest, source, bytes) != Some(Width::Eight)
                || self.device.kind() == DeviceKind::Hip
            {
                return self.copy(dest, source, bytes);
            }
            if self.held.is_some() {
                self.submit()?;
            }
        }
        self.is_busy = true;
        self.words.push((dest.cast(), source.cast()));
        Ok(())
    }

    unsafe fn copy(&mut self, dest: *mut u8, source: *const u8, bytes: usize) -> Result<()> {
        self.is_busy = true;
        // SAFETY: the caller's promise.
        unsafe {
            self.submit()?;
            self.stream.copy(dest, source, bytes)
        }
    }

    /// A run of atomics on one word costs one read, and one write.
    unsafe fn update(&mut self, word: *mut u8, atomic: Atomic) -> Result<u64> {
        let width = atomic.width;
        // SAFETY: the caller's promise. The stream is done with this turn's scratch word.
        unsafe {
            if !matches!(self.held, Some((held, as_wide, _)) if (held, as_wide) == (word, width)) {
                self.submit()?;
                self.turn ^= 1;
                self.copy(self.value(), word, width.bytes())?;
                self.stream.synchronize()?;
                self.held = Some((word, width, false));
            }
            let old = shim::update(self.value(), atomic, Ordering::Relaxed);
            if shim::load(self.value(), width, Ordering::Relaxed) != old {
                self.held = Some((word, width, true));
            }
            Ok(old)
        }
    }

    /// Gives the stream what has been put off: the held word or the list, never both.
    unsafe fn submit(&mut self) -> Result<()> {
        // SAFETY: whoever listed or held a word has vouched for it.
        unsafe {
            if let Some((word, width, true)) = self.held.take() {
                self.stream.copy(word, self.value(), width.bytes())?;
            }
            if self.words.len() < WORDS_WORTH_A_BATCH {
                let mut words = self.words.drain(..);
                return words
                    .try_for_each(|(to, from)| self.stream.copy(to.cast(), from.cast(), 8));
            }
            let write = |(address, from)| WordOp::Write { address, value: ptr::read(from) };
            self.stream.word_ops(&self.words.drain(..).map(write).collect::<Vec<_>>())
        }
    }

    fn settle(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_busy) {
            return Ok(());
        }
        // SAFETY: the buffers last until this returns.
        unsafe { self.submit()? };
        self.stream.synchronize()
    }
}
