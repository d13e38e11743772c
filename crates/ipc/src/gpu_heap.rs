//! Heaps in a GPU's memory, which the host reaches only by copies and kernels.
//!
//! Every operation here is complete when it returns, and a word never tears. In a job with a network, a thread that serves
//! kernels or peers makes it through the copy queue. So does an update of this PE's own heap, and under MPS a write to it
//! from itself or from host memory.

use std::ptr;
use std::sync::{Arc, Mutex};

use oxshmem_backend::Setup;
use oxshmem_core::mutex::lock;
use oxshmem_core::settings::Size;
use oxshmem_core::transport::{Atomic, AtomicOp, Fetch, Remote, Width};
use oxshmem_core::{Capability, Pe, Result, error, serving, shim};
use oxshmem_device::{Copier, Device, Memory, Side, WordAccess, Words};

pub struct GpuHeap {
    pub device: Device,
    pub own: Memory,
    /// The device address of each PE's heap, or zero.
    bases: Vec<usize>,
    pub imports: Mutex<Vec<Memory>>,
    /// Each view of a peer's heap that may outlive the job has a clone.
    pub views: Arc<()>,
    copier: Option<Arc<Copier>>,
    words: Mutex<Words>,
    has_word_copies: bool,
}

impl GpuHeap {
    /// Makes this PE's heap, and maps those of the rest of its `group`.
    pub fn connect(setup: &Setup, group: &[Pe], bytes: usize) -> Result<Self> {
        let Setup { job, pairs, device, copier, .. } = *setup;
        let own = device.alloc_shareable(bytes).map_err(|cause| {
            error!(OutOfMemory, "no heap of {}: {cause}; lower ROCSHMEM_HEAP_SIZE", Size(bytes))
        })?;
        // SAFETY: the allocation has that size.
        unsafe { device.fill(own.ptr(), 0, bytes)? };

        let (mut bases, mut imports) = (vec![0; job.n_pes()], Vec::new());
        let handle = if group.len() > 1 { own.export()? } else { [0; _] };
        for (&pe, handle) in group.iter().zip(job.gather_values_among(group, handle)?) {
            if pe == job.my_pe() {
                bases[pe.index()] = own.ptr().expose_provenance();
            } else {
                bases[pe.index()] =
                    imports.push_mut(device.import(&handle, bytes)?).ptr().expose_provenance();
            }
        }
        Ok(Self {
            device: device.clone(),
            own,
            bases,
            imports: imports.into(),
            views: Arc::default(),
            copier: copier.cloned(),
            words: Words::new(device, pairs.own())?.into(),
            has_word_copies: pairs.own().has(Capability::WordCopies),
        })
    }

    pub fn base(&self, pe: Pe) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.bases[pe.index()])
    }

    pub fn address(&self, at: Remote) -> *mut u8 {
        self.base(at.pe).wrapping_add(at.offset.bytes())
    }

    /// Copies between any two of host and device memory.
    ///
    /// # Safety
    /// Both sides are valid for `bytes`, and do not overlap.
    pub unsafe fn copy(&self, dest: *mut u8, source: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match (&self.copier, shim::one_word(dest, source, bytes)) {
                (Some(copier), _) if serving::is_serving() || self.may_be_held_up(dest, source) => {
                    let side = |at: *mut u8| Side { at, on_host: copier.is_on_host(at) };
                    copier.copy(side(dest), side(source.cast_mut()), bytes)
                }
                (_, Some(width)) if !self.has_word_copies => self.move_word(dest, source, width),
                _ => self.device.copy(dest, source, bytes),
            }
        }
    }

    /// Whether the driver may put a copy behind a waiting stream, while the copy queue can make it. MPS
    /// gives a process two hardware queues, and the service kernel takes the one that such a stream leaves.
    fn may_be_held_up(&self, dest: *const u8, source: *const u8) -> bool {
        self.device.shares_at_once()
            && self.is_own(dest)
            && (self.is_own(source) || self.device.is_on_host(source))
    }

    /// The queue's second context has not opened the peers' heaps, and may not reach another GPU.
    fn is_own(&self, at: *const u8) -> bool {
        at.addr().wrapping_sub(self.own.ptr().addr()) < self.own.len()
    }

    /// # Safety
    /// Both sides are aligned words.
    unsafe fn move_word(&self, dest: *mut u8, source: *const u8, width: Width) -> Result<()> {
        // SAFETY: the caller's promise, and kernels address all that the host cannot.
        unsafe {
            let value = match self.device.is_on_host(source) {
                true => shim::load(source, width, shim::Ordering::Relaxed),
                false => lock(&self.words).run(source.cast_mut(), WordAccess::Load(width))?,
            };
            match self.device.is_on_host(dest) {
                true => shim::store(dest, width, value, shim::Ordering::Relaxed),
                false => _ = lock(&self.words).run(dest, WordAccess::Store(width, value))?,
            }
        }
        Ok(())
    }

    /// # Safety
    /// `word` is an aligned word of a heap, and [`Fetch::Later`] names a valid local word.
    pub unsafe fn atomic(&self, word: *mut u8, atomic: Atomic, fetch: Fetch) -> Result<u64> {
        let (bytes, mut old) = (atomic.width.bytes(), 0u64);
        // SAFETY: the caller's promise; a `u64` is as wide as any word.
        unsafe {
            match (atomic.op, fetch) {
                (AtomicOp::Fetch, _) => self.copy((&raw mut old).cast(), word, bytes)?,
                (AtomicOp::Swap, Fetch::No) => {
                    self.copy(word, (&raw const atomic.operand).cast(), bytes)?
                }
                _ => old = self.update(word, atomic)?,
            }
            if let Fetch::Later(into) = fetch {
                self.copy(into, (&raw const old).cast(), bytes)?;
            }
        }
        Ok(old)
    }

    /// # Safety
    /// `word` is an aligned word of a heap.
    unsafe fn update(&self, word: *mut u8, atomic: Atomic) -> Result<u64> {
        let is_queued = self.is_own(word) || serving::is_serving();
        if let Some(copier) = self.copier.as_ref().filter(|_| is_queued) {
            // SAFETY: the caller's promise.
            return unsafe { copier.update(word, atomic) };
        }
        // SAFETY: the caller's promise.
        unsafe { lock(&self.words).run(word, WordAccess::Update(atomic)) }
    }
}
