//! Carrying the copy queue out with copies alone, for when no kernel can run.
//!
//! The host cannot update a GPU's word atomically. So it first sets the upper half of `claimed`,
//! after which no kernel's claim succeeds, and only then reads the lower half.

use std::mem::offset_of;
use std::ptr::with_exposed_provenance_mut as address;

use oxshmem_core::layout::{COPY_CONTINUES, CopyCounters, CopyItem, CopyQueueState, CopyVerb};
use oxshmem_core::transport::AtomicOp;
use oxshmem_core::{Result, shim};

use super::mover::Mover;
use crate::{Device, Memory};

pub struct CopyEngine {
    mover: Mover,
    /// The three pinned halves of words that are copied to and from the counters: 0, 1 and a ticket.
    halves: Memory,
}

impl CopyEngine {
    /// One that uses the GPU's own copy engine.
    pub fn new(device: &Device) -> Result<Self> {
        Self::with(device, Mover::Engine(device.create_urgent_stream()?))
    }

    pub fn with(device: &Device, mover: Mover) -> Result<Self> {
        let halves = device.alloc_pinned(12)?;
        // SAFETY: it is host memory of that size.
        unsafe { halves.ptr().cast::<[u32; 3]>().write([0, 1, 0]) };
        Ok(Self { mover, halves })
    }

    /// Carries out the posted slots, as far as one with an atomic that no copy can make or a buffer
    /// that is out of reach. It says whether there were any.
    ///
    /// # Safety
    /// The queue is live, and its items' buffers are valid.
    pub unsafe fn serve(&self, queue: CopyQueueState) -> Result<bool> {
        let [zero, one, ticket] = [0, 4, 8].map(|at| self.halves.ptr().wrapping_add(at));
        let [claimed, known] = [offset_of!(CopyCounters, claimed), offset_of!(CopyCounters, known)]
            .map(|at| queue.counters.cast::<u8>().wrapping_add(at));
        let mover = &self.mover;
        // SAFETY: the caller's promise. The ticket is touched here only while the mover is idle.
        unsafe {
            // Kernels are shut out only once a copy has shown that copies get through.
            if !mover.is_prompt()? {
                return Ok(false);
            }
            mover.copy(ticket, claimed, 4)?;
            if !mover.is_prompt()? {
                return Ok(false);
            }
            mover.copy(claimed.add(4), one, 4)?;
            mover.copy(ticket, claimed, 4)?;
            mover.finish()?;

            let first = ticket.cast::<u32>().read_volatile();
            let slots = (0..queue.depth).map(|it| first.wrapping_add(it));
            let suits = |slot: &Vec<Posted>| slot.iter().all(|(item, _)| is_a_copy(item, mover));
            let slots = slots.map_while(|it| queue.posted(it).filter(suits));
            let slots = Vec::from_iter(slots);
            ticket.cast::<u32>().write_volatile(first.wrapping_add(slots.len() as u32));
            for (to, from, len) in as_copies(slots.iter().flatten()) {
                mover.copy(to, from, len)?;
            }
            for (to, from) in [(known, ticket), (claimed, ticket), (claimed.add(4), zero)] {
                mover.copy(to, from, 4)?;
            }
            mover.finish()?;
            (0..slots.len() as u32).for_each(|it| queue.set_done(first.wrapping_add(it)));
            Ok(!slots.is_empty())
        }
    }
}

/// An item, and its result.
type Posted = (CopyItem, *mut u8);

fn is_a_copy(&CopyItem { head, at, first, .. }: &CopyItem, mover: &Mover) -> bool {
    let reaches = |at: u64| mover.reaches(address(at as usize));
    reaches(at)
        && match CopyVerb::from_repr(head.verb) {
            Some(CopyVerb::Copy) => reaches(first),
            Some(CopyVerb::Store) => true,
            _ => head.op == AtomicOp::Fetch as u8,
        }
}

/// The copies that carry items out. Only the pieces of one transfer are joined, since the bytes of a
/// copy land in any order, and CUDA refuses one that spans two allocations.
///
/// # Safety
/// As for [`as_copy`], and the items follow each other in the queue.
unsafe fn as_copies<'a>(items: impl Iterator<Item = &'a Posted>) -> Vec<(*mut u8, *mut u8, usize)> {
    let mut copies: Vec<(_, _, usize)> = Vec::new();
    for posted in items {
        // SAFETY: the caller's promise.
        let copy = unsafe { as_copy(posted) };
        match copies.last_mut().filter(|_| posted.0.head.flags & COPY_CONTINUES != 0) {
            Some(last) => last.2 += copy.2,
            None => copies.push(copy),
        }
    }
    copies
}

/// The destination, source and size of the copy that carries an item out.
///
/// # Safety
/// The item is claimed, so that its result can hold the value of a store.
unsafe fn as_copy(&(item, result): &Posted) -> (*mut u8, *mut u8, usize) {
    let (at, width) = (address(item.at as usize), item.head.width.into());
    match CopyVerb::from_repr(item.head.verb) {
        Some(CopyVerb::Copy) => (at, address(item.first as usize), item.second as usize),
        Some(CopyVerb::Store) => {
            // SAFETY: the caller's promise.
            unsafe { shim::copy(result, (&raw const item.first).cast(), 8) };
            (at, result, width)
        }
        _ => (result, at, width),
    }
}

#[cfg(test)]
mod tests {
    use oxshmem_core::Settings;
    use oxshmem_core::copy_queue::CopyQueue;
    use oxshmem_core::transport::{Atomic, Width};

    use super::*;

    #[test]
    fn it_joins_the_pieces_of_a_transfer_and_not_transfers_that_touch() {
        const HALF: usize = 40_003;
        let mut pinned = vec![0u128; CopyQueueState::pinned_bytes(16).div_ceil(16)];
        let state = CopyQueueState::lay_out(16, pinned.as_mut_ptr().cast(), std::ptr::null_mut());
        let (mut dest, mut source) = (vec![0u8; 2 * HALF], vec![0u8; 2 * HALF]);
        let (dest, source) = (dest.as_mut_ptr(), source.as_mut_ptr());
        let halves = [0, HALF].map(|at| (dest.wrapping_add(at), source.wrapping_add(at), HALF));
        // SAFETY: all buffers outlast the queue, which nobody serves.
        let copies = unsafe {
            let mut queue = CopyQueue::new(state);
            halves.iter().for_each(|&(to, from, len)| queue.copy(to, from, len));
            queue.poll();
            let tickets = state.first_counters().claimed as u32..u32::MAX;
            as_copies(Vec::from_iter(tickets.map_while(|it| state.posted(it)).flatten()).iter())
        };
        assert_eq!(copies, halves);
    }

    #[test]
    fn it_makes_every_copy_and_leaves_an_add_to_kernels() {
        let engine = CopyEngine::new(&Device::cpu(&Settings::default())).unwrap();
        let mut pinned = vec![0u128; CopyQueueState::pinned_bytes(4).div_ceil(16)];
        let counters = Box::into_raw(Box::<CopyCounters>::new_uninit()).cast::<CopyCounters>();
        let state = CopyQueueState::lay_out(4, pinned.as_mut_ptr().cast(), counters);
        let source = Vec::from_iter((0..200_000).map(|at| (at % 251) as u8));
        let (mut dest, mut words) = (vec![0u8; source.len()], [0u64; 2]);
        let [word, old] = [0, 1].map(|at| words.as_mut_ptr().wrapping_add(at).cast::<u8>());
        let atomic = |op| Atomic { op, width: Width::Eight, operand: 1, expected: 0 };
        // SAFETY: all buffers outlast the queue, and the engine has finished when it returns.
        let (copied, queue, counters) = unsafe {
            counters.write(state.first_counters());
            let mut queue = CopyQueue::new(state);
            queue.store(word, Width::Eight, u64::MAX - 1);
            queue.copy(dest.as_mut_ptr().add(3), source.as_ptr().add(3), source.len() - 4);
            queue.fence();
            queue.update(word, atomic(AtomicOp::Fetch), old);
            let copied = queue.ticket();
            while queue.done() < copied {
                queue.poll();
                engine.serve(state).unwrap();
            }
            queue.update(word, atomic(AtomicOp::Add), std::ptr::null_mut());
            for _ in 0..3 {
                engine.serve(state).unwrap();
                queue.poll();
            }
            (copied, queue, Box::from_raw(counters))
        };
        assert_eq!(queue.done(), copied);
        assert!(dest == [&[0; 3], &source[3..source.len() - 1], &[0]].concat());
        assert_eq!((words, counters.claimed >> 32), ([u64::MAX - 1; 2], 0));
    }
}
