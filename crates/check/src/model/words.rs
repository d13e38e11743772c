//! The clock that a thread acquires by reading a word of one PE's memory, or from a sync key.

use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use super::calls::CallId;
use super::clock::{Clock, View};
use super::ranges::{Bytes, Ranges};
use super::shadow::{Observers, Shadow};

/// A put, a signal or an atomic that has been issued.
pub struct Update {
    pub view: View,
    pub observers: Rc<Observers>,
}

/// The updates that produced a word's value: the last that replaced it, and all since.
#[derive(Clone, Default)]
pub struct Word {
    end: u64,
    pub clock: Clock,
    updates: Vec<Weak<Observers>>,
    last_call: Option<CallId>,
}

impl Word {
    pub fn apply(&mut self, update: &Update, replaces: bool) {
        if replaces {
            *self = Self { end: self.end, ..Self::default() };
        }
        self.clock.join(&update.view.released());
        if self.updates.len() == self.updates.capacity() {
            self.updates.retain(|it| it.strong_count() > 0);
            self.updates.reserve(self.updates.len());
        }
        self.updates.push(Rc::downgrade(&update.observers));
        self.last_call = update.view.call;
    }

    /// Whoever observes one of the updates has observed those before it.
    pub fn observe(&self, view: &View) {
        _ = self.updates.iter().rev().filter_map(Weak::upgrade).all(|it| it.add(view));
    }
}

#[derive(Default)]
pub struct Words {
    /// Those that have been read or updated as words since a put last landed on them.
    known: BTreeMap<u64, Word>,
    /// The last put to land on each byte.
    puts: Ranges<Rc<Update>>,
}

impl Words {
    fn around(&self, address: u64) -> Option<u64> {
        let (&start, word) = self.known.range(..=address).next_back()?;
        (word.end > address).then_some(start)
    }

    pub fn at(&mut self, bytes: &Bytes, shadow: &mut Shadow) -> &mut Word {
        let start = self.around(bytes.start).unwrap_or(bytes.start);
        self.known.entry(start).or_insert_with(|| {
            let mut word = Word { end: bytes.end, ..Word::default() };
            for (part, put) in self.puts.within(bytes) {
                let observers = shadow.split_word(&part, &put.observers);
                word.apply(&Update { view: put.view.clone(), observers }, false);
            }
            word
        })
    }

    /// The call that last updated the word at `bytes`.
    pub fn last_call(&self, bytes: &Bytes) -> Option<CallId> {
        match self.around(bytes.start) {
            Some(start) => self.known[&start].last_call,
            None => self.puts.within(bytes).last()?.1.view.call,
        }
    }

    pub fn land(&mut self, bytes: &Bytes, put: Rc<Update>) {
        self.forget_words(bytes);
        self.puts.set(bytes, put);
    }

    fn forget_words(&mut self, bytes: &Bytes) {
        let start = self.around(bytes.start).unwrap_or(bytes.start);
        self.known.extract_if(start..bytes.end, |_, _| true).for_each(drop);
    }

    pub fn forget(&mut self, bytes: &Bytes) {
        self.forget_words(bytes);
        self.puts.remove(bytes);
    }
}
