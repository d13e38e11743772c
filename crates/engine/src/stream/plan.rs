//! How a stream carries out the algorithm that the selector gives.
//!
//! It is one kernel, whose workgroups wait for their peers. Where PEs are time-sliced on a GPU that wait
//! would cost a time slice, so the work lies between two barriers instead. So does that of a team of
//! more than eight on one node.

use std::mem::offset_of;

use oxshmem_core::layout::{
    Algorithm, CHANNELS, CollectiveKind, NO_TICKET, SYNC_RADIX, Signature, TeamArea, TeamInfo,
};
use oxshmem_core::selector::Caller;
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Result, Team, TeamRank};

use super::builtins::Builtin;
use super::calls::StreamCalls;
use super::order::{LastWord, Ticket};

/// The most threads of a workgroup in the direct algorithm, and in the others. Two fit on a compute unit.
pub(super) const DIRECT_THREADS: usize = 512;
const THREADS: usize = 256;
/// All members must launch the same grid, whatever their own waves.
const WIDEST_WAVE: usize = 64;
/// Work is long if each thread of one workgroup on each compute unit would have more vectors than this.
const LONG_WORK: usize = 3;
/// Across nodes each workgroup syncs over the network, so it needs this much to be worth having.
const NETWORK_BYTES_PER_WORKGROUP: usize = 128 << 10;

/// What `device/call.hpp` calls the same.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Call {
    pub signature: Signature,
    pub dest: *mut u8,
    pub source: *const u8,
}

/// The argument of a collective's kernel. It has all that the kernel would otherwise load first.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Launch {
    info: TeamInfo,
    peer_offsets: [i64; SYNC_RADIX],
    area: *mut TeamArea,
    call: Call,
    pub ticket: u64,
    algorithm: Algorithm,
    /// Whether the kernel waits for its peers itself.
    syncs: bool,
    lets_next_start: bool,
}

impl Launch {
    /// Where its kernel leaves the ticket.
    pub fn last_word(&self) -> LastWord {
        LastWord::OfKernel(self.area.wrapping_byte_add(offset_of!(TeamArea, finished)).cast())
    }
}

impl StreamCalls<'_> {
    /// Whether other members write to this PE's `dest` in a broadcast.
    pub(super) fn pushes_to_dest(&self, team: &Team, signature: Signature) -> bool {
        self.waits_in_kernels(team) && algorithm(team, signature) != Algorithm::OneShot
    }

    /// # Safety
    /// The call's ranges are checked.
    pub(super) unsafe fn queue(&self, team: &Team, call: Call) -> Result<()> {
        let (signature, in_kernels) = (call.signature, self.waits_in_kernels(team));
        let algorithm = if in_kernels { algorithm(team, signature) } else { Algorithm::Direct };
        let (kernel, threads) = kernel_for(team, signature, algorithm);
        let mut launch = self.launch_of(team, call, algorithm);

        let is_direct = matches!(kernel, Builtin::CombineDirectly | Builtin::MoveDirectly);
        let (device, steps) = (self.engine.device(), team.topology().sync.len().max(1));
        // Waiting workgroups hold their places, so those of all PEs on a GPU must fit at once.
        let room = match device.kind() {
            DeviceKind::Cpu => usize::MAX,
            _ => 2 * self.side().sharing.compute_units as usize,
        };
        launch.syncs = in_kernels && (steps == 1 || !is_direct);
        let most = match launch.syncs {
            true => room.min(CHANNELS / steps),
            false => 2 * device.compute_units() as usize,
        };
        let grid = self.grid(threads, most, if is_direct { DIRECT_THREADS } else { THREADS });
        // An early start slows a long kernel, and all kernels on a GPU that many PEs share.
        let is_early =
            !is_direct && grid.0 <= CHANNELS / 2 && room >= device.compute_units() as usize;
        launch.lets_next_start = is_early;

        // In place, the direct kernel leaves the result in this PE's own block, which only this PE reads.
        let (bytes, is_in_place) = (signature.bytes as usize, call.source == call.dest);
        let own_block = team.rank().index() * bytes;
        let scatters = is_direct && signature.kind() == CollectiveKind::ReduceScatter;
        // SAFETY: the caller's promise, and the blocks lie apart.
        let settle = || unsafe { self.stream.copy(call.dest, call.source.add(own_block), bytes) };
        let settle: Option<&dyn Fn() -> Result<()>> =
            (scatters && is_in_place && own_block > 0).then_some(&settle);

        if !launch.syncs {
            // SAFETY: the caller's promise.
            let work = || unsafe {
                match kernel {
                    Builtin::MoveDirectly if !in_kernels => self.copy_blocks(team, call),
                    _ => self.launch_grid(kernel, grid, is_early, (launch,)),
                }
            };
            return self.between_barriers(team, signature, Some(&work), settle);
        }
        let last_word = if settle.is_none() { launch.last_word() } else { LastWord::None };
        self.in_order(team, last_word, |Ticket(ticket)| {
            launch.ticket = ticket;
            // SAFETY: the caller's promise.
            unsafe { self.launch_grid(kernel, grid, is_early, (launch,))? };
            settle.map_or(Ok(()), |settle| settle())
        })
    }

    pub(super) fn launch_of(&self, team: &Team, call: Call, algorithm: Algorithm) -> Launch {
        let runtime = self.engine.runtime();
        let area = runtime.address(runtime.kernel_area(team)).cast::<TeamArea>();
        let peer_offsets = runtime.peer_offsets(team);
        let (info, ticket) = (team.info(), NO_TICKET);
        Launch {
            info,
            peer_offsets,
            area,
            call,
            ticket,
            algorithm,
            syncs: false,
            lets_next_start: false,
        }
    }

    /// The workgroups and their threads for `threads` in all. There are at most `most` workgroups
    /// of the `largest` size, or fewer if the user has set a cap.
    fn grid(&self, threads: usize, most: usize, largest: usize) -> (usize, usize) {
        let (device, cap) = (self.engine.device(), self.engine.settings().collective_workgroups);
        // The CPU device's lanes run one at a time, and a check follows one workgroup of each call.
        if device.kind() == DeviceKind::Cpu {
            let cap = cap.filter(|_| !oxshmem_core::probe::is_on()).unwrap_or(1);
            return (threads.clamp(1, cap.min(most)), 1);
        }
        // A second workgroup on a compute unit is slow to start, so only long work has one.
        let units = self.side().sharing.compute_units as usize;
        let most = if threads > LONG_WORK * units * largest { most } else { most.min(units) };
        let workgroups = cap.map_or(most, |cap| cap.min(most));
        // Threads are spread thinly, since each compute unit adds its own path to memory.
        let each = threads.div_ceil(workgroups).next_multiple_of(WIDEST_WAVE);
        let each = each.clamp(if threads <= THREADS { THREADS } else { THREADS / 2 }, largest);
        (threads.div_ceil(each).clamp(1, workgroups), each)
    }

    /// Has the stream's own copies move a call's data, which take no time slice.
    ///
    /// # Safety
    /// As for [`queue`](Self::queue).
    unsafe fn copy_blocks(
        &self,
        team: &Team,
        Call { signature, dest, source }: Call,
    ) -> Result<()> {
        let (bytes, me, runtime) = (signature.bytes as usize, team.rank(), self.engine.runtime());
        let on = |rank, own: *const u8| Ok(self.mapped(team, rank, runtime.offset(own, bytes)?));
        let copy = |to: *mut u8, from: *const u8| match from == to {
            true => Ok(()),
            // SAFETY: the caller's promise. The ranges are the same or apart.
            false => unsafe { self.stream.copy(to, from, bytes) },
        };
        if signature.kind() == CollectiveKind::Broadcast {
            return copy(dest, on(TeamRank(signature.root() as u32), source)?);
        }
        let step = if signature.kind() == CollectiveKind::AllToAll { bytes } else { 0 };
        let own_block = dest.wrapping_add(me.index() * bytes);
        (team.rotation()).try_for_each(|rank| {
            copy(on(rank, own_block)?, source.wrapping_add(rank.index() * step))
        })
    }
}

/// A call's kernel, and how many threads it has work for.
fn kernel_for(team: &Team, signature: Signature, algorithm: Algorithm) -> (Builtin, usize) {
    let (bytes, kind) = (signature.bytes as usize, signature.kind());
    let combines = matches!(kind, CollectiveKind::Reduce | CollectiveKind::ReduceScatter);
    let share = match kind {
        CollectiveKind::Broadcast | CollectiveKind::Reduce => bytes.div_ceil(team.members().size()),
        _ => bytes,
    };
    let shots = if combines { Builtin::CombineByShots } else { Builtin::MoveByShots };
    match algorithm {
        Algorithm::OneShot => (shots, bytes.div_ceil(8)),
        Algorithm::TwoShot => (shots, share.div_ceil(8)),
        _ if !team.topology().is_one_node() => {
            (Builtin::AcrossNodes, bytes.div_ceil(NETWORK_BYTES_PER_WORKGROUP).max(1) * THREADS)
        }
        _ if combines => (Builtin::CombineDirectly, share.div_ceil(16)),
        _ => (Builtin::MoveDirectly, share.div_ceil(16)),
    }
}

pub(super) fn algorithm(team: &Team, signature: Signature) -> Algorithm {
    team.selector().algorithm(Caller::Stream, signature.kind(), signature.bytes as usize)
}
