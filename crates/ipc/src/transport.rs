//! Operations on mapped memory. Each is delivered when it returns, so only its order needs work.

use oxshmem_core::shim::{self, Ordering};
use oxshmem_core::transport::{
    Atomic, AtomicOp, Completion, Fetch, Mapping, Remote, Signal, Width,
};
use oxshmem_core::{ContextId, Offset, Pe, Result, Segment, Transport};

use crate::{Bases, GpuHeap, Ipc};

#[inline(always)]
fn on_host(bases: &Bases, offset: Offset) -> Option<*mut u8> {
    let base = bases[offset.segment().index()];
    (!base.is_null()).then(|| base.wrapping_add(offset.bytes()))
}

impl Ipc {
    /// The place's address, unless it is in a GPU's heap.
    ///
    /// # Safety
    /// The PE is one of the job's.
    #[inline(always)]
    unsafe fn on_host(&self, at: Remote) -> Option<*mut u8> {
        // SAFETY: the table has a row for each PE.
        on_host(unsafe { self.peers.get_unchecked(at.pe.index()) }, at.offset)
    }

    /// Does `work` out of line, since it costs microseconds.
    #[cold]
    #[inline(never)]
    fn on_gpu<R>(&self, work: impl FnOnce(&GpuHeap) -> R) -> R {
        work(self.gpu_heap.as_ref().expect("a mapped segment is the host's or the GPU's"))
    }
}

// SAFETY: `self` keeps the segments mapped, and no call uses a buffer after it has returned.
unsafe impl Transport for Ipc {
    #[inline]
    fn mapping(&self, pe: Pe, segment: Segment) -> Option<Mapping> {
        let mapping = match &self.gpu_heap {
            Some(heap) if segment == Segment::HEAP => {
                // A view has all of a PE's segments or none.
                self.mapping(pe, Segment::CONTROL)?;
                Mapping { base: heap.base(pe), on_host: false }
            }
            _ => Mapping { base: self.peers[pe.index()][segment.index()], on_host: true },
        };
        (!mapping.base.is_null()).then_some(mapping)
    }

    #[inline(always)]
    unsafe fn put(&self, to: Remote, source: *const u8, bytes: usize, _: Completion) -> Result<()> {
        // SAFETY: the caller passes valid ranges, and `one_word` checks the alignment.
        unsafe {
            let Some(dest) = self.on_host(to) else {
                return self.on_gpu(move |heap| heap.device.copy(heap.address(to), source, bytes));
            };
            match shim::one_word(dest, source, bytes) {
                // The word may be an acknowledgement, which must follow this thread's loads.
                Some(width) => {
                    let value = shim::load(source, width, Ordering::Relaxed);
                    shim::store(dest, width, value, Ordering::Release);
                }
                None => shim::copy(dest, source, bytes),
            }
        }
        Ok(())
    }

    #[inline(always)]
    unsafe fn put_signal(
        &self,
        to: Remote,
        source: *const u8,
        bytes: usize,
        signal: Signal<Offset>,
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: the caller's promise. The atomic releases the payload.
        unsafe {
            self.put(to, source, bytes, completion)?;
            self.atomic(Remote { offset: signal.at, ..to }, signal.atomic(), Fetch::No).map(drop)
        }
    }

    #[inline(always)]
    unsafe fn get(&self, dest: *mut u8, from: Remote, bytes: usize, _: Completion) -> Result<()> {
        // SAFETY: the caller passes valid ranges, and `one_word` checks the alignment.
        unsafe {
            let Some(source) = self.on_host(from) else {
                return self.on_gpu(move |heap| heap.device.copy(dest, heap.address(from), bytes));
            };
            match shim::one_word(dest, source, bytes) {
                // The word may be a flag, which pairs with its writer's release.
                Some(width) => {
                    let value = shim::load(source, width, Ordering::Acquire);
                    shim::store(dest, width, value, Ordering::Relaxed);
                }
                None => {
                    shim::copy(dest, source, bytes);
                    shim::fence(Ordering::Acquire);
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    unsafe fn atomic(&self, at: Remote, atomic: Atomic, fetch: Fetch) -> Result<u64> {
        // SAFETY: the caller passes an aligned word, and a valid one for its old value.
        unsafe {
            let Some(word) = self.on_host(at) else {
                return self.on_gpu(move |heap| heap.atomic(heap.address(at), atomic, fetch));
            };
            // A plain store spares the locked instruction, and the wait for the peer's cache line.
            if (atomic.op, fetch) == (AtomicOp::Swap, Fetch::No) {
                shim::store(word, atomic.width, atomic.operand, Ordering::Release);
                return Ok(0);
            }
            let old = shim::update(word, atomic, Ordering::AcqRel);
            if let Fetch::Later(into) = fetch {
                shim::store(into, atomic.width, old, Ordering::Relaxed);
            }
            Ok(old)
        }
    }

    /// Pairs with the acquire of whoever sees a later update.
    #[inline(always)]
    fn fence(&self, _: ContextId, _: Option<Pe>) -> Result<()> {
        shim::fence(Ordering::Release);
        Ok(())
    }

    /// A release would let this thread's later loads pass its stores.
    #[inline(always)]
    fn quiet(&self, _: ContextId, _: Option<Pe>) -> Result<()> {
        shim::fence(Ordering::SeqCst);
        Ok(())
    }

    #[inline(always)]
    unsafe fn load(&self, at: Offset, width: Width) -> Result<u64> {
        // SAFETY: the caller passes an aligned word of this PE's.
        unsafe {
            let Some(word) = on_host(&self.own, at) else {
                let read = Atomic { op: AtomicOp::Fetch, width, operand: 0, expected: 0 };
                return self.on_gpu(move |heap| {
                    heap.atomic(heap.own.ptr().add(at.bytes()), read, Fetch::Now)
                });
            };
            Ok(shim::load(word, width, Ordering::Acquire))
        }
    }

    #[inline]
    unsafe fn copy_local(&self, dest: *mut u8, source: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller passes valid ranges.
        unsafe {
            match &self.gpu_heap {
                Some(heap) => heap.device.copy(dest, source, bytes)?,
                None => shim::copy(dest, source, bytes),
            }
        }
        Ok(())
    }

    unsafe fn zero_local(&self, dest: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller passes a valid range.
        unsafe {
            match &self.gpu_heap {
                Some(heap) => heap.device.fill(dest, 0, bytes)?,
                None => shim::zero(dest, bytes),
            }
        }
        Ok(())
    }
}
