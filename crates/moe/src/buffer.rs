//! A group's memory, and what all its calls have in common.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use oxshmem_core::mutex::lock;
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Contents, ContextId, Offset, Pe, Result, Segment, bail};
use oxshmem_device::{Memory, Stream};
use oxshmem_engine::Engine;

use crate::abi::{
    Counted, Counters, Fault, Header, MAX_COUNTS, MAX_RANKS, Node, Peer, SLOTS, View,
};
use crate::calls::Options;
use crate::kernels::Kernels;
use crate::roster::Roster;
use crate::sequence::Sequence;
use crate::sizes::{LINE, check_ranks, flag_bytes, within};

const _: () = assert!(size_of::<Counters>() <= LINE);

/// The most of either mode's memory.
const MAX_BYTES: usize = 1 << 40;

/// The memory through which a group of ranks dispatches and combines.
///
/// All ranks make the same calls in the same order, on one stream or on streams that they keep in order.
/// A call that one rank refuses fails on all, and so does one on which they disagree. What only a kernel
/// can find is reported by [`check`](Self::check) and by the next call. The call after an error begins
/// with a barrier.
///
/// Dropping it waits for no rank.
pub struct Buffer {
    pub(crate) options: Options,
    pub(crate) roster: Roster,
    pub(crate) kernels: Kernels,
    pub(crate) view: View,
    sequence: Mutex<Sequence>,
    /// The `Fault` and the `Counted`.
    pinned: Option<Memory>,
    pub(crate) counted: *mut Counted,
    is_closed: AtomicBool,
    block: *mut u8,
    /// Where the low-latency memory and the normal mode's begin in the block.
    starts: [usize; 2],
    engine: Arc<Engine>,
}

// SAFETY: its addresses are only handed to the device, but for pinned ones, which are read under the lock.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

/// Lays arrays out one after another.
#[derive(Default)]
struct Packer(Vec<u8>);

impl Packer {
    fn push<T: Copy>(&mut self, values: &[T]) -> usize {
        let at = self.0.len().next_multiple_of(LINE);
        self.0.resize(at, 0);
        // SAFETY: the tables' types have no padding.
        self.0.extend(unsafe {
            std::slice::from_raw_parts(values.as_ptr().cast::<u8>(), size_of_val(values))
        });
        at
    }
}

impl Buffer {
    /// How much of the heap a buffer takes.
    pub fn heap_bytes(options: Options, ranks: usize) -> Result<usize> {
        Ok(Self::parts(options, ranks)?[4])
    }

    /// Where the counts, the low-latency memory, the normal mode's and the tables begin; and the end.
    fn parts(options: Options, ranks: usize) -> Result<[usize; 5]> {
        check_ranks(ranks)?;
        let Options { normal_bytes, low_latency_bytes, mask_after } = options;
        if normal_bytes.max(low_latency_bytes) > MAX_BYTES {
            bail!(BadArgument, "num_nvl_bytes or num_rdma_bytes is over 1 TiB: ask for less");
        }
        if !(0.0..=1e6).contains(&mask_after) {
            bail!(BadArgument, "the timeout is {mask_after}: give up to a million seconds");
        }
        let mut end = 0;
        let slots = 2 * SLOTS as usize;
        let (headers, counts) =
            (slots * ranks * size_of::<Header>(), slots * MAX_COUNTS as usize * 4);
        let tables =
            8 * LINE + ranks * (size_of::<Peer>() + size_of::<Node>() + 3 * size_of::<i32>());
        Ok([headers, counts, low_latency_bytes.max(flag_bytes(ranks)), normal_bytes, tables].map(
            |bytes| {
                end = (end + bytes).next_multiple_of(4 * LINE);
                end
            },
        ))
    }

    /// All PEs of the job call it, and it is a barrier. Each gives the `pes` of its own group, by rank.
    pub fn new(engine: &Arc<Engine>, pes: &[Pe], options: Options) -> Result<Self> {
        let (runtime, device) = (engine.runtime(), engine.device());
        let Some(rank) = pes.iter().position(|&pe| pe == runtime.my_pe()) else {
            bail!(BadArgument, "this PE is not in the group: give each PE a group that has it");
        };
        let topology = runtime.world().topology();
        let nodes = 0..topology.placement.nodes as usize;
        let label = |pe: &Pe| {
            nodes.clone().position(|it| topology.on_node(it).iter().any(|it| it.0 == pe.0))
        };
        let Some(labels) = pes.iter().map(label).collect::<Option<Vec<_>>>() else {
            bail!(BadPe, "the group has a PE that the job lacks");
        };
        // Groups may differ in size, and an allocation may not.
        let [counts, low_latency, normal, end, bytes] =
            Self::parts(options, runtime.n_pes().min(MAX_RANKS as usize))?;
        check_ranks(pes.len())?;
        let mut roster = Roster::new(&labels, rank);
        let kernels = Kernels::compile(engine, roster.has_network())?;

        let first = Offset::new(Segment::HEAP, 0);
        let own = runtime.address(first);
        for (peer, &pe) in roster.peers.iter_mut().zip(pes) {
            let there = runtime.peer_address(first, pe).unwrap_or(own);
            (peer.pe, peer.offset) = (pe.0 as i32, there.addr().wrapping_sub(own.addr()) as i64);
        }
        let mut tables = Packer::default();
        let [peers, nodes, served, neighbours, mask, resets] = [
            tables.push(&roster.peers),
            tables.push(&roster.nodes),
            tables.push(&roster.served),
            tables.push(&roster.neighbours),
            tables.push(&vec![0i32; pes.len()]),
            tables.push(&[0u64]),
        ];
        let pinned = device.alloc_pinned(size_of::<Fault>() + size_of::<Counted>())?;
        let block = runtime.allocate(bytes, 4 * LINE, Contents::Any)?;
        let at = |offset: usize| block.wrapping_add(offset);
        // SAFETY: all three lie in memory that has just been allocated.
        unsafe {
            pinned.ptr().write_bytes(0, pinned.len());
            device.fill(at(low_latency), 0, flag_bytes(pes.len()))?;
            device.copy(at(end), tables.0.as_ptr(), tables.0.len())?;
        }
        runtime.barrier(ContextId::DEFAULT, runtime.world())?;

        let ticks_a_second = if device.kind() == DeviceKind::Hip { 1e8 } else { 1e9 };
        let flags = at(low_latency + LINE).cast::<u64>();
        let view = View {
            counters: at(low_latency).cast(),
            flags,
            barriers: flags.wrapping_add(pes.len()),
            steps: flags.wrapping_add(2 * pes.len()),
            headers: block.cast(),
            counts: at(counts).cast(),
            peers: at(end + peers).cast(),
            nodes: at(end + nodes).cast(),
            served: at(end + served).cast(),
            neighbours: at(end + neighbours).cast(),
            mask: if options.mask_after > 0.0 {
                at(end + mask).cast()
            } else {
                std::ptr::null_mut()
            },
            resets: at(end + resets).cast(),
            fault: pinned.ptr().cast(),
            patience: (options.mask_after * ticks_a_second) as u64,
            rank: rank as i32,
            ranks: pes.len() as i32,
            node: roster.peers[rank].node,
            node_count: roster.nodes.len() as i32,
            served_count: roster.served.len() as i32,
            neighbour_count: roster.neighbours.len() as i32,
        };
        Ok(Self {
            options,
            roster,
            kernels,
            view,
            sequence: Mutex::new(Sequence::new(view)),
            counted: pinned.ptr().wrapping_add(size_of::<Fault>()).cast(),
            pinned: Some(pinned),
            is_closed: false.into(),
            block,
            starts: [low_latency, normal],
            engine: engine.clone(),
        })
    }

    /// The PE that it belongs to.
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// How many ranks the group has.
    pub fn ranks(&self) -> usize {
        self.roster.peers.len()
    }

    /// How many nodes they are on.
    pub fn nodes(&self) -> usize {
        self.roster.nodes.len()
    }

    /// The most compute units that a call uses.
    pub fn most_workgroups(&self) -> i32 {
        self.kernels.most_workgroups
    }

    /// The low-latency memory. While no rank is in a call, all may set it to zeros, which is a reset.
    pub fn low_latency_memory(&self) -> Range<*mut u8> {
        let start = self.block.wrapping_add(self.starts[0]);
        start..start.wrapping_add(self.options.low_latency_bytes)
    }

    /// The normal mode's memory. It keeps nothing from one call to the next.
    pub fn normal_memory(&self) -> Range<*mut u8> {
        let start = self.block.wrapping_add(self.starts[1]);
        start..start.wrapping_add(self.options.normal_bytes)
    }

    pub(crate) fn sequence(&self) -> Result<MutexGuard<'_, Sequence>> {
        if self.engine.has_finished() {
            bail!(BadArgument, "the buffer's job has ended: make all calls before that");
        }
        if self.is_closed.load(Relaxed) {
            bail!(BadArgument, "the buffer has been destroyed: make another");
        }
        Ok(lock(&self.sequence))
    }

    /// Waits for this rank's kernels. No call may follow.
    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
        self.engine.device().drain();
    }

    /// Begins a call in which the other ranks take part. They hear of it if `prepare` refuses.
    pub(crate) fn begin<R>(
        &self,
        stream: &Stream,
        handle: Option<usize>,
        prepare: impl FnOnce() -> Result<R>,
    ) -> Result<(MutexGuard<'_, Sequence>, R)> {
        let mut sequence = self.sequence()?;
        sequence.check(&self.kernels, stream)?;
        sequence.recover(&self.kernels, stream)?;
        match sequence.require_room(handle).and_then(|()| prepare()) {
            Ok(prepared) => Ok((sequence, prepared)),
            Err(error) => sequence.refuse(&self.kernels, stream).and(Err(error)),
        }
    }

    /// Gives the error of a call whose kernel has failed by now.
    pub fn check(&self, stream: &Stream) -> Result<()> {
        self.sequence()?.check(&self.kernels, stream)
    }

    /// Takes the place of a call whose arguments a front has refused.
    pub fn refuse(&self, stream: &Stream) -> Result<()> {
        self.sequence()?.refuse(&self.kernels, stream)
    }

    /// A barrier of the ranks that are not masked, after which they count their calls from the first.
    pub fn reset(&self, stream: &Stream) -> Result<()> {
        let (mut sequence, ()) = self.begin(stream, None, || Ok(()))?;
        sequence.reset(&self.kernels, stream)
    }

    fn mask(&self) -> Result<*mut i32> {
        if self.view.mask.is_null() {
            bail!(BadArgument, "the buffer has no mask: make it with enable_shrink");
        }
        self.sequence().map(|_| self.view.mask)
    }

    /// From here on, low-latency calls send nothing to a masked rank, and wait for nothing from it.
    pub fn set_mask(&self, stream: &Stream, rank: i32, is_masked: bool) -> Result<()> {
        let (mask, rank) = (self.mask()?, within("rank_to_mask", rank, 0, self.view.ranks - 1)?);
        // SAFETY: it is the low byte of that rank's word.
        unsafe { stream.fill(mask.add(rank).cast(), is_masked.into(), 1) }
    }

    /// Masks no rank.
    pub fn clear_mask(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the mask has a word for each rank.
        unsafe { stream.fill(self.mask()?.cast(), 0, 4 * self.ranks()) }
    }

    /// Writes 1 for each masked rank, and 0 for each other.
    ///
    /// # Safety
    /// `status` has room for them until the stream has passed this point.
    pub unsafe fn read_mask(&self, stream: &Stream, status: *mut i32) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { stream.copy(status.cast(), self.mask()?.cast(), 4 * self.ranks()) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        _ = self.engine.runtime().abandon(self.block);
        // A kernel may yet write to it, and waiting for that could break another thread's capture.
        if !*self.is_closed.get_mut() {
            std::mem::forget(self.pinned.take());
        }
    }
}

/// Refuses a null address, unless nothing lies there.
pub(crate) fn require<T>(name: &str, address: *const T, count: usize) -> Result<()> {
    if count > 0 && (address.is_null() || !address.is_aligned()) {
        bail!(BadArgument, "{name} is {address:p}: give an aligned array in the device's memory");
    }
    Ok(())
}

/// Whether rows of `bytes` at all these addresses are whole, aligned vectors.
pub(crate) fn are_vectors(bytes: usize, addresses: &[usize]) -> i32 {
    (addresses.iter().fold(bytes, |all, it| all | it) % 16 == 0).into()
}
