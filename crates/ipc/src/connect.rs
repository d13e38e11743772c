//! Making this PE's segments, and mapping those of its intra-node peers. Every backend does so.

use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use oxshmem_backend::{LocalTransport, Setup, SharedBlocks};
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Bootstrap, Capability, Pe, Result, Segment, SegmentSizes, Transport};

use crate::errors::{cannot_make, cannot_open};
use crate::host_pages::HostPages;
use crate::shared_memory::{Backing, SharedMemory};
use crate::{Bases, GpuHeap, Ipc};

const NOWHERE: Bases = [ptr::null_mut(); Segment::ALL.len()];

/// Makes host memory that serves as `segment`, and maps that of each of `group`, which has this PE. All
/// PEs call it.
fn exchange(
    job: &dyn Bootstrap,
    group: &[Pe],
    segment: Segment,
    bytes: usize,
    room: Range<usize>,
) -> Result<Vec<(Pe, SharedMemory)>> {
    let cannot = |cause| cannot_make(bytes, cause);
    let backing = Backing::new(bytes).map_err(cannot)?;
    let handle = backing.handle().map_err(cannot)?;
    let mut own = Some(backing.map_segment(Some(segment), &room).map_err(cannot)?);
    let open = |(pe, handle)| match own.take_if(|_| pe == job.my_pe()) {
        Some(own) => Ok((pe, own)),
        None => {
            let backing = Backing::open(handle).map_err(|cause| cannot_open(pe, cause))?;
            Ok((pe, backing.map_segment(None, &room).map_err(cannot)?))
        }
    };
    let handles = job.gather_values_among(group, handle)?;
    let all = Vec::from_iter(group.iter().copied().zip(handles).map(open));
    // The handles must last until every peer has used them.
    let failures = job.all_gather(&[all.iter().any(Result::is_err).into()])?;
    // A peer may have died after it arrived there. The job then ends here, with the true reason.
    if failures.concat().contains(&1) {
        job.all_gather(&[])?;
    }
    all.into_iter().collect()
}

// SAFETY: both make the memory that they are asked for.
unsafe impl LocalTransport for Ipc {
    /// The heap lies on the device.
    fn map(setup: &Setup, is_intra_node: impl Fn(Pe) -> bool, sizes: SegmentSizes) -> Result<Self> {
        let ((me, n_pes), heap_bytes) = (setup.place(), sizes.of(Segment::HEAP));
        let all = (0..n_pes as u32).map(Pe);
        let group = Vec::from_iter(all.clone().filter(|&pe| pe == me || is_intra_node(pe)));
        let gpu_heap = (setup.device.kind() != DeviceKind::Cpu)
            .then(|| GpuHeap::connect(setup, &group, sizes))
            .transpose()?;

        let (mut peers, mut mappings) = (vec![NOWHERE; n_pes], Vec::new());
        for segment in Segment::ALL {
            if segment == Segment::HEAP && gpu_heap.is_some() {
                continue;
            }
            let room = if segment == Segment::HEAP { sizes.reserve() } else { 0..0 };
            for (pe, memory) in exchange(setup.job, &group, segment, sizes.of(segment), room)? {
                peers[pe.index()][segment.index()] = memory.base();
                mappings.push(memory);
            }
        }
        let takes_atomics = |pe| setup.pairs.link(pe).capabilities.has(Capability::PeerAtomics);
        let ipc = Self {
            own: peers[me.index()],
            peers: peers.into(),
            takes_atomics: all.clone().map(takes_atomics).collect(),
            gpu_heap: gpu_heap.map(Arc::new),
            _mappings: mappings.into(),
        };
        if ipc.gpu_heap.is_none() {
            let base =
                |&pe: &Pe| (pe, ipc.peers[pe.index()][Segment::HEAP.index()].expose_provenance());
            _ = setup.pages.set(Arc::new(HostPages::new(group.iter().map(base).collect(), sizes)));
        }
        if let Some(copier) = setup.copier {
            let heap = |pe| ipc.mapping(pe, Segment::HEAP).map(|it| it.base.addr());
            let heap = |pe| heap(pe).map(|base| base..base + heap_bytes);
            let own = heap(me).expect("own memory is mapped");
            copier.set_heaps(own, all.filter_map(heap).collect())?;
        }
        Ok(ipc)
    }

    fn share(setup: &Setup, bytes: usize) -> Result<SharedBlocks> {
        let all = exchange(setup.job, setup.pairs.host(), Segment::CONTROL, bytes, 0..0)?;
        Ok(SharedBlocks { bases: all.iter().map(|it| it.1.base()).collect(), owner: Box::new(all) })
    }

    fn only(&self, is_mapped: impl Fn(Pe) -> bool) -> Self {
        let row = |(pe, &bases)| if is_mapped(Pe(pe)) { bases } else { NOWHERE };
        Self { peers: (0..).zip(&*self.peers).map(row).collect(), ..self.clone() }
    }
}

impl Ipc {
    /// The views of `n_pes` PEs that are threads of this process, with their heaps on the host.
    pub fn in_process(n_pes: usize, sizes: SegmentSizes) -> Result<Vec<Self>> {
        let make = |bytes| Backing::new(bytes)?.map(&(0..0));
        let mappings: Arc<[SharedMemory]> = (0..n_pes)
            .flat_map(|_| Segment::ALL.map(|segment| sizes.of(segment)))
            .map(|bytes| make(bytes).map_err(|cause| cannot_make(bytes, cause)))
            .collect::<Result<_>>()?;
        let of_each_pe = mappings.as_chunks().0.iter();
        let peers: Arc<[Bases]> = of_each_pe.map(|it| it.each_ref().map(|it| it.base())).collect();
        let view = |&own| Self {
            own,
            peers: peers.clone(),
            takes_atomics: vec![true; n_pes].into(),
            gpu_heap: None,
            _mappings: mappings.clone(),
        };
        Ok(peers.iter().map(view).collect())
    }
}
