//! `fork` in a static executable, whose C library has its variables among the symmetric ones.

use std::ffi::c_void;

use oxshmem_ipc::process::fork;

/// Says that a static executable's `fork` has a wrapper for `_Fork`. It gives the function that the
/// wrapper must call with the real one.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_wrap_fork() -> *const c_void {
    fork::libc_is_wrapped();
    fork::around as *const c_void
}
