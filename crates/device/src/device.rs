//! Opening a device, and what it is like.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{CapabilitySet, Result, Settings, bail, threads};

use crate::cpu::Cpu;
use crate::driver::{Driver, Resource};
use crate::gpu::Gpu;
use crate::op::Raw;
use crate::{Grid, choose};

/// A GPU, or the CPU standing in for one. Clones are the same device.
#[derive(Clone)]
pub struct Device {
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) cache_dir: Option<Arc<PathBuf>>,
}

impl Device {
    /// Opens the kind of device that the settings name, or else the first of HIP, CUDA and the CPU
    /// that this machine has.
    ///
    /// The GPU is the one that the program has made current in this thread, if it has chosen one;
    /// otherwise it is `local_rank` modulo the number of GPUs, and becomes current in this thread.
    #[doc(hidden)]
    pub fn open(settings: &Settings, local_rank: usize) -> Result<Self> {
        threads::without_signals(|| match choose(settings) {
            DeviceKind::Cpu => Ok(Self::cpu(settings)),
            kind => Ok(Self::new(Gpu::open(kind, local_rank)?, settings)),
        })
    }

    /// The process's one CPU device. The first call fixes its wave width, stack size and compiler.
    #[doc(hidden)]
    pub fn cpu(settings: &Settings) -> Self {
        Self::new(Cpu::shared(settings), settings)
    }

    fn new(driver: Arc<dyn Driver>, settings: &Settings) -> Self {
        Self { driver, cache_dir: settings.cache_dir.clone().map(Arc::new) }
    }

    /// Whether this is an AMD GPU, an NVIDIA GPU or the CPU.
    pub fn kind(&self) -> DeviceKind {
        self.driver.properties().kind
    }

    /// The name of the GPU, for people.
    pub fn name(&self) -> &str {
        &self.driver.properties().name
    }

    /// The number that CUDA or HIP gives the GPU in this process. Zero on the CPU.
    pub fn ordinal(&self) -> i32 {
        self.driver.properties().ordinal
    }

    /// Lanes in a wave (a warp): 32 or 64.
    pub fn wave_width(&self) -> u32 {
        self.driver.properties().wave_width
    }

    /// Compute units (multiprocessors); on the CPU, the cores that this process may use.
    pub fn compute_units(&self) -> u32 {
        self.driver.properties().compute_units
    }

    /// Equal in two processes of one machine exactly if they use the same GPU. Zero on the CPU.
    #[doc(hidden)]
    pub fn uuid(&self) -> [u8; 16] {
        self.driver.properties().uuid
    }

    /// Whether the kernels of processes that share the GPU are known to run at once, as under
    /// NVIDIA's MPS, and are not time-sliced.
    pub fn shares_at_once(&self) -> bool {
        self.driver.properties().shares_at_once
    }

    /// The GPU's PCI address, such as `0000:1b:00.0`.
    #[doc(hidden)]
    pub fn pci_address(&self) -> Option<&str> {
        self.driver.properties().pci_address.as_deref()
    }

    /// What runs its kernels, with its version: the driver, the runtime or the C++ compiler.
    #[doc(hidden)]
    pub fn version(&self) -> Result<String> {
        self.driver.version()
    }

    /// What it can do by itself.
    #[doc(hidden)]
    pub fn capabilities(&self) -> CapabilitySet {
        self.driver.properties().capabilities
    }

    /// Whether a stream's wait for a word shows what another device wrote before that word.
    #[doc(hidden)]
    pub fn flushes_remote_writes(&self) -> bool {
        self.driver.properties().flushes_remote_writes
    }

    /// Whether its atomics are known to work on the memory of the other GPU at this PCI address.
    #[doc(hidden)]
    pub fn has_atomics_to(&self, peer: &str) -> bool {
        self.driver.has_atomics_to(peer)
    }

    /// Does `work` with this device current in the calling thread, as other libraries expect it.
    #[doc(hidden)]
    pub fn while_current<R>(&self, work: impl FnOnce() -> R) -> Result<R> {
        let (mut work, mut result) = (Some(work), None);
        self.driver.while_current(&mut || result = work.take().map(|work| work()))?;
        Ok(result.expect("the driver has done the work"))
    }

    /// Waits for the work of all streams, and reports a failure of any.
    pub fn synchronize(&self) -> Result<()> {
        self.driver.synchronize()
    }

    /// Waits for the work of all streams, and leaves a failure for the next wait to report.
    #[doc(hidden)]
    pub fn drain(&self) {
        self.driver.drain();
    }

    /// The same GPU and memory, with locks, hardware queues and time slices that the program does
    /// not share. It lasts as long as the process.
    pub(crate) fn second_context(&self) -> Result<Self> {
        Ok(Self { driver: self.driver.second_context()?, ..self.clone() })
    }

    pub(crate) fn handle(&self, resource: Resource, raw: Raw) -> Handle {
        Handle { device: self.clone(), resource, raw }
    }

    /// Refuses a handle that another device made, which this driver would misread.
    pub(crate) fn check_owns(&self, what: &str, handle: &Handle) -> Result<()> {
        let other = &handle.device;
        if (self.kind(), self.uuid()) != (other.kind(), other.uuid()) {
            bail!(BadArgument, "the {what} belongs to {other:?}, not {self:?}: use one device");
        }
        Ok(())
    }
}

#[doc(hidden)]
impl oxshmem_core::Streams for Device {
    fn are_idle(&self) -> bool {
        self.driver.is_idle()
    }

    fn drain(&self) -> bool {
        self.driver.drain()
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.kind(), self.name())
    }
}

impl Grid {
    /// Lets the kernel start before the stream's last one has ended, if `device` can do that. The
    /// kernel must begin with PTX's `griddepcontrol.wait` wherever that exists.
    #[doc(hidden)]
    #[must_use]
    pub fn early(self, device: &Device) -> Self {
        Self { early: device.driver.properties().has_dependent_launch, ..self }
    }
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
        if self.resource != Resource::Borrowed {
            // SAFETY: the driver made `raw` as this resource, and this is its one owner.
            unsafe { self.driver().release(self.resource, self.raw) }
        }
    }
}
