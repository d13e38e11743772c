//! What a check has found, for people and as JSON.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use serde::Serialize;

/// The version of the JSON.
const VERSION: u32 = 1;

/// What is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "lowercase")]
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
    #[strum(to_string = "use after free")]
    UseAfterFree,
    /// The program itself has failed.
    Failure,
}

/// One participant in a finding, such as one side of a race.
#[derive(Clone, Debug, Serialize)]
pub struct Party {
    pub pe: usize,
    pub workgroup: Option<u64>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function: Option<String>,
    /// The file and line, or what is known in their place.
    pub place: String,
    pub call: Option<String>,
    pub does: String,
}

/// One error in the program.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub summary: String,
    pub parties: Vec<Party>,
    pub why: String,
    pub cure: String,
    /// The last lines that a failed program wrote.
    pub output: Vec<String>,
    pub seed: u64,
    pub replay: String,
}

impl Finding {
    pub fn new(kind: Kind, summary: String, parties: Vec<Party>, why: &str, cure: &str) -> Self {
        let (output, seed, replay) = Default::default();
        Self { kind, summary, parties, why: why.into(), cure: cure.into(), output, seed, replay }
    }
}

/// What the checker could and could not see in one run.
#[derive(Default)]
pub(crate) struct Coverage {
    /// The most PEs that one job has had.
    pub largest_job: usize,
    pub host_is_uninstrumented: bool,
    pub is_opaque: bool,
    pub has_kernels: bool,
    pub sees_kernels: bool,
    pub lost_time_slicing: bool,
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

    /// Adds one schedule's findings, except those on lines that are already reported.
    pub(crate) fn add(
        &mut self,
        findings: Vec<Finding>,
        seed: u64,
        replay: &str,
        coverage: Coverage,
    ) {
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
                coverage.host_is_uninstrumented && !coverage.is_opaque,
                "the host's own loads and stores were not seen: build with `oshcc --check` or \
                 `oshc++ --check`",
            ),
            (
                coverage.is_opaque,
                "in Rust and Python, the host's own loads and stores are not seen, and a PE's \
                 threads count as one",
            ),
            (
                coverage.has_kernels && !coverage.sees_kernels,
                "the kernels' own loads and stores were not seen: build with `oshc++ --check`, and \
                 leave out --calls-only",
            ),
            (lacks_lines, "some places have no line: build with debugging information (-g)"),
            (
                coverage.lost_time_slicing && self.findings.len() > before,
                "the PEs were not time-sliced, because of threads or a long time with no call, so \
                 a replay may differ",
            ),
        ];
        self.notes.extend(notes.into_iter().filter(|it| it.0).map(|it| it.1));
    }
}

/// Strips control characters from the program's text, which a terminal would interpret.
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
        let line = text.lines().nth(self.line?.checked_sub(1)? as usize)?;
        Some(line.trim().chars().take(120).collect())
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
