//! Waits and tests on this PE's own words. Each wait is a test in the one polling loop.

use crate::{Backoff, Compare, Number, Offset, Result, Runtime, Transport};

/// What the words of a [`Watch`] are compared with.
#[derive(Clone, Copy, Debug)]
pub enum Wanted<'a, N> {
    /// One value for all.
    Same(N),
    /// A value for each.
    Each(&'a [N]),
}

/// An array of symmetric words, and what is wanted of them.
#[derive(Clone, Copy, Debug)]
pub struct Watch<'a, N> {
    /// This PE's address of the first word.
    pub words: *const N,
    /// How many words there are. `Wanted::Each` and `skip` have as many entries.
    pub count: usize,
    /// A word whose entry is not zero is left out.
    pub skip: Option<&'a [i32]>,
    /// How words are compared.
    pub compare: Compare,
    /// What they are compared with.
    pub wanted: Wanted<'a, N>,
}

impl<N: Number> Watch<'_, N> {
    fn included(&self) -> impl Iterator<Item = usize> {
        (0..self.count).filter(|&index| self.skip.is_none_or(|skip| skip[index] == 0))
    }
}

impl<T: Transport> Runtime<T> {
    /// Repeats `test` until it gives a value.
    #[inline]
    pub fn poll<R>(&self, mut test: impl FnMut() -> Result<Option<R>>) -> Result<R> {
        let mut backoff = Backoff::new();
        loop {
            if let Some(found) = test()? {
                return Ok(found);
            }
            self.transport.pause(&mut backoff)?;
            Backoff::allow_interruption()?;
        }
    }

    /// Reads one of this PE's words, and acquires.
    #[inline]
    pub fn load<N: Number>(&self, word: *const N) -> Result<N> {
        self.load_at(self.word_offset(word.cast(), N::WIDTH, 1)?)
    }

    /// Says whether a word compares as asked.
    #[inline]
    pub fn test<N: Number>(&self, word: *const N, compare: Compare, value: N) -> Result<bool> {
        Ok(compare.holds(self.load(word)?, value))
    }

    /// Waits until a word compares as asked, and gives the value that did.
    #[inline]
    pub fn wait_until<N: Number>(&self, word: *const N, compare: Compare, value: N) -> Result<N> {
        self.wait_at(self.word_offset(word.cast(), N::WIDTH, 1)?, compare, value)
    }

    /// Says whether every included word compares as asked.
    pub fn test_all<N: Number>(&self, watch: &Watch<N>) -> Result<bool> {
        for index in watch.included() {
            if !self.test_one(watch, index)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Gives the first included word that compares as asked.
    pub fn test_any<N: Number>(&self, watch: &Watch<N>) -> Result<Option<usize>> {
        for index in watch.included() {
            if self.test_one(watch, index)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    /// Lists in `indices` the included words that compare as asked, and counts them.
    pub fn test_some<N: Number>(&self, watch: &Watch<N>, indices: &mut [usize]) -> Result<usize> {
        let mut found = 0;
        for index in watch.included() {
            if self.test_one(watch, index)? {
                indices[found] = index;
                found += 1;
            }
        }
        Ok(found)
    }

    /// Waits until each included word has compared as asked.
    pub fn wait_all<N: Number>(&self, watch: &Watch<N>) -> Result<()> {
        let wait = |index| self.poll(|| Ok(self.test_one(watch, index)?.then_some(())));
        watch.included().try_for_each(wait)
    }

    /// Waits for [`test_any`](Self::test_any). With no word included, it gives `None` at once.
    pub fn wait_any<N: Number>(&self, watch: &Watch<N>) -> Result<Option<usize>> {
        watch.included().next().map(|_| self.poll(|| self.test_any(watch))).transpose()
    }

    /// Waits for [`test_some`](Self::test_some). With no word included, it gives 0 at once.
    pub fn wait_some<N: Number>(&self, watch: &Watch<N>, indices: &mut [usize]) -> Result<usize> {
        if watch.included().next().is_none() {
            return Ok(0);
        }
        self.poll(|| Ok(Some(self.test_some(watch, indices)?).filter(|&found| found > 0)))
    }

    fn test_one<N: Number>(&self, watch: &Watch<N>, index: usize) -> Result<bool> {
        let first = self.word_offset(watch.words.cast(), N::WIDTH, watch.count)?;
        let value = match watch.wanted {
            Wanted::Same(value) => value,
            Wanted::Each(values) => values[index],
        };
        Ok(watch.compare.holds(self.load_at(first + index * size_of::<N>())?, value))
    }

    /// `at` is a checked word, or one of the library's own.
    #[inline]
    pub(crate) fn wait_at<N: Number>(&self, at: Offset, compare: Compare, value: N) -> Result<N> {
        self.poll(|| Ok(Some(self.load_at(at)?).filter(|&seen| compare.holds(seen, value))))
    }

    #[inline]
    pub(crate) fn load_at<N: Number>(&self, at: Offset) -> Result<N> {
        // SAFETY: callers in this crate pass an aligned word within a segment.
        unsafe { self.transport.load(at, N::WIDTH).map(N::from_word) }
    }
}
