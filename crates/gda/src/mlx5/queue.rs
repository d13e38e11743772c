//! An mlx5's send queue and its completions.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use oxshmem_core::shim::{self, Ordering};
use oxshmem_core::transport::Width;
use oxshmem_core::{Error, Pe, Result};

use super::entry::{self, BLOCK, Entry};
use crate::provider::{Fault, failed};
use crate::work::{Flags, Work};

/// What a send queue is asked to be.
#[derive(Clone, Copy)]
pub struct Wanted {
    /// How many requests it holds, each of one block or two.
    pub depth: usize,
    /// Whether kernels post to it. They need a doorbell register that no other queue has: of the stores
    /// that a wave makes to one address at once, only one arrives.
    pub is_for_kernels: bool,
}

impl Wanted {
    /// What to give as `max_send_wr`. The library sets aside four blocks for each, with no inline room.
    pub fn requests(self) -> usize {
        self.depth / 2
    }

    /// One for every entry that can be in flight. After a failure the NIC flushes each with a
    /// completion, and those must not overwrite the one that tells the cause.
    pub fn completions(self) -> usize {
        if self.is_for_kernels { 2 * self.depth } else { self.depth }
    }
}

/// Where one connection's sending side lies in this process.
#[derive(Clone)]
pub struct SendQueue {
    pub entries: *mut u8,
    /// A power of two, and at least twice the depth, since an entry may take two.
    pub blocks: usize,
    pub record: *mut u8,
    /// Where the CPU rings it.
    pub doorbell: *mut u8,
    /// Where a GPU may, or null.
    pub register: *mut u8,
    /// A ring, which nobody need consume. Each has a bit that flips with the laps.
    pub completions: *mut u8,
    pub completion_count: usize,
    pub number: u32,
    pub pe: Pe,
    pub _owner: Arc<dyn Any + Send + Sync>,
}

// SAFETY: the value keeps the memory valid, and reaches it through the shim.
unsafe impl Send for SendQueue {}
// SAFETY: as for `Send`.
unsafe impl Sync for SendQueue {}

/// What a completion says of its entry.
#[derive(Clone, Copy)]
struct Completion {
    /// The low bits of the number of its first block.
    index: u16,
    opcode: u8,
    is_of_odd_lap: bool,
    has_failed: bool,
}

/// How far the NIC has come with what others have posted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Behind,
    /// All is complete, but the last update may not be in the target's memory yet.
    Acknowledged,
    Placed,
}

impl SendQueue {
    /// How much memory the NIC keeps pinned for it.
    pub fn pinned_bytes(&self) -> usize {
        let pages = |count: usize| (count * BLOCK).next_multiple_of(rustix::param::page_size());
        pages(self.blocks) + pages(self.completion_count)
    }

    /// Wakes the NIC for the entry that begins with `head`, and all before it.
    #[inline]
    pub fn ring(&self, head: u64) {
        store_barrier();
        // SAFETY: it is the doorbell.
        unsafe { shim::store(self.doorbell, Width::Eight, head, Ordering::Release) };
        store_barrier();
    }

    fn load(&self, slot: usize, offset: usize, width: Width) -> u64 {
        let at = self.completions.wrapping_add(slot % self.completion_count * BLOCK + offset);
        // SAFETY: they are bytes of a completion. The acquire shows what the entry fetched.
        unsafe { shim::load(at, width, Ordering::Acquire) }
    }

    fn completion(&self, slot: usize) -> Option<Completion> {
        const REQUEST: u8 = 0;
        const UNWRITTEN: u8 = 15;
        let [opcode, _, _, _, high, low, _, kind] = self.load(slot, 56, Width::Eight).to_ne_bytes();
        (kind >> 4 != UNWRITTEN).then(|| Completion {
            index: u16::from_be_bytes([high, low]),
            opcode,
            is_of_odd_lap: kind & 1 == 1,
            has_failed: kind >> 4 != REQUEST,
        })
    }

    /// The error of the entry that failed first. The rest were only flushed.
    #[cold]
    fn failure(&self) -> Error {
        const FLUSHED: u64 = 5;
        let has_failed = |&slot: &usize| self.completion(slot).is_some_and(|it| it.has_failed);
        let failures = (0..self.completion_count).filter(has_failed);
        let mut syndromes = failures.map(|slot| self.load(slot, 55, Width::One));
        let syndrome = syndromes.find(|&it| it != FLUSHED).unwrap_or(FLUSHED);
        let fault = match syndrome {
            0x15 | 0x16 => Fault::NoAnswer,
            0x04 | 0x13 => Fault::Access,
            _ => Fault::Other,
        };
        failed(self.pe, fault, &format!("mlx5 syndrome {syndrome}"))
    }

    /// The latest completion, for a reader that has not followed them. It is the last of the first one's lap.
    fn latest(&self) -> Result<Option<Completion>> {
        while let Some(first) = self.completion(0) {
            let of_its_lap =
                |slot| self.completion(slot).filter(|it| it.is_of_odd_lap == first.is_of_odd_lap);
            let (mut slot, mut latest) = (0, first);
            for step in (0..self.completion_count.ilog2()).rev().map(|power| 1 << power) {
                (slot, latest) =
                    of_its_lap(slot + step).map_or((slot, latest), |it| (slot + step, it));
            }
            if latest.has_failed {
                return Err(self.failure());
            }
            // Otherwise the NIC has begun another lap meanwhile.
            if of_its_lap(0).is_some() {
                return Ok(Some(latest));
            }
        }
        Ok(None)
    }

    fn block(&self, index: usize) -> *mut u8 {
        self.entries.wrapping_add((index & (self.blocks - 1)) * BLOCK)
    }

    /// The low bits of the count of blocks that have been posted.
    pub fn posted(&self) -> u16 {
        // SAFETY: it is the doorbell record.
        u32::from_be(unsafe { shim::load(self.record, Width::Four, Ordering::Acquire) } as u32)
            as u16
    }

    /// For a queue whose every post ends with a signalled entry, how far the NIC is with the blocks
    /// before `posted`.
    pub fn progress(&self, posted: u16) -> Result<Progress> {
        let Some(Completion { index, opcode, .. }) = self.latest()? else {
            return Ok(if posted == 0 { Progress::Placed } else { Progress::Behind });
        };
        // SAFETY: it is the first word of a block.
        let head = unsafe { shim::load(self.block(index.into()), Width::Eight, Ordering::Relaxed) };
        let end = index.wrapping_add(entry::blocks_if_at(head, index));
        Ok(match (end.wrapping_sub(posted) as i16 >= 0, opcode) {
            (false, _) => Progress::Behind,
            (true, entry::READ) => Progress::Placed,
            (true, _) => Progress::Acknowledged,
        })
    }
}

/// A send queue that only the host posts to.
pub struct Poster {
    queue: SendQueue,
    /// Counts of the blocks that have been posted, and of the completions that have been read.
    posted: u64,
    completed: usize,
    /// The sequence number of each signalled entry that is not complete.
    signalled: VecDeque<u64>,
}

impl Poster {
    pub fn new(queue: SendQueue) -> Self {
        Self { queue, posted: 0, completed: 0, signalled: VecDeque::new() }
    }

    /// # Safety
    /// As for `Queue::post`.
    pub unsafe fn post(&mut self, work: &Work, flags: Flags, sequence: u64) {
        let (queue, first) = (&self.queue, self.posted);
        // SAFETY: the caller's promise, so the blocks are free.
        unsafe {
            let entry = Entry::new(work, flags, queue.number, first as u16);
            for block in entry.blocks() {
                shim::copy(queue.block(self.posted as usize), block.as_ptr(), BLOCK);
                self.posted += 1;
            }
            let count = u32::from(self.posted as u16).to_be();
            store_barrier();
            shim::store(queue.record, Width::Four, count.into(), Ordering::Release);
            queue.ring(entry.head());
        }
        if flags.signalled {
            self.signalled.push_back(sequence);
        }
    }

    pub fn poll(&mut self) -> Result<Option<u64>> {
        let (queue, mut latest) = (&self.queue, None);
        while let Some(done) = queue.completion(self.completed)
            && done.is_of_odd_lap == (self.completed & queue.completion_count != 0)
        {
            if done.has_failed {
                return Err(queue.failure());
            }
            latest = self.signalled.pop_front();
            self.completed += 1;
        }
        Ok(latest)
    }
}

/// Sends earlier stores on their way. The doorbell is write-combining memory, in which the
/// language's fences neither order a store nor keep it from lingering.
#[inline]
fn store_barrier() {
    // SAFETY: each is a barrier and nothing else.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("sfence", options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("dsb st", options(nostack, preserves_flags));
    }
}
