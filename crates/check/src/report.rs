//! What a check has found, for people and as JSON.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use serde::Serialize;

/// The version of the JSON.
const VERSION: u32 = 1;

/// What is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Kind {
    /// Nothing orders two accesses to one byte, of which one writes.
    Race,
    /// No PE can go on.
    Hang,
    /// A schedule has passed its time limit.
    Timeout,
    /// The members of a team make different collective calls.
    Mismatch,
    /// An access lies outside its allocation or variable.
    Overrun,
    /// An access is to an allocation that has been freed.
    UseAfterFree,
    /// The program itself has failed.
    Failure,
}

impl Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Race => "race",
            Self::Hang => "hang",
            Self::Timeout => "timeout",
            Self::Mismatch => "mismatch",
            Self::Overrun => "overrun",
            Self::UseAfterFree => "use after free",
            Self::Failure => "failure",
        })
    }
}

/// One who has a part in a finding.
#[derive(Clone, Debug, Serialize)]
pub struct Party {
    pub(crate) pe: usize,
    pub(crate) workgroup: Option<u64>,
    pub(crate) file: Option<String>,
    pub(crate) line: Option<u32>,
    pub(crate) function: Option<String>,
    /// The file and line, or what is known in their place.
    pub(crate) place: String,
    pub(crate) call: Option<String>,
    pub(crate) does: String,
}

/// One thing to mend.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub(crate) kind: Kind,
    pub(crate) summary: String,
    pub(crate) parties: Vec<Party>,
    pub(crate) why: String,
    pub(crate) cure: String,
    /// The last lines that a failed program wrote.
    pub(crate) output: Vec<String>,
    pub(crate) seed: u64,
    pub(crate) replay: String,
}

impl Finding {
    pub(crate) fn new(
        kind: Kind,
        summary: String,
        parties: Vec<Party>,
        (why, cure): (String, String),
    ) -> Self {
        Self {
            kind,
            summary,
            parties,
            why,
            cure,
            output: Vec::new(),
            seed: 0,
            replay: String::new(),
        }
    }
}

/// What could be seen of one run.
#[derive(Default)]
pub(crate) struct Sight {
    pub has_joined: bool,
    pub misses_the_host: bool,
    pub is_opaque: bool,
    pub has_kernels: bool,
    pub sees_kernels: bool,
    pub is_unruly: bool,
}

/// All that a check has found, and what it could not see.
#[derive(Debug, Serialize)]
pub struct Report {
    version: u32,
    pes: usize,
    schedules: u64,
    findings: Vec<Finding>,
    notes: BTreeSet<&'static str>,
    #[serde(skip)]
    known: BTreeSet<(Kind, BTreeSet<String>)>,
}

impl Report {
    pub(crate) fn new(pes: usize) -> Self {
        let (findings, notes, known) = Default::default();
        Self { version: VERSION, pes, schedules: 0, findings, notes, known }
    }

    /// Whether nothing was found.
    pub fn is_clean(&self) -> bool {
        self.findings.is_empty()
    }

    /// Takes in one schedule's findings, but for those on lines that have been reported.
    pub(crate) fn add(&mut self, findings: Vec<Finding>, seed: u64, replay: &str, sight: Sight) {
        self.schedules += 1;
        let (before, mut lacks_lines) = (self.findings.len(), false);
        for finding in findings {
            let places = finding.parties.iter().map(|it| it.place.clone()).collect();
            lacks_lines |= finding.parties.iter().any(|it| it.line.is_none());
            if self.known.insert((finding.kind, places)) {
                self.findings.push(Finding { seed, replay: replay.into(), ..finding });
            }
        }
        let notes = [
            (
                sight.misses_the_host && !sight.is_opaque,
                "the host's own loads and stores were not seen: build with `oshcc --check` or \
                 `oshc++ --check`",
            ),
            (
                sight.is_opaque,
                "in Rust and Python, the host's own loads and stores are not seen, and a PE's \
                 threads count as one",
            ),
            (
                sight.has_kernels && !sight.sees_kernels,
                "the kernels' own loads and stores were not seen: build with `oshc++ --check`, and \
                 leave out --calls-only",
            ),
            (lacks_lines, "some places have no line: build with debugging information (-g)"),
            (
                sight.is_unruly && self.findings.len() > before,
                "the PEs did not take turns, because of threads or a long silence, so a replay may \
                 go another way",
            ),
        ];
        self.notes.extend(notes.into_iter().filter(|it| it.0).map(|it| it.1));
    }
}

/// The program's text, which may not steer a terminal.
fn plain(text: &str) -> String {
    text.chars().map(|it| if it.is_control() { ' ' } else { it }).collect()
}

fn count(number: u64, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

impl Party {
    fn source(&self) -> Option<String> {
        let file = self.file.as_ref().filter(|it| std::path::Path::new(it).is_file())?;
        let text = String::from_utf8_lossy(&std::fs::read(file).ok()?).into_owned();
        Some(
            text.lines()
                .nth(self.line?.checked_sub(1)? as usize)?
                .trim()
                .chars()
                .take(120)
                .collect(),
        )
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", self.kind, plain(&self.summary))?;
        for party in &self.parties {
            let workgroup =
                party.workgroup.map(|it| format!(", workgroup {it},")).unwrap_or_default();
            let (place, does) = (plain(&party.place), plain(&party.does));
            writeln!(f, "  {place}: PE {}{workgroup} {does}", party.pe)?;
            party.source().iter().try_for_each(|line| writeln!(f, "      {}", plain(line)))?;
        }
        self.output.iter().try_for_each(|line| writeln!(f, "  | {}", plain(line)))?;
        let rows = [("why:", &self.why), ("cure:", &self.cure), ("replay:", &self.replay)];
        rows.iter().try_for_each(|(name, text)| writeln!(f, "  {name:7} {}", plain(text)))
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings.iter().try_for_each(|finding| writeln!(f, "{finding}"))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {note}"))?;
        let (findings, pes) =
            (count(self.findings.len() as u64, "finding"), count(self.pes as u64, "PE"));
        writeln!(f, "{findings} in {} of {pes}", count(self.schedules, "schedule"))
    }
}
