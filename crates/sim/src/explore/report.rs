//! What an exploration gives.

use std::collections::BTreeMap;
use std::fmt;

use oxshmem_core::Error;

use super::Schedule;

/// One run, told step by step. It prints as a numbered list, and then its schedule.
#[derive(Clone, PartialEq, Eq)]
pub struct Story {
    pub(super) steps: Vec<String>,
    pub(super) schedule: Schedule,
}

impl Story {
    /// The steps, a sentence each. The library's own messages are left out.
    pub fn steps(&self) -> &[String] {
        &self.steps
    }

    /// The schedule that makes this run again.
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }
}

impl fmt::Display for Story {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, step) in (1..).zip(&self.steps) {
            writeln!(f, "{number:4}. {step}")?;
        }
        write!(f, "To replay: {}", self.schedule)
    }
}

impl fmt::Debug for Story {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The outcomes of a program. An outcome is what each PE returned, in PE order.
pub struct Outcomes<R> {
    pub(super) stories: BTreeMap<Vec<R>, Story>,
    pub(super) runs: usize,
}

impl<R: Ord> Outcomes<R> {
    /// Each outcome once, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[R]> {
        self.stories.keys().map(Vec::as_slice)
    }

    /// A run that has `outcome`, if any has.
    pub fn story(&self, outcome: &[R]) -> Option<&Story> {
        self.stories.get(outcome)
    }

    /// How many runs were made.
    pub fn runs(&self) -> usize {
        self.runs
    }
}

impl<R: fmt::Debug> fmt::Debug for Outcomes<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.stories.keys()).finish()
    }
}

/// Why an exploration has no set of outcomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// In some run a PE panics or returns an error.
    PeFails,
    /// In some run a PE waits for what never comes.
    Hang,
    /// The program has too many runs, or too long a one. Nothing is known of the rest.
    TooLarge,
    /// The exploration could not be made as it was asked for.
    Refused,
}

/// A run that goes wrong, or an exploration that cannot be finished.
#[derive(Clone)]
pub struct Failure {
    pub(super) kind: FailureKind,
    pub(super) message: String,
    pub(super) story: Option<Story>,
}

impl Failure {
    pub(super) fn new(kind: FailureKind, message: String) -> Self {
        Self { kind, message, story: None }
    }

    /// What went wrong.
    pub fn kind(&self) -> FailureKind {
        self.kind
    }

    /// The run in which a PE fails or hangs.
    pub fn story(&self) -> Option<&Story> {
        self.story.as_ref()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(FailureKind::Refused, error.to_string())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.story.iter().try_for_each(|story| write!(f, "\n{story}"))
    }
}

/// The same text as `Display`, because `unwrap` shows this form.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}
