//! Any RDMA device that has reliable connections, through libibverbs.

mod choose;
mod inbox;
mod pair;
mod queue;

use std::ffi::{CStr, c_char, c_int};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::{fmt, io, mem};

pub use inbox::Inbox;
use oxshmem_core::settings::Size;
use oxshmem_core::transport::Width;
use oxshmem_core::{Error, Result, Settings, bail, error};
use oxshmem_device::Device;
use pair::Arrivals;
pub use pair::{Pair, Shape};
pub use queue::Queue;
use rdma_mummy_sys::*;
use rustix::process::{Resource, getrlimit};

use crate::nic::{Buffer, Limits, Region};
use crate::work::Place;

/// An object of libibverbs, which is destroyed on drop.
pub struct Owned<T> {
    pub raw: *mut T,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: every call of libibverbs may be made from any thread, and from several at once.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what a call has just made, or else its `errno`.
    pub fn new(raw: *mut T, destroy: unsafe extern "C" fn(*mut T) -> c_int) -> io::Result<Self> {
        if raw.is_null() { Err(io::Error::last_os_error()) } else { Ok(Self { raw, destroy }) }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this is the one owner, and whatever was made from the object is dropped before it.
        unsafe { (self.destroy)(self.raw) };
    }
}

/// The outcome of a call that returns an `errno`.
fn check(status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(status.abs())) }
}

/// # Safety
/// `text` is a C string.
unsafe fn text(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// A port that is up, on a device that is open.
pub struct Port {
    pub name: String,
    number: u8,
    gid: ibv_gid_entry,
    attributes: ibv_port_attr,
    device: ibv_device_attr,
    traffic_class: u8,
    prefers_dmabuf: bool,
    domain: Owned<ibv_pd>,
    pub context: Arc<Owned<ibv_context>>,
}

impl Port {
    /// Opens the port that the settings name, or else one of those nearest the card at `bus`.
    pub fn open(settings: &Settings, bus: Option<&str>, local_rank: usize) -> Result<Arc<Self>> {
        let found = choose::port(settings, bus, local_rank)?;
        let gid = choose::gid(&found, settings)?;
        let choose::Found { name, number, attributes, device, context, .. } = found;
        // SAFETY: the context is open.
        let domain = Owned::new(unsafe { ibv_alloc_pd(context.raw) }, ibv_dealloc_pd)
            .map_err(|cause| error!(Device, "{name} cannot make a protection domain: {cause}"))?;
        Ok(Arc::new(Self {
            name,
            number,
            gid,
            attributes,
            device,
            traffic_class: settings.gda_traffic_class as u8,
            prefers_dmabuf: settings.gda_dmabuf,
            domain,
            context,
        }))
    }

    pub fn limits(&self) -> Limits {
        let has_atomics = self.device.atomic_cap != ibv_atomic_cap::IBV_ATOMIC_NONE;
        Limits {
            queues: self.device.max_qp as usize,
            depth: self.device.max_qp_wr.min(self.device.max_cqe) as usize,
            message_bytes: (self.attributes.max_msg_sz as usize).min(1 << 30),
            narrowest_atomic: has_atomics.then_some(Width::Eight),
        }
    }

    /// Whether this is Linux's Soft-RoCE, whose vendor number is all ones, or in older kernels zero.
    pub fn is_software(&self) -> bool {
        matches!(self.device.vendor_id, 0 | 0xff_ffff)
    }

    fn is_ethernet(&self) -> bool {
        choose::is_ethernet(&self.attributes)
    }

    /// What peers may do to shared memory. Relaxed ordering is left off, as it reorders writes.
    fn remote_access(&self) -> ibv_access_flags {
        let plain =
            ibv_access_flags::IBV_ACCESS_REMOTE_READ | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE;
        match self.limits().narrowest_atomic {
            Some(_) => plain | ibv_access_flags::IBV_ACCESS_REMOTE_ATOMIC,
            None => plain,
        }
    }

    /// # Safety
    /// The buffer outlives the region.
    pub unsafe fn register(self: &Arc<Self>, buffer: Buffer, device: &Device) -> Result<Region> {
        let Buffer { base, bytes, on_host, shared } = buffer;
        let remote = if shared { self.remote_access().0 } else { 0 };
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
                    self.name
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
        let (name, limit) = (&self.name, getrlimit(Resource::Memlock).current);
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
        let Self { name, number, gid, .. } = self;
        match (self.is_ethernet(), gid.gid_type) {
            (false, _) => write!(f, "{name}:{number}, InfiniBand"),
            (true, IBV_GID_TYPE_ROCE_V2) => {
                write!(f, "{name}:{number}, RoCE v2, GID {}", gid.gid_index)
            }
            (true, _) => write!(f, "{name}:{number}, RoCE v1, GID {}", gid.gid_index),
        }
    }
}

/// A structure of libibverbs with every field unset.
///
/// # Safety
/// `T` is plain C data.
pub unsafe fn blank<T>() -> T {
    // SAFETY: the caller's promise.
    unsafe { mem::zeroed() }
}

/// Refuses a port that cannot reach another because their networks differ in kind.
fn same_network(ours: &Port, is_ethernet: bool, pe: usize) -> Result<()> {
    if ours.is_ethernet() != is_ethernet {
        bail!(
            Mismatch,
            "this PE uses {ours} and PE {pe} another kind of network: choose ports of one kind \
             with ROCSHMEM_HCA_LIST"
        );
    }
    Ok(())
}
