//! The stacks of one thread's lanes, carved from one mapping that is touched only as they are used.
//!
//! A guard page under each stack would cost two mappings a lane, and a process has only 65,530. So
//! a canary lies under each, in the page that the stack below touches first.

use corosensei::stack::StackPointer;
use memmap2::{Advice, MmapOptions, MmapRaw};
use oxshmem_core::{Result, error};
use rustix::mm::{MprotectFlags, mprotect};

use crate::launch::MAX_THREADS;

const PAGE: usize = 4096;
/// Inaccessible bytes at the bottom; a multiple of every page size.
const GUARD: usize = 64 << 10;
/// Room under the lowest stack, so that its overflow is reported and does not fault.
const CUSHION: usize = 8 << 20;
const CANARY: [u64; 8] = [0x5afe_57ac_c0de_d00d; 8];
/// Stack tops are staggered, or they would all fall in the same few sets of the cache.
const STAGGER: usize = 256;
const STAGGER_STEPS: usize = 8;

pub struct Stacks {
    mapping: MmapRaw,
    stride: usize,
    /// Stacks below this slot have their canary.
    armed: usize,
}

/// The memory of one lane's stack.
#[derive(Clone, Copy)]
pub struct Stack {
    base: StackPointer,
    limit: StackPointer,
}

// SAFETY: both ends are aligned and over 4 KiB apart. The scheduler checks the canary, in place of
// a guard page, before any other lane runs.
unsafe impl corosensei::stack::Stack for Stack {
    fn base(&self) -> StackPointer {
        self.base
    }

    fn limit(&self) -> StackPointer {
        self.limit
    }
}

impl Stacks {
    pub fn new(stack_size: usize) -> Result<Self> {
        let stride = stack_size.next_multiple_of(PAGE) + PAGE;
        let len = GUARD + CUSHION + stride * MAX_THREADS as usize;
        let mapping = MmapOptions::new().len(len).no_reserve_swap().map_anon().map_err(|why| {
            let cure = "lower OXSHMEM_CPU_STACK_SIZE or raise `ulimit -v`";
            error!(OutOfMemory, "{len} bytes of stacks cannot be mapped: {why}; {cure}")
        })?;
        let mapping = MmapRaw::from(mapping);
        // Neither call is needed for correctness. Huge pages would make every stack resident.
        _ = mapping.advise(Advice::NoHugePage);
        // SAFETY: the mapping is new, and only it is changed.
        _ = unsafe { mprotect(mapping.as_mut_ptr().cast(), GUARD, MprotectFlags::empty()) };
        Ok(Self { mapping, stride, armed: 0 })
    }

    /// The canary under `slot`, which is just above the stack of the slot before.
    #[inline(always)]
    fn canary(&self, slot: usize) -> *mut [u64; 8] {
        let above = GUARD + CUSHION + slot * self.stride - slot % STAGGER_STEPS * STAGGER;
        self.mapping.as_mut_ptr().wrapping_add(above - size_of_val(&CANARY)).cast()
    }

    /// The address and size of all of them.
    pub fn extent(&self) -> [u64; 2] {
        [self.mapping.as_ptr().addr() as u64, self.mapping.len() as u64]
    }

    /// The address above the stack of `slot`.
    pub fn top(&self, slot: usize) -> u64 {
        self.canary(slot + 1).addr() as u64
    }

    pub fn get(&mut self, slot: usize) -> Stack {
        assert!(slot < MAX_THREADS as usize);
        while self.armed <= slot {
            // SAFETY: the canary is inside the mapping, and part of no stack.
            unsafe { self.canary(self.armed).write(CANARY) };
            self.armed += 1;
        }
        let end = |at: *mut _| StackPointer::new(at as usize).expect("a mapping is not at zero");
        Stack { base: end(self.canary(slot + 1)), limit: end(self.canary(slot).wrapping_add(1)) }
    }

    /// Whether the lane in `slot`, whose stack now reaches down to `depth`, has overflowed it.
    #[inline(always)]
    pub fn overflowed(&mut self, slot: usize, depth: usize) -> bool {
        let canary = self.canary(slot);
        // SAFETY: `get` has written the canary.
        let damage = unsafe { &*canary }.iter().fold(0, |damage, word| damage | word ^ CANARY[0]);
        let overflowed = depth <= canary as usize || damage != 0;
        if overflowed {
            self.armed = 0;
        }
        overflowed
    }
}
