//! Translation units and modules whose kernels need a copy of the job's state.

use std::ffi::{CStr, c_char, c_void};

use oxshmem_core::layout::KernelState;
use oxshmem_engine::process::units;

use crate::boundary::CallName;

/// Copies the kernels' state into a translation unit. Returns null, or the driver's error.
pub type FillUnit = unsafe extern "C" fn(state: *const KernelState) -> *const c_char;

/// Registers a unit that is built for the `device` of this name. During a job it is filled at
/// once; if its GPU runtime does not know of it yet, by the host's next call that is no put, get,
/// atomic or wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_register_unit(device: *const c_char, fill: FillUnit) {
    // SAFETY: the crate's contract.
    let name = unsafe { CStr::from_ptr(device) }.to_string_lossy();
    if let Ok(device) = name.parse() {
        // SAFETY: the header unregisters a unit as it is unloaded.
        unsafe { units::register(device, fill) }
    }
}

/// Forgets a unit that is being unloaded.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_unregister_unit(fill: FillUnit) {
    units::unregister(fill);
}

/// Initializes a module that was loaded at run time, in the order of `stream`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_init_module(
    call: *const c_char,
    module: *mut c_void,
    stream: *mut c_void,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { CallName::new(call).status(|process| process.init_module(module, stream)) }
}
