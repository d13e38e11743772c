//! An mlx5's send queue and its completions.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use oxshmem_core::shim::{self, Ordering};
use oxshmem_core::transport::Width;
use oxshmem_core::{Pe, Result};

use super::entry::{self, BLOCK, Entry};
use crate::provider::{Fault, failed};
use crate::work::{Flags, Work};

/// A queue's completions overwrite each other in this many places, so nobody need consume them.
pub const COMPLETIONS: usize = 2;

/// Where one connection's sending side lies in this process.
#[derive(Clone)]
pub struct SendQueue {
    pub entries: *mut u8,
    /// A power of two, and at least twice the depth, since an entry may take two.
    pub blocks: usize,
    pub record: *mut u8,
    pub doorbell: *mut u8,
    pub completions: *mut u8,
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
}

/// How far the NIC has come with what others have posted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Behind,
    /// All is complete, but the last write may not be in the target's memory yet.
    Acknowledged,
    Placed,
}

impl SendQueue {
    /// The latest completions, in no order.
    fn completions(&self) -> Result<[Option<Completion>; COMPLETIONS]> {
        const REQUEST: u8 = 0;
        const UNWRITTEN: u8 = 15;
        const FLUSHED: u8 = 5;
        let (mut latest, mut syndrome) = ([None; COMPLETIONS], None);
        for (at, done) in latest.iter_mut().enumerate() {
            // SAFETY: they are bytes of a completion. The acquire shows what the entry fetched.
            let load = |offset, width| unsafe {
                shim::load(self.completions.add(at * BLOCK + offset), width, Ordering::Acquire)
            };
            let [opcode, _, _, _, high, low, _, kind] = load(56, Width::Eight).to_ne_bytes();
            match kind >> 4 {
                REQUEST => {
                    *done = Some(Completion { index: u16::from_be_bytes([high, low]), opcode })
                }
                UNWRITTEN => {}
                _ if syndrome.is_none_or(|it| it == FLUSHED) => {
                    syndrome = Some(load(55, Width::One) as u8)
                }
                _ => {}
            }
        }
        let Some(syndrome) = syndrome else { return Ok(latest) };
        let fault = match syndrome {
            0x15 | 0x16 => Fault::NoAnswer,
            0x04 | 0x13 => Fault::Access,
            _ => Fault::Other,
        };
        Err(failed(self.pe, fault, &format!("mlx5 syndrome {syndrome}")))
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
        let completions = self.completions()?;
        if posted == 0 && completions.iter().all(Option::is_none) {
            return Ok(Progress::Placed);
        }
        let reaches = |done: &Completion| {
            // SAFETY: it is the first word of a block.
            let head = unsafe {
                shim::load(self.block(done.index.into()), Width::Eight, Ordering::Relaxed)
            };
            let end = done.index.wrapping_add(entry::blocks_if_at(head, done.index));
            end.wrapping_sub(posted) as i16 >= 0
        };
        Ok(match completions.iter().flatten().find(|done| reaches(done)) {
            None => Progress::Behind,
            Some(done) if done.opcode == entry::WRITE => Progress::Acknowledged,
            Some(_) => Progress::Placed,
        })
    }
}

/// A send queue that only the host posts to.
pub struct Poster {
    queue: SendQueue,
    /// Counts of blocks: those posted, and those up to the first of the latest complete entry.
    posted: u64,
    completed: u64,
    /// The first block and the sequence number of each signalled entry that is not complete.
    signalled: VecDeque<(u64, u64)>,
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
            store_barrier();
            shim::store(queue.doorbell, Width::Eight, entry.head(), Ordering::Release);
            store_barrier();
        }
        if flags.signalled {
            self.signalled.push_back((first, sequence));
        }
    }

    pub fn poll(&mut self) -> Result<Option<u64>> {
        let known = self.completed as u16;
        let gain = |done: Completion| done.index.wrapping_add(1).wrapping_sub(known) as i16;
        self.completed +=
            self.queue.completions()?.into_iter().flatten().map(gain).fold(0, i16::max) as u64;
        let mut latest = None;
        while let Some((_, sequence)) = self.signalled.pop_front_if(|it| it.0 < self.completed) {
            latest = Some(sequence);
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
