//! Letting kernels reach a NIC's queues and ring its doorbells, or ringing for them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use oxshmem_core::settings::DeviceKind;
use oxshmem_core::shim::{self, Ordering};
use oxshmem_core::transport::Width;
use oxshmem_core::{Capability, Result, Settings};
use oxshmem_device::Device;

use crate::mlx5::SendQueue;
use crate::worker::{self, Worker};

/// Host pages that kernels can address. Queues share pages, which a driver pins only once.
pub struct Pages(BTreeMap<usize, oxshmem_device::Pinned>, Device);

impl Pages {
    pub fn new(device: &Device) -> Self {
        Self(BTreeMap::new(), device.clone())
    }

    /// The address at which kernels see `bytes` at `at`.
    ///
    /// # Safety
    /// The range outlives `self`. Two that share a page lie within that page.
    pub unsafe fn map<T>(&mut self, at: *mut u8, bytes: usize, is_io: bool) -> Result<*mut T> {
        let page = rustix::param::page_size();
        let skew = at.addr() % page;
        let (start, len) = (at.wrapping_sub(skew), (skew + bytes).next_multiple_of(page));
        let pinned = match self.0.entry(start.addr()) {
            Entry::Occupied(known) => known.into_mut(),
            // SAFETY: the caller's promise.
            Entry::Vacant(new) => new.insert(unsafe { self.1.pin_as(start, len, is_io)? }),
        };
        Ok(pinned.device_ptr().wrapping_add(skew).cast())
    }
}

/// The address at which kernels ring each queue. The error is what to add to the description of the path.
/// The queues outlive the pages.
pub fn map_registers(
    queues: &[SendQueue],
    pages: &mut Pages,
    is_io: bool,
    settings: &Settings,
) -> Result<Vec<*mut u64>, String> {
    let cure = match pages.1.kind() {
        DeviceKind::Cuda => {
            r#"; load the nvidia module with NVreg_RegistryDwords="PeerMappingOverride=1;""#
        }
        _ => "",
    };
    let map = |queue: &SendQueue| match queue.register {
        _ if settings.without.has(Capability::MappedDoorbell) => {
            Err("OXSHMEM_WITHOUT says so".into())
        }
        none if none.is_null() => Err("the NIC has too few doorbell registers".into()),
        // SAFETY: the caller's promise, and a register lies within a page.
        at => unsafe { pages.map(at, 8, is_io) }.map_err(|why| format!("{why}{cure}")),
    };
    let mapped: Result<_, String> = queues.iter().map(map).collect();
    mapped.map_err(|why| format!("; a thread rings the doorbells for them, because {why}"))
}

/// Gives a word of pinned memory that stands in for each queue's doorbell, and starts a thread that
/// passes on what kernels store there.
pub fn ring_by_thread(queues: &[SendQueue], device: &Device) -> Result<(Vec<*mut u64>, Worker)> {
    let words = device.alloc_pinned(8 * queues.len())?;
    // SAFETY: it is host memory of that size.
    unsafe { shim::zero(words.ptr(), words.len()) };
    let addresses =
        (0..queues.len()).map(|at| words.ptr().cast::<u64>().wrapping_add(at)).collect();
    let mut passed_on = Vec::from_iter(queues.iter().map(|it| (it.clone(), 0)));
    let step = move || {
        let mut has_rung = false;
        for (at, (queue, last)) in passed_on.iter_mut().enumerate() {
            // SAFETY: it is one of the words. The acquire pairs with the kernel's release.
            let head =
                unsafe { shim::load(words.ptr().add(8 * at), Width::Eight, Ordering::Acquire) };
            if std::mem::replace(last, head) != head {
                queue.ring(head);
                has_rung = true;
            }
        }
        has_rung
    };
    Ok((addresses, worker::start_polling("doorbell", step)?))
}
