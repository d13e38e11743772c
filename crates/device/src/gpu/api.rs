//! The calls in which CUDA and HIP mirror each other, as a table that each vendor fills in.

use std::ffi::{CStr, c_char, c_void};

use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Error, ErrorKind, Result};

use super::compiler::Toolchain;
use crate::driver::{Card, IpcHandle, Place, Raw};
use crate::{Grid, MemoryOp, Rows};

/// A vendor's result code. Both vendors give these the same numbers.
pub type Status = u32;
pub const SUCCESS: Status = 0;
pub const OUT_OF_MEMORY: Status = 2;
pub const INVALID_HANDLE: Status = 400;
pub const NOT_FOUND: Status = 500;
pub const NOT_READY: Status = 600;
const MISUSED_CAPTURE: std::ops::RangeInclusive<Status> = 900..=908;

/// What makes a card current in a thread: a context, or an ordinal. It is never [`NO_CONTEXT`].
pub type Context = usize;
pub const NO_CONTEXT: Context = 0;

pub type Callback = unsafe extern "C" fn(*mut c_void);

/// Each entry has the contract of the vendor's call behind it. Those that are `unsafe` need the
/// card to be current.
pub struct Api {
    pub kind: DeviceKind,
    pub describe: fn(Status) -> String,

    /// Starts the vendor's library and counts the cards. Nothing else works until it has.
    pub count: fn() -> Result<i32>,
    pub card: fn(i32) -> Result<Card>,
    /// The card that the program has made current in this thread, if any.
    pub chosen: fn() -> Option<i32>,
    pub context: fn(i32) -> Result<Context>,
    pub current: fn() -> Context,
    pub make_current: unsafe fn(Context) -> Status,
    pub exchange_capture_mode: unsafe fn(*mut u32) -> Status,
    pub synchronize: unsafe fn() -> Status,

    pub alloc: unsafe fn(*mut Raw, Place, usize) -> Status,
    pub free: unsafe fn(Raw) -> Status,
    pub free_host: unsafe fn(Raw) -> Status,
    pub export: unsafe fn(*mut IpcHandle, Raw) -> Status,
    /// Gives a file, and how far into it a range begins.
    pub export_dmabuf: unsafe fn(*mut i32, *mut u64, Raw, usize) -> Status,
    pub import: unsafe fn(*mut Raw, &IpcHandle) -> Status,
    pub close_import: unsafe fn(Raw) -> Status,
    pub address_range: unsafe fn(*mut Raw, *mut usize, Raw) -> Status,
    pub is_on_host: unsafe fn(Raw) -> bool,
    pub register: unsafe fn(Raw, usize, u32) -> Status,
    pub unregister: unsafe fn(Raw) -> Status,
    pub device_address: unsafe fn(*mut Raw, Raw) -> Status,

    /// Takes flags and a priority.
    pub create_stream: unsafe fn(*mut Raw, u32, i32) -> Status,
    pub destroy_stream: unsafe fn(Raw) -> Status,
    pub stream_id: unsafe fn(Raw, *mut u64) -> Status,
    pub query_stream: unsafe fn(Raw) -> Status,
    pub await_stream: unsafe fn(Raw) -> Status,
    /// From here to `launch_graph`, the first parameter is the stream.
    pub launch: unsafe fn(Raw, Raw, Grid, *mut Raw) -> Status,
    pub copy: unsafe fn(Raw, *mut u8, *const u8, usize) -> Status,
    pub copy_rows: unsafe fn(Raw, Rows) -> Status,
    pub fill: unsafe fn(Raw, *mut u8, u8, usize) -> Status,
    pub words: unsafe fn(Raw, &[MemoryOp]) -> Result<()>,
    pub call: unsafe fn(Raw, Callback, Raw) -> Status,
    pub record: unsafe fn(Raw, Raw) -> Status,
    pub wait: unsafe fn(Raw, Raw) -> Status,
    pub launch_graph: unsafe fn(Raw, Raw) -> Status,

    pub begin_capture: unsafe fn(Raw) -> Status,
    /// Also gives the capture's id, if there is one.
    pub capture_status: unsafe fn(Raw, *mut u32, *mut u64) -> Status,
    /// Has the callback run once the graph that the stream is capturing, and its launches, are gone.
    pub tie_to_capture: unsafe fn(Raw, Callback, Raw) -> Result<()>,
    pub end_capture: unsafe fn(Raw, *mut Raw) -> Status,
    pub instantiate: unsafe fn(*mut Raw, Raw) -> Status,
    pub destroy_template: unsafe fn(Raw) -> Status,
    pub destroy_graph: unsafe fn(Raw) -> Status,

    pub create_event: unsafe fn(*mut Raw) -> Status,
    pub destroy_event: unsafe fn(Raw) -> Status,
    pub query_event: unsafe fn(Raw) -> Status,
    pub await_event: unsafe fn(Raw) -> Status,
    pub milliseconds: unsafe fn(*mut f32, Raw, Raw) -> Status,

    pub toolchain: fn(i32) -> Result<Toolchain>,
    pub load: unsafe fn(*mut Raw, &[u8]) -> Status,
    pub function: unsafe fn(*mut Raw, Raw, &CStr) -> Status,
    pub max_threads: unsafe fn(*mut i32, Raw) -> Status,
    /// Lets a function have up to this much shared memory in all.
    pub allow_shared: unsafe fn(Raw, u32) -> Result<()>,
    pub parameters: unsafe fn(Raw) -> Option<Vec<usize>>,
    pub global: unsafe fn(*mut Raw, *mut usize, Raw, &CStr) -> Status,
}

impl Api {
    /// `what` completes "the device cannot".
    #[inline]
    pub fn check(&self, what: &str, status: Status) -> Result<()> {
        if status == SUCCESS { Ok(()) } else { Err(self.failure(what, status)) }
    }

    /// The value that `call` writes.
    pub fn get<T: Default>(&self, what: &str, call: impl FnOnce(*mut T) -> Status) -> Result<T> {
        let mut value = T::default();
        self.check(what, call(&mut value)).map(|()| value)
    }

    /// The C string that `call` writes into a buffer of the given length.
    pub fn text(
        &self,
        what: &str,
        call: impl FnOnce(*mut c_char, i32) -> Status,
    ) -> Result<String> {
        let mut buffer = [0u8; 256];
        self.check(what, call(buffer.as_mut_ptr().cast(), 255))?;
        Ok(CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy().into_owned())
    }

    #[cold]
    pub fn failure(&self, what: &str, status: Status) -> Error {
        let kind = match status {
            OUT_OF_MEMORY => ErrorKind::OutOfMemory,
            _ if MISUSED_CAPTURE.contains(&status) => ErrorKind::BadArgument,
            _ => ErrorKind::Device,
        };
        let (device, why) = (self.kind, (self.describe)(status));
        Error::new(kind, format!("the {device} device cannot {what}: {why} (error {status})"))
    }
}

/// # Safety
///
/// `text` is null or a C string.
pub unsafe fn owned(text: *const c_char) -> String {
    if text.is_null() {
        String::new()
    } else {
        // SAFETY: the caller's promise.
        unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
    }
}
