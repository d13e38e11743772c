//! What the C interfaces of CUDA and HIP have in common. Both give these the same numbers.

use std::ffi::{CStr, c_char};

/// A vendor's result code.
pub type Status = u32;
pub const SUCCESS: Status = 0;
pub const OUT_OF_MEMORY: Status = 2;
pub const INVALID_HANDLE: Status = 400;
pub const NOT_FOUND: Status = 500;
pub const NOT_READY: Status = 600;
#[cfg(feature = "hip")]
pub const NOT_SUPPORTED: Status = 801;
pub const MISUSED_CAPTURE: std::ops::RangeInclusive<Status> = 900..=908;

/// Beyond the highest priority of any GPU, to which it is clamped.
pub const HIGHEST_PRIORITY: i32 = -100;
pub const NON_BLOCKING: u32 = 1;
pub const RELAXED_CAPTURE: u32 = 2;
pub const PORTABLE_AND_MAPPED: u32 = 1 | 2;
pub const IO_MEMORY: u32 = 4;
pub const USER_OBJECT_NO_SYNC: u32 = 1;
pub const USER_OBJECT_MOVE: u32 = 1;

/// # Safety
///
/// `text` is null or a C string.
pub unsafe fn owned(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if text.is_null() { c"" } else { unsafe { CStr::from_ptr(text) } }.to_string_lossy().into()
}

/// Calls the function of this name in a library, if it has one. Its parameters have the types of
/// the arguments.
macro_rules! call_by_name {
    ($library:expr, $name:literal, $($arg:expr => $type:ty),*) => {
        $library.get::<unsafe extern "C" fn($($type),*) -> Status>($name).map(|f| f($($arg),*))
    };
}
pub(super) use call_by_name;
