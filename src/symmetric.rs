//! Arrays in the symmetric heap.

use std::marker::PhantomData;
use std::ops::{Bound, Deref, RangeBounds};

use oxshmem_core::{Contents, Transport, Wanted, Watch, bail};
use oxshmem_engine::Engine;

use crate::{Compare, Number, Pe, Pod, Result, Word};

/// An array that every PE has at the same place in its heap. It dereferences to a [`Slice`].
///
/// Dropping it waits for no PE. The space is used again once all have dropped it, in any order, and
/// have done the work that their contexts and streams had by then.
pub struct Symmetric<'w, T>(Slice<'w, T>);

/// A run of values in a [`Symmetric`] array. As the remote side of a call it names that PE's copy;
/// its own methods use this PE's.
pub struct Slice<'a, T> {
    pub(crate) engine: &'a Engine,
    first: *mut T,
    len: usize,
    values: PhantomData<T>,
}

// SAFETY: the memory is shared by design, and is reached only through the transport.
unsafe impl<T: Pod> Send for Slice<'_, T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Pod> Sync for Slice<'_, T> {}

impl<'w, T: Pod> Symmetric<'w, T> {
    pub(crate) fn new(engine: &'w Engine, len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        let first = engine.runtime().allocate(bytes, align_of::<T>(), Contents::Zeroed)?.cast();
        Ok(Self(Slice { engine, first, len, values: PhantomData }))
    }

    /// Drops the array on every PE. All PEs make the same call, which is a barrier.
    pub fn free(self) -> Result<()> {
        let Slice { engine, first, .. } = self.0;
        engine.waiting("free", || engine.runtime().retire(first.cast()))
    }
}

impl<T> Drop for Symmetric<'_, T> {
    fn drop(&mut self) {
        // It is refused only for a block that is not live, and this value owns a live one.
        _ = self.0.engine.runtime().abandon(self.0.first.cast());
    }
}

impl<'w, T> Deref for Symmetric<'w, T> {
    type Target = Slice<'w, T>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T: Pod> Slice<'_, T> {
    /// How many values there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// This PE's address of the first value, for kernels. On a GPU the host cannot use it.
    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.first
    }

    /// The address at which this PE's kernels load and store `pe`'s copy, if they can.
    pub fn peer_ptr(&self, pe: Pe) -> Option<*mut T> {
        let runtime = self.engine.runtime();
        Some(runtime.peer_address(runtime.offset(self.first.cast(), 1).ok()?, pe)?.cast())
    }

    /// A part of the values.
    ///
    /// # Panics
    /// If the range does not lie within them.
    #[inline]
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Slice<'_, T> {
        let bounds = (range.start_bound().cloned(), range.end_bound().cloned());
        // A vector of nothing allocates nothing, and checks a range as every slice does.
        let len = vec![(); self.len][bounds].len();
        let start = self.len - vec![(); self.len][(bounds.0, Bound::Unbounded)].len();
        Slice { first: self.first.wrapping_add(start), len, ..*self }
    }

    /// One of the values.
    ///
    /// # Panics
    /// If there is none at `index`.
    #[inline]
    #[track_caller]
    pub fn at(&self, index: usize) -> Word<'_, T> {
        assert!(index < self.len, "index {index} is out of range for {} values", self.len);
        Word { engine: self.engine, at: self.first.wrapping_add(index) }
    }

    /// Copies this PE's values into `into`, which has the same length.
    pub fn read(&self, into: &mut [T]) -> Result<()> {
        self.engine.call("read", || self.copy(into.as_mut_ptr(), self.first, into.len()))
    }

    /// Sets this PE's values from `values`, which has the same length.
    pub fn write(&self, values: &[T]) -> Result<()> {
        self.engine.call("write", || self.copy(self.first, values.as_ptr(), values.len()))
    }

    /// A copy of this PE's values.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = bytemuck::zeroed_vec(self.len);
        self.read(&mut values)?;
        Ok(values)
    }

    fn copy(&self, dest: *mut T, source: *const T, len: usize) -> Result<()> {
        let (transport, bytes) = (self.engine.runtime().transport(), self.bytes_for(len)?);
        // SAFETY: one side is this slice, and the other a borrowed one of the same length.
        unsafe { transport.copy_local(dest.cast(), source.cast(), bytes) }
    }

    /// The size in bytes, if the other side of a call has `len` values too.
    #[inline]
    pub(crate) fn bytes_for(&self, len: usize) -> Result<usize> {
        if len != self.len {
            bail!(BadArgument, "one side has {} values and the other {len}: slice one", self.len);
        }
        Ok(len * size_of::<T>())
    }

    #[inline]
    pub(crate) fn address(&self) -> *mut u8 {
        self.first.cast()
    }
}

impl<T: Number> Slice<'_, T> {
    /// Waits until each of this PE's values has compared with `value` as asked.
    pub fn wait_all(&self, compare: Compare, value: T) -> Result<()> {
        self.engine
            .waiting("wait_all", || self.engine.runtime().wait_all(&self.watch(compare, value)))
    }

    /// Waits until one of this PE's values compares with `value` as asked, and returns its index.
    /// An empty slice gives `None` at once.
    pub fn wait_any(&self, compare: Compare, value: T) -> Result<Option<usize>> {
        self.engine
            .waiting("wait_any", || self.engine.runtime().wait_any(&self.watch(compare, value)))
    }

    fn watch(&self, compare: Compare, value: T) -> Watch<'_, T> {
        let (words, count) = (self.as_ptr(), self.len());
        Watch { words, count, skip: None, compare, wanted: Wanted::Same(value) }
    }
}
