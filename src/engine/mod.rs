//! One PE, whole and byte-level: its job, device, backend and runtime. Every front stands on it.

mod agreement;
mod call_log;
mod device_reader;
mod host_memory;
mod kernel_state;
mod kernel_waits;
mod messages;
mod stream;
mod stream_waits;

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use oxshmem_boot::Job;
use oxshmem_core::layout::CollectiveKind;
use oxshmem_core::settings::{BackendKind, DebugLevel, DeviceKind};
use oxshmem_core::stuck::InCall;
use oxshmem_core::{
    Bootstrap, ContextId, Members, Pe, Result, Runtime, Segment, Settings, Team, Transport,
};
use oxshmem_device::{Device, Heaps, StreamTimes};
use oxshmem_trace::Session;

use self::device_reader::DeviceReader;
use self::kernel_state::KernelSide;
use self::kernel_waits::KernelWaits;
use self::messages::Registry;
pub use self::messages::{Channels, Message, Registration};
pub use self::stream::StreamCalls;
use self::stream::StreamSide;
use self::stream_waits::StreamWaits;
use crate::backend::Backend;
use crate::traced::Traced;

/// A PE that has started. Its errors carry no call name until [`name`](Self::name) adds one.
///
/// Dropping it before [`finish`](Self::finish) ends the other PEs, and keeps its memory for good,
/// since kernels may still be running.
pub struct Engine {
    job: ManuallyDrop<Job>,
    parts: ManuallyDrop<Parts>,
    settings: Settings,
    finished: AtomicBool,
    /// No kernel and no peer outlives it, so its parts can go even if it has not finished.
    is_in_process: bool,
    trace: Option<Session>,
}

/// Users of the heap stand before the runtime, so that they are dropped first.
struct Parts {
    registry: Registry,
    streams: StreamSide,
    kernels: KernelSide,
    runtime: Runtime<Backend>,
    device: Device,
}

impl Engine {
    /// Opens the device and the backend that `settings` call for. All PEs of the job call it.
    pub fn start(job: Job, mut settings: Settings) -> Result<Arc<Self>> {
        if settings.backend == Some(BackendKind::Sim) {
            settings.device.get_or_insert(DeviceKind::Cpu);
        }
        let me = job.my_pe();
        let first_near = (0..me.0).map(Pe).find(|&pe| job.is_near(pe)).unwrap_or(me);
        let trace =
            Session::start(&job, first_near, &settings).map_err(|it| it.in_call("init", me))?;
        let _call = oxshmem_trace::call(|| "init");
        let _waiting = InCall::unless_named("init");
        if job.local_rank() == 0 && settings.debug_level > DebugLevel::None {
            Settings::misspellings().iter().for_each(|it| eprintln!("oxshmem: warning: {it}"));
        }
        let connect = || -> Result<Parts> {
            job.keep_vigil(&settings)?;
            let device = Device::open(&settings, job.local_rank())?;
            let kind = Backend::choose(&job, &settings)?;
            agreement::compare(&job, kind, &device, &settings)?;
            let overlap = agreement::kernels_overlap(&job, &device)?;
            let mut backend = Backend::connect(kind, &job, &device, &settings)?;
            if trace.is_some() {
                backend = Backend::Traced(Box::new(Traced(backend)));
            }
            // SAFETY: the backend has just made the job's segments from these settings.
            let parts =
                unsafe { Parts::new(backend, me, job.n_pes(), device, overlap, &settings)? };
            parts.runtime.set_streams(Arc::new(parts.device.clone()));
            if parts.device.kind() == DeviceKind::Cpu {
                parts.runtime.set_backed_bytes(host_memory::share(&job, &settings)?);
            }
            Ok(parts)
        };
        let parts = match connect() {
            Ok(parts) => parts,
            Err(error) => {
                let error = error.in_call("init", me);
                job.give_up(&error.to_string());
                return Err(error);
            }
        };
        let engine = Arc::new(Self::assemble(job, parts, settings, trace));
        engine.introduce();
        engine.follow_device();
        engine.name("init", engine.trace_device())?;
        // No PE may write to a peer that is still preparing its team areas.
        engine.name("init", engine.job.all_gather(&[]))?;
        engine.runtime().transport().begin_program();
        Ok(engine)
    }

    /// A PE that is a thread of this process, on the CPU device.
    ///
    /// # Safety
    /// As for [`Runtime::new`]. Once it is dropped unfinished, none of its operations lands.
    pub unsafe fn in_process(
        backend: Backend,
        me: Pe,
        n_pes: usize,
        settings: Settings,
    ) -> Result<Arc<Self>> {
        // SAFETY: the caller's promise.
        let parts =
            unsafe { Parts::new(backend, me, n_pes, Device::cpu(&settings), false, &settings)? };
        let mut engine = Self::assemble(Job::solo(&settings), parts, settings, None);
        engine.is_in_process = true;
        Ok(Arc::new(engine))
    }

    fn assemble(job: Job, parts: Parts, settings: Settings, trace: Option<Session>) -> Self {
        let (job, parts) = (ManuallyDrop::new(job), ManuallyDrop::new(parts));
        Self { job, parts, settings, finished: false.into(), is_in_process: false, trace }
    }

    /// Adds the waits of kernels and streams to the job's reports. A check follows them itself.
    fn follow_device(&self) {
        let (state, queued) = (self.kernel_state(), self.parts.streams.queued.clone());
        // SAFETY: an engine stops following before it disconnects, and drops its job before its memory.
        let (mut device, mut kernels, mut streams) = unsafe {
            let device = DeviceReader::new(self.device(), self.parts.kernels.reader_buffer.ptr());
            (device, KernelWaits::new(state), StreamWaits::new(queued, state))
        };
        if !oxshmem_core::probe::is_on() {
            let look = move || Ok([kernels.look(&mut device), streams.look(&mut device)?].concat());
            self.job.follow_kernels(look);
        }
    }

    /// Adds the work of streams and the calls of kernels to the trace, if there is one.
    fn trace_device(&self) -> Result<()> {
        let Some((trace, log)) = self.trace.as_ref().zip(self.parts.kernels.calls.clone()) else {
            return Ok(());
        };
        let (runtime, mut calls) = (self.runtime(), call_log::Reader::new(self.device(), log)?);
        let start = |pe| Some((runtime.transport().mapping(pe, Segment::HEAP)?.base.addr(), pe));
        let mut starts: Vec<_> = (0..runtime.n_pes() as u32).map(Pe).filter_map(start).collect();
        starts.sort_unstable();
        let heaps = Heaps { me: runtime.my_pe(), starts, bytes: runtime.sizes().of(Segment::HEAP) };
        let mut streams = StreamTimes::new(self.device(), heaps)?;
        trace.add_source(move |pen| {
            streams.write(pen);
            calls.write(pen);
        });
        Ok(())
    }

    fn introduce(&self) {
        let (level, me) = (self.settings.debug_level, self.runtime().my_pe());
        if level >= DebugLevel::Error
            && me == Pe(0)
            && self.device().kind() == DeviceKind::Cuda
            && self.runtime().transport().ring().is_some()
            && let Some(warning) = crate::launcher::warning_of_lazy_loading()
        {
            eprintln!("oxshmem: {warning}");
        }
        if level >= DebugLevel::Env && me == Pe(0) {
            eprintln!("oxshmem: {:#?}", self.settings);
        }
        if level >= DebugLevel::Version && me == Pe(0) {
            eprintln!("oxshmem {}", env!("CARGO_PKG_VERSION"));
        }
        if level >= DebugLevel::Info {
            let (n_pes, backend) = (self.runtime().n_pes(), self.runtime().transport().kind());
            eprintln!("oxshmem: {me} of {n_pes} uses {backend} on {:?}", self.device());
            #[cfg(feature = "gda")]
            if let Some(gda) = self.runtime().transport().gda() {
                eprintln!("oxshmem: {me}: {}", gda.path());
            }
        }
    }

    /// Completes all work, waits for all PEs and leaves the job. A second call does nothing.
    ///
    /// No operation may follow. This PE's own heap stays readable until the engine is dropped.
    pub fn finish(&self) -> Result<()> {
        if self.finished.load(SeqCst) {
            return Ok(());
        }
        let _waiting = InCall::unless_named("finalize");
        let (runtime, call) = (self.runtime(), oxshmem_trace::call(|| "finalize"));
        self.device().synchronize()?;
        self.job.follow_kernels(|| Ok(Vec::new()));
        runtime.quiet_all()?;
        runtime.sync_as(runtime.world(), CollectiveKind::Finalize)?;
        // Completes the sync's own reports, so that nothing is in flight when the backend stops.
        runtime.transport().quiet(ContextId::COLLECTIVE, None)?;
        runtime.transport().end_program();
        self.job.all_gather(&[])?;
        runtime.transport().disconnect(&self.job)?;
        drop(call);
        self.trace.iter().try_for_each(|trace| trace.finish(&*self.job))?;
        self.finished.store(true, SeqCst);
        self.job.leave()
    }

    /// The checked operations of the host.
    #[inline(always)]
    pub fn runtime(&self) -> &Runtime<Backend> {
        &self.parts.runtime
    }

    /// The device that holds the heap.
    pub fn device(&self) -> &Device {
        &self.parts.device
    }

    /// This PE's membership of the job.
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// The settings with which it started.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Names `call` and this PE in an error.
    #[inline(always)]
    pub fn name<R>(&self, call: &'static str, result: Result<R>) -> Result<R> {
        result.map_err(|error| error.in_call(call, self.runtime().my_pe()))
    }

    /// Does `work` as the call `name`, in the trace and in an error.
    #[inline(always)]
    pub fn call<R>(&self, name: &'static str, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let _call = oxshmem_trace::call(|| name);
        self.name(name, work())
    }

    /// As [`call`](Self::call), for `work` that may wait for peers: any report names it too.
    #[inline(always)]
    pub fn waiting<R>(&self, name: &'static str, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let _waiting = InCall::new(name);
        self.call(name, work)
    }

    /// Frees a team's slot, once the work that streams were given on that team is done.
    pub fn destroy_team(&self, team: Team) {
        self.parts.streams.forget(&team, self.device());
        self.runtime().destroy_team(team);
    }
}

impl Parts {
    /// # Safety
    /// As for [`Runtime::new`].
    unsafe fn new(
        backend: Backend,
        me: Pe,
        n_pes: usize,
        device: Device,
        kernels_overlap: bool,
        settings: &Settings,
    ) -> Result<Self> {
        let shared = shared_team(&backend, me, n_pes);
        // SAFETY: the caller's promise.
        let runtime = unsafe { Runtime::new(backend, me, n_pes, shared, settings)? };
        let kernels = KernelSide::new(&runtime, &device, settings)?;
        let streams = StreamSide::new(&runtime, &device, &kernels, kernels_overlap);
        Ok(Self { registry: Registry::default(), streams, kernels, runtime, device })
    }
}

/// The PEs whose heaps are mapped if they are evenly spaced, as a team must be, and else this one.
fn shared_team(backend: &Backend, me: Pe, n_pes: usize) -> Members {
    let is_mapped = |&pe: &i32| backend.mapping(Pe(pe as u32), Segment::HEAP).is_some();
    let mapped: Vec<i32> = (0..n_pes as i32).filter(is_mapped).collect();
    let stride = mapped.get(1).map_or(1, |second| second - mapped[0]);
    let (start, size) = if mapped.windows(2).all(|pair| pair[1] - pair[0] == stride) {
        (mapped[0], mapped.len() as i32)
    } else {
        (me.0 as i32, 1)
    };
    Members::all(n_pes).subset(start, stride, size).expect("they are PEs of the job")
}

impl Drop for Engine {
    fn drop(&mut self) {
        drop(self.trace.take());
        // SAFETY: neither field is used again.
        unsafe {
            ManuallyDrop::drop(&mut self.job);
            if *self.finished.get_mut() || self.is_in_process {
                ManuallyDrop::drop(&mut self.parts);
            }
        }
    }
}
