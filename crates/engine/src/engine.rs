//! One PE: its job, device, backend and runtime, from their start to their end.

use std::hash::{BuildHasher, RandomState};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use oxshmem_backend::{Capabilities, Setup};
use oxshmem_boot::Job;
use oxshmem_core::hang_report::InCall;
use oxshmem_core::layout::{CollectiveKind, KernelState};
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{
    Bootstrap, Capability, ContextId, Nodes, Pages, Pairs, Pe, Result, Runtime, Segment,
    SegmentSizes, Settings, Team, Transport, log,
};
use oxshmem_device::pieces::memory_bytes;
use oxshmem_device::{Copier, Device, Heaps, Module, Program, Stream, StreamTimes};
use oxshmem_trace::Session;

use crate::backend::{self, Backend, Connected, Entry, Traced};
use crate::footprint::Footprint;
use crate::gpus::{self, GpuSharing};
use crate::kernels::call_log;
use crate::kernels::device_reader::DeviceReader;
use crate::kernels::state::KernelSide;
use crate::kernels::waits::KernelWaits;
use crate::registry::{Registration, Registry};
use crate::statistics::Statistics;
use crate::stream::state::StreamSide;
use crate::stream::waits::StreamWaits;
use crate::{agreement, host_memory, join};

/// A PE that has started. Its errors carry no call name until [`name`](Self::name) adds one.
///
/// Dropping it before [`finish`](Self::finish) ends the other PEs, and keeps its memory for good,
/// since kernels may still be running.
pub struct Engine {
    job: ManuallyDrop<Job>,
    parts: ManuallyDrop<Parts>,
    settings: Settings,
    job_id: OnceLock<Vec<u8>>,
    finished: AtomicBool,
    /// No kernel and no peer outlives it, so its parts can go even if it has not finished.
    is_in_process: bool,
    trace: Option<Session>,
}

/// Users of the heap stand before the runtime, so that they are dropped first.
struct Parts {
    backend: Entry,
    pairs: Pairs,
    statistics: Statistics,
    registry: Registry,
    streams: StreamSide,
    kernels: KernelSide,
    runtime: Runtime<Backend>,
    device: Device,
}

impl Engine {
    /// Opens the device and the backend that `settings` call for. All PEs of the job call it.
    pub fn start(job: Job, mut settings: Settings) -> Result<Arc<Self>> {
        log::set_level(settings.debug_level);
        settings.device = backend::default_device(&settings);
        let (me, host) = (job.my_pe(), job.local_pes());
        let trace =
            Session::start(&job, host[0], &settings).map_err(|it| it.in_call("init", me))?;
        let _call = oxshmem_trace::call(|| "init");
        let _waiting = InCall::unless_named("init");
        if me == host[0] {
            Settings::misspellings().iter().for_each(|it| log!(Error, "warning: {it}"));
        }
        let mut connect = || -> Result<Parts> {
            job.start_watchdog(&settings)?;
            let (device, sharing) = gpus::open(&job, &host, &settings)?;
            agreement::require_equal(&job, &[format!("OXSHMEM_DEVICE={}", device.kind())])?;
            let pairs = oxshmem_ipc::probe(&job, host.clone(), &device, &settings)?;
            if pairs.node().len() < job.n_pes() || settings.disable_mixed_ipc {
                settings.staging_size.get_or_insert(SegmentSizes::NETWORK_STAGING_BYTES);
            }
            let entry = backend::choose(job.n_pes(), &pairs, &settings)?;
            let backed = (device.kind() == DeviceKind::Cpu)
                .then(|| host_memory::share(&job, &host, &settings));
            let backed = backed.transpose()?;
            // A network pins the whole heap.
            let is_pinned = entry.capabilities.spans_nodes && !entry.capabilities.is_simulated;
            let memory = match backed {
                None if pairs.own().has(Capability::VirtualMemory) => memory_bytes(&device)?,
                backed => backed.unwrap_or(0),
            };
            let wanted = if is_pinned { 0 } else { memory };
            host_memory::reserve(&job, host.len(), wanted, &mut settings.heap_size)?;
            agreement::compare(&job, entry.kind, &settings)?;
            agreement::count_cores(&job, &host)?;
            let copier = start_copier(entry.capabilities, &device, &settings)?;
            let (copier, pages) = (copier.as_ref(), &OnceLock::new());
            let setup = Setup {
                job: &job,
                pairs: &pairs,
                device: &device,
                copier,
                settings: &settings,
                pages,
            };
            let mut backend = (entry.connect)(&setup)?;
            if trace.is_some() {
                backend = Backend::Traced(Traced(Box::new(backend)));
            }
            let nodes = agreement::nodes(&job, &backend)?;
            // SAFETY: the backend has just made the job's segments from these settings.
            let parts = unsafe {
                Parts::new(
                    (entry, backend, pages.get()),
                    (me, nodes, pairs),
                    (device, copier),
                    sharing,
                    &settings,
                )?
            };
            parts.runtime.set_streams(Arc::new(parts.device.clone()));
            backed.into_iter().for_each(|bytes| parts.runtime.set_backed_bytes(bytes));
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
        let id = (me == Pe(0)).then(|| RandomState::new().hash_one(()).to_ne_bytes().to_vec());
        let ids = engine.name("init", engine.job.all_gather(&id.unwrap_or_default()))?;
        _ = engine.job_id.set(ids.concat());
        log!(Info, "{me}: {}", engine.footprint());
        engine.runtime().transport().begin_program();
        Ok(engine)
    }

    /// A PE that is a thread of this process, on the simulator and the CPU device.
    ///
    /// # Safety
    /// As for [`Runtime::new`]. Once it is dropped unfinished, none of its operations lands.
    #[cfg(feature = "sim")]
    pub unsafe fn in_process(
        sim: oxshmem_sim::Sim,
        n_pes: usize,
        settings: Settings,
    ) -> Result<Arc<Self>> {
        let (place, device) = ((sim.my_pe(), n_pes), Device::cpu(&settings));
        let entry = Entry::of(oxshmem_core::settings::BackendKind::Sim)?;
        // SAFETY: the caller's promise.
        let parts = unsafe {
            let backend = oxshmem_sim::SimBackend::new(sim, place, &device, &settings)?;
            let place = (place.0, (0..n_pes as u32).collect(), Pairs::in_process(n_pes));
            let sharing = GpuSharing::TIME_SLICED;
            Parts::new(
                (entry, Backend::Sim(backend), None),
                place,
                (device, None),
                sharing,
                &settings,
            )?
        };
        let mut engine = Self::assemble(Job::solo(&settings), parts, settings, None);
        engine.is_in_process = true;
        Ok(Arc::new(engine))
    }

    fn assemble(job: Job, parts: Parts, settings: Settings, trace: Option<Session>) -> Self {
        let (job, parts) = (ManuallyDrop::new(job), ManuallyDrop::new(parts));
        let job_id = OnceLock::new();
        Self { job, parts, settings, job_id, finished: false.into(), is_in_process: false, trace }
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
        trace.add_source(move |writer| {
            streams.write(writer);
            calls.write(writer);
        });
        Ok(())
    }

    fn introduce(&self) {
        let (runtime, me) = (self.runtime(), self.runtime().my_pe());
        if me == Pe(0) {
            let set = |name| Some(format!(" {name}={:?}", std::env::var_os(name)?));
            let set = || String::from_iter(Settings::TABLE.iter().filter_map(|it| set(it.name)));
            log!(Env, "the settings in the environment are:{}", set());
            log!(Version, "version {}", env!("CARGO_PKG_VERSION"));
        }
        log!(
            Info,
            "{me} of {} uses {} on {:?}",
            runtime.n_pes(),
            self.backend().kind,
            self.device()
        );
        if let Some(path) = runtime.transport().description().path {
            log!(Info, "{me}: {path}");
        }
        let pairs = self.pairs();
        if me == pairs.host()[0] && pairs.node().len() < pairs.host().len() {
            log!(
                Warn,
                "some PEs of {me}'s machine cannot map each other: see `oxshmem info --pairs`"
            );
        }
    }

    /// Completes all work, waits for all PEs and leaves the job. A second call does nothing.
    ///
    /// No operation may follow. This PE's own heap stays readable until the engine is dropped.
    pub fn finish(&self) -> Result<()> {
        if self.has_finished() {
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
        join::job_has_ended();
        runtime.transport().disconnect(self.job())?;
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

    /// A number that all PEs of the job have, and no other job's.
    pub fn job_id(&self) -> u64 {
        self.job_id.get().map_or(0, |it| bytemuck::pod_read_unaligned(it))
    }

    /// The settings with which it started.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The backend that it was started on.
    #[inline]
    pub fn backend(&self) -> &Entry {
        &self.parts.backend
    }

    /// What this PE and each other can do.
    pub fn pairs(&self) -> &Pairs {
        &self.parts.pairs
    }

    /// What start-up has cost this PE, and what it keeps pinned.
    pub fn footprint(&self) -> Footprint {
        let queues = self.runtime().transport().description().queue_bytes;
        Footprint {
            traffic: self.job.traffic(),
            pinned_bytes: oxshmem_device::pinned_bytes() + queues,
        }
    }

    /// The counts of the host's calls and its streams'.
    #[inline(always)]
    pub fn statistics(&self) -> &Statistics {
        &self.parts.statistics
    }

    /// A line for each kind of call that this PE has made.
    pub fn statistics_report(&self) -> Result<String> {
        Ok(self.statistics().report(self.runtime().my_pe(), self.kernels().counters()?))
    }

    /// Sets all counts to zero.
    pub fn reset_statistics(&self) -> Result<()> {
        self.statistics().reset();
        self.kernels().reset_counters()
    }

    /// What each module's `oxshmem_state` must hold.
    pub fn kernel_state(&self) -> &KernelState {
        &self.kernels().state
    }

    /// Compiles a program whose kernels may call the library at once.
    pub fn compile(&self, program: &Program) -> Result<Module> {
        self.kernels().compile_users(program)
    }

    /// The macros that suit the header to this job, for a program that another compiler builds.
    pub fn kernel_macros(&self) -> Vec<&'static str> {
        self.kernels().users_macros()
    }

    /// Tells a module's kernels of the job, now or in a stream's order. It gives `false` for a
    /// module that has no `oxshmem_state`.
    ///
    /// # Safety
    /// The module stays loaded until the stream has passed this point.
    pub unsafe fn init_module(&self, module: &Module, stream: Option<&Stream>) -> Result<bool> {
        self.kernels().init(module, stream)
    }

    /// Registers what is not yet registered of a local buffer. The heap always is.
    ///
    /// # Safety
    /// The buffer stays mapped until the registration, and every message on it, is gone.
    pub unsafe fn register(&self, buffer: *mut u8, bytes: usize) -> Result<Registration> {
        // SAFETY: the caller's promise.
        unsafe { self.registry().register(self.runtime(), self.device(), buffer, bytes) }
    }

    /// How many bytes outside the heap are registered.
    pub fn registered_bytes(&self) -> usize {
        self.registry().bytes()
    }

    /// The compute units on which a kernel may wait for other PEs, if those that share a GPU divide it
    /// evenly. All PEs have the same.
    pub fn compute_units(&self) -> u32 {
        self.streams().sharing.compute_units
    }

    /// Whether [`finish`](Self::finish) has succeeded.
    pub fn has_finished(&self) -> bool {
        self.finished.load(SeqCst)
    }

    pub(crate) fn kernels(&self) -> &KernelSide {
        &self.parts.kernels
    }

    pub(crate) fn streams(&self) -> &StreamSide {
        &self.parts.streams
    }

    pub(crate) fn registry(&self) -> &Registry {
        &self.parts.registry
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

/// A backend that has a proxy needs one where that cannot address the heap.
fn start_copier(
    Capabilities { maps_every_pe, is_simulated, .. }: Capabilities,
    device: &Device,
    settings: &Settings,
) -> Result<Option<Arc<Copier>>> {
    let is_needed = device.kind() != DeviceKind::Cpu || settings.cpu_copy_queue;
    (!maps_every_pe && !is_simulated && is_needed)
        .then(|| Copier::start(device).map(Arc::new))
        .transpose()
}

impl Parts {
    /// # Safety
    /// As for [`Runtime::new`].
    unsafe fn new(
        (entry, backend, pages): (Entry, Backend, Option<&Arc<dyn Pages>>),
        (me, nodes, pairs): (Pe, Nodes, Pairs),
        (device, copier): (Device, Option<&Arc<Copier>>),
        sharing: GpuSharing,
        settings: &Settings,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let runtime = unsafe { Runtime::new(backend, me, nodes, settings)? };
        pages.inspect(|&it| runtime.set_pages(it.clone()));
        let kernels = KernelSide::new(&runtime, &device, copier, settings)?;
        let streams = StreamSide::new(&device, &kernels, sharing)?;
        let (statistics, registry) = (Statistics::new(settings.stats), Registry::default());
        Ok(Self { backend: entry, pairs, statistics, registry, streams, kernels, runtime, device })
    }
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
