//! What a kind of device provides. Drivers check nothing that the public types can check for all.
//!
//! # Safety
//!
//! Each `unsafe` method needs handles that this driver made and has not released, and addresses
//! that stay valid until the work that uses them is done. A null stream is stream 0.

use std::ffi::{CStr, c_void};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use oxshmem_core::Result;
use oxshmem_core::settings::DeviceKind;

use crate::cache::Image;
use crate::{Device, Grid, MemoryOp, Program, Rows, Trampoline};

/// A driver's handle, or an address.
pub(crate) type Raw = *mut c_void;

/// What another process needs to map an allocation.
pub(crate) type IpcHandle = [u8; 64];

pub(crate) type HostFunction = Arc<dyn Fn() + Send + Sync>;

/// The fixed facts of one device.
#[derive(Debug)]
pub(crate) struct Card {
    pub kind: DeviceKind,
    pub name: String,
    pub id: [u8; 16],
    /// Its place on the PCI bus, as sysfs spells it.
    pub bus: Option<String>,
    pub wave_width: u32,
    pub compute_units: u32,
    pub max_shared_bytes: u32,
    pub shares_at_once: bool,
    pub starts_early: bool,
}

/// Where an allocation lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Device,
    Shareable,
    Host,
}

/// What a handle stands for, and so how it is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resource {
    Memory(Place),
    Import,
    Registration,
    Stream,
    Event,
    Graph,
    Module,
    /// Someone else releases it.
    Borrowed,
}

/// Work for a stream.
pub(crate) enum Op<'a> {
    Launch {
        name: &'a str,
        module: Raw,
        function: Raw,
        grid: Grid,
        args: &'a [Raw],
        sizes: &'a [usize],
    },
    Trampoline(&'a str, Trampoline, Grid),
    Copy {
        dst: *mut u8,
        src: *const u8,
        len: usize,
    },
    Fill {
        dst: *mut u8,
        byte: u8,
        len: usize,
    },
    Words(&'a [MemoryOp]),
    Call(HostFunction),
    Record(Raw),
    Wait(Raw),
    Graph(Raw),
}

/// A kernel that is ready to launch.
pub(crate) struct Function {
    pub raw: Raw,
    /// The size of each parameter, if the driver can tell.
    pub parameters: Option<Vec<usize>>,
    pub max_threads: u32,
}

pub(crate) trait Driver: Send + Sync {
    fn card(&self) -> &Card;
    fn ordinal(&self) -> i32 {
        0
    }
    unsafe fn release(&self, resource: Resource, raw: Raw);
    fn synchronize(&self) -> Result<()>;
    /// A GPU repeats a failure to each later call.
    fn drain(&self) {
        _ = self.synchronize();
    }
    /// Whether all streams are known to be idle. A GPU's driver cannot tell without waiting.
    fn is_idle(&self) -> bool {
        false
    }

    fn alloc(&self, place: Place, bytes: usize) -> Result<Raw>;
    unsafe fn export(&self, memory: Raw) -> Result<IpcHandle>;
    /// Gives the mapping's address and length.
    fn import(&self, handle: &IpcHandle) -> Result<(Raw, usize)>;
    /// Gives the address at which kernels see the memory.
    unsafe fn pin(&self, host: Raw, len: usize, is_io: bool) -> Result<Raw>;
    /// Gives a dmabuf that holds the range, and how far into it that begins.
    unsafe fn export_dmabuf(&self, _start: Raw, _len: usize) -> Result<(OwnedFd, u64)> {
        oxshmem_core::bail!(Unavailable, "only a GPU's memory has a dmabuf")
    }
    fn is_on_host(&self, _address: Raw) -> bool {
        true
    }
    /// Does a copy or fill, apart from all streams, and waits for it.
    unsafe fn transfer(&self, op: Op) -> Result<()>;

    fn create_stream(&self, blocking: bool) -> Result<Raw>;
    fn create_urgent_stream(&self) -> Result<Raw> {
        self.create_stream(false)
    }
    unsafe fn enqueue(&self, stream: Raw, op: Op) -> Result<()>;
    fn throttle_launches(&self) {}
    /// Hears that `pieces` of work have been queued, and may wait until the stream has caught up.
    unsafe fn keep_pace(&self, _stream: Raw, _pieces: u64) -> Result<()> {
        Ok(())
    }
    unsafe fn copy_rows(&self, stream: Raw, rows: Rows) -> Result<()> {
        let Rows { dst, src, pitch, bytes: len, count } = rows;
        // SAFETY: the trait's contract.
        (0..count).try_for_each(|row| unsafe {
            self.enqueue(
                stream,
                Op::Copy { dst: dst.add(row * pitch), src: src.add(row * len), len },
            )
        })
    }
    /// Says whether the stream is idle; with `wait`, once it is.
    unsafe fn stream_done(&self, stream: Raw, wait: bool) -> Result<bool>;
    unsafe fn begin_capture(&self, stream: Raw) -> Result<()>;
    /// A number for the capture that the stream is in, which no other live one has.
    unsafe fn capture_id(&self, stream: Raw) -> Result<Option<u64>>;
    /// A number that no other stream with unfinished work has. The stream is in no capture.
    unsafe fn stream_id(&self, stream: Raw) -> Result<u64> {
        Ok(stream as u64)
    }
    unsafe fn end_capture(&self, stream: Raw) -> Result<Raw>;

    fn create_event(&self) -> Result<Raw>;
    /// Says whether the event has happened; with `wait`, once it has.
    unsafe fn event_done(&self, event: Raw, wait: bool) -> Result<bool>;
    unsafe fn elapsed(&self, start: Raw, end: Raw) -> Result<Duration>;

    /// All that decides the compiler's output, beside the program: version, target and options.
    fn compiler_identity(&self) -> Result<String>;
    /// The folders in which the compiler looks for a header, beside the program's.
    fn include_path(&self) -> Result<Vec<std::path::PathBuf>>;
    fn compile(&self, program: &Program) -> Result<Image>;
    fn load(&self, code: &[u8]) -> Result<Raw>;
    unsafe fn function(&self, module: Raw, symbol: &CStr) -> Result<Function>;
    unsafe fn global(&self, module: Raw, symbol: &CStr) -> Option<(*mut u8, usize)>;
}

/// A driver's object, released on drop.
#[derive(Debug)]
pub(crate) struct Handle {
    pub device: Device,
    pub resource: Resource,
    pub raw: Raw,
}

// SAFETY: every driver takes its handles from any thread, and from several at once.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    pub fn driver(&self) -> &dyn Driver {
        &*self.device.driver
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.resource == Resource::Stream && oxshmem_trace::is_on() {
            crate::timing::forget(self.raw);
        }
        if self.resource != Resource::Borrowed {
            // SAFETY: the driver made `raw` as this resource, and this is its one owner.
            unsafe { self.driver().release(self.resource, self.raw) }
        }
    }
}
