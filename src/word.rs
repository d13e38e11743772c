//! Single symmetric values, and waiting on them.

use oxshmem_core::hang_report::InCall;
use oxshmem_engine::Engine;

use crate::{Compare, Number, Pod, Result};

/// One value of a [`Slice`](crate::Slice): what atomics, signals and waits act on.
///
/// A load or a wait acquires: it brings with it all that the writer ordered before the value.
pub struct Word<'a, T> {
    pub(crate) engine: &'a Engine,
    pub(crate) at: *mut T,
}

// SAFETY: as for `Slice`.
unsafe impl<T: Pod> Send for Word<'_, T> {}
// SAFETY: as for `Slice`.
unsafe impl<T: Pod> Sync for Word<'_, T> {}

impl<T> Clone for Word<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Word<'_, T> {}

impl<'a, T> Word<'a, T> {
    /// This PE's address of the value, for kernels. On a GPU the host cannot use it.
    #[inline]
    pub fn as_ptr(self) -> *mut T {
        self.at
    }
}

impl<T: Number> Word<'_, T> {
    /// This PE's value.
    #[inline]
    pub fn load(self) -> Result<T> {
        self.engine.name("load", self.engine.runtime().load(self.at))
    }

    /// Waits until this PE's value compares with `value` as asked, and returns the value that did.
    #[inline]
    pub fn wait_until(self, compare: Compare, value: T) -> Result<T> {
        let (runtime, enter) = (self.engine.runtime(), || InCall::new("wait_until"));
        self.engine.call("wait_until", || runtime.wait_until_as(enter, self.at, compare, value))
    }
}
