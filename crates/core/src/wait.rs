//! Waits and tests on this PE's own words. Each wait is a test in the one polling loop.

use crate::probe::{self, Tag, Until};
use crate::stuck::{Awaited, Note, Place, Word};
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
fn awaited<N: Number>(place: Place, count: usize, compare: Compare, wanted: N, seen: N) -> Awaited {
    let (wanted, seen) = (wanted.to_word(), seen.to_word());
    Awaited::Word(Word { place, count, kind: N::KIND, compare, wanted, seen })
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
        self.wait_at(enter, at, Place::Heap(at.bytes()), compare, value)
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
        self.find(watch, watch.included())
    }

    /// Lists in `indices` the included words that compare as asked, and counts them.
    pub fn test_some<N: Number>(&self, watch: &Watch<N>, indices: &mut [usize]) -> Result<usize> {
        self.list(watch, watch.included(), indices)
    }

    /// Waits until each included word has compared as asked.
    pub fn wait_all<N: Number>(&self, watch: &Watch<N>) -> Result<()> {
        watch.included().try_for_each(|index| {
            let at = self.place_of(watch, index)?;
            let place = Place::Heap(at.bytes());
            self.wait_at(|| (), at, place, watch.compare, watch.wanted(index)).map(drop)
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
            let place = Place::Heap(at.bytes());
            note.poll_failed(|| {
                awaited(place, watch.included().count(), watch.compare, wanted, seen)
            });
            self.find(watch, watch.included().skip(1))
        };
        self.poll(look).map(Some)
    }

    /// Waits for [`test_some`](Self::test_some). With no word included, it gives 0 at once.
    pub fn wait_some<N: Number>(&self, watch: &Watch<N>, indices: &mut [usize]) -> Result<usize> {
        let Some(first) = self.wait_any(watch)? else { return Ok(0) };
        indices[0] = first;
        let later = watch.included().filter(|&index| index > first);
        Ok(1 + self.list(watch, later, &mut indices[1..])?)
    }

    fn find<N: Number>(
        &self,
        watch: &Watch<N>,
        among: impl Iterator<Item = usize>,
    ) -> Result<Option<usize>> {
        for index in among {
            if self.test_one(watch, index)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    fn list<N: Number>(
        &self,
        watch: &Watch<N>,
        among: impl Iterator<Item = usize>,
        indices: &mut [usize],
    ) -> Result<usize> {
        let mut found = 0;
        for index in among {
            if self.test_one(watch, index)? {
                indices[found] = index;
                found += 1;
            }
        }
        Ok(found)
    }

    fn place_of<N: Number>(&self, watch: &Watch<N>, index: usize) -> Result<Offset> {
        Ok(self.word_offset(watch.words.cast(), N::WIDTH, watch.count)? + index * size_of::<N>())
    }

    fn test_one<N: Number>(&self, watch: &Watch<N>, index: usize) -> Result<bool> {
        let (at, wanted) = (self.place_of(watch, index)?, watch.wanted(index));
        probe::wants(watch.compare, wanted);
        Ok(watch.compare.holds(self.load_at(at)?, wanted))
    }

    /// `at` is a checked word, or one of the library's own.
    #[inline]
    fn wait_at<N: Number, G>(
        &self,
        enter: impl Fn() -> G,
        at: Offset,
        place: Place,
        compare: Compare,
        value: N,
    ) -> Result<N> {
        let mut entered = None;
        let mut note = Note::default();
        self.poll(|| {
            probe::wants(compare, value);
            let seen = self.load_at(at)?;
            if compare.holds(seen, value) {
                return Ok(Some(seen));
            }
            entered.get_or_insert_with(&enter);
            note.poll_failed(|| awaited(place, 1, compare, value, seen));
            Ok(None)
        })
    }

    #[inline]
    pub(crate) fn load_at<N: Number>(&self, at: Offset) -> Result<N> {
        // SAFETY: callers in this crate pass an aligned word within a segment.
        unsafe { self.transport.load(at, N::WIDTH).map(N::from_word) }
    }
}
