//! The program's own names for stretches of its threads. They need no job.

use std::ffi::{CStr, c_char};

use oxshmem_core::bail;

use crate::boundary::Call;

/// Begins a marker on this thread, and gives 0; or 1 if `name` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_marker_push(name: *const c_char) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { Call::new(c"oxshmem_marker_push".as_ptr()) }.status_anywhere(|| {
        if name.is_null() {
            bail!(BadArgument, "the name is null: give a string");
        }
        // SAFETY: the crate's contract.
        oxshmem_trace::push_marker(&unsafe { CStr::from_ptr(name) }.to_string_lossy());
        Ok(())
    })
}

/// Ends this thread's innermost marker, and gives 0; or 1 if there is none.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_marker_pop() -> i32 {
    // SAFETY: the name is a C string.
    unsafe { Call::new(c"oxshmem_marker_pop".as_ptr()) }.status_anywhere(oxshmem_trace::pop_marker)
}
