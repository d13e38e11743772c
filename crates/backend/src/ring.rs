//! Putting the kernels' command ring in front of a transport.

use oxshmem_core::layout::{RingCounters, RingState};
use oxshmem_core::proxy::{Plan, Proxied, ProxyMode, RingMemory};
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Error, Pe, Result, Segment, SegmentSizes, Settings, Transport};
use oxshmem_device::Device;

/// Lets `device`'s kernels reach `transport`, and starts the proxy.
///
/// # Safety
/// The transport is that of `me` among `n_pes` PEs, whose segments have the sizes of `settings`.
pub unsafe fn with_ring<T: Transport + 'static>(
    transport: T,
    mode: ProxyMode,
    (me, n_pes): (Pe, usize),
    device: &Device,
    settings: &Settings,
) -> Result<Proxied<T>> {
    device.throttle_launches();
    let on_cpu = device.kind() == DeviceKind::Cpu;
    let least = if on_cpu { 2 } else { device.wave_width() as usize };
    let depth = settings.ring_depth.max(least).next_power_of_two();
    let heap_bytes = SegmentSizes::new(settings).of(Segment::HEAP);
    let pinned = device.alloc_pinned(RingState::pinned_bytes(depth))?;
    let counters = device.alloc(size_of::<RingCounters>())?;
    let memory = RingMemory {
        pinned: pinned.ptr(),
        counters: counters.ptr().cast(),
        owner: Box::new((pinned, counters)),
    };
    // The proxy then ends this process, and with it the job.
    let fatal = move |error: Error| eprintln!("oxshmem: {}", error.in_call("a kernel's call", me));
    let plan = Plan { mode, on_cpu, n_pes, heap_bytes, depth };
    // SAFETY: the caller's promise, and the memory has just been allocated for this ring.
    unsafe { Proxied::new(transport, plan, memory, Box::new(fatal)) }?.start()
}
