//! Refusing a collective whose buffer is shorter than its arguments say.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::Call;
use crate::shim::lock;
use crate::team::Progress;
use crate::{Offset, Result, Runtime, Transport, bail, probe};

/// A buffer's offset, and how many bytes of it are used.
type Buffer = (Offset, usize);

impl<T: Transport> Runtime<T> {
    /// Refuses a destination or a source that passes the end of the block in which it begins.
    pub fn require_in_bounds(&self, dest: Buffer, source: Buffer) -> Result<()> {
        self.allocations_of(dest, source).map(drop)
    }

    #[inline(never)]
    fn allocations_of(&self, dest: Buffer, source: Buffer) -> Result<[Range<usize>; 2]> {
        Ok([self.allocation_of(dest, "destination")?, self.allocation_of(source, "source")?])
    }

    /// Gives a range that holds the buffer, and in which any other would fit too.
    fn allocation_of(&self, (at, bytes): Buffer, name: &str) -> Result<Range<usize>> {
        let (start, end) = (at.bytes(), at.bytes() + bytes);
        let allocator = &lock(&self.heap).allocator;
        match allocator.block_around(start).map(|first| first..first + allocator.size_at(first)) {
            Some(block) if end > block.end => bail!(
                BadAddress,
                "the {name} is too short: the call needs {bytes} bytes at {:p}, and that \
                 allocation has room for {}; allocate more, or give a smaller count",
                self.address(at),
                block.end - start
            ),
            block => Ok(block.unwrap_or(start..end)),
        }
    }
}

impl<T: Transport> Call<'_, T> {
    /// The call writes `dest` and reads `source`. It asks the allocator only about a buffer outside
    /// the last one's block, since that would cost a small collective a tenth of its time.
    #[inline(always)]
    pub(super) fn uses(&mut self, dest: Buffer, source: Buffer) -> Result<()> {
        if probe::is_on() {
            let [to, from] = [dest.0, source.0].map(|at| self.runtime.address(at));
            self.probe.moves((to, dest.1), (from, source.1));
        }
        let holds = |block: &Range<usize>, (at, bytes): Buffer| {
            block.start <= at.bytes() && at.bytes() + bytes <= block.end
        };
        let Progress { blocks, allocations, .. } = &mut *self.progress;
        let now = self.runtime.allocations.load(Relaxed);
        if !(*allocations == now && holds(&blocks[0], dest) && holds(&blocks[1], source)) {
            (*blocks, *allocations) = (self.runtime.allocations_of(dest, source)?, now);
        }
        Ok(())
    }
}
