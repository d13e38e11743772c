//! The calls of CUDA and HIP: a table for those that differ, and methods for those that are alike.

use std::ffi::{CStr, c_char, c_void};

use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Error, ErrorKind, Result};

use super::compiler::Toolchain;
use super::ffi::*;
#[cfg(feature = "hip")]
use super::rocm::hip;
use crate::driver::{IpcHandle, MemoryKind, Properties, Residence};
use crate::op::Raw;
use crate::{Grid, MemoryOp, PeerAccess};

/// What makes a GPU current in a thread: a context, or an ordinal. It is never [`NO_CONTEXT`].
pub type Context = usize;
pub const NO_CONTEXT: Context = 0;

pub type Callback = unsafe extern "C" fn(*mut c_void);

/// Each entry has the contract of the vendor's call behind it. Those that are `unsafe` need the
/// GPU to be current.
pub struct Api {
    pub kind: DeviceKind,
    pub describe: fn(Status) -> String,

    /// Starts the vendor's library and counts the GPUs. Nothing else works until it has.
    pub count: fn() -> Result<i32>,
    /// Names the driver or runtime, with its version.
    pub version: fn() -> Result<String>,
    pub properties: fn(i32) -> Result<Properties>,
    /// What one GPU can do with another's memory.
    pub peer_access: fn(i32, i32) -> PeerAccess,
    /// Whether a GPU has atomics on one that this process does not see. Both are PCI addresses.
    pub has_atomics_to_hidden: fn(&str, &str) -> bool,
    /// The GPU that the program has made current in this thread, if any.
    pub chosen: fn() -> Option<i32>,
    /// Whether a program's choice of GPU 0 can look like no choice.
    pub may_hide_choice: bool,
    pub context: fn(i32) -> Result<Context>,
    /// Makes another context on a GPU, which becomes current.
    pub second_context: fn(i32) -> Result<Context>,
    pub current: fn() -> Context,
    pub make_current: unsafe fn(Context) -> Status,

    pub alloc: unsafe fn(*mut Raw, MemoryKind, usize) -> Status,
    /// Pins host memory, or else another device's registers.
    pub register: unsafe fn(Raw, usize, bool) -> Status,
    /// Has the program's blocking copies to an allocation return only once they have landed.
    pub sync_memops: unsafe fn(Raw) -> Status,
    /// Gives a file, and how far into it a range begins.
    pub export_dmabuf: unsafe fn(*mut i32, *mut u64, Raw, usize) -> Status,
    pub import: unsafe fn(*mut Raw, &IpcHandle) -> Status,
    pub residence: unsafe fn(Raw) -> Residence,

    /// The priority at which a stream is least likely to queue behind one of the program's.
    pub priority_apart: i32,
    pub stream_id: Option<unsafe fn(Raw, *mut u64) -> Status>,
    /// From here to `capture_info`, the first parameter is the stream.
    pub launch: unsafe fn(Raw, Raw, Grid, *mut Raw) -> Status,
    pub copy: unsafe fn(Raw, *mut u8, *const u8, usize) -> Status,
    /// The flag says whether each wait flushes other devices' writes.
    pub memory_ops: unsafe fn(Raw, &[MemoryOp], bool) -> Result<()>,
    pub call: unsafe fn(Raw, Callback, Raw) -> Status,

    pub begin_capture: unsafe fn(Raw) -> Status,
    /// Gives the capture's status, and its id or its graph. The one that is not wanted is null.
    pub capture_info: unsafe fn(Raw, *mut u32, *mut u64, *mut Raw) -> Status,
    /// Takes the data, its destructor and flags. The object has one reference.
    pub create_user_object: unsafe fn(*mut Raw, Raw, Callback, u32) -> Status,
    /// Takes a graph, an object and flags, and retains one reference.
    pub retain_user_object: unsafe fn(Raw, Raw, u32) -> Status,

    pub create_event: unsafe fn(*mut Raw) -> Status,
    pub elapsed_ms: unsafe fn(*mut f32, Raw, Raw) -> Status,

    pub toolchain: fn(&Properties) -> Result<Toolchain>,
    pub max_threads: unsafe fn(*mut i32, Raw) -> Status,
    /// Lets a function have up to this much shared memory in all.
    pub allow_shared: unsafe fn(Raw, u32) -> Result<()>,
    pub parameters: unsafe fn(Raw) -> Option<Vec<usize>>,
    pub global: unsafe fn(*mut Raw, *mut usize, Raw, &CStr) -> Status,
}

/// Makes a method of each pair of calls whose parameters match, apart from the vendors' types for
/// handles and addresses. It has the contract of the table's entries.
macro_rules! alike {
    ($($name:ident($($arg:ident: $type:ty),*) = $cuda:ident | $hip:ident;)*) => {$(
        pub unsafe fn $name(&self, $($arg: $type),*) -> Status {
            #[cfg(feature = "hip")]
            if self.kind == DeviceKind::Hip {
                // SAFETY: the caller's promise.
                return unsafe { hip!($hip($($arg => $type),*)) };
            }
            // SAFETY: as above. Device addresses are 64-bit integers, laid out as pointers are.
            unsafe { cudarc::driver::sys::$cuda($($arg as _),*) as _ }
        }
    )*};
}

impl Api {
    alike! {
        name(out: *mut c_char, len: i32, ordinal: i32) = cuDeviceGetName | hipDeviceGetName;
        pci_address(out: *mut c_char, len: i32, ordinal: i32)
            = cuDeviceGetPCIBusId | hipDeviceGetPCIBusId;
        exchange_capture_mode(mode: *mut u32)
            = cuThreadExchangeStreamCaptureMode | hipThreadExchangeStreamCaptureMode;
        synchronize() = cuCtxSynchronize | hipDeviceSynchronize;

        free(memory: Raw) = cuMemFree_v2 | hipFree;
        free_host(memory: Raw) = cuMemFreeHost | hipHostFree;
        export(out: *mut IpcHandle, memory: Raw) = cuIpcGetMemHandle | hipIpcGetMemHandle;
        close_import(memory: Raw) = cuIpcCloseMemHandle | hipIpcCloseMemHandle;
        address_range(base: *mut Raw, len: *mut usize, at: Raw)
            = cuMemGetAddressRange_v2 | hipMemGetAddressRange;
        unregister(host: Raw) = cuMemHostUnregister | hipHostUnregister;
        device_address(out: *mut Raw, host: Raw, flags: u32)
            = cuMemHostGetDevicePointer_v2 | hipHostGetDevicePointer;
        fill(dst: *mut u8, byte: u8, len: usize, stream: Raw) = cuMemsetD8Async | hipMemsetAsync;

        create_stream(out: *mut Raw, flags: u32, priority: i32)
            = cuStreamCreateWithPriority | hipStreamCreateWithPriority;
        destroy_stream(stream: Raw) = cuStreamDestroy_v2 | hipStreamDestroy;
        query_stream(stream: Raw) = cuStreamQuery | hipStreamQuery;
        synchronize_stream(stream: Raw) = cuStreamSynchronize | hipStreamSynchronize;

        record_event(event: Raw, stream: Raw) = cuEventRecord | hipEventRecord;
        wait_event(stream: Raw, event: Raw, flags: u32) = cuStreamWaitEvent | hipStreamWaitEvent;
        destroy_event(event: Raw) = cuEventDestroy_v2 | hipEventDestroy;
        query_event(event: Raw) = cuEventQuery | hipEventQuery;
        synchronize_event(event: Raw) = cuEventSynchronize | hipEventSynchronize;

        end_capture(stream: Raw, out: *mut Raw) = cuStreamEndCapture | hipStreamEndCapture;
        instantiate(out: *mut Raw, template: Raw, flags: u64)
            = cuGraphInstantiateWithFlags | hipGraphInstantiateWithFlags;
        launch_graph(graph: Raw, stream: Raw) = cuGraphLaunch | hipGraphLaunch;
        destroy_template(template: Raw) = cuGraphDestroy | hipGraphDestroy;
        destroy_graph(graph: Raw) = cuGraphExecDestroy | hipGraphExecDestroy;

        load(out: *mut Raw, code: *const u8) = cuModuleLoadData | hipModuleLoadData;
        function(out: *mut Raw, module: Raw, name: *const c_char)
            = cuModuleGetFunction | hipModuleGetFunction;
    }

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

    /// The name of a GPU, and its PCI address if it has one.
    pub fn identify(&self, ordinal: i32) -> Result<(String, Option<String>)> {
        let text = |call: unsafe fn(&Self, *mut c_char, i32, i32) -> Status| -> Result<String> {
            let mut buffer = [0u8; 256];
            // SAFETY: the buffer has this length, and the vendor checks the ordinal.
            self.check("describe a GPU", unsafe {
                call(self, buffer.as_mut_ptr().cast(), 255, ordinal)
            })?;
            Ok(CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy().into())
        };
        Ok((text(Self::name)?, text(Self::pci_address).ok().map(|it| it.to_lowercase())))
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
