//! Putting the kernels' command ring in front of a transport.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use oxshmem_core::layout::{COLLECTIVE_CONTEXT, RingState};
use oxshmem_core::mutex::lock;
use oxshmem_core::proxy::{GpuWords, Plan, Proxied, ProxyMode, RingMemory};
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::transport::Width;
use oxshmem_core::{Error, Pe, Result, Segment, SegmentSizes, Settings, Transport};
use oxshmem_device::{Device, WordAccess, Words};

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
    let on_cpu = device.kind() == DeviceKind::Cpu;
    let least = if on_cpu { 2 } else { device.wave_width() as usize };
    let depth = settings.ring_depth.max(least).next_power_of_two();
    let heap_bytes = SegmentSizes::new(settings).of(Segment::HEAP);
    // The library's, the host's, and the kernels' pool and array.
    let contexts =
        COLLECTIVE_CONTEXT as usize + 1 + settings.max_host_contexts + 2 * settings.max_contexts;
    let pinned = device.alloc_pinned(RingState::pinned_bytes(depth, contexts))?;
    let counters = device.alloc(RingState::device_bytes(contexts))?;
    let words = || Words::new(device, device.capabilities() - settings.without);
    let memory = RingMemory {
        pinned: pinned.ptr(),
        counters: counters.ptr().cast(),
        gpu: if on_cpu { None } else { Some(Box::new(Impatient(words()?.into()))) },
        owner: Box::new((pinned, counters)),
    };
    // The proxy then ends this process, and with it the job.
    let fatal = move |error: Error| eprintln!("oxshmem: {}", error.in_call("a kernel's call", me));
    let plan = Plan { mode, on_cpu, n_pes, heap_bytes, depth, contexts };
    // SAFETY: the caller's promise, and the memory has just been allocated for this ring.
    unsafe { Proxied::new(transport, plan, memory, Box::new(fatal)) }?.start()
}

/// An access to one word that takes longer than this is queued behind work of the program's.
const PATIENCE: Duration = Duration::from_millis(5);

/// Reaches a GPU's words, and gives up on an access that is slow.
struct Impatient(Mutex<Words>);

impl Impatient {
    /// # Safety
    /// The word outlives `self`.
    unsafe fn access(&self, word: *mut u64, access: WordAccess) -> Result<Option<u64>> {
        let mut words = lock(&self.0);
        if !words.is_done()? {
            return Ok(None);
        }
        // SAFETY: the caller's promise, and the last access is done.
        unsafe { words.begin(word.cast(), access)? };
        let since = Instant::now();
        while !words.is_done()? && since.elapsed() < PATIENCE {}
        Ok(words.is_done()?.then(|| words.found()))
    }
}

impl GpuWords for Impatient {
    unsafe fn read(&self, word: *mut u64) -> Result<Option<u64>> {
        // SAFETY: the caller's promise.
        unsafe { self.access(word, WordAccess::Load(Width::Eight)) }
    }

    unsafe fn write(&self, word: *mut u64, value: u64) -> Result<bool> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.access(word, WordAccess::Store(Width::Eight, value))? }.is_some())
    }
}
