//! The CPU as a device: workgroups on threads, lanes as fibers.
//!
//! Each handle is the pointer of an `Arc` that holds the stream, event, graph or library.

mod abi;
mod compiler;
mod fork;
mod graph;
mod job;
mod lanes;
mod library;
mod pool;
mod queue;
pub mod rewrite;
mod stacks;
mod streams;
mod threads;
mod wave;

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use abi::{Entry, Workgroup};
use abi::{KernelInfo, MAX_SHARED_BYTES};
use compiler::Compiler;
pub use compiler::instrumenting_options;
use graph::Graph;
use library::Library;
use oxshmem_core::mutex::lock;
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Capability, Error, Result, Settings, bail, error};
use pool::Pool;
use queue::Work;
use streams::{Event, Recorded, Stream, Streams, event_time};

use crate::Program;
use crate::cache::{self, Image};
use crate::driver::{Driver, Function, IpcHandle, MemoryKind, Properties, Resource, StreamKind};
use crate::launch::MAX_THREADS;
use crate::op::{Op, Raw, Trampoline, Transfer};

const ALIGNMENT: usize = 256;

pub(crate) struct Cpu {
    properties: Properties,
    compiler: Compiler,
    pool: Arc<Pool>,
    streams: Streams,
}

fn into_raw<T>(value: impl Into<Arc<T>>) -> Raw {
    Arc::into_raw(value.into()).cast_mut().cast()
}

/// When a stream passed the event, if one has.
///
/// # Safety
///
/// `event` is a live event of this device.
pub(crate) unsafe fn instant_of(event: Raw) -> Result<Option<std::time::Instant>> {
    // SAFETY: the caller's promise.
    event_time(unsafe { &*event.cast() }, false)
}

fn no_handles() -> Error {
    error!(Unavailable, "the CPU device has no IPC handles: share memory through a mapped file")
}

impl Cpu {
    pub fn shared(settings: &Settings) -> Arc<Self> {
        static CPU: OnceLock<Arc<Cpu>> = OnceLock::new();
        CPU.get_or_init(|| Arc::new(Self::new(settings))).clone()
    }

    fn new(settings: &Settings) -> Self {
        let wave_width = settings.cpu_wave_width;
        let pool = Arc::new(Pool::new(wave_width, settings.cpu_stack_size));
        let properties = Properties {
            kind: DeviceKind::Cpu,
            name: format!("{}-core {}", pool.cores, std::env::consts::ARCH),
            ordinal: 0,
            uuid: [0; 16],
            pci_address: None,
            wave_width,
            compute_units: pool.cores as u32,
            max_shared_bytes: MAX_SHARED_BYTES,
            shares_at_once: false,
            has_dependent_launch: false,
            capabilities: [
                Capability::StreamOps,
                Capability::WordCopies,
                Capability::OrderedWrites,
            ]
            .into_iter()
            .collect(),
            flushes_remote_writes: true,
            bar: None,
        };
        let mut command = settings.cxx.clone().unwrap_or_else(|| "c++".into());
        if command.components().count() > 1 {
            // The compiler runs in another folder.
            command = std::path::absolute(&command).unwrap_or(command);
        }
        Self {
            properties,
            compiler: Compiler { command, wave_width },
            streams: Streams::new(&pool),
            pool,
        }
    }

    /// # Safety
    ///
    /// `raw` is null or a live stream.
    unsafe fn stream(&self, raw: Raw) -> &Stream {
        // SAFETY: the caller's promise.
        unsafe { raw.cast::<Stream>().as_ref() }.unwrap_or(&self.streams.zero)
    }
}

impl Driver for Cpu {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    unsafe fn release(&self, resource: Resource, raw: Raw) {
        // SAFETY: `raw` was made as this resource, and is not used again.
        unsafe {
            match resource {
                Resource::Memory(_) => libc::free(raw),
                Resource::Stream if fork::is_child() => {}
                Resource::Stream => Arc::<Stream>::from_raw(raw.cast()).queue.close(),
                Resource::Event => drop(Arc::<Event>::from_raw(raw.cast())),
                Resource::Graph => drop(Arc::<Graph>::from_raw(raw.cast())),
                Resource::Module => drop(Arc::<Library>::from_raw(raw.cast())),
                Resource::Import | Resource::Registration | Resource::Borrowed => {}
            }
        }
    }

    fn synchronize(&self) -> Result<()> {
        if fork::is_child() { fork::wait_in_child() } else { self.streams.synchronize() }
    }

    fn version(&self) -> Result<String> {
        Ok(self.compiler.version()?.lines().next().unwrap_or_default().into())
    }

    /// A failure is reported only once here, so it is not taken.
    fn drain(&self) -> bool {
        if !fork::is_child() {
            self.streams.drain();
        }
        true
    }

    fn is_idle(&self) -> bool {
        self.streams.are_idle()
    }

    fn alloc(&self, _: MemoryKind, bytes: usize) -> Result<Raw> {
        let mut memory = std::ptr::null_mut();
        // SAFETY: the alignment is a power of two, and `memory` takes the result.
        if unsafe { libc::posix_memalign(&mut memory, ALIGNMENT, bytes) } != 0 {
            bail!(OutOfMemory, "the CPU device cannot allocate {bytes} bytes: ask for less");
        }
        Ok(memory)
    }

    unsafe fn export(&self, _: Raw) -> Result<IpcHandle> {
        Err(no_handles())
    }

    fn import(&self, _: &IpcHandle) -> Result<(Raw, usize)> {
        Err(no_handles())
    }

    unsafe fn pin(&self, host: Raw, _: usize, _: bool) -> Result<Raw> {
        Ok(host)
    }

    unsafe fn transfer(&self, transfer: Transfer) -> Result<()> {
        // SAFETY: the trait's contract.
        unsafe { Work::Transfer(transfer).run(&self.pool) }
    }

    fn create_stream(&self, kind: StreamKind) -> Result<Raw> {
        Ok(into_raw::<Stream>(self.streams.create(kind == StreamKind::Blocking)))
    }

    unsafe fn enqueue(&self, stream: Raw, op: Op) -> Result<()> {
        if fork::is_child() {
            return Err(fork::refusal());
        }
        // SAFETY: the trait's contract. A function is a `KernelInfo` in its module.
        unsafe {
            let stream = self.stream(stream);
            let work = match op {
                Op::Record(event) => return self.streams.record(stream, &*event.cast()),
                Op::Wait(event) => return self.streams.wait(stream, &*event.cast()),
                Op::Graph(graph) => return self.streams.launch_graph(stream, &*graph.cast()),
                Op::Launch { module, function, grid, args, sizes, .. } => {
                    let mut block = Vec::<MaybeUninit<u8>>::with_capacity(sizes.iter().sum());
                    for (arg, &size) in args.iter().zip(sizes) {
                        block.extend_from_slice(std::slice::from_raw_parts(arg.cast(), size));
                    }
                    // The handle keeps its own count.
                    Arc::increment_strong_count(module.cast::<Library>());
                    let library = Arc::<Library>::from_raw(module.cast());
                    let entry = (*function.cast::<KernelInfo>()).entry;
                    let kernel = Trampoline::new(entry, block.as_ptr().cast(), (block, library));
                    Work::Launch(Arc::new(kernel), grid)
                }
                Op::Trampoline(_, kernel, grid) => Work::Launch(Arc::new(kernel), grid),
                Op::Transfer(transfer) => Work::Transfer(transfer),
                Op::MemoryOps(ops) => Work::MemoryOps(ops.into()),
                Op::Call(function) => Work::Call(function),
            };
            self.streams.submit(stream, work)
        }
    }

    unsafe fn stream_done(&self, stream: Raw, wait: bool) -> Result<bool> {
        if fork::is_child() {
            return fork::wait_in_child().map(|()| true);
        }
        threads::may_be_polling();
        // SAFETY: the trait's contract.
        self.streams.is_done(unsafe { self.stream(stream) }, wait)
    }

    unsafe fn begin_capture(&self, stream: Raw) -> Result<()> {
        // SAFETY: the trait's contract.
        unsafe { self.stream(stream) }.begin_capture()
    }

    unsafe fn capture_id(&self, stream: Raw) -> Result<Option<u64>> {
        // SAFETY: the trait's contract.
        Ok(unsafe { self.stream(stream) }.capture_id())
    }

    unsafe fn end_capture(&self, stream: Raw) -> Result<Raw> {
        // SAFETY: the trait's contract.
        self.streams.end_capture(unsafe { self.stream(stream) }).map(into_raw::<Graph>)
    }

    fn create_event(&self) -> Result<Raw> {
        Ok(into_raw::<Event>(Event::default()))
    }

    unsafe fn event_done(&self, event: Raw, wait: bool) -> Result<bool> {
        if fork::is_child() {
            return fork::wait_in_child().map(|()| true);
        }
        threads::may_be_polling();
        // SAFETY: the trait's contract.
        let event: &Event = unsafe { &*event.cast() };
        Ok(event_time(event, wait)?.is_some() || matches!(*lock(event), Recorded::Never))
    }

    unsafe fn elapsed(&self, start: Raw, end: Raw) -> Result<Option<Duration>> {
        // SAFETY: the trait's contract.
        let [start, end] = [start, end].map(|event| event_time(unsafe { &*event.cast() }, false));
        Ok(start?.zip(end?).map(|(start, end)| end.saturating_duration_since(start)))
    }

    fn compile(&self, program: &Program, cache: &Path) -> Result<Image> {
        let (compiler, build) = (&self.compiler, || self.compiler.compile(program));
        cache::get_or_build(
            cache,
            program,
            &compiler.identity()?,
            || compiler.include_path(),
            build,
        )
    }

    fn load(&self, code: &[u8]) -> Result<Raw> {
        Library::load(code).map(into_raw::<Library>)
    }

    unsafe fn function(&self, module: Raw, symbol: &CStr) -> Result<Function> {
        let is_kernel = symbol.to_bytes().starts_with(compiler::KERNEL_PREFIX.as_bytes());
        // SAFETY: the module is live, and a variable with that prefix is a `KernelInfo`.
        unsafe {
            let Some((raw, _)) = self.global(module, symbol).filter(|_| is_kernel) else {
                bail!(BadArgument, "{symbol:?} is not found: ask the module that `compile` gave");
            };
            let info = &*raw.cast::<KernelInfo>();
            let sizes = std::slice::from_raw_parts(info.parameter_sizes, info.parameter_count);
            Ok(Function {
                raw: raw.cast(),
                parameters: Some(sizes.into()),
                max_threads: MAX_THREADS,
            })
        }
    }

    unsafe fn global(&self, module: Raw, symbol: &CStr) -> Option<(*mut u8, usize)> {
        // SAFETY: the trait's contract.
        unsafe { module.cast::<Library>().as_ref() }?.variable(symbol)
    }
}
