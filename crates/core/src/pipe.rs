//! A stream of bytes through shared memory, from one thread at a time to one other.

use crate::layout::Flag;
use crate::shim::{self, Ordering};
use crate::transport::Width;

/// One end of a pipe. It is used only to write, or only to read.
pub struct Pipe {
    /// The counts of bytes that have been written and read, and then the bytes.
    base: *mut u8,
    capacity: usize,
    /// This end's count.
    moved: u64,
}

const WRITTEN: usize = 0;
const READ: usize = size_of::<Flag>();
const BYTES: usize = 2 * size_of::<Flag>();

impl Pipe {
    /// The size of the memory of a pipe that holds `capacity` bytes.
    pub const fn size_for(capacity: usize) -> usize {
        BYTES + capacity
    }

    /// # Safety
    /// `base` is zeroed memory of [that size](Self::size_for), which is aligned to 8 and outlasts the
    /// result. Only one other end is made of it.
    pub unsafe fn new(base: *mut u8, capacity: usize) -> Self {
        Self { base, capacity, moved: 0 }
    }

    /// Writes as many of `bytes` as there is room for, and says how many.
    ///
    /// # Safety
    /// `source` has that many.
    pub unsafe fn write(&mut self, source: *const u8, bytes: usize) -> usize {
        // SAFETY: the caller's promise, and that made to `new`.
        unsafe {
            // Pairs with the release in `read`, whose loads precede these stores.
            let read = shim::load(self.base.add(READ), Width::Eight, Ordering::Acquire);
            let count = bytes.min(self.capacity - (self.moved - read) as usize);
            if count > 0 {
                self.advance(count, |inside, at, part| shim::copy(inside, source.add(at), part));
                shim::store(self.base.add(WRITTEN), Width::Eight, self.moved, Ordering::Release);
            }
            count
        }
    }

    /// How many bytes can be read.
    pub fn pending(&self) -> usize {
        // SAFETY: the promise made to `new`. It pairs with the release in `write`.
        let all = unsafe { shim::load(self.base.add(WRITTEN), Width::Eight, Ordering::Acquire) };
        (all - self.moved) as usize
    }

    /// Reads as many of `bytes` as there are, and says how many.
    ///
    /// # Safety
    /// `dest` has room for that many.
    pub unsafe fn read(&mut self, dest: *mut u8, bytes: usize) -> usize {
        let count = bytes.min(self.pending());
        if count > 0 {
            // SAFETY: the caller's promise, and that made to `new`.
            unsafe {
                self.advance(count, |inside, at, part| shim::copy(dest.add(at), inside, part));
                shim::store(self.base.add(READ), Width::Eight, self.moved, Ordering::Release);
            }
        }
        count
    }

    /// Gives `copy` each part of the next `count` bytes: its place, its offset among them and its size.
    fn advance(&mut self, count: usize, copy: impl Fn(*mut u8, usize, usize)) {
        let start = self.moved as usize % self.capacity;
        let before_the_end = count.min(self.capacity - start);
        copy(self.base.wrapping_add(BYTES + start), 0, before_the_end);
        copy(self.base.wrapping_add(BYTES), before_the_end, count - before_the_end);
        self.moved += count as u64;
    }
}
