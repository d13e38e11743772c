//! The calls on one stream, and the choices that all of them share.

use std::sync::atomic::Ordering::SeqCst;

use oxshmem_core::layout::SYNC_RADIX;
use oxshmem_core::mutex::lock;
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Capability, Result, Team};
use oxshmem_device::{Args, Grid, Stream};

use super::builtins::Builtin;
use super::order::{LastWord, Ticket};
use super::state::StreamSide;
use crate::Engine;

/// What one workgroup moves in less time than a stream takes to start a copy of its own.
const SMALL_BYTES: usize = 32 << 10;

/// What a kernel knows a team by.
pub fn handle(team: &Team) -> usize {
    team.slot() as usize + 1
}

/// The calls on one stream. Each checks its arguments, queues its work and returns.
///
/// A team's collectives run in the order in which they were queued, on one stream or several.
#[derive(Clone, Copy)]
pub struct StreamCalls<'a> {
    pub(super) engine: &'a Engine,
    pub(super) stream: &'a Stream,
}

impl Engine {
    /// The calls on `stream`, which is one of this PE's device.
    pub fn on<'a>(&'a self, stream: &'a Stream) -> StreamCalls<'a> {
        StreamCalls { engine: self, stream }
    }
}

impl StreamCalls<'_> {
    pub(super) fn side(&self) -> &StreamSide {
        self.engine.streams()
    }

    /// Whether the stream itself waits for a program's word. A network may need the waiter's help, and a
    /// time limit needs a kernel: a stream's own waits that follow each other may look like one long
    /// wait.
    pub(super) fn waits_by_memory_ops(&self) -> bool {
        self.engine.backend().capabilities.maps_every_pe
            && self.engine.pairs().within_node().has(Capability::StreamOps)
            && self.engine.settings().timeout.is_none()
    }

    /// Whether moving `bytes` is best left to a kernel, though every heap may be mapped. All PEs of
    /// a job give the same answer.
    pub(super) fn is_small(&self, bytes: usize) -> bool {
        bytes <= SMALL_BYTES && self.engine.device().kind() != DeviceKind::Cpu
    }

    /// Whether the stream's own operations can signal and wait for a team. The simulator schedules only
    /// what kernels do.
    fn has_memory_ops(&self, team: &Team) -> bool {
        team.topology().is_one_node()
            && self.engine.pairs().within_node().has(Capability::StreamOps)
            && !self.engine.backend().capabilities.is_simulated
    }

    /// Whether a collective's kernel may wait for its peers' by itself. All members give the same
    /// answer. On the CPU device a stream's copies are quicker, unless the user names an algorithm.
    pub(super) fn waits_in_kernels(&self, team: &Team) -> bool {
        let (device, settings) = (self.engine.device().kind(), self.engine.settings());
        !self.has_memory_ops(team)
            || device != DeviceKind::Cpu && self.side().sharing.kernels_overlap
            || settings.collective_algorithm.is_some()
    }

    /// Whether the team's barriers are the stream's own operations. A time limit needs a kernel.
    pub(super) fn has_memory_op_barriers(&self, team: &Team) -> bool {
        !self.waits_in_kernels(team) && self.engine.settings().timeout.is_none()
    }

    /// Has `collective` queue its work, behind the team's earlier ones.
    pub(super) fn in_order(
        &self,
        team: &Team,
        last_word: LastWord,
        collective: impl FnOnce(Ticket) -> Result<()>,
    ) -> Result<()> {
        let waits_on_words = self.has_memory_ops(team) && self.engine.settings().timeout.is_none();
        let last_word = if waits_on_words { last_word } else { LastWord::None };
        self.side().queued.teams_in_use[team.slot() as usize].store(true, SeqCst);
        let mut order = lock(self.side().order(team));
        order.queue(self.engine.device(), self.stream, last_word, collective)
    }

    /// Queues a kernel with as many threads as suit `bytes`, in at most `workgroups` workgroups.
    ///
    /// # Safety
    /// `args` are its parameters in `kernels.hip`, and their ranges are valid when it runs.
    pub(super) unsafe fn launch(
        &self,
        which: Builtin,
        workgroups: u32,
        bytes: usize,
        args: impl Args,
    ) -> Result<()> {
        const MAX_THREADS: usize = 1024;
        const BYTES_PER_THREAD: usize = 16;
        let device = self.engine.device();
        // The CPU device's lanes run one at a time, so more of them gain nothing.
        let wanted = match device.kind() {
            DeviceKind::Cpu => 1,
            _ => bytes.div_ceil(BYTES_PER_THREAD).max(1),
        };
        let threads = wanted.next_power_of_two().min(MAX_THREADS);
        let workgroups = wanted.div_ceil(threads).min(workgroups as usize);
        // SAFETY: the caller's promise.
        unsafe { self.launch_grid(which, (workgroups, threads), true, args) }
    }

    /// Queues a kernel with a lane for each peer of a sync.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch).
    pub(super) unsafe fn launch_wave(&self, which: Builtin, args: impl Args) -> Result<()> {
        let on_cpu = self.engine.device().kind() == DeviceKind::Cpu;
        // SAFETY: the caller's promise.
        unsafe { self.launch_grid(which, (1, if on_cpu { 1 } else { SYNC_RADIX }), true, args) }
    }

    /// A kernel that `is_early` may start while the stream's last one runs.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch).
    pub(super) unsafe fn launch_grid(
        &self,
        which: Builtin,
        (workgroups, threads): (usize, usize),
        is_early: bool,
        args: impl Args,
    ) -> Result<()> {
        let kernel = self.side().builtins.get(which, self.engine.kernels())?;
        let grid = Grid::new(workgroups as u32, threads as u32);
        let grid = if is_early { grid.early(self.engine.device()) } else { grid };
        // SAFETY: the caller's promise, and each kernel begins with `await_predecessor`.
        unsafe { self.stream.launch(kernel, grid, args) }
    }
}
