//! Calls that a stream carries out in its own order. Each is complete once the stream has passed it.
//!
//! Where every heap is mapped they are the stream's own copies and word operations, so no kernel
//! spins on a card that PEs may be sharing by turns. In any other job each is a small kernel that
//! calls the device header; so are small ones on a GPU, where one launch is the cheapest thing a
//! stream can do. Nothing here counts on the host, so all of it can be replayed in a graph.

mod collective;
pub(super) mod gate;
mod kernels;
pub(super) mod mismatch;
mod order;
mod rma;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use oxshmem_core::mutex::lock;
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Runtime, Team};
use oxshmem_device::{Device, Stream};

use self::kernels::Builtins;
use self::order::Order;
use super::stream_waits::Queued;
use super::{Engine, KernelSide};
use crate::backend::Backend;

/// What one workgroup moves in less time than a stream takes to start a copy of its own.
const SMALL_BYTES: usize = 32 << 10;

pub struct StreamSide {
    all_mapped: bool,
    kernels_overlap: bool,
    builtins: Builtins,
    /// For each team slot.
    orders: Box<[Mutex<Order>]>,
    pub(super) queued: Arc<Queued>,
}

impl StreamSide {
    pub(super) fn new(
        runtime: &Runtime<Backend>,
        device: &Device,
        kernels: &KernelSide,
        kernels_overlap: bool,
    ) -> Self {
        Self {
            kernels_overlap,
            // Where there is a ring, the proxy makes all updates of signal words.
            all_mapped: runtime.transport().ring().is_none(),
            builtins: Builtins::new(device, kernels),
            orders: (0..runtime.sizes().team_slots).map(|_| Mutex::default()).collect(),
            queued: Arc::new(Queued::new(kernels.marks, runtime.sizes().team_slots)),
        }
    }

    /// Waits for any work that streams have on `team`, which is being destroyed, and forgets it.
    pub(super) fn forget(&self, team: &Team, device: &Device) {
        let is_in_use = &self.queued.teams_in_use[team.slot() as usize];
        if is_in_use.load(SeqCst) {
            // Its streams are watched for as long as this takes.
            device.drain();
            is_in_use.store(false, SeqCst);
            *lock(&self.orders[team.slot() as usize]) = Order::default();
        }
    }
}

/// What a kernel knows a team by.
fn handle(team: &Team) -> usize {
    team.slot() as usize + 1
}

/// The calls on one stream. Each checks its arguments, queues its work and returns.
///
/// A team's collectives run in the order in which they were queued, on one stream or several.
#[derive(Clone, Copy)]
pub struct StreamCalls<'a> {
    engine: &'a Engine,
    stream: &'a Stream,
}

impl Engine {
    /// The calls on `stream`, which is one of this PE's device.
    pub fn on<'a>(&'a self, stream: &'a Stream) -> StreamCalls<'a> {
        StreamCalls { engine: self, stream }
    }
}

impl StreamCalls<'_> {
    fn side(&self) -> &StreamSide {
        &self.engine.parts.streams
    }

    /// Whether the stream itself signals and waits. HIP cannot capture those operations in a graph.
    fn uses_word_ops(&self) -> bool {
        self.side().all_mapped && self.engine.device().kind() != DeviceKind::Hip
    }

    /// Whether the stream itself waits. A time limit needs a kernel: a stream's own waits that
    /// follow each other may look like one long wait.
    fn waits_by_word_ops(&self) -> bool {
        self.uses_word_ops() && self.engine.settings().timeout.is_none()
    }

    /// Whether moving `bytes` is best left to a kernel, though every heap may be mapped. All PEs of
    /// a job give the same answer.
    fn is_small(&self, bytes: usize) -> bool {
        bytes <= SMALL_BYTES && self.engine.device().kind() != DeviceKind::Cpu
    }

    /// Whether a collective that moves `bytes` is one kernel, which waits for its peers' by itself.
    fn is_one_kernel(&self, bytes: usize) -> bool {
        !self.uses_word_ops() || self.side().kernels_overlap && self.is_small(bytes)
    }
}
