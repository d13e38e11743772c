//! The fast path to a peer whose heap is mapped host memory.
//!
//! A call that this finds no address for takes the checked path, which also words any error. So
//! while the fast path is shut, as it is when calls are counted or traced, only time is lost.

use std::ffi::c_void;
use std::hint::cold_path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};

use oxshmem_core::layout::ContextHandle;
use oxshmem_core::{MAX_PES, Offset, Pe, Segment, Transport};

use super::state::Process;

/// A copy of what a call needs of the job, at a fixed address so that no pointer is chased.
#[repr(C, align(64))]
pub struct Direct {
    /// Zero while the path is shut. Its release publishes the rest.
    n_pes: AtomicU32,
    /// The first id that no context has. It is zero while the path is shut.
    contexts: AtomicU32,
    /// The same, but zero too in a job that has a network, which a fence or quiet may concern.
    ordered_contexts: AtomicU32,
    /// Whether the network leaves atomics and signals to the processor.
    updates_words: AtomicBool,
    heap: AtomicUsize,
    heap_bytes: AtomicUsize,
    /// Null for a PE that is not mapped.
    heaps: [AtomicPtr<u8>; MAX_PES],
}

/// The fast path of this process.
pub static DIRECT: Direct = Direct {
    n_pes: AtomicU32::new(0),
    contexts: AtomicU32::new(0),
    ordered_contexts: AtomicU32::new(0),
    updates_words: AtomicBool::new(false),
    heap: AtomicUsize::new(0),
    heap_bytes: AtomicUsize::new(0),
    heaps: [const { AtomicPtr::new(std::ptr::null_mut()) }; MAX_PES],
};

impl Direct {
    /// Opens the path, if the job allows it.
    pub(super) fn open(&self, process: &Process) {
        let runtime = process.engine.runtime();
        let (transport, n_pes) = (runtime.transport(), runtime.n_pes());
        let is_watched = process.engine.settings().stats || oxshmem_trace::is_on();
        let ring = &process.engine.kernel_state().ring;
        if ring.pass_through || is_watched {
            return;
        }
        for (pe, base) in (0..).map(Pe).zip(&self.heaps[..n_pes]) {
            match transport.mapping(pe, Segment::HEAP) {
                Some(heap) if heap.on_host => base.store(heap.base, Relaxed),
                Some(_) => return,
                None => base.store(std::ptr::null_mut(), Relaxed),
            }
        }
        self.heap.store(runtime.address(Offset::new(Segment::HEAP, 0)).addr(), Relaxed);
        self.follow_growth(process);
        self.contexts.store(process.contexts.end, Relaxed);
        let has_network = process.engine.kernels().has_ring();
        self.ordered_contexts.store(if has_network { 0 } else { process.contexts.end }, Relaxed);
        self.updates_words.store(ring.does_updates == 0, Relaxed);
        self.n_pes.store(n_pes as u32, Release);
    }

    /// Takes in what the heap has grown by.
    pub(super) fn follow_growth(&self, process: &Process) {
        self.heap_bytes.store(process.engine.runtime().grown_bytes(), Relaxed);
    }

    pub(super) fn shut(&self) {
        self.n_pes.store(0, Relaxed);
        self.contexts.store(0, Relaxed);
        self.ordered_contexts.store(0, Relaxed);
    }

    /// Whether the path is open to the context's fences and quiets.
    #[inline(always)]
    pub fn serves(&self, context: ContextHandle) -> bool {
        context.id < self.ordered_contexts.load(Relaxed)
    }

    /// Whether an atomic or a signal may use an address that has been found.
    #[inline(always)]
    pub fn updates_words(&self) -> bool {
        self.updates_words.load(Relaxed)
    }

    /// Where `rank`'s copy of the symmetric `bytes` at `address` lies in this process.
    #[inline(always)]
    pub fn find(
        &self,
        context: ContextHandle,
        address: *const c_void,
        bytes: usize,
        rank: i32,
    ) -> Option<*mut u8> {
        if context.id >= self.contexts.load(Relaxed) || rank as u32 >= context.size {
            cold_path();
            return None;
        }
        self.find_on(context.start.wrapping_add(rank.wrapping_mul(context.stride)), address, bytes)
    }

    /// As [`find`](Self::find), in the default context.
    #[inline(always)]
    pub fn find_on(&self, pe: i32, address: *const c_void, bytes: usize) -> Option<*mut u8> {
        if pe as u32 >= self.n_pes.load(Acquire) {
            cold_path();
            return None;
        }
        let offset = address.addr().wrapping_sub(self.heap.load(Relaxed));
        if offset.checked_add(bytes).is_none_or(|end| end > self.heap_bytes.load(Relaxed)) {
            cold_path();
            return None;
        }
        // SAFETY: no job has more PEs than the table has places.
        let heap = unsafe { self.heaps.get_unchecked(pe as u32 as usize) }.load(Relaxed);
        if heap.is_null() {
            cold_path();
            return None;
        }
        Some(heap.wrapping_add(offset))
    }
}
