//! A group's collectives on a stream, whose buffers are any memory of the device.
//!
//! | Call | What carries it out |
//! |---|---|
//! | It fits the shots | Their kernel, which touches no buffer of a peer's |
//! | Any other, if a few members map each other and their kernels run at once | One kernel: `device/staged.hpp` |
//! | Any other | For each chunk: a copy into the staging buffer, the symmetric collective, and a copy out |

use std::sync::Mutex;

use oxshmem_core::layout::{
    Activity, Algorithm, CHANNELS, CollectiveKind, Flag, SYNC_RADIX, Signature,
};
use oxshmem_core::mutex::lock;
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Result, Span, Team, bail};

use super::builtins::Builtin;
use super::calls::StreamCalls;
use super::collective::signature_of;
use super::order::{LastWord, Order};
use super::plan::{Call, DIRECT_THREADS, algorithm};

const LINE: usize = size_of::<Flag>();
const VECTOR: usize = 16;
/// A workgroup is worth having for a piece of this size.
const LEAST_PIECE: usize = 16 << 10;
/// An all-reduce saves its second hop up to this size, if that adds no more than the next to what a PE
/// pulls from its peers.
const ONE_HOP_BYTES: usize = 4 << 20;
const ONE_HOP_EXTRA: usize = 1536 << 10;
/// Longer pieces push each other out of the GPU's cache before they are pulled.
const LONGEST_PIECE: usize = 512 << 10;
/// What a workgroup takes of a plain copy.
const COPY_PART: usize = 32 << 10;

/// A group's staging buffer, in the heap.
pub struct Staging {
    start: *mut u8,
    bytes: usize,
    /// Keeps the copies of one call from those of another, on any streams.
    order: Mutex<Order>,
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
    hints: bool,
}

fn knob(name: &str, default: usize) -> usize { std::env::var(name).ok().and_then(|it| it.parse().ok()).unwrap_or(default) }
/// How many blocks a call's source has, and how many its destination.
fn blocks(kind: CollectiveKind, size: usize) -> (usize, usize) {
    match kind {
        CollectiveKind::Gather => (1, size),
        CollectiveKind::AllToAll => (size, size),
        CollectiveKind::ReduceScatter => (size, 1),
        _ => (1, 1),
    }
}

impl StreamCalls<'_> {
    /// Queues a collective whose blocks have `bytes`. `detail` is that of a [`Signature`].
    ///
    /// # Safety
    /// Kernels can address the buffers until the stream has passed the call, and they have their
    /// numbers' alignment. They lie apart, or one is the other, or this member's block of it.
    pub(crate) unsafe fn staged(
        &self,
        (team, staging): (&Team, &Staging),
        (kind, detail): (CollectiveKind, u64),
        (dest, source, bytes): (*mut u8, *const u8, usize),
    ) -> Result<()> {
        let size = team.members().size();
        self.engine.statistics().count(Activity::Collective, bytes);
        let call = Call { signature: signature_of(kind, bytes, detail), dest, source };
        let in_kernels = self.waits_in_kernels(team);
        let is_few = team.topology().is_one_node() && size <= SYNC_RADIX;
        // SAFETY: the caller's promise.
        unsafe {
            match algorithm(team, call.signature) {
                _ if size == 1 => self.copy_strided((dest, 0), (source, 0), bytes, 1),
                Algorithm::OneShot | Algorithm::TwoShot if in_kernels => self.queue(team, call),
                _ if in_kernels && is_few && staging.bank_bytes(CHANNELS) >= size * LINE => {
                    self.pull(team, staging, call)
                }
                _ => lock(&staging.order).queue(
                    self.engine.device(),
                    self.stream,
                    LastWord::None,
                    |_| self.in_chunks(team, staging, call),
                ),
            }
        }
    }

    /// The most workgroups of the kernel, and their threads. Waiting workgroups of PEs that share a GPU
    /// must leave some compute unit empty, or a late PE's own kernels might find no room to run.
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
    unsafe fn pull(&self, team: &Team, staging: &Staging, call: Call) -> Result<()> {
        let (kind, bytes) = (call.signature.kind(), call.signature.bytes as usize);
        let (size, (channels, threads)) = (team.members().size(), self.staged_grid());
        // What one hop would add to the links' load.
        let extra = bytes * (size - 1) * (size - 2) / size;
        let is_one_hop = kind == CollectiveKind::Reduce && bytes <= knob("T_HOP", ONE_HOP_BYTES) && extra <= knob("T_EXTRA", ONE_HOP_EXTRA);
        let parts = if kind == CollectiveKind::Gather || is_one_hop { 1 } else { size };
        let has_shares = blocks(kind, size) == (1, 1) && !is_one_hop;
        let span = if has_shares { bytes.div_ceil(size) } else { bytes };

        let bank_bytes = staging.bank_bytes(channels);
        let longest = (bank_bytes / parts).min(knob("T_LONGEST", LONGEST_PIECE) / size) / LINE * LINE;
        let workgroups = (span * size).div_ceil(knob("T_LEAST", LEAST_PIECE)).clamp(1, channels);
        let rounds = span.div_ceil(workgroups * longest).max(1);
        let each = span.div_ceil(workgroups * rounds).max(1).next_multiple_of(LINE);
        let grid = (span.div_ceil(each).clamp(1, workgroups), knob("T_THREADS", threads));

        // In one hop the members would read a source that this PE is overwriting.
        let offer = if is_one_hop { 0 } else { self.offer(team, call) };
        let plan = Plan { staging: staging.start, bank_bytes, each, offer, has_shares, hints: knob("T_HINTS", 0) == 1 };
        let combines = matches!(kind, CollectiveKind::Reduce | CollectiveKind::ReduceScatter);
        let kernel = if combines { Builtin::CombineStaged } else { Builtin::MoveStaged };
        let mut launch = self.launch_of(team, call, Algorithm::Direct);
        self.in_order(team, launch.last_word(), |ticket| {
            launch.ticket = ticket.0;
            // SAFETY: the caller's promise.
            unsafe { self.launch_grid(kernel, grid, false, (launch, plan)) }
        })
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

    /// # Safety
    /// As for [`staged`](Self::staged).
    unsafe fn in_chunks(&self, team: &Team, staging: &Staging, call: Call) -> Result<()> {
        let Call { signature, dest, source } = call;
        let (kind, bytes) = (signature.kind(), signature.bytes as usize);
        let (read, written) = blocks(kind, team.members().size());
        let lie_apart = read > 1;
        let longest = staging.bytes / (written + if lie_apart { read } else { 0 }) / LINE * LINE;
        if longest == 0 {
            bail!(OutOfMemory, "the group's staging buffer is too small: raise ROCSHMEM_HEAP_SIZE");
        }
        if bytes > longest {
            // The chunks of calls that differ in size could match.
            self.between_barriers(team, signature, None, None)?;
        }
        let is_root = team.rank().index() == signature.root();
        for done in (0..bytes.max(1)).step_by(longest) {
            let (len, to) = (longest.min(bytes - done), staging.start);
            let from = to.wrapping_add(match kind {
                CollectiveKind::Gather => team.rank().index() * len,
                _ if lie_apart => written * longest,
                _ => 0,
            });
            let chunk = Signature { bytes: len as u64, ..signature };
            let chunk = chunk.with_dest(self.engine.runtime().offset(to, len)?);
            // SAFETY: the caller's promise, and the blocks lie in the staging buffer.
            unsafe {
                if kind != CollectiveKind::Broadcast || is_root {
                    self.copy_strided((from, len), (source.wrapping_add(done), bytes), len, read)?;
                }
                self.queue(team, Call { signature: chunk, dest: to, source: from })?;
                self.copy_strided((dest.wrapping_add(done), bytes), (to, len), len, written)?;
            }
        }
        Ok(())
    }

    /// Copies `count` blocks of `bytes`. Each side has an address and the bytes from block to block.
    ///
    /// # Safety
    /// Kernels can address both sides, which are the same or lie apart.
    unsafe fn copy_strided(
        &self,
        (dest, dest_stride): (*mut u8, usize),
        (source, source_stride): (*const u8, usize),
        bytes: usize,
        count: usize,
    ) -> Result<()> {
        if bytes == 0 || source == dest {
            return Ok(());
        }
        let on_cpu = self.engine.device().kind() == DeviceKind::Cpu;
        let parts = if on_cpu { 1 } else { bytes.div_ceil(COPY_PART) };
        let grid = (count * parts, if on_cpu { 1 } else { DIRECT_THREADS });
        let args = (dest, dest_stride, source, source_stride, bytes, parts as u32);
        // SAFETY: the caller's promise.
        unsafe {
            match count == 1 || (dest_stride, source_stride) == (bytes, bytes) {
                true => self.stream.copy(dest, source, count * bytes),
                false => self.launch_grid(Builtin::CopyBlocks, grid, false, args),
            }
        }
    }
}
