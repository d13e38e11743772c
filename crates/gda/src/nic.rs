//! The choice of provider, and what all providers have in common.

use std::any::Any;
use std::sync::Arc;

use oxshmem_core::settings::GdaProvider;
use oxshmem_core::transport::Width;
use oxshmem_core::{Bootstrap, Error, Pe, Result, Settings, bail, error};
use oxshmem_device::Device;

use crate::mlx5;
use crate::model::Model;
use crate::verbs::{self, Port};
use crate::work::{Flags, Place, Work};

/// A NIC, and the way in which it is driven.
#[derive(Clone)]
pub enum Nic {
    Verbs(Arc<Port>),
    Mlx5(Arc<Port>),
    Model(Arc<Model>),
}

/// What a NIC can take.
#[derive(Clone, Copy)]
pub struct Limits {
    pub queues: usize,
    pub depth: usize,
    pub message_bytes: usize,
    /// The narrowest word that it updates itself, if there is any.
    pub narrowest_atomic: Option<Width>,
}

/// Memory that is to be registered.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub base: *mut u8,
    pub bytes: usize,
    /// Whether it is known to be host memory.
    pub on_host: bool,
    /// Whether peers may reach it.
    pub shared: bool,
}

/// A registration, which ends when this is dropped.
pub struct Region {
    pub local: Place,
    pub remote: Place,
    pub bytes: usize,
    pub _owner: Box<dyn Any + Send + Sync>,
}

impl Region {
    /// The place of `bytes` bytes at `address`, if they lie within the region.
    pub fn find(&self, address: *const u8, bytes: usize) -> Option<Place> {
        let offset = address.addr().wrapping_sub(self.local.address as usize);
        (bytes <= self.bytes.checked_sub(offset)?).then(|| self.local + offset)
    }
}

impl Nic {
    pub fn limits(&self) -> Limits {
        match self {
            Self::Verbs(port) => port.limits(),
            Self::Mlx5(port) => Limits { narrowest_atomic: Some(Width::Four), ..port.limits() },
            Self::Model(_) => Model::LIMITS,
        }
    }

    /// # Safety
    /// The buffer outlives the region.
    pub unsafe fn register(&self, buffer: Buffer, device: &Device) -> Result<Region> {
        match self {
            // SAFETY: the caller's promise.
            Self::Verbs(port) | Self::Mlx5(port) => unsafe { port.register(buffer, device) },
            Self::Model(model) => Ok(model.register(buffer)),
        }
    }

    /// Does a step of the software NIC's work, and says whether there was any.
    pub fn help(&self) -> bool {
        matches!(self, Self::Model(model) if model.step())
    }

    /// Opens this PE's NIC, which is driven as an mlx5 only if every PE's can be. It also gives the
    /// words of [`describe`].
    pub fn open(
        job: &dyn Bootstrap,
        local_rank: usize,
        device: &Device,
        settings: &Settings,
    ) -> Result<(Self, String)> {
        if settings.gda_provider == Some(GdaProvider::Mlx5Model) {
            return Ok((
                Self::Model(Arc::new(Model::new(job.my_pe(), device))),
                describe(settings)?,
            ));
        }
        let port = Port::open(settings, device.pci_address(), local_rank)?;
        let mut objection = objection(&port, settings)?;
        if let Some(pe) =
            job.gather_values(u8::from(objection.is_some()))?.iter().position(|&it| it != 0)
        {
            if settings.gda_provider == Some(GdaProvider::Mlx5) {
                bail!(Mismatch, "PE {pe} drives no mlx5: give all PEs ROCSHMEM_GDA_PROVIDER=verbs");
            }
            objection.get_or_insert_with(|| format!("PE {pe} drives no mlx5"));
        }
        let path = path(&port, objection.as_deref());
        Ok((if objection.is_some() { Self::Verbs(port) } else { Self::Mlx5(port) }, path))
    }
}

/// The NIC, and the path by which kernels reach it unless there is an `objection`.
pub fn path(port: &Port, objection: Option<&str>) -> String {
    match objection {
        Some(why) => format!("{port}; kernels go through the ring, because {why}"),
        None => format!("{port}; kernels post to its send queues, because it is an mlx5"),
    }
}

/// Why `port` is not driven as an mlx5, if it is not.
fn objection(port: &Port, settings: &Settings) -> Result<Option<String>> {
    match (settings.gda_provider, mlx5::objection(port)) {
        (Some(GdaProvider::Verbs), _) => Ok(Some("ROCSHMEM_GDA_PROVIDER=verbs".into())),
        (Some(_), Some(why)) => {
            bail!(Unavailable, "ROCSHMEM_GDA_PROVIDER=mlx5 cannot be used: {why}; give verbs")
        }
        (_, why) => Ok(why),
    }
}

/// Says why the backend cannot run on this machine, and the cure.
pub fn probe(settings: &Settings) -> Result<()> {
    describe(settings).map(drop)
}

/// Says which NIC the settings lead to, by which path kernels reach it, and why.
pub fn describe(settings: &Settings) -> Result<String> {
    if settings.gda_provider == Some(GdaProvider::Mlx5Model) {
        return Ok("kernels post to a software mlx5, because ROCSHMEM_GDA_PROVIDER names it".into());
    }
    let port = Port::open(settings, None, 0)?;
    Ok(path(&port, objection(&port, settings)?.as_deref()))
}

/// The host's end of one connection.
pub enum Queue {
    Verbs(verbs::Queue),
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
                Self::Verbs(queue) => queue.post(work, flags, sequence),
                Self::Mlx5(queue) => {
                    queue.post(work, flags, sequence);
                    Ok(())
                }
            }
        }
    }

    /// The sequence number of a signalled request that has completed since the last call, if any.
    #[inline]
    pub fn poll(&mut self) -> Result<Option<u64>> {
        match self {
            Self::Verbs(queue) => queue.poll(),
            Self::Mlx5(queue) => queue.poll(),
        }
    }

    /// Whether a request may be [`fenced`](Flags::fenced). Soft-RoCE counts a request's own answer
    /// and later ones among those that its fence awaits, so after one retry its queue never moves.
    pub fn can_fence(&self) -> bool {
        !matches!(self, Self::Verbs(queue) if queue.0.port.is_software())
    }

    /// The most bytes of an inline write.
    pub fn inline_bytes(&self) -> usize {
        match self {
            Self::Verbs(queue) => queue.inline_bytes(),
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

/// The kinds of error completion that have a cure of their own.
#[derive(Clone, Copy)]
pub enum Fault {
    NoAnswer,
    Access,
    Other,
}

/// The error for a request to `pe` that ended with `status`.
#[cold]
pub fn failed(pe: Pe, fault: Fault, status: &str) -> Error {
    match fault {
        Fault::NoAnswer => error!(
            PeFailed,
            "{pe} does not answer the NIC ({status}): it has died or its link is down, or else \
             ROCSHMEM_USE_IB_HCA or OXSHMEM_GDA_GID_INDEX picks a network that does not reach it"
        ),
        Fault::Access => error!(
            BadAddress,
            "the NIC refused work for {pe} ({status}): a range is not in registered memory; keep \
             buffers registered until a quiet, and build kernels without OXSHMEM_UNCHECKED"
        ),
        Fault::Other => error!(
            Device,
            "the NIC failed work for {pe} ({status}): see the other PEs' errors, and `dmesg`"
        ),
    }
}
