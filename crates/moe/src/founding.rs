//! Making a buffer: its block of the heap, and the tables that its kernels read.

use std::sync::{Arc, Mutex};

use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Contents, ContextId, Offset, Pe, Result, Segment, bail};
use oxshmem_engine::Engine;

use crate::abi::{
    Counted, Counters, Fault, Header, MAX_COUNTS, MAX_RANKS, MAX_WORKGROUPS, Node, Peer, SLOTS,
    View,
};
use crate::buffer::Buffer;
use crate::calls::Options;
use crate::kernels::Kernels;
use crate::roster::Roster;
use crate::sequence::Sequence;
use crate::sizes::{LINE, check_ranks, flag_bytes, mask_bytes};

const _: () = assert!(size_of::<Counters>() <= LINE);

/// The most of either mode's memory.
const MAX_BYTES: usize = 1 << 40;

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
    /// That of a buffer's block, whose size is a multiple of it.
    pub const ALIGNMENT: usize = 4 * LINE;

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
        let beyond = if mask_after > 0.0 { mask_bytes(low_latency_bytes) } else { 0 };
        let low_latency = low_latency_bytes.max(flag_bytes(ranks)) + beyond;
        Ok([headers, counts, low_latency, normal_bytes, tables].map(|bytes| {
            end = (end + bytes).next_multiple_of(Self::ALIGNMENT);
            end
        }))
    }

    /// All PEs of the job call it, and it is a barrier. Each gives the `pes` of its own group, by rank.
    pub fn new(engine: &Arc<Engine>, pes: &[Pe], options: Options) -> Result<Self> {
        let runtime = engine.runtime();
        // Groups may differ in size, and an allocation may not.
        let bytes = Self::heap_bytes(options, runtime.n_pes().min(MAX_RANKS as usize))?;
        let block = runtime.allocate(bytes, Self::ALIGNMENT, Contents::Any)?;
        // SAFETY: it has just been allocated, and the barrier follows.
        let made = unsafe { Self::within(engine, pes, options, block) };
        let mut buffer = made.inspect_err(|_| _ = runtime.abandon(block))?;
        buffer.owns_block = true;
        runtime.barrier(ContextId::DEFAULT, runtime.world())?;
        Ok(buffer)
    }

    /// As [`new`](Self::new), in memory that stays the caller's. No other PE takes part.
    ///
    /// # Safety
    /// The group's ranks give the same aligned place of the heap, with [`heap_bytes`](Self::heap_bytes)
    /// that nothing else uses. None makes a call until all have returned from this.
    pub unsafe fn within(
        engine: &Arc<Engine>,
        pes: &[Pe],
        options: Options,
        block: *mut u8,
    ) -> Result<Self> {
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
        let [counts, low_latency, normal, end, _] = Self::parts(options, pes.len())?;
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
        let at = |offset: usize| block.wrapping_add(offset);
        // SAFETY: the first has just been allocated, and the others lie in the caller's block.
        unsafe {
            pinned.ptr().write_bytes(0, pinned.len());
            device.fill(at(low_latency), 0, flag_bytes(pes.len()))?;
            device.copy(at(end), tables.0.as_ptr(), tables.0.len())?;
        }

        let ticks_a_second = if device.kind() == DeviceKind::Hip { 1e8 } else { 1e9 };
        let flags = at(low_latency + LINE).cast::<u64>();
        let view = View {
            counters: at(low_latency).cast(),
            flags,
            steps: flags.wrapping_add(pes.len()),
            greetings: flags.wrapping_add((1 + MAX_WORKGROUPS as usize) * pes.len()).cast(),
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
            owns_block: false,
            starts: [low_latency, normal],
            engine: engine.clone(),
        })
    }
}
