//! The segments of all PEs, as the network reaches them.

use std::sync::Arc;

use oxshmem_core::shim::{self, Ordering};
use oxshmem_core::transport::Width;
use oxshmem_core::{Offset, Pe, Segment, SegmentSizes, Transport};

/// Bytes of symmetric memory: whose, where and how many.
pub type Span = (Pe, Offset, usize);

/// A buffer of the calling PE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Local {
    /// It is symmetric memory.
    At(Offset),
    /// It is other memory, at this address.
    Private(usize),
}

impl Local {
    /// Where it is, if it is symmetric memory.
    pub fn offset(self) -> Option<Offset> {
        if let Self::At(at) = self { Some(at) } else { None }
    }
}

/// Where every PE's segments lie in this process. Clones name the same memory.
#[derive(Clone)]
pub struct Memory {
    bases: Arc<[[*mut u8; Segment::ALL.len()]]>,
    sizes: SegmentSizes,
    /// The transport, which keeps the segments valid.
    _owner: Arc<dyn Send + Sync>,
}

// SAFETY: the segments are shared memory, which is touched only through the shim.
unsafe impl Send for Memory {}
// SAFETY: as for `Send`.
unsafe impl Sync for Memory {}

impl Memory {
    /// The segments of `mapped`, if it maps them all into host memory.
    ///
    /// # Safety
    /// It joins `n_pes` PEs whose segments have these `sizes`.
    pub unsafe fn of(
        mapped: impl Transport + 'static,
        n_pes: usize,
        sizes: SegmentSizes,
    ) -> Option<Self> {
        let base = |pe, segment| mapped.mapping(Pe(pe), segment).filter(|it| it.on_host);
        let base = |pe, segment| base(pe, segment).map_or(std::ptr::null_mut(), |it| it.base);
        let bases: Arc<[_]> =
            (0..n_pes as u32).map(|pe| Segment::ALL.map(|it| base(pe, it))).collect();
        let is_mapped = !bases.as_flattened().contains(&std::ptr::null_mut());
        is_mapped.then(|| Self { bases, sizes, _owner: Arc::new(mapped) })
    }

    /// How many PEs there are.
    pub fn n_pes(&self) -> usize {
        self.bases.len()
    }

    /// The address of `pe`'s copy of `at`.
    pub fn address(&self, pe: Pe, at: Offset) -> *mut u8 {
        self.bases[pe.index()][at.segment().index()].wrapping_add(at.bytes())
    }

    /// What a buffer of `pe`'s at `address` is.
    pub(crate) fn locate(&self, pe: Pe, address: *const u8) -> Local {
        let within = |segment: Segment| {
            let base = self.bases[pe.index()][segment.index()];
            let bytes = address.addr().wrapping_sub(base.addr());
            (bytes < self.sizes.of(segment)).then(|| Offset::new(segment, bytes))
        };
        Segment::ALL.into_iter().find_map(within).map_or(Local::Private(address.addr()), Local::At)
    }

    /// Makes all of it zero.
    ///
    /// # Safety
    /// No PE is using it.
    pub(crate) unsafe fn clear(&self) {
        for (base, segment) in self.bases.iter().flat_map(|it| it.iter().zip(Segment::ALL)) {
            // SAFETY: the segment has that size.
            unsafe { shim::zero(*base, self.sizes.of(segment)) };
        }
    }

    /// Whether `at` is the program's memory, and not the library's.
    pub fn is_the_programs(&self, at: Offset) -> bool {
        at.segment() == Segment::HEAP && at.bytes() < self.sizes.heap_bytes
    }
}

/// Copies bytes, and gives them as a number if they make a word.
///
/// An aligned word is read once and written once, because a PE may be waiting on it.
///
/// # Safety
/// Both ranges are valid host memory.
pub(crate) unsafe fn transfer(dest: *mut u8, source: *const u8, bytes: usize) -> Option<u64> {
    // SAFETY: the caller's promise; a word is used as one only where it is aligned.
    unsafe {
        let Some(width) = Width::from_bytes(bytes) else {
            shim::copy(dest, source, bytes);
            return None;
        };
        let mut word = 0_u64;
        if source.addr().is_multiple_of(bytes) {
            word = shim::load(source, width, Ordering::Relaxed);
        } else {
            shim::copy((&raw mut word).cast(), source, bytes);
        }
        if dest.addr().is_multiple_of(bytes) {
            shim::store(dest, width, word, Ordering::Relaxed);
        } else {
            shim::copy(dest, (&raw const word).cast(), bytes);
        }
        Some(word)
    }
}
