//! A software mlx5, for tests. It is only ever chosen by name.
//!
//! It knows of work only what hardware would: the doorbell, its record and the bytes of the send
//! queue, which it decodes with the structures of `infiniband/mlx5dv.h`. Its wire is a mapping of
//! every PE's segments, so a job is on one machine. It is as weak as the hardware may be:
//!
//! - Reads and atomics fall behind later writes that are not fenced, and its atomics exclude only each
//!   other.
//! - Service level 0 has adaptive routing: a request passes the writes before it, unless it has strong
//!   order. A write through a key with relaxed ordering passes them even then.
//! - In a job without `ordered-writes`, kernels see the end of a write late, unless a read follows it.
//! - Queues share doorbell registers and have the sizes that rdma-core gives them.
//! - After a failure, every later entry is flushed with a completion of its own.

mod bus;
mod context;
mod decode;
mod executor;
mod formats;
mod target;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use oxshmem_core::shim::{Mutex, lock};
use oxshmem_core::transport::Width;
use oxshmem_core::{
    Bootstrap, Capability, CapabilitySet, Offset, Pe, Result, Segment, SegmentSizes, Settings,
    Transport, bail,
};
use oxshmem_device::Copier;

use self::bus::Bus;
use self::context::Context;
use self::decode::{Keys, MAX_MESSAGE_BYTES, Window};
use self::executor::Connection;
use self::target::{Fabric, Peer};
use crate::mlx5::{SendQueue, Wanted};
use crate::provider::{Access, Bases, Limits, Region, Span, exchange_numbers};
use crate::work::Place;

/// A transport that maps every PE's segments, which outlast the model's last step; their sizes; and a
/// spare word of host memory in them.
type Wire<'a, T> = (&'a T, SegmentSizes, Offset);

pub struct Model {
    me: Pe,
    state: Mutex<(Vec<Connection>, Fabric, Context)>,
    keys: Arc<Mutex<Keys>>,
    registrations: AtomicU32,
}

impl Model {
    pub const LIMITS: Limits = Limits {
        queues: 1 << 21,
        depth: 1 << 13,
        message_bytes: MAX_MESSAGE_BYTES,
        narrowest_atomic: Some(Width::Four),
        has_global_atomics: false,
    };

    pub fn new(me: Pe, copier: Option<Arc<Copier>>, settings: &Settings) -> Self {
        let fabric = Fabric::new(Bus::new(copier), settings.gda_service_level == 0);
        let state = Mutex::new((Vec::new(), fabric, Context::default()));
        Self { me, state, keys: Arc::default(), registrations: 0.into() }
    }

    /// Keys differ between the two sides and between PEs, so that a mix-up is caught.
    pub fn register(&self, span: Span, access: Access) -> Region {
        let key = (self.me.0 + 1) << 20 ^ self.registrations.fetch_add(2, Ordering::Relaxed);
        let (start, is_relaxed) = (span.at.addr() as u64, access == Access::Relaxed);
        lock(&self.keys).insert(key, Window { start, span, is_relaxed });
        let owner = scopeguard::guard(self.keys.clone(), move |keys| _ = lock(&keys).remove(&key));
        let (local, remote) = (Place::new(span.at, key), Place::new(span.at, key + 1));
        Region { local, remote, bytes: span.bytes, _owner: Box::new(owner) }
    }

    /// As [`mlx5::connect`](crate::mlx5::connect), for GPUs that have `capabilities`.
    pub fn connect(
        &self,
        job: &dyn Bootstrap,
        ((wire, sizes, spare), peers): (Wire<impl Transport>, &[Bases]),
        rows: usize,
        wanted: Wanted,
        capabilities: CapabilitySet,
    ) -> Result<(Vec<SendQueue>, bool)> {
        let peer = |(pe, bases): (Pe, &Bases)| {
            let window = |segment: Segment, is_relaxed| {
                let mapping = wire.mapping(pe, segment).expect("the wire maps every PE");
                let span =
                    Span { at: mapping.base, bytes: sizes.of(segment), on_host: mapping.on_host };
                Window { start: bases.segments[segment.index()].address, span, is_relaxed }
            };
            let mut keys = Keys::from([(bases.relaxed_key as u32, window(Segment::HEAP, true))]);
            keys.extend(
                Segment::ALL.map(|it| (bases.segments[it.index()].key as u32, window(it, false))),
            );
            let (heap, spares) =
                (window(Segment::HEAP, false).span, window(spare.segment(), false).span);
            let heap = heap.at.addr()..heap.at.addr() + heap.bytes;
            Arc::new(Peer { pe, keys, heap, atomics_lock: spares.at.wrapping_add(spare.bytes()) })
        };
        let peers: Vec<_> = (0..).map(Pe).zip(peers).map(peer).collect();
        let targets = Vec::from_iter(peers.iter().map(|it| it.pe).cycle().take(rows * peers.len()));
        let (connections, fabric, context) = &mut *lock(&self.state);
        let queues = context.make(&targets, wanted)?;

        // All PEs number their queues alike, so the far end's is that of this row's queue to this PE.
        let own = Vec::from_iter(queues.iter().map(|it| it.number));
        let expected =
            own.chunks(peers.len()).flat_map(|row| row.iter().map(|_| row[self.me.index()]));
        if !expected.eq(exchange_numbers(job, &own)?) {
            bail!(
                Mismatch,
                "a queue is joined to one that leads elsewhere: run one build on all PEs"
            );
        }
        let connect = |it: &SendQueue| Connection::new(it.clone(), peers[it.pe.index()].clone());
        connections.extend(queues.iter().map(connect));
        let own_heap = (self.me, peers[self.me.index()].heap.clone());
        fabric.delays = (!capabilities.has(Capability::OrderedWrites)).then_some(own_heap);
        Ok((queues, !fabric.reorders))
    }

    /// Does the work of the doorbells that have rung, unless another thread is at it. It says
    /// whether there was any.
    pub fn step(&self) -> bool {
        let Ok(mut state) = self.state.try_lock() else { return false };
        let (connections, fabric, _) = &mut *state;
        // Only the failure of the GPU makes this fail, and its streams report that.
        _ = fabric.show(None);
        connections.iter_mut().fold(false, |any, it| it.serve(&self.keys, fabric) | any)
    }
}
