//! The driver of both vendors' GPUs, written once over `api`.
//!
//! Handles are the vendor's own, so a program's streams and modules serve as they are. Every call
//! first makes the GPU current, and afterwards gives the thread back any other GPU that it had.

mod api;
mod compiler;
mod cuda;
mod ffi;
#[cfg(feature = "hip")]
mod hip;
pub mod host_mapping;
pub mod linkable;
mod nvml;
mod own_stack;
pub mod pieces;
#[cfg(feature = "hip")]
mod rocm;

use std::ffi::{CStr, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use api::{Api, Context, NO_CONTEXT};
use compiler::{Toolchain, include_path};
use ffi::*;
use oxshmem_core::mutex::lock;
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Result, bail};

use crate::cache::{self, Image};
use crate::driver::{
    Driver, Function, IpcHandle, MemoryKind, Properties, Residence, Resource, StreamKind,
};
use crate::op::{HostFunction, Op, Raw, Transfer};
use crate::{Found, GpuChoice, Program};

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

pub(crate) fn is_present(kind: DeviceKind) -> bool {
    api(kind).is_ok_and(|api| (api.count)().is_ok())
}

pub(crate) fn find(kind: DeviceKind) -> Result<Vec<Found>> {
    let api = api(kind)?;
    let all = 0..(api.count)()?;
    let describe = |from| {
        let Properties { name, capabilities, .. } = (api.properties)(from)?;
        let to_peer = |to| (to != from).then(|| (api.peer_access)(from, to));
        Ok(Found { name, capabilities, peers: all.clone().map(to_peer).collect() })
    };
    all.clone().map(describe).collect()
}

pub(crate) fn choice(kind: DeviceKind) -> Result<GpuChoice> {
    let api = api(kind)?;
    let count = (api.count)()? as usize;
    Ok(GpuChoice { count, chosen: (api.chosen)(), may_be_hidden: api.may_hide_choice })
}

/// One GPU. It lives as long as the process.
pub(crate) struct Gpu {
    api: &'static Api,
    properties: Properties,
    context: Context,
    /// The stream of blocking copies. It is not ordered with stream 0.
    transfers: Raw,
    /// A compiler takes megabytes of RAM, so it stays loaded only once the cache has missed.
    toolchain: OnceLock<Result<Toolchain>>,
    toolchain_identity: OnceLock<Result<String>>,
    second: OnceLock<Result<Arc<Gpu>>>,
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
        let is_wanted = |it: &&Arc<Gpu>| (it.api.kind, it.properties.ordinal) == (kind, ordinal);
        let gpu = match open.iter().find(is_wanted) {
            Some(gpu) => gpu.clone(),
            None => {
                open.push_mut(Arc::new(Self::new(api, ordinal, (api.context)(ordinal)?)?)).clone()
            }
        };
        if chosen.is_none() {
            // SAFETY: the context is never released.
            api.check("be made current", unsafe { (api.make_current)(gpu.context) })?;
        }
        Ok(gpu)
    }

    fn new(api: &'static Api, ordinal: i32, context: Context) -> Result<Self> {
        let (properties, transfers) = ((api.properties)(ordinal)?, null_mut());
        let (toolchain, toolchain_identity, second) = Default::default();
        let mut gpu =
            Self { api, properties, context, transfers, toolchain, toolchain_identity, second };
        gpu.transfers = gpu.create_stream(StreamKind::Apart)?;
        Ok(gpu)
    }

    #[inline]
    fn in_context<T>(&self, work: impl FnOnce(&Api) -> Result<T>) -> Result<T> {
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
    fn outside_captures<T>(&self, work: impl FnOnce(&Api) -> Result<T>) -> Result<T> {
        self.in_context(|api| {
            let mut mode = RELAXED_CAPTURE;
            // SAFETY: `mode` is a capture mode.
            let mut exchange = || unsafe { api.exchange_capture_mode(&mut mode) };
            api.check("set its capture mode", exchange())?;
            let result = work(api);
            exchange();
            result
        })
    }

    /// Makes one call with the GPU current.
    fn check(&self, what: &str, call: impl FnOnce(&Api) -> Status) -> Result<()> {
        self.in_context(|api| api.check(what, call(api)))
    }

    /// Makes one call that is no part of any capture, and gives the value that it writes.
    fn get<T: Default>(&self, what: &str, call: impl FnOnce(&Api, *mut T) -> Status) -> Result<T> {
        self.outside_captures(|api| api.get(what, |out| call(api, out)))
    }

    /// # Safety
    ///
    /// `call` takes `raw`.
    unsafe fn is_done(&self, call: unsafe fn(&Api, Raw) -> Status, raw: Raw) -> Result<bool> {
        // SAFETY: the caller's promise.
        self.outside_captures(|api| match unsafe { call(api, raw) } {
            NOT_READY => Ok(false),
            status => api.check("finish its work", status).map(|()| true),
        })
    }

    /// # Safety
    ///
    /// The GPU is current, and the stream is live.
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
                // The graph frees it once the graph and its launches are gone.
                let tie = "capture a host function";
                let graph =
                    api.get(tie, |out| (api.capture_info)(stream, &mut 0, null_mut(), out))?;
                let create =
                    |out| (api.create_user_object)(out, function, free, USER_OBJECT_NO_SYNC);
                let object = api.get(tie, create)?;
                api.check(tie, (api.retain_user_object)(graph, object, USER_OBJECT_MOVE))?;
                api.check(what, (api.call)(stream, run, function))
            } else {
                api.check(what, (api.call)(stream, run_once, function))
                    .inspect_err(|_| free(function))
            }
        }
    }
}

impl Driver for Gpu {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    unsafe fn release(&self, resource: Resource, raw: Raw) {
        let release = match resource {
            Resource::Memory(MemoryKind::Host) => Api::free_host,
            Resource::Memory(_) => Api::free,
            Resource::Import => Api::close_import,
            Resource::Registration => Api::unregister,
            Resource::Stream => Api::destroy_stream,
            Resource::Event => Api::destroy_event,
            Resource::Graph => Api::destroy_graph,
            Resource::Module | Resource::Borrowed => return,
        };
        // SAFETY: the trait's contract. This fails only once the GPU has, or the process is ending.
        _ = self.outside_captures(|api| Ok(unsafe { release(api, raw) }));
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the GPU is current.
        self.check("finish its work", |api| unsafe { api.synchronize() })
    }

    fn version(&self) -> Result<String> {
        (self.api.version)()
    }

    fn has_atomics_to(&self, peer: &str) -> bool {
        let (api, own) = (self.api, &self.properties);
        let is_peer = |&it: &i32| api.identify(it).is_ok_and(|it| it.1.as_deref() == Some(peer));
        match (0..(api.count)().unwrap_or(0)).find(is_peer) {
            Some(ordinal) => (api.peer_access)(own.ordinal, ordinal).has_atomics,
            None => {
                own.pci_address.as_ref().is_some_and(|it| (api.has_atomics_to_hidden)(it, peer))
            }
        }
    }

    fn while_current(&self, work: &mut dyn FnMut()) -> Result<()> {
        self.in_context(|_| {
            work();
            Ok(())
        })
    }

    fn second_context(&self) -> Result<Arc<dyn Driver>> {
        let (api, ordinal) = (self.api, self.properties.ordinal);
        let open = |_: &Api| Self::new(api, ordinal, (api.second_context)(ordinal)?).map(Arc::new);
        Ok(self.second.get_or_init(|| self.outside_captures(open)).clone()?)
    }

    fn alloc(&self, place: MemoryKind, bytes: usize) -> Result<Raw> {
        let block = if place == MemoryKind::Shareable { SHAREABLE_BLOCK } else { 1 };
        let whole = bytes.checked_next_multiple_of(block).unwrap_or(bytes);
        let what = format!("allocate {bytes} bytes");
        // SAFETY: the GPU is current.
        self.get(&what, |api, out| unsafe { (api.alloc)(out, place, whole) })
    }

    unsafe fn export(&self, memory: Raw) -> Result<IpcHandle> {
        let mut handle = [0; _];
        // SAFETY: the trait's contract.
        let export =
            |api: &Api| api.check("export memory", unsafe { api.export(&mut handle, memory) });
        self.outside_captures(export).map(|()| handle)
    }

    fn import(&self, handle: &IpcHandle) -> Result<(Raw, usize)> {
        let what = "map another process's memory, which needs peer access between their GPUs";
        // SAFETY: the GPU is current, and the vendor checks the handle.
        self.outside_captures(|api| unsafe {
            let (memory, mut base) = (api.get(what, |out| (api.import)(out, handle))?, null_mut());
            let len: usize = api
                .get("measure mapped memory", |len| api.address_range(&mut base, len, memory))
                .inspect_err(|_| _ = api.close_import(memory))?;
            Ok((memory, len - (memory.addr() - base.addr())))
        })
    }

    unsafe fn pin(&self, host: Raw, len: usize, is_io: bool) -> Result<Raw> {
        let what = format!("pin {len} bytes at {host:p}");
        // SAFETY: the trait's contract.
        self.outside_captures(|api| unsafe {
            api.check(&what, (api.register)(host, len, is_io))?;
            api.get(&what, |out| api.device_address(out, host, 0))
                .inspect_err(|_| _ = api.unregister(host))
        })
    }

    unsafe fn sync_memops(&self, memory: Raw) {
        // SAFETY: the trait's contract.
        _ = self.outside_captures(|api| Ok(unsafe { (api.sync_memops)(memory) }));
    }

    unsafe fn export_dmabuf(&self, start: Raw, len: usize) -> Result<(OwnedFd, u64)> {
        let (mut file, mut offset) = (-1, 0);
        // SAFETY: the trait's contract, and the call opens a file that nothing else owns.
        self.outside_captures(|api| unsafe {
            api.check("export a dmabuf", (api.export_dmabuf)(&mut file, &mut offset, start, len))?;
            Ok((OwnedFd::from_raw_fd(file), offset))
        })
    }

    unsafe fn transfer(&self, transfer: Transfer) -> Result<()> {
        // SAFETY: the trait's contract, and the stream is never destroyed.
        self.outside_captures(|api| unsafe {
            self.enqueue(self.transfers, Op::Transfer(transfer))?;
            api.check("finish a copy", api.synchronize_stream(self.transfers))
        })
    }

    fn residence(&self, address: Raw) -> Residence {
        // The driver takes 200 ns to answer, and most small sources are local variables.
        if own_stack::holds(address.addr()) {
            return Residence::Pageable;
        }
        // SAFETY: the GPU is current.
        self.in_context(|api| Ok(unsafe { (api.residence)(address) })).unwrap_or(Residence::Device)
    }

    fn create_stream(&self, kind: StreamKind) -> Result<Raw> {
        let flags = if kind == StreamKind::Blocking { 0 } else { NON_BLOCKING };
        let priority = match kind {
            StreamKind::Urgent => HIGHEST_PRIORITY,
            StreamKind::Apart => self.api.priority_apart,
            StreamKind::NonBlocking | StreamKind::Blocking => 0,
        };
        // SAFETY: the GPU is current.
        self.get("create a stream", |api, out| unsafe { api.create_stream(out, flags, priority) })
    }

    unsafe fn enqueue(&self, stream: Raw, op: Op) -> Result<()> {
        // SAFETY: the trait's contract. A launch only reads its list of arguments.
        self.in_context(|api| unsafe {
            let (what, status) = match op {
                Op::Launch { function, grid, args, .. } => (
                    "launch a kernel",
                    (api.launch)(stream, function, grid, args.as_ptr().cast_mut()),
                ),
                Op::Transfer(Transfer::Copy { dst, src, len }) => {
                    ("copy", (api.copy)(stream, dst, src, len))
                }
                Op::Transfer(Transfer::Fill { dst, byte, len }) => {
                    ("fill memory", api.fill(dst, byte, len, stream))
                }
                Op::Record(event) => ("record an event", api.record_event(event, stream)),
                Op::Wait(event) => ("wait for an event", api.wait_event(stream, event, 0)),
                Op::Graph(graph) => ("launch a graph", api.launch_graph(graph, stream)),
                Op::MemoryOps(ops) => {
                    return (api.memory_ops)(stream, ops, self.properties.flushes_remote_writes);
                }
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

    unsafe fn stream_done(&self, stream: Raw, wait: bool) -> Result<bool> {
        let call = if wait { Api::synchronize_stream } else { Api::query_stream };
        // SAFETY: the trait's contract.
        unsafe { self.is_done(call, stream) }
    }

    unsafe fn begin_capture(&self, stream: Raw) -> Result<()> {
        // SAFETY: the trait's contract.
        self.check("begin a capture", |api| unsafe { (api.begin_capture)(stream) })
    }

    unsafe fn capture_id(&self, stream: Raw) -> Result<Option<u64>> {
        if stream.is_null() {
            return Ok(None);
        }
        let (mut status, mut id) = (0, 0);
        // SAFETY: the trait's contract.
        self.check("query a stream", |api| unsafe {
            (api.capture_info)(stream, &mut status, &mut id, null_mut())
        })?;
        Ok((status != 0).then_some(id))
    }

    unsafe fn stream_id(&self, stream: Raw) -> Result<Option<u64>> {
        let (Some(get), mut id) = (self.api.stream_id, 0) else { return Ok(None) };
        // SAFETY: the trait's contract.
        self.check("query a stream", |_| unsafe { get(stream, &mut id) }).map(|()| Some(id))
    }

    unsafe fn end_capture(&self, stream: Raw) -> Result<Raw> {
        // SAFETY: the trait's contract. A graph does not need the template that it was made from.
        self.outside_captures(|api| unsafe {
            let template = api.get("end the capture", |out| api.end_capture(stream, out))?;
            let graph = api.get("make a graph", |out| api.instantiate(out, template, 0));
            api.destroy_template(template);
            graph
        })
    }

    fn create_event(&self) -> Result<Raw> {
        // SAFETY: the GPU is current.
        self.get("create an event", |api, out| unsafe { (api.create_event)(out) })
    }

    unsafe fn event_done(&self, event: Raw, wait: bool) -> Result<bool> {
        let call = if wait { Api::synchronize_event } else { Api::query_event };
        // SAFETY: the trait's contract.
        unsafe { self.is_done(call, event) }
    }

    unsafe fn elapsed(&self, start: Raw, end: Raw) -> Result<Option<Duration>> {
        let mut ms = 0.0;
        let time = |ms: f32| Duration::try_from_secs_f64(f64::from(ms) / 1e3).unwrap_or_default();
        // SAFETY: the trait's contract.
        self.outside_captures(|api| match unsafe { (api.elapsed_ms)(&mut ms, start, end) } {
            INVALID_HANDLE | NOT_READY => Ok(None),
            status => api.check("time events", status).map(|()| Some(time(ms))),
        })
    }

    fn compile(&self, program: &Program, cache: &Path) -> Result<Image> {
        let load = || (self.api.toolchain)(&self.properties);
        let identity = self.toolchain_identity.get_or_init(|| load()?.identity()).clone()?;
        let build = || {
            let toolchain = self.toolchain.get_or_init(load).as_ref().map_err(Clone::clone)?;
            self.outside_captures(|_| toolchain.compile(program))
        };
        cache::get_or_build(cache, program, &identity, || Ok(include_path()), build)
    }

    fn load(&self, code: &[u8]) -> Result<Raw> {
        // SAFETY: the GPU is current, and the code is the compiler's.
        self.get("load a module", |api, out| unsafe { api.load(out, code.as_ptr()) })
    }

    unsafe fn function(&self, module: Raw, symbol: &CStr) -> Result<Function> {
        // SAFETY: the trait's contract.
        self.outside_captures(|api| unsafe {
            let mut raw = null_mut();
            match api.function(&mut raw, module, symbol.as_ptr()) {
                NOT_FOUND => {
                    bail!(BadArgument, "the module has no kernel whose symbol is {symbol:?}")
                }
                status => api.check("load a kernel", status)?,
            }
            (api.allow_shared)(raw, self.properties.max_shared_bytes)?;
            let max_threads = api.get("load a kernel", |out| (api.max_threads)(out, raw))? as u32;
            Ok(Function { raw, parameters: (api.parameters)(raw), max_threads })
        })
    }

    unsafe fn global(&self, module: Raw, symbol: &CStr) -> Option<(*mut u8, usize)> {
        let (mut address, mut len) = (null_mut(), 0);
        // SAFETY: the trait's contract.
        let find = |api: &Api| Ok(unsafe { (api.global)(&mut address, &mut len, module, symbol) });
        (self.outside_captures(find).ok()? == SUCCESS).then_some((address.cast(), len))
    }
}
