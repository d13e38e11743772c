//! Owning libibverbs' objects, and reading its results.

use std::ffi::{CStr, c_char, c_int};
use std::io;

/// An object of libibverbs, which is destroyed on drop.
pub struct Owned<T> {
    pub raw: *mut T,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: every call of libibverbs may be made from any thread, and from several at once.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what a call has just made, or else its `errno`.
    pub fn new(raw: *mut T, destroy: unsafe extern "C" fn(*mut T) -> c_int) -> io::Result<Self> {
        if raw.is_null() { Err(io::Error::last_os_error()) } else { Ok(Self { raw, destroy }) }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this is the one owner, and whatever was made from the object is dropped before it.
        unsafe { (self.destroy)(self.raw) };
    }
}

/// The outcome of a call that returns an `errno`.
pub fn check(status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(status.abs())) }
}

/// # Safety
/// `text` is a C string.
pub unsafe fn text(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}
