//! Plans the kernels of `device/staged.hpp`, in which members pull from each other's staging buffers.

use std::sync::Mutex;

use oxshmem_core::layout::{Activity, Algorithm, CHANNELS, CollectiveKind, Flag, SYNC_RADIX};
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Result, Span, Team};
use oxshmem_device::Args;

use super::builtins::Builtin;
use super::calls::StreamCalls;
use super::collective::signature_of;
use super::order::Order;
use super::plan::{Call, DIRECT_THREADS, Launch};

pub(super) const LINE: usize = size_of::<Flag>();
const VECTOR: usize = 16;
/// A workgroup is worth having for a piece of this size.
const LEAST_PIECE: usize = 16 << 10;
/// An all-reduce saves its second hop up to this size, if that adds no more than the next to what a PE
/// pulls from its peers.
const ONE_HOP_BYTES: usize = 4 << 20;
const ONE_HOP_EXTRA: usize = 1536 << 10;
/// Longer pieces push each other out of the GPU's cache before they are pulled.
const LONGEST_PIECE: usize = 256 << 10;
/// Tells an uneven all-to-all from an even one of no bytes.
const UNEVEN: u64 = 1;

/// A group's staging buffer, in the heap.
pub struct Staging {
    pub(super) start: *mut u8,
    pub(super) bytes: usize,
    /// Keeps the copies of one call from those of another, on any streams.
    pub(super) order: Mutex<Order>,
}

// SAFETY: the address is only handed to the device.
unsafe impl Send for Staging {}
// SAFETY: as for `Send`.
unsafe impl Sync for Staging {}

impl Staging {
    pub fn new((start, bytes): Span) -> Self {
        Self { start, bytes, order: Mutex::default() }
    }

    /// Each channel has a line, and two banks of this size.
    fn bank_bytes(&self, channels: usize) -> usize {
        (self.bytes / channels).saturating_sub(LINE) / 2 / LINE * LINE
    }
}

/// What `device/staged.hpp` calls the same.
#[derive(Clone, Copy)]
#[repr(C)]
struct Plan {
    staging: *mut u8,
    bank_bytes: usize,
    each: usize,
    offer: u64,
    has_shares: bool,
}

/// What `device/staged_exchange.hpp` calls the same.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Side {
    starts: [*mut u8; SYNC_RADIX],
    bytes: [usize; SYNC_RADIX],
    longest: usize,
    start_bits: usize,
    size_bits: usize,
}

impl Side {
    fn new(spans: &[Span]) -> Self {
        let mut side = Self::default();
        for (rank, &(start, bytes)) in spans.iter().enumerate().filter(|(_, it)| it.1 > 0) {
            (side.starts[rank], side.bytes[rank]) = (start, bytes);
            side.longest = side.longest.max(bytes);
            side.start_bits |= start.addr();
            side.size_bits |= bytes;
        }
        side
    }
}

/// How many blocks a call's source has, and how many its destination.
pub(super) fn blocks(kind: CollectiveKind, size: usize) -> (usize, usize) {
    match kind {
        CollectiveKind::Gather => (1, size),
        CollectiveKind::AllToAll => (size, size),
        CollectiveKind::ReduceScatter => (size, 1),
        _ => (1, 1),
    }
}

impl StreamCalls<'_> {
    /// Whether these kernels serve a group. All members give the same answer.
    pub(crate) fn can_pull(&self, team: &Team, staging: &Staging) -> bool {
        let size = team.members().size();
        let is_few = team.topology().is_one_node() && size <= SYNC_RADIX;
        is_few && self.waits_in_kernels(team) && staging.bank_bytes(CHANNELS) >= size * LINE
    }

    /// The most workgroups of the kernel, and their threads. The waiting workgroups of PEs that share a
    /// GPU leave some compute unit empty, or a late PE's own kernels might find no room to run.
    fn staged_grid(&self) -> (usize, usize) {
        let cap = self.engine.settings().collective_workgroups;
        let (units, threads) = match self.side().sharing.compute_units as usize {
            _ if self.engine.device().kind() == DeviceKind::Cpu => (cap.unwrap_or(1), 1),
            units => (units, DIRECT_THREADS),
        };
        (cap.unwrap_or(units).min(units).min(CHANNELS), threads)
    }

    /// # Safety
    /// As for [`staged`](Self::staged).
    pub(super) unsafe fn pull(&self, team: &Team, staging: &Staging, call: Call) -> Result<()> {
        let (kind, bytes) = (call.signature.kind(), call.signature.bytes as usize);
        let (size, (channels, threads)) = (team.members().size(), self.staged_grid());
        // What one hop would add to the links' load.
        let extra = bytes * (size - 1) * (size - 2) / size;
        let is_one_hop =
            kind == CollectiveKind::Reduce && bytes <= ONE_HOP_BYTES && extra <= ONE_HOP_EXTRA;
        let parts = if kind == CollectiveKind::Gather || is_one_hop { 1 } else { size };
        let has_shares = blocks(kind, size) == (1, 1) && !is_one_hop;
        let span = if has_shares { bytes.div_ceil(size) } else { bytes };

        let bank_bytes = staging.bank_bytes(channels);
        let longest = (bank_bytes / parts).min(LONGEST_PIECE / size) / LINE * LINE;
        let workgroups = (span * size).div_ceil(LEAST_PIECE).clamp(1, channels);
        let rounds = span.div_ceil(workgroups * longest).max(1);
        let each = span.div_ceil(workgroups * rounds).max(1).next_multiple_of(LINE);
        let grid = (span.div_ceil(each).clamp(1, workgroups), threads);

        // In one hop the members would read a source that this PE is overwriting.
        let offer = if is_one_hop { 0 } else { self.offer(team, call) };
        let plan = Plan { staging: staging.start, bank_bytes, each, offer, has_shares };
        let combines = matches!(kind, CollectiveKind::Reduce | CollectiveKind::ReduceScatter);
        let kernel = if combines { Builtin::CombineStaged } else { Builtin::MoveStaged };
        // SAFETY: the caller's promise.
        unsafe { self.launch_in_order(team, call, (kernel, grid), |launch| (launch, plan)) }
    }

    /// The heap offset plus one of a source that the members can read in place, or else zero.
    fn offer(&self, team: &Team, Call { signature, dest, source }: Call) -> u64 {
        let (bytes, runtime) = (signature.bytes as usize, self.engine.runtime());
        let (read, written) = blocks(signature.kind(), team.members().size());
        let stride = if read == 1 { 0 } else { bytes };
        // Where the source has a block for each member, they read it while this PE writes.
        let is_overwritten = read > 1
            && dest.addr() < source.addr() + read * bytes
            && source.addr() < dest.addr() + written * bytes
            && (written > 1 || dest.addr() != source.addr() + team.rank().index() * bytes);
        let is_fit = (source.addr() | stride) % VECTOR == 0 && bytes > 0 && !is_overwritten;
        match is_fit && runtime.is_symmetric(source, read * bytes) {
            true => runtime.offset(source, 1).map_or(0, |at| at.bytes() as u64 + 1),
            false => 0,
        }
    }

    /// Sends each member its entry of `sends`, and fills each entry of `receives` from that member.
    ///
    /// # Safety
    /// Kernels can address the buffers, which lie apart, until the stream has passed the call.
    pub(crate) unsafe fn pull_unevenly(
        &self,
        (team, staging): (&Team, &Staging),
        sends: &[Span],
        receives: &[Span],
    ) -> Result<()> {
        self.engine.statistics().count(Activity::Collective, sends.iter().map(|it| it.1).sum());
        // No member knows how much the others have, so all take the whole grid.
        let grid = self.staged_grid();
        let bank_bytes = staging.bank_bytes(grid.0);
        let each = bank_bytes.min(LONGEST_PIECE) / sends.len() / LINE * LINE;
        let plan = Plan { staging: staging.start, bank_bytes, each, offer: 0, has_shares: false };
        let signature = signature_of(CollectiveKind::AllToAll, 0, UNEVEN);
        let call = Call { signature, dest: std::ptr::null_mut(), source: std::ptr::null() };
        let args = |launch| (launch, plan, Side::new(sends), Side::new(receives));
        // SAFETY: the caller's promise.
        unsafe { self.launch_in_order(team, call, (Builtin::ExchangeStaged, grid), args) }
    }

    /// # Safety
    /// As for [`launch`](Self::launch).
    unsafe fn launch_in_order<A: Args>(
        &self,
        team: &Team,
        call: Call,
        (kernel, grid): (Builtin, (usize, usize)),
        args: impl FnOnce(Launch) -> A,
    ) -> Result<()> {
        let mut launch = self.launch_of(team, call, Algorithm::Direct);
        self.in_order(team, launch.last_word(), |ticket| {
            launch.ticket = ticket.0;
            // SAFETY: the caller's promise.
            unsafe { self.launch_grid(kernel, grid, false, args(launch)) }
        })
    }
}
