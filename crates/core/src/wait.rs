//! Waits and tests on this PE's own words. Each wait is a test in the one polling loop.

use crate::hang_report::{Awaited, Note, Place, Word};
use crate::probe::{self, Tag, Until};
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

    fn wanted(&self, index: usize) -> N {
        match self.wanted {
            Wanted::Same(value) => value,
            Wanted::Each(values) => values[index],
        }
    }
}

#[inline(always)]
fn awaited<N: Number>(at: Offset, count: usize, compare: Compare, wanted: N, seen: N) -> Awaited {
    let (place, wanted, seen) = (Place::Heap(at.bytes()), wanted.to_word(), seen.to_word());
    Awaited::Word(Word { place, count, kind: N::KIND, compare, wanted, seen })
}

/// Stores the `found` indices in `indices`, and counts them.
fn list(mut found: impl Iterator<Item = Result<usize>>, indices: &mut [usize]) -> Result<usize> {
    found.try_fold(0, |count, index| {
        indices[count] = index?;
        Ok(count + 1)
    })
}

impl<T: Transport> Runtime<T> {
    /// Repeats `test` until it gives a value. The wait is not one for peers, so it is not reported.
    #[inline(always)]
    pub fn poll<R>(&self, mut test: impl FnMut() -> Result<Option<R>>) -> Result<R> {
        let mut backoff = Backoff::new();
        let _waiting = Until::new(Tag::Waiting, [], Tag::Waited);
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
        probe::wants(compare, value);
        Ok(compare.holds(self.load(word)?, value))
    }

    /// Waits until a word compares as asked, and gives the value that did.
    #[inline]
    pub fn wait_until<N: Number>(&self, word: *const N, compare: Compare, value: N) -> Result<N> {
        self.wait_until_as(|| (), word, compare, value)
    }

    /// The same. Only once a poll has failed is `enter` called, to name the call in reports.
    #[inline]
    pub fn wait_until_as<N: Number, G>(
        &self,
        enter: impl Fn() -> G,
        word: *const N,
        compare: Compare,
        value: N,
    ) -> Result<N> {
        let at = self.word_offset(word.cast(), N::WIDTH, 1)?;
        let mut entered = None;
        let mut note = Note::default();
        self.poll(|| {
            probe::wants(compare, value);
            let seen = self.load_at(at)?;
            if compare.holds(seen, value) {
                return Ok(Some(seen));
            }
            entered.get_or_insert_with(&enter);
            note.poll_failed(|| awaited(at, 1, compare, value, seen));
            Ok(None)
        })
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
        self.matching(watch, watch.included()).next().transpose()
    }

    /// Lists in `indices` the included words that compare as asked, and counts them.
    pub fn test_some<N: Number>(&self, watch: &Watch<N>, indices: &mut [usize]) -> Result<usize> {
        list(self.matching(watch, watch.included()), indices)
    }

    /// Waits until each included word has compared as asked.
    pub fn wait_all<N: Number>(&self, watch: &Watch<N>) -> Result<()> {
        watch.included().try_for_each(|index| {
            let word = self.address(self.place_of(watch, index)?).cast();
            self.wait_until(word, watch.compare, watch.wanted(index)).map(drop)
        })
    }

    /// Waits for [`test_any`](Self::test_any). With no word included, it gives `None` at once.
    pub fn wait_any<N: Number>(&self, watch: &Watch<N>) -> Result<Option<usize>> {
        let Some(first) = watch.included().next() else { return Ok(None) };
        let (at, wanted) = (self.place_of(watch, first)?, watch.wanted(first));
        let mut note = Note::default();
        let look = || {
            probe::wants(watch.compare, wanted);
            let seen = self.load_at(at)?;
            if watch.compare.holds(seen, wanted) {
                return Ok(Some(first));
            }
            note.poll_failed(|| awaited(at, watch.included().count(), watch.compare, wanted, seen));
            self.matching(watch, watch.included().skip(1)).next().transpose()
        };
        self.poll(look).map(Some)
    }

    /// Waits for [`test_some`](Self::test_some). With no word included, it gives 0 at once.
    pub fn wait_some<N: Number>(&self, watch: &Watch<N>, indices: &mut [usize]) -> Result<usize> {
        let Some(first) = self.wait_any(watch)? else { return Ok(0) };
        indices[0] = first;
        let later = watch.included().filter(|&index| index > first);
        Ok(1 + list(self.matching(watch, later), &mut indices[1..])?)
    }

    /// The indices `among` whose words compare as asked. It reads each word only when it gets to it.
    fn matching<N: Number>(
        &self,
        watch: &Watch<N>,
        among: impl Iterator<Item = usize>,
    ) -> impl Iterator<Item = Result<usize>> {
        among.filter_map(|at| self.test_one(watch, at).map(|holds| holds.then_some(at)).transpose())
    }

    fn place_of<N: Number>(&self, watch: &Watch<N>, index: usize) -> Result<Offset> {
        Ok(self.word_offset(watch.words.cast(), N::WIDTH, watch.count)? + index * size_of::<N>())
    }

    fn test_one<N: Number>(&self, watch: &Watch<N>, index: usize) -> Result<bool> {
        let (at, wanted) = (self.place_of(watch, index)?, watch.wanted(index));
        probe::wants(watch.compare, wanted);
        Ok(watch.compare.holds(self.load_at(at)?, wanted))
    }

    #[inline]
    pub(crate) fn load_at<N: Number>(&self, at: Offset) -> Result<N> {
        // SAFETY: callers in this crate pass an aligned word within a segment.
        unsafe { self.transport.load(at, N::WIDTH).map(N::from_word) }
    }
}
