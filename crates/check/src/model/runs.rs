//! The program's own accesses, as one instruction makes them in a loop.

use super::calls::CallId;
use super::ranges::Bytes;

/// `count` accesses of `size` bytes, `stride` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Run {
    pub call: CallId,
    pub writes: bool,
    pub start: u64,
    pub size: u64,
    pub stride: u64,
    pub count: u64,
}

impl Run {
    /// The same bytes, as one access if they have no gaps.
    pub fn coalesced(self) -> Self {
        if self.count > 1 && self.stride > self.size {
            return self;
        }
        Self { size: self.size + self.stride * (self.count - 1), stride: 0, count: 1, ..self }
    }

    pub fn pieces(self) -> impl Iterator<Item = Bytes> {
        (0..self.count)
            .map(move |at| self.start + at * self.stride)
            .map(move |at| at..at + self.size)
    }
}

/// Merges the adjacent runs of neighbouring lanes.
pub fn join(mut runs: Vec<Run>) -> Vec<Run> {
    runs.sort_unstable();
    let mut tails = Vec::new();
    runs.dedup_by(|next, last| {
        let end = last.start + last.size;
        let fits = (next.call, next.writes, next.stride) == (last.call, last.writes, last.stride)
            && next.start <= end
            && (next.count == last.count || next.count + 1 == last.count);
        if fits {
            if next.count < last.count {
                tails.push(Run { start: last.start + next.count * last.stride, count: 1, ..*last });
            }
            (last.size, last.count) = (end.max(next.start + next.size) - last.start, next.count);
        }
        fits
    });
    runs.into_iter().chain(tails).map(Run::coalesced).collect()
}
