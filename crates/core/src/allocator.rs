//! Divides a range of offsets. The same calls give the same offsets on every PE.
//!
//! The bookkeeping is kept outside the heap, which may be a GPU's memory and which peers may overrun.

use std::collections::{BTreeMap, BTreeSet};

/// Every block's size and place are multiples of this.
pub(crate) const GRAIN: usize = 128;

/// A best-fit allocator that merges free neighbours.
#[derive(Debug, Default)]
pub(crate) struct Allocator {
    /// Start to size.
    live: BTreeMap<usize, usize>,
    /// Start to size. No two touch.
    holes: BTreeMap<usize, usize>,
    /// The same holes as (size, start).
    holes_by_size: BTreeSet<(usize, usize)>,
}

impl Allocator {
    pub(crate) fn new(bytes: usize) -> Self {
        let mut new = Self::default();
        new.add_hole(0, bytes / GRAIN * GRAIN);
        new
    }

    /// Takes `bytes`, above zero, at a multiple of `align`, a power of two.
    pub(crate) fn allocate(&mut self, bytes: usize, align: usize) -> Option<usize> {
        let bytes = bytes.checked_next_multiple_of(GRAIN)?;
        let fits = |&(size, hole): &(usize, usize)| {
            let start = hole.checked_next_multiple_of(align)?;
            (start - hole <= size - bytes).then_some((hole, size, start))
        };
        // A hole with room for any padding is found at once; tighter ones need a search.
        let roomy = bytes.saturating_add(align.saturating_sub(GRAIN));
        let roomy = self.holes_by_size.range((roomy, 0)..);
        let (hole, size, start) =
            roomy.chain(self.holes_by_size.range((bytes, 0)..)).find_map(fits)?;
        self.remove_hole(hole, size);
        self.add_hole(hole, start - hole);
        self.add_hole(start + bytes, hole + size - start - bytes);
        self.live.insert(start, bytes);
        Some(start)
    }

    /// Gives back the block at `start`, and says whether there was one.
    pub(crate) fn free(&mut self, mut start: usize) -> bool {
        let Some(bytes) = self.live.remove(&start) else { return false };
        let mut end = start + bytes;
        if let Some(&size) = self.holes.get(&end) {
            self.remove_hole(end, size);
            end += size;
        }
        if let Some((&before, &size)) = self.holes.range(..start).next_back()
            && before + size == start
        {
            self.remove_hole(before, size);
            start = before;
        }
        self.add_hole(start, end - start);
        true
    }

    /// The start of the live block that holds `offset`.
    pub(crate) fn block_around(&self, offset: usize) -> Option<usize> {
        let (&start, &size) = self.live.range(..=offset).next_back()?;
        (offset < start + size).then_some(start)
    }

    /// The size of the live block at `start`.
    pub(crate) fn size_at(&self, start: usize) -> usize {
        self.live[&start]
    }

    /// The starts of the live blocks, in order.
    pub(crate) fn starts(&self) -> impl Iterator<Item = usize> {
        self.live.keys().copied()
    }

    pub(crate) fn largest_hole(&self) -> usize {
        self.holes_by_size.last().map_or(0, |&(size, _)| size)
    }

    fn add_hole(&mut self, start: usize, size: usize) {
        if size > 0 {
            self.holes.insert(start, size);
            self.holes_by_size.insert((size, start));
        }
    }

    fn remove_hole(&mut self, start: usize, size: usize) {
        self.holes.remove(&start);
        self.holes_by_size.remove(&(size, start));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const HEAP: usize = 1 << 16;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn blocks_are_aligned_and_apart_and_all_space_comes_back(
            steps in prop::collection::vec((1..9000usize, 3..14u32, any::<Option<usize>>()), 1..80)
        ) {
            let mut allocator = Allocator::new(HEAP);
            let mut live: Vec<(usize, usize)> = Vec::new();
            for (bytes, shift, victim) in steps {
                let clear = |at: usize| live.iter().all(|&(s, n)| at + bytes <= s || s + n <= at);
                let align = GRAIN.max(1 << shift);
                match allocator.allocate(bytes, 1 << shift) {
                    Some(at) => {
                        prop_assert!(at % align == 0 && at + bytes <= HEAP && clear(at));
                        live.push((at, bytes));
                    }
                    None => prop_assert!(!(0..=HEAP - bytes).step_by(align).any(clear)),
                }
                if let Some(victim) = victim.filter(|_| !live.is_empty()) {
                    let (at, _) = live.swap_remove(victim % live.len());
                    prop_assert!(allocator.free(at) && !allocator.free(at));
                }
            }
            live.iter().for_each(|&(at, _)| assert!(allocator.free(at)));
            prop_assert_eq!(allocator.largest_hole(), HEAP);
        }
    }

    #[test]
    fn sizes_pass_4_gib_and_do_not_wrap() {
        let mut allocator = Allocator::new(12 << 30);
        assert_eq!(allocator.allocate(5 << 30, 8), Some(0));
        assert_eq!(allocator.allocate(1, 8), Some(5 << 30));
        assert_eq!(allocator.allocate(usize::MAX, 8), None);
        assert_eq!(allocator.allocate(1, 1 << 63), None);
    }
}
