//! What all calls share: their statuses, and which library this file stands for.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::LazyLock;

pub type Raw = *mut c_void;

/// A `hipError_t` or a `hiprtcResult`.
#[derive(Clone, Copy)]
pub struct Status(pub u32);

pub const INVALID_VALUE: Status = Status(1);
pub const OUT_OF_MEMORY: Status = Status(2);
pub const NO_DEVICE: Status = Status(100);
pub const INVALID_DEVICE: Status = Status(101);
pub const NO_BINARY_FOR_GPU: Status = Status(209);
pub const INVALID_HANDLE: Status = Status(400);
pub const NOT_FOUND: Status = Status(500);
pub const NOT_READY: Status = Status(600);
pub const ALREADY_REGISTERED: Status = Status(712);
const LAUNCH_FAILURE: Status = Status(719);

impl From<oxshmem_core::Error> for Status {
    fn from(error: oxshmem_core::Error) -> Self {
        eprintln!("{error}");
        LAUNCH_FAILURE
    }
}

pub fn require(holds: bool, otherwise: Status) -> Result<(), Status> {
    holds.then_some(()).ok_or(otherwise)
}

/// The name by which this file has been loaded.
pub static NAME: LazyLock<String> = LazyLock::new(|| {
    let mut info = MaybeUninit::uninit();
    // SAFETY: the address is of this library, so the call fills in its name.
    let path = unsafe {
        libc::dladdr(std::ptr::from_ref(&NAME).cast(), info.as_mut_ptr());
        text(info.assume_init().dli_fname)
    };
    path.rsplit('/').next().unwrap_or_default().into()
});

pub fn major_version() -> i32 {
    if NAME.ends_with(".7") { 7 } else { 6 }
}

/// # Safety
/// It is a C string.
pub unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into()
}

thread_local!(static LAST_ERROR: Cell<u32> = const { Cell::new(0) });

pub fn finish(outcome: Result<(), Status>) -> u32 {
    let status = outcome.map_or_else(|it| it.0, |()| 0);
    if major_version() < 7 || status != 0 && status != NOT_READY.0 {
        LAST_ERROR.set(status);
    }
    status
}

/// Defines calls that give a status. Each body may use `?`, and its parameters as HIP's header says.
macro_rules! calls {
    ($(fn $name:ident($($argument:tt: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe, clippy::too_many_arguments)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            #[allow(unused_mut)]
            let mut call = || -> Result<(), $crate::api::Status> {
                // SAFETY: the caller keeps the contract of HIP's call of this name.
                unsafe { $body };
                Ok(())
            };
            $crate::api::finish(call())
        }
    )*};
}
pub(crate) use calls;

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> u32 {
    LAST_ERROR.take()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(_: u32) -> *const c_char {
    c"the stand-in refuses".as_ptr()
}

calls! {
    fn hipRuntimeGetVersion(out: *mut i32) {
        *out = major_version() * 10_000_000 + 200_000;
    }
}
