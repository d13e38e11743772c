//! The backends that are built, and the choice among them.

use oxshmem_boot::Job;
#[cfg(any(feature = "gda", feature = "ro"))]
use oxshmem_core::Mixed;
use oxshmem_core::layout::RingState;
use oxshmem_core::settings::BackendKind;
use oxshmem_core::transport::{Atomic, Completion, Fetch, Mapping, Remote, Signal, Width};
use oxshmem_core::{
    Backoff, Bootstrap, ContextId, Offset, Pe, Result, Segment, Settings, Transport, bail,
};
use oxshmem_device::Device;
#[cfg(feature = "gda")]
use oxshmem_gda::{Gda, Neighbours};
use oxshmem_ipc::Ipc;
#[cfg(feature = "ro")]
use oxshmem_ro::Ro;
#[cfg(feature = "sim")]
use oxshmem_sim::Sim;
#[cfg(any(feature = "gda", feature = "ro", feature = "sim"))]
use {
    crate::proxied::with_ring,
    oxshmem_core::proxy::{Manner, Proxied},
};

use crate::traced::Traced;

/// The job's transport. A call costs one compare, and the mapped path inlines.
pub enum Backend {
    /// Every PE's segments are mapped.
    #[cfg(feature = "ipc")]
    Ipc(Ipc),
    /// Near peers are mapped, and far ones are reached through an RDMA NIC.
    #[cfg(feature = "gda")]
    Gda(Proxied<Mixed<Ipc, Gda<Ipc>>>),
    /// Near peers are mapped, and far ones are reached through MPI.
    #[cfg(feature = "ro")]
    Ro(Proxied<Mixed<Ipc, Ro<Ipc>>>),
    /// No peer is mapped, and the network is as weak as the standard allows.
    #[cfg(feature = "sim")]
    Sim(Proxied<Sim>),
    /// One of the above in a job that is traced, which so costs other jobs nothing. Whatever asks
    /// for one of them looks through [`untraced`](Self::untraced).
    Traced(Box<Traced>),
}

/// Evaluates `$body` with `$transport` bound to whichever backend `$backend` holds.
macro_rules! dispatch {
    ($backend:expr, $transport:ident => $body:expr) => {
        match $backend {
            #[cfg(feature = "ipc")]
            Backend::Ipc($transport) => $body,
            #[cfg(feature = "gda")]
            Backend::Gda($transport) => $body,
            #[cfg(feature = "ro")]
            Backend::Ro($transport) => $body,
            #[cfg(feature = "sim")]
            Backend::Sim($transport) => $body,
            Backend::Traced($transport) => $body,
        }
    };
}

/// The backends that `auto` tries, in order.
const AUTOMATIC: [BackendKind; 3] = [BackendKind::Ipc, BackendKind::Gda, BackendKind::Ro];

/// Says why a backend cannot run here, whatever the job, and the cure.
pub fn probe(kind: BackendKind, _settings: &Settings) -> Result<()> {
    match kind {
        #[cfg(feature = "ipc")]
        BackendKind::Ipc => Ok(()),
        #[cfg(feature = "gda")]
        BackendKind::Gda => oxshmem_gda::probe(_settings),
        #[cfg(feature = "ro")]
        BackendKind::Ro => Ok(()),
        #[cfg(feature = "sim")]
        BackendKind::Sim => Ok(()),
        _ => bail!(Unavailable, "the {kind} backend is not built: turn on the feature `{kind}`"),
    }
}

impl Backend {
    /// The backend that the settings name, or else the first that can join the job's PEs.
    pub(crate) fn choose(job: &Job, settings: &Settings) -> Result<BackendKind> {
        let suits = |kind| {
            probe(kind, settings)?;
            let is_local = matches!(kind, BackendKind::Ipc | BackendKind::Sim);
            if is_local && job.local_size() < job.n_pes() {
                bail!(Unavailable, "the {kind} backend needs all PEs on one machine");
            }
            Ok(kind)
        };
        if let Some(kind) = settings.backend {
            return suits(kind);
        }
        let mut reasons = Vec::new();
        for kind in AUTOMATIC {
            match suits(kind) {
                Ok(kind) => return Ok(kind),
                Err(reason) => reasons.push(reason.to_string()),
            }
        }
        bail!(Unavailable, "no backend can run this job: {}", reasons.join("; "))
    }

    /// Makes this PE's segments and reaches the other PEs'. All PEs call it, with one `kind`.
    pub(crate) fn connect(
        kind: BackendKind,
        job: &Job,
        device: &Device,
        settings: &Settings,
    ) -> Result<Self> {
        #[cfg(any(feature = "gda", feature = "ipc", feature = "ro"))]
        let sizes = oxshmem_core::SegmentSizes::new(settings);
        match kind {
            #[cfg(feature = "ipc")]
            BackendKind::Ipc => Ipc::connect(job, |_| true, device, sizes).map(Self::Ipc),
            // SAFETY: `Ipc` makes the segments that it is asked for.
            #[cfg(feature = "gda")]
            BackendKind::Gda => unsafe {
                let is_near =
                    |pe| pe == job.my_pe() || !settings.disable_mixed_ipc && job.is_near(pe);
                let make = |all, sizes| Ipc::connect(job, |pe| all || is_near(pe), device, sizes);
                let neighbours = Neighbours { rank: job.local_rank(), count: job.local_size() };
                let far = Gda::connect(job, neighbours, (device, settings), sizes, make)?;
                let (near, place) = (far.local().only(is_near), (job.my_pe(), job.n_pes()));
                with_ring(Mixed { far, near }, Manner::Batched, place, device, settings)
                    .map(Self::Gda)
            },
            // SAFETY: `Ipc` makes the segments that it is asked for.
            #[cfg(feature = "ro")]
            BackendKind::Ro => unsafe {
                let is_near = |pe| !settings.disable_mixed_ipc && job.is_near(pe);
                let near = Ipc::connect(job, is_near, device, sizes)?;
                let far = Ro::connect(job, near.clone(), device, settings)?;
                let place = (job.my_pe(), job.n_pes());
                with_ring(Mixed { far, near }, Manner::Batched, place, device, settings)
                    .map(Self::Ro)
            },
            // SAFETY: `Ipc` makes the segments that it is asked for.
            #[cfg(feature = "sim")]
            BackendKind::Sim => unsafe {
                let sim = Sim::join(job, settings, |it| Ipc::connect(job, |_| true, device, it))?;
                let place = (job.my_pe(), job.n_pes());
                with_ring(sim, Manner::Literal, place, device, settings).map(Self::Sim)
            },
            _ => unreachable!("only a backend that is built is chosen"),
        }
    }

    /// The backend that does the work.
    #[inline]
    pub fn untraced(&self) -> &Self {
        if let Self::Traced(traced) = self { &traced.0 } else { self }
    }

    /// The ring by which kernels reach the PEs that are not mapped, if there are any.
    pub(crate) fn ring(&self) -> Option<RingState> {
        match self {
            #[cfg(feature = "ipc")]
            Self::Ipc(_) => None,
            #[cfg(feature = "gda")]
            Self::Gda(gda) => Some(gda.ring()),
            #[cfg(feature = "ro")]
            Self::Ro(ro) => Some(ro.ring()),
            #[cfg(feature = "sim")]
            Self::Sim(sim) => Some(sim.ring()),
            Self::Traced(traced) => traced.0.ring(),
        }
    }

    /// What this PE has handed to MPI: messages and their bytes, one-sided calls and theirs.
    pub fn mpi_traffic(&self) -> Option<[u64; 4]> {
        #[cfg(feature = "ro")]
        if let Self::Ro(ro) = self.untraced() {
            let sent = ro.inner().far.traffic();
            return Some([sent.messages, sent.message_bytes, sent.one_sided, sent.one_sided_bytes]);
        }
        None
    }

    /// The RDMA transport, if this is that backend.
    #[cfg(feature = "gda")]
    pub fn gda(&self) -> Option<&Gda<Ipc>> {
        if let Self::Gda(gda) = self.untraced() { Some(&gda.inner().far) } else { None }
    }

    /// What kernels that post to the NIC themselves know of it, or null.
    pub(crate) fn nic(&self) -> *const std::ffi::c_void {
        #[cfg(feature = "gda")]
        if let Some(gda) = self.gda() {
            return gda.kernel_state();
        }
        std::ptr::null()
    }

    /// Lets the network use a local buffer in place until the result is dropped, if it would
    /// otherwise copy it.
    ///
    /// # Safety
    /// The buffer outlives the result, and the result outlives the buffer's operations.
    pub unsafe fn register(
        &self,
        _buffer: *mut u8,
        _bytes: usize,
    ) -> Result<Option<Box<dyn Send + Sync>>> {
        #[cfg(feature = "gda")]
        if let Some(gda) = self.gda() {
            // SAFETY: the caller's promise.
            return Ok(Some(Box::new(unsafe { gda.register(_buffer, _bytes)? })));
        }
        Ok(None)
    }

    /// Keeps the mappings of peers' heaps past the job's end, if the result is still alive then.
    pub fn hold_peers(&self) -> Option<std::sync::Arc<()>> {
        match self {
            #[cfg(feature = "ipc")]
            Self::Ipc(ipc) => ipc.hold_peers(),
            #[cfg(feature = "gda")]
            Self::Gda(gda) => gda.inner().near.hold_peers(),
            #[cfg(feature = "ro")]
            Self::Ro(ro) => ro.inner().near.hold_peers(),
            #[cfg(feature = "sim")]
            Self::Sim(_) => None,
            Self::Traced(traced) => traced.0.hold_peers(),
        }
    }

    /// Start-up is over. Until [`end_program`](Self::end_program), this PE waits for others only
    /// through the transport, which lets the simulator run one PE at a time.
    pub(crate) fn begin_program(&self) {
        #[cfg(feature = "sim")]
        if let Self::Sim(sim) = self.untraced() {
            sim.inner().begin();
        }
    }

    /// This PE has made its last operation.
    pub(crate) fn end_program(&self) {
        #[cfg(feature = "sim")]
        if let Self::Sim(sim) = self.untraced() {
            sim.inner().leave();
        }
    }

    /// Ends what ties this PE to others. All PEs call it, after their last operation is complete.
    /// This PE's own memory lasts until the value is dropped.
    #[allow(clippy::only_used_in_recursion, reason = "the simulator alone needs no job")]
    pub(crate) fn disconnect(&self, job: &Job) -> Result<()> {
        // Any backend's PEs may have met through MPI.
        #[cfg(feature = "ro")]
        oxshmem_ro::job_has_ended();
        match self {
            #[cfg(feature = "ipc")]
            Self::Ipc(ipc) => ipc.disconnect(job),
            #[cfg(feature = "gda")]
            Self::Gda(gda) => {
                let Mixed { far, near } = gda.inner();
                far.disconnect(job).and_then(|()| near.disconnect(job))
            }
            #[cfg(feature = "ro")]
            Self::Ro(ro) => {
                let Mixed { far, near } = ro.inner();
                far.disconnect(job).and_then(|()| near.disconnect(job))
            }
            #[cfg(feature = "sim")]
            Self::Sim(_) => Ok(()),
            Self::Traced(traced) => traced.0.disconnect(job),
        }
    }

    /// What stands in for a network, if something does.
    pub fn imitation(&self) -> Option<&'static str> {
        #[cfg(feature = "gda")]
        if let Some(gda) = self.gda() {
            return gda.imitation();
        }
        (self.kind() == BackendKind::Sim).then_some("the simulator")
    }

    /// Which backend this is.
    pub fn kind(&self) -> BackendKind {
        match self {
            #[cfg(feature = "ipc")]
            Self::Ipc(_) => BackendKind::Ipc,
            #[cfg(feature = "gda")]
            Self::Gda(_) => BackendKind::Gda,
            #[cfg(feature = "ro")]
            Self::Ro(_) => BackendKind::Ro,
            #[cfg(feature = "sim")]
            Self::Sim(_) => BackendKind::Sim,
            Self::Traced(traced) => traced.0.kind(),
        }
    }
}

macro_rules! forward {
    ($($($unsafe:ident)? { fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty })*) => {$(
        #[inline(always)]
        $($unsafe)? fn $name(&self, $($argument: $type),*) -> $result {
            // SAFETY: the caller makes the same promise to whichever transport this is.
            dispatch!(self, transport => $($unsafe)? { transport.$name($($argument),*) })
        }
    )*};
}

// SAFETY: each call goes to the one transport that the value holds.
unsafe impl Transport for Backend {
    forward! {
        { fn mapping(pe: Pe, segment: Segment) -> Option<Mapping> }
        unsafe { fn put(to: Remote, from: *const u8, bytes: usize, how: Completion) -> Result<()> }
        unsafe { fn put_signal(to: Remote, from: *const u8, bytes: usize, signal: Signal<Offset>,
            how: Completion) -> Result<()> }
        unsafe { fn get(to: *mut u8, from: Remote, bytes: usize, how: Completion) -> Result<()> }
        unsafe { fn atomic(at: Remote, atomic: Atomic, fetch: Fetch) -> Result<u64> }
        { fn fence(context: ContextId, target: Option<Pe>) -> Result<()> }
        { fn quiet(context: ContextId, target: Option<Pe>) -> Result<()> }
        unsafe { fn load(at: Offset, width: Width) -> Result<u64> }
        unsafe { fn copy_local(to: *mut u8, from: *const u8, bytes: usize) -> Result<()> }
        unsafe { fn zero_local(to: *mut u8, bytes: usize) -> Result<()> }
        { fn pause(backoff: &mut Backoff) -> Result<()> }
    }
}
