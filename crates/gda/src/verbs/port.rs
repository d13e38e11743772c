//! An open port: its limits, and registering memory with it.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::{fmt, io};

use oxshmem_core::mutex::lock;
use oxshmem_core::settings::Size;
use oxshmem_core::transport::Width;
use oxshmem_core::{Error, Result, Settings, error, log};
use oxshmem_device::Device;
use rdma_mummy_sys::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, getrlimit};

use super::choose::{self, Hca};
use super::ffi::{Owned, text};
use crate::provider::{Access, Limits, Region, Span};
use crate::work::Place;

/// A port that is up, on a device that is open.
pub struct Port {
    pub gid: ibv_gid_entry,
    pub traffic_class: u8,
    pub service_level: u8,
    prefers_dmabuf: bool,
    pub domain: Owned<ibv_pd>,
    pub hca: Hca,
}

impl Port {
    /// Opens this PE's ports, the best first. `gpus` has the PCI address of the GPU of each PE of this
    /// host, and this PE is number `local_rank` of those.
    pub fn open(settings: &Settings, gpus: &[&str], local_rank: usize) -> Result<Vec<Arc<Self>>> {
        let chosen = choose::ports(settings, gpus, local_rank)?;
        chosen.into_iter().map(|hca| Self::new(hca, settings)).collect()
    }

    fn new(hca: Hca, settings: &Settings) -> Result<Arc<Self>> {
        let (gid, name) = (choose::gid(&hca, settings)?, &hca.name);
        // SAFETY: the context is open.
        let domain = Owned::new(unsafe { ibv_alloc_pd(hca.context.raw) }, ibv_dealloc_pd)
            .map_err(|cause| error!(Device, "{name} cannot make a protection domain: {cause}"))?;
        let (traffic_class, prefers_dmabuf) =
            (settings.gda_traffic_class as u8, settings.gda_dmabuf);
        let service_level = settings.gda_service_level as u8;
        Ok(Arc::new(Self { gid, traffic_class, service_level, prefers_dmabuf, domain, hca }))
    }

    pub fn limits(&self) -> Limits {
        let has_atomics = self.hca.device.atomic_cap != ibv_atomic_cap::IBV_ATOMIC_NONE;
        Limits {
            queues: self.hca.device.max_qp as usize,
            depth: self.hca.device.max_qp_wr.min(self.hca.device.max_cqe) as usize,
            message_bytes: (self.hca.attributes.max_msg_sz as usize).min(1 << 30),
            narrowest_atomic: has_atomics.then_some(Width::Eight),
            has_global_atomics: self.hca.device.atomic_cap == ibv_atomic_cap::IBV_ATOMIC_GLOB,
        }
    }

    /// Whether this is Linux's Soft-RoCE, whose vendor number is all ones, or in older kernels zero.
    pub fn is_software(&self) -> bool {
        matches!(self.hca.device.vendor_id, 0 | 0xff_ffff)
    }

    pub fn is_ethernet(&self) -> bool {
        self.hca.is_ethernet()
    }

    /// Logs the failures that the device has announced by itself. Only they tell why a connection that a
    /// peer has broken flushes its work.
    pub fn log_failures(&self) {
        use ibv_event_type::*;
        let failures = [
            IBV_EVENT_CQ_ERR,
            IBV_EVENT_QP_FATAL,
            IBV_EVENT_QP_REQ_ERR,
            IBV_EVENT_QP_ACCESS_ERR,
            IBV_EVENT_DEVICE_FATAL,
            IBV_EVENT_PORT_ERR,
        ];
        let (context, mut event) = (self.hca.context.raw, MaybeUninit::<ibv_async_event>::uninit());
        let (_one_reader, event) = (lock(&self.hca.events), event.as_mut_ptr());
        // SAFETY: the context is open, and fills in the event, whose kind may be newer than the enum.
        unsafe {
            let mut ready = [PollFd::from_borrowed_fd(
                BorrowedFd::borrow_raw((*context).async_fd),
                PollFlags::IN,
            )];
            while poll(&mut ready, Some(&Timespec::default())) == Ok(1)
                && ibv_get_async_event(context, event) == 0
            {
                let kind = (&raw const (*event).event_type).cast::<u32>().read();
                ibv_ack_async_event(event);
                if let Some(&known) = failures.iter().find(|&&it| it as u32 == kind) {
                    log!(Error, "{} reports: {}", self.hca.name, text(ibv_event_type_str(known)));
                }
            }
        }
    }

    /// What peers may do to shared memory.
    pub fn remote_access(&self) -> ibv_access_flags {
        let plain =
            ibv_access_flags::IBV_ACCESS_REMOTE_READ | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE;
        match self.limits().narrowest_atomic {
            Some(_) => plain | ibv_access_flags::IBV_ACCESS_REMOTE_ATOMIC,
            None => plain,
        }
    }

    /// # Safety
    /// The memory outlives the region.
    pub unsafe fn register(
        self: &Arc<Self>,
        span: Span,
        access: Access,
        device: &Device,
    ) -> Result<Region> {
        let Span { at: base, bytes, on_host } = span;
        let remote = match access {
            Access::Local => 0,
            Access::Shared => self.remote_access().0,
            Access::Relaxed => {
                self.remote_access().0 | ibv_access_flags::IBV_ACCESS_RELAXED_ORDERING.0
            }
        };
        let access = (ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0 | remote) as c_int;
        // A GPU's memory is found by its address where a peer-memory module is loaded.
        let by_address = || {
            // SAFETY: the caller's promise.
            let region = unsafe { ibv_reg_mr(self.domain.raw, base.cast(), bytes, access) };
            Owned::new(region, ibv_dereg_mr)
        };
        let by_dmabuf = || {
            // SAFETY: the caller's promise. The region keeps its own hold on the file.
            unsafe {
                let (file, at) = device.export_dmabuf(base, bytes).map_err(io::Error::other)?;
                let (start, file) = (base.addr() as u64, file.as_raw_fd());
                let region = ibv_reg_dmabuf_mr(self.domain.raw, at, bytes, start, file, access);
                Owned::new(region, ibv_dereg_mr)
            }
        };
        let what = format!("register {}", Size(bytes));
        let region = if on_host {
            by_address().map_err(|cause| self.cannot(&what, cause))?
        } else {
            let mut ways: [(&str, &dyn Fn() -> _); 2] =
                [("as peer memory", &by_address), ("by dmabuf", &by_dmabuf)];
            ways.rotate_left(self.prefers_dmabuf.into());
            let [(first, one), (second, other)] = ways;
            one().or_else(|this| other().map_err(|that| (this, that))).map_err(|(this, that)| {
                error!(
                    Unavailable,
                    "{} cannot {what} of the GPU's memory {first} ({this}) or {second} ({that}): \
                     load the GPU's peer-memory module, or use Linux 5.12 and a driver with dmabuf",
                    self.hca.name
                )
            })?
        };
        // SAFETY: the region is live.
        let (local, remote) = unsafe { ((*region.raw).lkey, (*region.raw).rkey) };
        let (local, remote) = (Place::new(base, local), Place::new(base, remote));
        Ok(Region { local, remote, bytes, _owner: Box::new((region, self.clone())) })
    }

    /// The error of a call that pins memory, as registrations and queues do.
    pub fn cannot(&self, what: &str, cause: io::Error) -> Error {
        let (name, limit) = (&self.hca.name, getrlimit(Resource::Memlock).current);
        match (cause.kind(), limit) {
            (io::ErrorKind::OutOfMemory | io::ErrorKind::PermissionDenied, Some(limit)) => error!(
                OutOfMemory,
                "{name} cannot {what}: {cause}; the limit on locked memory is {}: raise it with \
                 `ulimit -l unlimited`, or lower ROCSHMEM_HEAP_SIZE",
                Size(limit as usize)
            ),
            (io::ErrorKind::OutOfMemory, None) => error!(
                OutOfMemory,
                "{name} cannot {what}: {cause}; lower ROCSHMEM_HEAP_SIZE or OXSHMEM_GDA_QUEUES"
            ),
            _ => error!(Device, "{name} cannot {what}: {cause}"),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { hca: Hca { name, number, .. }, gid, .. } = self;
        match (self.is_ethernet(), gid.gid_type) {
            (false, _) => write!(f, "{name}:{number}, InfiniBand"),
            (true, IBV_GID_TYPE_ROCE_V2) => {
                write!(f, "{name}:{number}, RoCE v2, GID {}", gid.gid_index)
            }
            (true, _) => write!(f, "{name}:{number}, RoCE v1, GID {}", gid.gid_index),
        }
    }
}
