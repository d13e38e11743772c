//! A backend's whole life. No method has a default, so the compiler lists what a new backend owes.

use std::ffi::c_void;
use std::sync::Arc;

use oxshmem_core::layout::RingState;
use oxshmem_core::{Bootstrap, CapabilitySet, Result, Settings, Transport};

use crate::{LaunchNeeds, Setup};

/// What is true of a backend in every job.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// It can join PEs on several nodes.
    pub spans_nodes: bool,
    /// Every heap is mapped, and processors update words themselves, so no call needs a proxy.
    pub maps_every_pe: bool,
    /// It is a simulation: it runs only when named, and on the CPU device.
    pub is_simulated: bool,
}

/// How kernels reach the PEs that are not mapped.
pub struct KernelRoutes {
    /// The ring to the proxy, or [`RingState::NONE`].
    pub ring: RingState,
    /// The state of the NIC's queues, if kernels post to those themselves; else null.
    pub nic: *const c_void,
}

/// What a connected backend tells users of itself.
#[derive(Default)]
pub struct Description<'a> {
    /// The hardware that this PE's traffic takes.
    pub path: Option<&'a str>,
    /// What emulates the network, if something does.
    pub emulation: Option<&'static str>,
    /// What its NICs can do, as the job has agreed it.
    pub capabilities: CapabilitySet,
    /// The memory that an mlx5 keeps pinned for this PE's queues.
    pub queue_bytes: usize,
    /// What this PE has handed to MPI: messages and their bytes, one-sided calls and theirs.
    pub mpi_traffic: Option<[u64; 4]>,
}

/// While it lives, the network uses a local buffer in place.
pub type NetworkRegistration = Box<dyn Send + Sync>;

/// A backend, from the check that it can run here to the end of its job.
pub trait Lifecycle: Sized {
    /// What moves its bytes.
    type Transport: Transport;

    /// What it can do.
    const CAPABILITIES: Capabilities;

    /// Says why it cannot run here, whatever the job, and the cure.
    fn probe(settings: &Settings) -> Result<()>;

    /// What `oxshmem info` adds of how it would run here.
    fn readiness(settings: &Settings) -> Result<Option<String>>;

    /// What a launcher must do to start `n_pes` PEs of it on this node.
    fn launch_needs(n_pes: usize, settings: &Settings) -> LaunchNeeds;

    /// Makes this PE's segments and reaches the other PEs'. All PEs call it.
    fn connect(setup: &Setup) -> Result<Self>;

    /// Its transport. Every put goes through this, so it must inline to a field's address.
    fn transport(&self) -> &Self::Transport;

    /// What kernels must know of it.
    fn kernel_routes(&self) -> KernelRoutes;

    /// What users are told of it.
    fn description(&self) -> Description<'_>;

    /// Lets the network use a local buffer in place, if it would otherwise copy it.
    ///
    /// # Safety
    /// The buffer outlives the result, and the result outlives the buffer's operations.
    unsafe fn register(&self, buffer: *mut u8, bytes: usize)
    -> Result<Option<NetworkRegistration>>;

    /// Keeps the mappings of peers' heaps past the job's end, if the result is still alive then.
    fn hold_peers(&self) -> Option<Arc<()>>;

    /// Start-up is over. Until [`end_program`](Self::end_program), this PE waits for others only
    /// through the transport, which lets the simulator run one PE at a time.
    fn begin_program(&self);

    /// This PE has made its last operation.
    fn end_program(&self);

    /// Ends what ties this PE to others. All PEs call it, after their last operation is complete.
    /// This PE's own memory lasts until the value is dropped.
    fn disconnect(&self, job: &dyn Bootstrap) -> Result<()>;
}
