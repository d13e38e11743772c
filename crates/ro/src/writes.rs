//! Finds, among writes to a GPU's memory, those that one copy can make.

use oxshmem_core::shim;
use oxshmem_core::transport::Width;
use oxshmem_device::Rows;

/// Up to this size, a copy on the host costs less than a call of the driver.
const WORTH_JOINING: usize = 16 << 10;
/// From this many, one copy of rows is quicker than a batch of words.
const LEAST_ROWS: usize = 6;
/// The most bytes of a run that has several writes.
pub const LONGEST_RUN: usize = 256 << 10;

/// A copy from the host that has been put off.
#[derive(Clone, Copy)]
pub struct Write {
    pub dest: *mut u8,
    pub source: *const u8,
    pub bytes: usize,
}

impl Write {
    pub fn is_word(&self) -> bool {
        shim::one_word(self.dest, self.source, self.bytes) == Some(Width::Eight)
    }

    fn step_to(&self, next: &Self) -> usize {
        next.dest.addr() - self.dest.addr()
    }
}

/// Takes the first run off writes that are sorted by their destinations. Its writes touch, or else
/// it comes with the pitch at which they lie, and they have one size.
pub fn next_run<'a>(writes: &mut &'a [Write]) -> Option<(&'a [Write], Option<usize>)> {
    let all = *writes;
    let first = all.first()?;
    let length = |follows: &dyn Fn(&Write, &Write) -> bool| {
        let mut bytes = first.bytes;
        let joins = |[last, next]: &&[Write; 2]| {
            bytes += next.bytes;
            follows(last, next)
                && last.bytes.max(next.bytes) <= WORTH_JOINING
                && bytes <= LONGEST_RUN
        };
        1 + all.array_windows().take_while(joins).count()
    };
    // A row must lie in the target's words as it does in the joined copy, or words could tear.
    let keeps_words = |pitch: usize| (pitch ^ first.bytes).is_multiple_of(8) || first.bytes < 8;
    let is_pitch = |&it: &usize| it > first.bytes && it <= Rows::MAX_PITCH && keeps_words(it);
    let pitch = all.get(1).map(|second| first.step_to(second)).filter(is_pitch);
    let rows = length(&|last, next| (Some(last.step_to(next)), next.bytes) == (pitch, first.bytes));
    let (count, pitch) = match rows {
        LEAST_ROWS.. => (rows, pitch),
        _ => (length(&|last, next| last.step_to(next) == last.bytes), None),
    };
    writes.split_off(..count).zip(Some(pitch))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(places: impl IntoIterator<Item = (usize, usize)>) -> Vec<(usize, Option<usize>)> {
        let write = |(at, bytes)| Write {
            dest: std::ptr::without_provenance_mut(at),
            source: std::ptr::null(),
            bytes,
        };
        let writes = Vec::from_iter(places.into_iter().map(write));
        let mut rest = &writes[..];
        std::iter::from_fn(|| next_run(&mut rest)).map(|(run, pitch)| (run.len(), pitch)).collect()
    }

    #[test]
    fn a_column_is_one_run_and_so_are_writes_that_touch() {
        let column = (0..100).map(|row| (64 * row, 8));
        let rest = [(9000, 3), (9003, 40), (9050, 8), (9050, 8)];
        assert_eq!(runs(column.chain(rest)), [(100, Some(64)), (2, None), (1, None), (1, None)]);
    }

    #[test]
    fn rows_that_are_few_or_too_far_apart_or_unaligned_stay_apart() {
        for (count, pitch, bytes) in [(5, 64, 8), (9, 2 << 30, 8), (9, 64, 12), (9, 0, 8)] {
            assert_eq!(runs((0..count).map(|row| (pitch * row, bytes))), vec![(1, None); count]);
        }
    }

    #[test]
    fn no_run_outgrows_its_room() {
        assert_eq!(runs((0..80).map(|row| (4096 * row, 4096))), [(64, None), (16, None)]);
    }
}
