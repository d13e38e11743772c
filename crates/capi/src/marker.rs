//! Markers: ranges of a thread's time that the program names in the trace. They need no job.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::sync::{Arc, Mutex};

use oxshmem_core::bail;
use oxshmem_core::mutex::lock;

use crate::boundary::CallName;

/// Begins a marker on this thread, and returns 0; or 1 if `name` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_marker_push(name: *const c_char) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { CallName::new(c"oxshmem_marker_push".as_ptr()) }.status_anywhere(|| {
        if name.is_null() {
            bail!(BadArgument, "the name is null: give a string");
        }
        // SAFETY: the crate's contract.
        oxshmem_trace::push_marker(&unsafe { CStr::from_ptr(name) }.to_string_lossy());
        Ok(())
    })
}

/// Ends this thread's innermost marker, and returns 0; or 1 if there is none.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_marker_pop() -> i32 {
    // SAFETY: the name is a C string.
    unsafe { CallName::new(c"oxshmem_marker_pop".as_ptr()) }
        .status_anywhere(oxshmem_trace::pop_marker)
}

/// Whether a trace or a profiler would get a marker.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_regions_are_heard() -> bool {
    oxshmem_trace::markers_are_heard()
}

/// Begins a marker for the OpenMP region that the compiler has made this function of.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_begin_region(function: *const c_void) {
    static NAMES: Mutex<BTreeMap<usize, Arc<str>>> = Mutex::new(BTreeMap::new());
    let look_up =
        || format!("omp {}", oxshmem_trace::function_at(function).unwrap_or("parallel".into()));
    let name = lock(&NAMES).entry(function.addr()).or_insert_with(|| look_up().into()).clone();
    oxshmem_trace::push_marker(&name);
}
