//! Refusing a collective whose buffer is shorter than its arguments say.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::Call;
use crate::shim::lock;
use crate::{Offset, Result, Runtime, Transport, bail};

/// A buffer's place, and how many bytes of it are used.
type Buffer = (Offset, usize);

const NAMES: [&str; 2] = ["destination", "source"];

impl<T: Transport> Runtime<T> {
    /// Refuses a destination or a source that passes the end of the block in which it begins.
    pub fn require_rooms(&self, dest: Buffer, source: Buffer) -> Result<()> {
        [dest, source]
            .into_iter()
            .zip(NAMES)
            .try_for_each(|(it, name)| self.room(it, name).map(drop))
    }

    /// Gives a range that holds the buffer, and in which any other would fit too.
    fn room(&self, (at, bytes): Buffer, name: &str) -> Result<Range<usize>> {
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
    #[inline]
    pub(super) fn uses(&mut self, dest: Buffer, source: Buffer) -> Result<()> {
        let place = |(at, bytes): Buffer| (self.runtime.address(at), bytes);
        self.probe.moves(place(dest), (place(source).0, source.1));
        let allocations = self.runtime.allocations.load(Relaxed);
        if std::mem::replace(&mut self.progress.allocations, allocations) != allocations {
            self.progress.blocks = Default::default();
        }
        for ((buffer @ (at, bytes), block), name) in
            [dest, source].into_iter().zip(&mut self.progress.blocks).zip(NAMES)
        {
            if bytes > 0 && (at.bytes() < block.start || at.bytes() + bytes > block.end) {
                *block = self.runtime.room(buffer, name)?;
            }
        }
        Ok(())
    }
}
