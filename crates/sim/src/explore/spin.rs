//! Detects a hand-written polling loop, which has endless schedules, apart from a repeated read.
//!
//! A PE that gets one answer some number of times while no heap changes is taken to be polling, and
//! has no move until one does. If it then ends without ever getting another answer, it was not, and
//! the search begins again with a higher number.

use std::collections::HashMap;

use crate::Span;

#[derive(Default)]
pub struct SpinDetector {
    /// Each span's value and how often the PE has read it, since the heaps got this digest.
    answers: HashMap<Span, (u64, usize)>,
    heaps: u64,
    /// The answers that it was taken to be waiting out, until one of them changes.
    held_on: HashMap<Span, (u64, usize)>,
}

impl SpinDetector {
    /// Notes an answer, and says whether the PE is now taken to be polling.
    pub fn note(&mut self, span: Span, answer: u64, heaps: u64, spins: usize) -> bool {
        if self.held_on.get(&span).is_some_and(|it| it.0 != answer) {
            self.held_on.clear();
        }
        if std::mem::replace(&mut self.heaps, heaps) != heaps {
            self.answers.clear();
        }
        let (latest, times) = self.answers.entry(span).or_default();
        (*latest, *times) = (answer, if *latest == answer { *times + 1 } else { 1 });
        let is_polling = *times >= spins;
        if is_polling {
            self.held_on = std::mem::take(&mut self.answers);
        }
        is_polling
    }

    /// The PE waits in the library, which says so by itself.
    pub fn forget(&mut self) {
        self.answers.clear();
    }

    /// Whether a PE that has ended was held for nothing.
    pub fn has_misjudged(&self) -> bool {
        !self.held_on.is_empty()
    }
}
