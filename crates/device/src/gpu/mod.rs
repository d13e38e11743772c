//! The driver of both makes of GPU, written once over the table in `api`.
//!
//! Handles are the vendor's own, so a program's streams and modules serve as they are. Every call
//! first makes the card current, and afterwards gives the thread back any other card that it had.

mod api;
mod compiler;
mod cuda;
#[cfg(feature = "hip")]
mod hip;
mod own_stack;
mod pace;

use std::ffi::{CStr, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use api::{Api, Context, INVALID_HANDLE, NO_CONTEXT, NOT_FOUND, NOT_READY, SUCCESS, Status};
use compiler::Toolchain;
use oxshmem_core::mutex::lock;
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Result, bail};

use crate::cache::Image;
use crate::driver::{Card, Driver, Function, HostFunction, IpcHandle, Op, Place, Raw, Resource};
use crate::{Program, Rows};

// Both vendors give these the same numbers.
const NON_BLOCKING: u32 = 1;
const RELAXED_CAPTURE: u32 = 2;
const PORTABLE_AND_MAPPED: u32 = 1 | 2;
const IO_MEMORY: u32 = 4;
/// Beyond the highest priority of any card, to which it is clamped.
const URGENT: i32 = -100;
/// A smaller allocation shares its block with others, which a handle would export with it.
const SHAREABLE_BLOCK: usize = 2 << 20;

fn api(kind: DeviceKind) -> Result<&'static Api> {
    match kind {
        DeviceKind::Cuda => Ok(&cuda::API),
        #[cfg(feature = "hip")]
        DeviceKind::Hip => Ok(&hip::API),
        _ => bail!(Unavailable, "the {kind} device is not built: turn on the feature `{kind}`"),
    }
}

pub(crate) fn cards(kind: DeviceKind) -> Result<Vec<String>> {
    let api = api(kind)?;
    (0..(api.count)()?).map(|ordinal| Ok((api.card)(ordinal)?.name)).collect()
}

/// One card. It lives as long as the process.
pub(crate) struct Gpu {
    api: &'static Api,
    ordinal: i32,
    card: Card,
    context: Context,
    /// The stream of blocking copies. It is not ordered with stream 0. HIP gives each priority
    /// hardware queues of its own, so there no stream that is waiting can be ahead of it.
    transfers: Raw,
    toolchain: OnceLock<Result<Toolchain>>,
    /// It is set once a proxy depends on the driver.
    paces: OnceLock<Mutex<pace::Paces>>,
}

// SAFETY: both vendors take a stream from any thread, and from several at once.
unsafe impl Send for Gpu {}
// SAFETY: as above.
unsafe impl Sync for Gpu {}

impl Gpu {
    pub fn open(kind: DeviceKind, local_rank: usize) -> Result<Arc<Self>> {
        static OPEN: Mutex<Vec<Arc<Gpu>>> = Mutex::new(Vec::new());
        let api = api(kind)?;
        let count = (api.count)()? as usize;
        let chosen = (api.chosen)();
        let ordinal = chosen.unwrap_or((local_rank % count) as i32);
        let mut open = lock(&OPEN);
        let gpu = match open.iter().find(|gpu| (gpu.api.kind, gpu.ordinal) == (kind, ordinal)) {
            Some(gpu) => gpu.clone(),
            None => open.push_mut(Arc::new(Self::new(api, ordinal)?)).clone(),
        };
        if chosen.is_none() {
            // SAFETY: the context is never released.
            api.check("be made current", unsafe { (api.make_current)(gpu.context) })?;
        }
        Ok(gpu)
    }

    fn new(api: &'static Api, ordinal: i32) -> Result<Self> {
        let (card, context) = ((api.card)(ordinal)?, (api.context)(ordinal)?);
        let (toolchain, paces) = Default::default();
        let mut gpu = Self { api, ordinal, card, context, transfers: null_mut(), toolchain, paces };
        gpu.transfers = gpu.stream(NON_BLOCKING, URGENT)?;
        Ok(gpu)
    }

    #[inline]
    fn on_card<T>(&self, work: impl FnOnce(&Api) -> Result<T>) -> Result<T> {
        let (api, before) = (self.api, (self.api.current)());
        if before != self.context {
            // SAFETY: the context is never released.
            api.check("be made current", unsafe { (api.make_current)(self.context) })?;
        }
        let result = work(api);
        if before != self.context && before != NO_CONTEXT {
            // SAFETY: it was current a moment ago.
            unsafe { (api.make_current)(before) };
        }
        result
    }

    /// For work that is no part of any capture. By default, an allocation or a wait would be
    /// refused during one of the program's captures, and would spoil it.
    fn beside_captures<T>(&self, work: impl FnOnce(&Api) -> Result<T>) -> Result<T> {
        self.on_card(|api| {
            let mut mode = RELAXED_CAPTURE;
            // SAFETY: `mode` is a capture mode.
            let mut exchange = || unsafe { (api.exchange_capture_mode)(&mut mode) };
            api.check("set its capture mode", exchange())?;
            let result = work(api);
            exchange();
            result
        })
    }

    fn stream(&self, flags: u32, priority: i32) -> Result<Raw> {
        self.beside_captures(|api| {
            // SAFETY: the card is current.
            api.get("create a stream", |out| unsafe { (api.create_stream)(out, flags, priority) })
        })
    }

    /// # Safety
    ///
    /// `call` takes `raw`.
    unsafe fn is_done(&self, call: unsafe fn(Raw) -> Status, raw: Raw) -> Result<bool> {
        // SAFETY: the caller's promise.
        self.beside_captures(|api| match unsafe { call(raw) } {
            NOT_READY => Ok(false),
            status => api.check("finish its work", status).map(|()| true),
        })
    }

    /// # Safety
    ///
    /// The card is current, and the stream is live.
    unsafe fn call(&self, stream: Raw, function: HostFunction) -> Result<()> {
        unsafe extern "C" fn run(function: *mut c_void) {
            // SAFETY: this is the box below, which `free` has not had.
            let function = unsafe { &*function.cast::<HostFunction>() };
            // The hook has reported a panic, which must not unwind into the vendor's thread.
            _ = catch_unwind(AssertUnwindSafe(|| function()));
        }
        unsafe extern "C" fn free(function: *mut c_void) {
            // SAFETY: this is the box below, and nothing runs it again.
            drop(unsafe { Box::from_raw(function.cast::<HostFunction>()) });
        }
        unsafe extern "C" fn run_once(function: *mut c_void) {
            // SAFETY: as in each.
            unsafe {
                run(function);
                free(function);
            }
        }

        let (api, what) = (self.api, "queue a host function");
        // SAFETY: the caller's promise. The box has one owner: the graph, or the one queued call.
        unsafe {
            let captured = self.capture_id(stream)?.is_some();
            let function = Box::into_raw(Box::new(function)).cast();
            if captured {
                (api.tie_to_capture)(stream, free, function)?;
                api.check(what, (api.call)(stream, run, function))
            } else {
                api.check(what, (api.call)(stream, run_once, function))
                    .inspect_err(|_| free(function))
            }
        }
    }

    fn toolchain(&self) -> Result<&Toolchain> {
        let toolchain = self.toolchain.get_or_init(|| (self.api.toolchain)(self.ordinal));
        toolchain.as_ref().map_err(Clone::clone)
    }
}

impl Driver for Gpu {
    fn card(&self) -> &Card {
        &self.card
    }

    fn ordinal(&self) -> i32 {
        self.ordinal
    }

    unsafe fn release(&self, resource: Resource, raw: Raw) {
        if resource == Resource::Stream {
            self.forget_pace(raw);
        }
        let release = match resource {
            Resource::Memory(Place::Host) => self.api.free_host,
            Resource::Memory(_) => self.api.free,
            Resource::Import => self.api.close_import,
            Resource::Registration => self.api.unregister,
            Resource::Stream => self.api.destroy_stream,
            Resource::Event => self.api.destroy_event,
            Resource::Graph => self.api.destroy_graph,
            Resource::Module | Resource::Borrowed => return,
        };
        // SAFETY: the trait's contract. This fails only once the card has, or the process is ending.
        _ = self.beside_captures(|_| Ok(unsafe { release(raw) }));
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the card is current.
        self.on_card(|api| api.check("finish its work", unsafe { (api.synchronize)() }))
    }

    fn alloc(&self, place: Place, bytes: usize) -> Result<Raw> {
        let block = if place == Place::Shareable { SHAREABLE_BLOCK } else { 1 };
        let whole = bytes.checked_next_multiple_of(block).unwrap_or(bytes);
        let what = format!("allocate {bytes} bytes");
        // SAFETY: the card is current.
        self.beside_captures(|api| api.get(&what, |out| unsafe { (api.alloc)(out, place, whole) }))
    }

    unsafe fn export(&self, memory: Raw) -> Result<IpcHandle> {
        let mut handle = [0; _];
        // SAFETY: the trait's contract.
        let export =
            |api: &Api| api.check("export memory", unsafe { (api.export)(&mut handle, memory) });
        self.beside_captures(export).map(|()| handle)
    }

    fn import(&self, handle: &IpcHandle) -> Result<(Raw, usize)> {
        let what = "map another process's memory, which needs peer access between their cards";
        // SAFETY: the card is current, and the vendor checks the handle.
        self.beside_captures(|api| unsafe {
            let (memory, mut base) = (api.get(what, |out| (api.import)(out, handle))?, null_mut());
            let len: usize = api
                .get("measure mapped memory", |len| (api.address_range)(&mut base, len, memory))
                .inspect_err(|_| _ = (api.close_import)(memory))?;
            Ok((memory, len - (memory.addr() - base.addr())))
        })
    }

    unsafe fn pin(&self, host: Raw, len: usize, is_io: bool) -> Result<Raw> {
        let flags = PORTABLE_AND_MAPPED | if is_io { IO_MEMORY } else { 0 };
        let what = format!("pin {len} bytes at {host:p}");
        // SAFETY: the trait's contract.
        self.beside_captures(|api| unsafe {
            api.check(&what, (api.register)(host, len, flags))?;
            api.get(&what, |out| (api.device_address)(out, host))
                .inspect_err(|_| _ = (api.unregister)(host))
        })
    }

    unsafe fn export_dmabuf(&self, start: Raw, len: usize) -> Result<(OwnedFd, u64)> {
        let (mut file, mut offset) = (-1, 0);
        // SAFETY: the trait's contract, and the call opens a file that nothing else owns.
        self.beside_captures(|api| unsafe {
            api.check("export a dmabuf", (api.export_dmabuf)(&mut file, &mut offset, start, len))?;
            Ok((OwnedFd::from_raw_fd(file), offset))
        })
    }

    unsafe fn transfer(&self, op: Op) -> Result<()> {
        // SAFETY: the trait's contract, and the stream is never destroyed.
        self.beside_captures(|api| unsafe {
            self.enqueue(self.transfers, op)?;
            api.check("finish a copy", (api.await_stream)(self.transfers))
        })
    }

    fn is_on_host(&self, address: Raw) -> bool {
        // The driver takes 200 ns to answer, and most small sources are local variables.
        // SAFETY: the card is current.
        own_stack::holds(address.addr())
            || self.on_card(|api| Ok(unsafe { (api.is_on_host)(address) })).unwrap_or(false)
    }

    fn create_urgent_stream(&self) -> Result<Raw> {
        self.stream(NON_BLOCKING, URGENT)
    }

    fn create_stream(&self, blocking: bool) -> Result<Raw> {
        self.stream(if blocking { 0 } else { NON_BLOCKING }, 0)
    }

    unsafe fn enqueue(&self, stream: Raw, op: Op) -> Result<()> {
        // SAFETY: the trait's contract. A launch only reads its list of arguments.
        self.on_card(|api| unsafe {
            let (what, status) = match op {
                Op::Launch { function, grid, args, .. } => (
                    "launch a kernel",
                    (api.launch)(stream, function, grid, args.as_ptr().cast_mut()),
                ),
                Op::Copy { dst, src, len } => ("copy", (api.copy)(stream, dst, src, len)),
                Op::Fill { dst, byte, len } => ("fill memory", (api.fill)(stream, dst, byte, len)),
                Op::Record(event) => ("record an event", (api.record)(stream, event)),
                Op::Wait(event) => ("wait for an event", (api.wait)(stream, event)),
                Op::Graph(graph) => ("launch a graph", (api.launch_graph)(stream, graph)),
                Op::Words(ops) => return (api.words)(stream, ops),
                Op::Call(function) => return self.call(stream, function),
                Op::Trampoline(..) => bail!(
                    BadArgument,
                    "this kernel was compiled for the CPU: build it with `oshc++ --device {}`",
                    api.kind
                ),
            };
            api.check(what, status)
        })
    }

    unsafe fn keep_pace(&self, stream: Raw, pieces: u64) -> Result<()> {
        // SAFETY: the trait's contract.
        unsafe { self.count_work(stream, pieces) }
    }

    fn throttle_launches(&self) {
        if self.api.kind == DeviceKind::Cuda {
            self.paces.get_or_init(Mutex::default);
        }
    }

    unsafe fn copy_rows(&self, stream: Raw, rows: Rows) -> Result<()> {
        // SAFETY: the trait's contract.
        self.on_card(|api| api.check("copy rows", unsafe { (api.copy_rows)(stream, rows) }))
    }

    unsafe fn stream_done(&self, stream: Raw, wait: bool) -> Result<bool> {
        let call = if wait { self.api.await_stream } else { self.api.query_stream };
        // SAFETY: the trait's contract.
        unsafe { self.is_done(call, stream) }
    }

    unsafe fn begin_capture(&self, stream: Raw) -> Result<()> {
        // SAFETY: the trait's contract.
        self.on_card(|api| api.check("begin a capture", unsafe { (api.begin_capture)(stream) }))
    }

    unsafe fn capture_id(&self, stream: Raw) -> Result<Option<u64>> {
        if stream.is_null() {
            return Ok(None);
        }
        let mut id = 0;
        let status = |api: &Api| {
            // SAFETY: the trait's contract.
            api.get("query a stream", |out| unsafe { (api.capture_status)(stream, out, &mut id) })
        };
        Ok((self.on_card(status)? != 0).then_some(id))
    }

    unsafe fn stream_id(&self, stream: Raw) -> Result<u64> {
        // SAFETY: the trait's contract.
        self.on_card(|api| api.get("query a stream", |out| unsafe { (api.stream_id)(stream, out) }))
    }

    unsafe fn end_capture(&self, stream: Raw) -> Result<Raw> {
        // SAFETY: the trait's contract. A graph does not need the template that it was made from.
        self.beside_captures(|api| unsafe {
            let template = api.get("end the capture", |out| (api.end_capture)(stream, out))?;
            let graph = api.get("make a graph", |out| (api.instantiate)(out, template));
            (api.destroy_template)(template);
            graph
        })
    }

    fn create_event(&self) -> Result<Raw> {
        self.beside_captures(|api| {
            // SAFETY: the card is current.
            api.get("create an event", |out| unsafe { (api.create_event)(out) })
        })
    }

    unsafe fn event_done(&self, event: Raw, wait: bool) -> Result<bool> {
        let call = if wait { self.api.await_event } else { self.api.query_event };
        // SAFETY: the trait's contract.
        unsafe { self.is_done(call, event) }
    }

    unsafe fn elapsed(&self, start: Raw, end: Raw) -> Result<Duration> {
        let mut milliseconds = 0.0;
        self.beside_captures(|api| {
            // SAFETY: the trait's contract.
            match unsafe { (api.milliseconds)(&mut milliseconds, start, end) } {
                INVALID_HANDLE | NOT_READY => {
                    bail!(BadArgument, "an event has no time yet: record it and wait for it first")
                }
                status => api.check("time events", status),
            }
        })?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }

    fn compiler_identity(&self) -> Result<String> {
        self.toolchain()?.identity()
    }

    fn include_path(&self) -> Result<Vec<std::path::PathBuf>> {
        Ok(compiler::include_path())
    }

    fn compile(&self, program: &Program) -> Result<Image> {
        self.beside_captures(|_| self.toolchain()?.compile(program))
    }

    fn load(&self, code: &[u8]) -> Result<Raw> {
        // SAFETY: the card is current, and the code is the compiler's.
        self.beside_captures(|api| api.get("load a module", |out| unsafe { (api.load)(out, code) }))
    }

    unsafe fn function(&self, module: Raw, symbol: &CStr) -> Result<Function> {
        // SAFETY: the trait's contract.
        self.beside_captures(|api| unsafe {
            let mut raw = null_mut();
            match (api.function)(&mut raw, module, symbol) {
                NOT_FOUND => {
                    bail!(BadArgument, "the module has no kernel whose symbol is {symbol:?}")
                }
                status => api.check("load a kernel", status)?,
            }
            (api.allow_shared)(raw, self.card.max_shared_bytes)?;
            let max_threads = api.get("load a kernel", |out| (api.max_threads)(out, raw))? as u32;
            Ok(Function { raw, parameters: (api.parameters)(raw), max_threads })
        })
    }

    unsafe fn global(&self, module: Raw, symbol: &CStr) -> Option<(*mut u8, usize)> {
        let (mut address, mut len) = (null_mut(), 0);
        // SAFETY: the trait's contract.
        let find = |api: &Api| Ok(unsafe { (api.global)(&mut address, &mut len, module, symbol) });
        (self.beside_captures(find).ok()? == SUCCESS).then_some((address.cast(), len))
    }
}
