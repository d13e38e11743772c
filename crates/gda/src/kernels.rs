//! Handing send queues to kernels, and following their progress from the host.

use std::ffi::c_void;
use std::mem::offset_of;
use std::ptr;
use std::sync::Arc;

use oxshmem_backend::Setup;
use oxshmem_core::Capability::{InOrderPlacement, OrderedWrites};
use oxshmem_core::layout::{Flag, INLINE_PAYLOAD_BYTES};
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::shim::{Mutex, lock};
use oxshmem_core::transport::Width;
use oxshmem_core::{Pe, Result, Segment};
use oxshmem_device::{Device, Memory, WordAccess, Words};

use crate::doorbells::{self, Pages};
use crate::layout::{NIC_BUFFERS, NIC_PAYLOADS, NicBuffer, NicQpSet, NicQueue, NicState};
use crate::mlx5::{BLOCK, Progress, SendQueue};
use crate::model::Model;
use crate::nic::{Nic, Pinned};
use crate::provider::{Access, Bases, Region};
use crate::terms::Terms;
use crate::worker::Worker;

/// A count that the ring never reaches.
const NO_TICKET: u64 = 1 << 62;

/// The queues that kernels post to: for each QP set, one to every PE.
pub struct KernelQueues {
    /// The thread that rings their doorbells, if they cannot, and what users are told of that.
    pub ringer: Option<(Mutex<Worker>, String)>,
    _pages: Pages,
    queues: Vec<SendQueue>,
    n_pes: usize,
    /// The [`NicState`].
    pub state: Memory,
    _tables: [Memory; 2],
    /// The sink, and then the inline payloads.
    _pinned: Pinned,
    /// The starts of the entries of the state's `buffers`. Zero marks a free one.
    buffers: Mutex<Vec<usize>>,
    words: Mutex<Words>,
}

impl KernelQueues {
    pub fn new(
        queues: Vec<SendQueue>,
        (nic, &Setup { pairs, device, settings, .. }): (&Nic, &Setup),
        (heap, peers): (&Region, &[Bases]),
        terms: Terms,
    ) -> Result<Self> {
        let (set_count, window) = (queues.len() / peers.len(), 2 * terms.kernel_depth);
        let payload_count = window.min((window / 4).clamp(32, NIC_PAYLOADS));
        let payloads_at = |queue| size_of::<Flag>() + queue * payload_count * INLINE_PAYLOAD_BYTES;
        let pinned = Pinned::new(nic, device, payloads_at(queues.len()), Access::Local)?;
        let model = if let Nic::Model(it) = nic { Some(it) } else { None };
        let mut pages = Pages::new(device);
        let (doorbells, ringer) =
            match doorbells::map_registers(&queues, &mut pages, model.is_none(), settings) {
                Ok(registers) => (registers, None),
                Err(why) => doorbells::ring_by_thread(&queues, device)
                    .map(|(words, thread)| (words, Some((thread.into(), why))))?,
            };
        let describe = |(at, queue): (usize, &SendQueue)| {
            let Bases { segments, relaxed_key } = peers[queue.pe.index()];
            let remote = segments[Segment::HEAP.index()];
            // SAFETY: the queues are dropped after the pages, and each array has pages of its own.
            unsafe {
                Ok(NicQueue {
                    entries: pages.map(queue.entries, queue.blocks * BLOCK, false)?,
                    record: pages.map(queue.record, 4, false)?,
                    doorbell: doorbells[at],
                    completions: pages.map(
                        queue.completions,
                        queue.completion_count * BLOCK,
                        false,
                    )?,
                    payloads: (pinned.region.local + payloads_at(at)).ptr(),
                    remote_heap: remote.address,
                    remote_key: remote.key as u32,
                    relaxed_key: relaxed_key as u32,
                    number: queue.number,
                    block_mask: queue.blocks as u32 - 1,
                    pe: queue.pe.0 as i32,
                    ..std::mem::zeroed()
                })
            }
        };
        let described = queues.iter().enumerate().map(describe).collect::<Result<Vec<_>>>()?;
        let sets =
            vec![NicQpSet { fences: 0, drained_fences: 0, ring_freed: NO_TICKET }; set_count];
        let tables = [upload(device, &described)?, upload(device, &sets)?];
        let stepped = model.filter(|_| device.kind() == DeviceKind::Cpu);
        let state = NicState {
            queues: tables[0].ptr().cast(),
            sets: tables[1].ptr().cast(),
            set_count: set_count as u32,
            window: window as u32,
            payload_count: payload_count as u32,
            payload_key: pinned.region.local.key as u32,
            sink: pinned.region.local.address,
            heap_bytes: heap.bytes as u64,
            heap_key: heap.local.key as u32,
            most_bytes: terms.message_bytes as u32,
            striped_from: terms.striped_from() as u64,
            reorders: !terms.capabilities.has(InOrderPlacement),
            flushes: !terms.capabilities.has(OrderedWrites),
            model: stepped.map_or(ptr::null(), |model| Arc::as_ptr(model).cast()),
            help: stepped.and(Some(help)),
            buffer_count: 0,
            buffers: [NicBuffer::default(); NIC_BUFFERS],
        };
        Ok(Self {
            ringer,
            _pages: pages,
            queues,
            n_pes: peers.len(),
            state: upload(device, &[state])?,
            _tables: tables,
            _pinned: pinned,
            buffers: Mutex::default(),
            words: Words::new(device, pairs.own())?.into(),
        })
    }

    /// Waits until what kernels have posted to `pe` on `set` is complete.
    pub fn catch_up(&self, nic: &Nic, set: usize, pe: Pe) -> Result<Progress> {
        let queue = &self.queues[set * self.n_pes + pe.index()];
        let (posted, mut progress) = (queue.posted(), Progress::Behind);
        nic.wait_until(pe, || {
            progress = queue.progress(posted)?;
            // The counts have 16 bits, and running kernels may have taken them round.
            if progress == Progress::Behind {
                progress = queue.progress(queue.posted())?;
            }
            Ok(progress != Progress::Behind)
        })?;
        Ok(progress)
    }

    /// Reports a failure of work that no kernel is waiting for.
    pub fn check(&self) -> Result<()> {
        self.queues.iter().try_for_each(|queue| queue.progress(0).map(drop))
    }

    /// Lets kernels use a buffer in place, if the table has room. Else they go on staging it.
    pub fn add_buffer(&self, region: &Region) -> Result<()> {
        let mut starts = lock(&self.buffers);
        let at = starts.iter().position(|&start| start == 0).unwrap_or(starts.len());
        if at == NIC_BUFFERS {
            return Ok(());
        }
        let count = starts.len().max(at + 1);
        starts.resize(count, 0);
        starts[at] = region.local.address as usize;
        // Kernels may be running, so the size, which makes the entry count, comes last.
        self.set(buffer_at(at) + offset_of!(NicBuffer, start), region.local.address)?;
        self.set(buffer_at(at) + offset_of!(NicBuffer, key), region.local.key)?;
        self.set(buffer_at(at) + offset_of!(NicBuffer, bytes), region.bytes as u64)?;
        self.set(offset_of!(NicState, buffer_count), count as u64)
    }

    pub fn remove_buffer(&self, start: usize) -> Result<()> {
        let mut starts = lock(&self.buffers);
        let Some(at) = starts.iter().position(|&it| it == start) else { return Ok(()) };
        starts[at] = 0;
        self.set(buffer_at(at) + offset_of!(NicBuffer, bytes), 0)
    }

    fn set(&self, offset: usize, word: u64) -> Result<()> {
        // SAFETY: callers name a word of the state.
        unsafe {
            lock(&self.words)
                .run(self.state.ptr().add(offset), WordAccess::Store(Width::Eight, word))
        }
        .map(drop)
    }
}

fn buffer_at(index: usize) -> usize {
    offset_of!(NicState, buffers) + index * size_of::<NicBuffer>()
}

fn upload<V: Copy>(device: &Device, values: &[V]) -> Result<Memory> {
    let memory = device.alloc(size_of_val(values))?;
    // SAFETY: both sides have that size.
    unsafe { device.copy(memory.ptr(), values.as_ptr().cast(), memory.len())? };
    Ok(memory)
}

/// # Safety
/// `model` is a live [`Model`].
unsafe extern "C" fn help(model: *const c_void) -> bool {
    // SAFETY: the caller's promise.
    unsafe { &*model.cast::<Model>() }.step()
}
