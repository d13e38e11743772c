//! The software NIC's executor: one connection, from a doorbell to its completions.

use std::sync::Arc;

use memmap2::{MmapMut, MmapRaw};
use oxshmem_core::shim::{self, Mutex, Ordering, lock};
use oxshmem_core::transport::{Atomic, AtomicOp, Width};
use oxshmem_core::{Backoff, Pe, Result, error};

use super::bus::Bus;
use super::decode::{Control, Keys, MALFORMED, Reader, Request, Sides, Syndrome, Update};
use super::formats::*;
use crate::mlx5::{COMPLETIONS, SendQueue};

const BLOCK: usize = MLX5_SEND_WQE_BB as usize;
/// The most blocks of an entry that is understood.
const LONGEST: usize = 2;

/// The remote end of connections.
pub struct Peer {
    pub pe: Pe,
    pub keys: Keys,
    /// A word in shared memory, held by the one NIC that is doing atomics on the peer.
    pub atomics_lock: *mut u8,
}

// SAFETY: the address is of shared memory, which is reached through the shim.
unsafe impl Send for Peer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Peer {}

pub struct Connection {
    pub queue: SendQueue,
    peer: Arc<Peer>,
    last_ring: u64,
    next_block: u16,
    completions: usize,
    has_failed: bool,
    /// Reads and atomics that later writes are passing.
    deferred: Vec<(Sides, Option<Update>)>,
    /// Signalled entries, whose completions wait for the deferred work.
    to_report: Vec<Control>,
}

impl Connection {
    pub fn new(number: u32, blocks: usize, peer: Arc<Peer>) -> Result<Self> {
        let page = rustix::param::page_size();
        let pages = MmapMut::map_anon(page + blocks * BLOCK).map(MmapRaw::from);
        let pages =
            pages.map_err(|cause| error!(OutOfMemory, "no room for a send queue: {cause}"))?;
        let base = pages.as_mut_ptr();
        let at = |offset| base.wrapping_add(offset);
        let queue = SendQueue {
            completions: at(0),
            record: at(page / 4 + 4 * MLX5_SND_DBR as usize),
            doorbell: at(page / 2),
            entries: at(page),
            blocks,
            number,
            pe: peer.pe,
            _owner: Arc::new(pages),
        };
        for slot in 0..COMPLETIONS {
            // SAFETY: the page has room for them, and nobody else has it yet.
            unsafe {
                (*at(0).cast::<mlx5_cqe64>().add(slot)).op_own = (MLX5_CQE_INVALID << 4) as u8
            };
        }
        let (deferred, to_report) = Default::default();
        Ok(Self {
            queue,
            peer,
            last_ring: 0,
            next_block: 0,
            completions: 0,
            has_failed: false,
            deferred,
            to_report,
        })
    }

    /// Does the entries up to the one that the doorbell names, and says whether it had rung.
    pub fn serve(&mut self, keys: &Mutex<Keys>, bus: &mut Bus) -> bool {
        // SAFETY: it is the doorbell. The acquire pairs with the release that rings it.
        let ring = unsafe { shim::load(self.queue.doorbell, Width::Eight, Ordering::Acquire) };
        if ring == self.last_ring || self.has_failed {
            return false;
        }
        self.last_ring = ring;
        let outcome = self.run(ring, &lock(keys), bus);
        let outcome = self.settle(bus).and(outcome);
        for at in 0..self.to_report.len() {
            let Control { opcode, index, .. } = self.to_report[at];
            self.report(opcode, index, None);
        }
        self.to_report.clear();
        if let Err(syndrome) = outcome {
            self.has_failed = true;
            self.report(MLX5_OPCODE_NOP, self.next_block, Some(syndrome));
        }
        true
    }

    fn run(&mut self, ring: u64, keys: &Keys, bus: &mut Bus) -> Result<(), Syndrome> {
        // SAFETY: it is the doorbell's record.
        let posted = unsafe { shim::load(self.queue.record, Width::Four, Ordering::Acquire) };
        let posted = u32::from_be(posted as u32) as u16;
        loop {
            let mut entry = [0; LONGEST * BLOCK];
            self.fetch(0, &mut entry);
            let control = Reader(&entry).control()?;
            let (blocks, available) =
                (control.bytes.div_ceil(BLOCK), posted.wrapping_sub(self.next_block));
            let is_whole = (1..=LONGEST.min(available.into())).contains(&blocks);
            let is_ours = (control.queue, control.index) == (self.queue.number, self.next_block);
            if !is_whole || !is_ours || usize::from(available) > self.queue.blocks {
                return Err(MALFORMED);
            }
            (1..blocks).for_each(|block| self.fetch(block, &mut entry));
            let rest = Reader(&entry[size_of::<mlx5_wqe_ctrl_seg>()..control.bytes]);
            let request = rest.request(control, keys, &self.peer.keys)?;
            if control.fenced {
                self.settle(bus)?;
            }
            match request {
                // SAFETY: both sides are checked.
                Request::Write(it) => unsafe { bus.copy(it.remote, it.local, it.bytes)? },
                Request::Fetch(sides, update) => self.deferred.push((sides, update)),
            }
            self.to_report.extend(control.signalled.then_some(control));
            self.next_block = self.next_block.wrapping_add(blocks as u16);
            if entry.starts_with(&ring.to_ne_bytes()) {
                return Ok(());
            }
        }
    }

    fn fetch(&self, block: usize, entry: &mut [u8; LONGEST * BLOCK]) {
        let slot = (usize::from(self.next_block) + block) % self.queue.blocks;
        // SAFETY: both sides have a block there.
        unsafe {
            shim::copy(
                entry[block * BLOCK..].as_mut_ptr(),
                self.queue.entries.add(slot * BLOCK),
                BLOCK,
            )
        };
    }

    /// Finishes all that has been begun.
    fn settle(&mut self, bus: &mut Bus) -> Result<(), Syndrome> {
        bus.finish()?;
        let word = self.peer.atomics_lock;
        let locks = self.deferred.iter().any(|(_, update)| update.is_some());
        let take = Atomic { op: AtomicOp::Swap, width: Width::Four, operand: 1, expected: 0 };
        let mut backoff = Backoff::new();
        // SAFETY: the lock is a word of host memory, and the sides are checked.
        unsafe {
            while locks && shim::update(word, take, Ordering::Acquire) != 0 {
                backoff.pause();
            }
            let outcome = self.deferred.drain(..).try_for_each(|(sides, update)| match update {
                Some(update) => bus.update(sides, update),
                None => bus.fetch(sides),
            });
            let outcome = outcome.and(bus.finish());
            if locks {
                shim::store(word, Width::Four, 0, Ordering::Release);
            }
            outcome
        }
    }

    fn report(&mut self, opcode: u32, index: u16, syndrome: Option<Syndrome>) {
        const LAST_WORD: usize = size_of::<mlx5_cqe64>() - 8;
        let owner = (self.completions / COMPLETIONS % 2) as u8;
        let kind = if syndrome.is_some() { MLX5_CQE_REQ_ERR } else { MLX5_CQE_REQ };
        // SAFETY: the structures are integers of one size, and the slot is one of the queue's.
        unsafe {
            let mut completion: mlx5_cqe64 = std::mem::zeroed();
            completion.sop_drop_qpn = (opcode << 24 | self.queue.number).to_be();
            completion.wqe_counter = index.to_be();
            completion.op_own = (kind << 4) as u8 | owner;
            let whole = &raw mut completion;
            (*whole.cast::<mlx5_err_cqe>()).syndrome = syndrome.unwrap_or(0) as u8;
            let slot = self
                .queue
                .completions
                .add(self.completions % COMPLETIONS * size_of::<mlx5_cqe64>());
            shim::copy(slot, whole.cast(), LAST_WORD);
            // Pairs with the acquire of whoever polls.
            let last = whole.cast::<u64>().byte_add(LAST_WORD).read();
            shim::store(slot.add(LAST_WORD), Width::Eight, last, Ordering::Release);
        }
        self.completions += 1;
    }
}
