//! Dispatch to a provider.

use std::sync::Arc;
use std::time::{Duration, Instant};

use oxshmem_core::transport::Width;
use oxshmem_core::{Backoff, Error, Pe, Result, error, shim};
use oxshmem_device::Device;

use crate::mlx5;
use crate::model::Model;
use crate::provider::{Access, Limits, Region, Span};
use crate::verbs::{Port, QueuePair};
use crate::work::{Flags, Work};

/// A NIC reports a peer that does not answer well within this time, so the NIC itself has stopped.
pub const TIMEOUT: Duration = Duration::from_secs(120);

pub fn timed_out(pe: Pe) -> Error {
    error!(
        Device,
        "the NIC has finished no work for {pe} in {TIMEOUT:?}: see `dmesg`, and try \
         ROCSHMEM_GDA_PROVIDER=verbs"
    )
}

/// A NIC, and the way in which it is driven.
pub enum Nic {
    Verbs(Arc<Port>),
    Mlx5(Arc<Port>),
    Model(Arc<Model>),
}

impl Nic {
    pub fn limits(&self) -> Limits {
        match self {
            Self::Verbs(port) => port.limits(),
            // Verbs does not say what the masked atomics exclude.
            Self::Mlx5(port) => Limits {
                narrowest_atomic: Some(Width::Four),
                has_global_atomics: false,
                ..port.limits()
            },
            Self::Model(_) => Model::LIMITS,
        }
    }

    /// # Safety
    /// The memory outlives the region.
    pub unsafe fn register(&self, span: Span, access: Access, device: &Device) -> Result<Region> {
        match self {
            // SAFETY: the caller's promise.
            Self::Verbs(port) | Self::Mlx5(port) => unsafe { port.register(span, access, device) },
            Self::Model(model) => Ok(model.register(span, access)),
        }
    }

    /// See [`Port::log_failures`].
    pub fn log_failures(&self) {
        if let Self::Verbs(port) | Self::Mlx5(port) = self {
            port.log_failures();
        }
    }

    /// Does a step of the software NIC's work, or else backs off.
    pub fn pause(&self, backoff: &mut Backoff) {
        if !matches!(self, Self::Model(model) if model.step()) {
            backoff.pause();
        }
    }

    /// Polls until the NIC has done some work for `pe`.
    pub fn wait_until(&self, pe: Pe, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
        let (mut backoff, mut since) = (Backoff::new(), None);
        while !is_done().inspect_err(|_| self.log_failures())? {
            if since.get_or_insert_with(Instant::now).elapsed() > TIMEOUT && !is_done()? {
                return Err(timed_out(pe));
            }
            self.pause(&mut backoff);
        }
        Ok(())
    }
}

/// Zeroed host memory that kernels and the NIC reach at one address.
pub struct Pinned {
    pub region: Region,
    _memory: oxshmem_device::Memory,
}

impl Pinned {
    pub fn new(nic: &Nic, device: &Device, bytes: usize, access: Access) -> Result<Self> {
        let memory = device.alloc_pinned(bytes)?;
        // SAFETY: it is host memory of that size, and it is dropped after the region.
        let region = unsafe {
            shim::zero(memory.ptr(), bytes);
            nic.register(Span::on_host(memory.ptr(), bytes), access, device)?
        };
        Ok(Self { region, _memory: memory })
    }
}

/// The host's end of one connection.
pub enum Queue {
    Verbs(Arc<QueuePair>),
    Mlx5(mlx5::Poster),
}

impl Queue {
    /// Posts the request that brings the queue's count to `sequence`.
    ///
    /// # Safety
    /// The queue has room, and the local side stays valid until the request is complete.
    #[inline]
    pub unsafe fn post(&mut self, work: &Work, flags: Flags, sequence: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Verbs(queue) => queue.post(work, flags, sequence)?,
                Self::Mlx5(queue) => queue.post(work, flags, sequence),
            }
        }
        Ok(())
    }

    /// The sequence number of a signalled request that has completed since the last call, if any.
    #[inline]
    pub fn poll(&mut self) -> Result<Option<u64>> {
        match self {
            Self::Verbs(queue) => queue.poll(),
            Self::Mlx5(queue) => queue.poll(),
        }
    }

    /// Whether a request may be [fenced](crate::work::Order::Fenced). Soft-RoCE counts a request's own answer
    /// and later ones among those that its fence awaits, so after one retry its queue never moves.
    pub fn can_fence(&self) -> bool {
        !matches!(self, Self::Verbs(queue) if queue.port.is_software())
    }

    /// Whether a request may have [strong order](crate::work::Order::Strong).
    pub fn has_strong_order(&self) -> bool {
        matches!(self, Self::Mlx5(_))
    }

    /// The most bytes of an inline write.
    pub fn inline_bytes(&self) -> usize {
        match self {
            Self::Verbs(queue) => queue.inline_bytes,
            Self::Mlx5(_) => mlx5::INLINE_BYTES,
        }
    }

    /// The old value of a word, from the bytes with which the NIC answered an atomic.
    pub fn old_value(&self, reply: u64, width: Width) -> u64 {
        match self {
            Self::Verbs(_) => reply,
            Self::Mlx5(_) => mlx5::old_value(reply, width),
        }
    }
}
