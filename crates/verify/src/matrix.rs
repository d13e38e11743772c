//! The rows, and choosing among them.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

/// Its error says why the matrix could not be run, as opposed to a row's failure.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// How thorough a run is. Each tier includes those before it.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Tier {
    /// Start-up, and a put, a get and an atomic.
    Quick,
    /// Atomics, signals, barriers and the common collectives.
    Standard,
    /// Every scope of put and get, tiles, and the host's calls.
    Comprehensive,
    /// Every kind that rocSHMEM's tester has.
    Full,
    /// Kinds and shapes that it lacks, such as collectives at every count.
    Extended,
}

/// One kind of test, in one shape.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    /// Names the code that runs it.
    pub kind: String,
    /// The kind's number in rocSHMEM's tester.
    pub id: Option<u32>,
    /// PEs in its job.
    pub pes: usize,
    /// Workgroups on each PE.
    pub workgroups: u32,
    /// Threads in each workgroup.
    pub threads: u32,
    /// Its largest message, if it has sizes.
    pub max_bytes: Option<usize>,
    /// The first tier that has it.
    pub tier: Tier,
    /// Words by which it can be chosen.
    pub labels: Vec<String>,
    /// The variables that its job is given.
    pub settings: Vec<(String, String)>,
}

impl Row {
    fn parse(line: &str) -> Option<Self> {
        let fields: [&str; 9] = line.split('\t').collect::<Vec<_>>().try_into().ok()?;
        let [kind, id, pes, workgroups, threads, max_bytes, tier, labels, settings] = fields;
        let given = |field| Some(field).filter(|&text: &&str| text != "-");
        let settings = settings.split(',').filter_map(|setting| setting.split_once('='));
        Some(Self {
            kind: kind.into(),
            id: given(id).map(str::parse).transpose().ok()?,
            pes: pes.parse().ok()?,
            workgroups: workgroups.parse().ok()?,
            threads: threads.parse().ok()?,
            max_bytes: given(max_bytes).map(str::parse).transpose().ok()?,
            tier: tier.parse().ok()?,
            labels: labels.split(',').map(String::from).collect(),
            settings: settings.map(|(name, value)| (name.into(), value.into())).collect(),
        })
    }

    /// Whether its PEs find each other by a unique id, and not through their launcher.
    pub fn starts_by_unique_id(&self) -> bool {
        self.labels.iter().any(|label| label == "uniqueid")
    }

    fn matches(&self, word: &str) -> bool {
        let name = self.to_string();
        self.labels.iter().chain([&self.kind, &name]).any(|it| it.eq_ignore_ascii_case(word))
    }
}

/// The row's name.
impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, pes, workgroups, threads, .. } = self;
        let bytes = self.max_bytes.map(|bytes| format!("_{bytes}B")).unwrap_or_default();
        f.pad(&format!("{kind}_n{pes}_w{workgroups}_z{threads}{bytes}"))
    }
}

/// Every row.
fn matrix() -> Vec<Row> {
    let lines = include_str!("../matrix.tsv").lines().skip(1);
    lines.map(|line| Row::parse(line).expect("a line of the matrix is a row")).collect()
}

/// The rows within `tier` that have any of `words` as their name, their kind or a label. With no
/// words, all rows within it.
pub fn select(tier: Tier, words: &[String]) -> Result<Vec<Row>> {
    let mut rows = matrix();
    for word in words {
        match rows.iter().filter(|row| row.matches(word)).map(|row| row.tier).min() {
            None => Err(format!("{word:?} is no row, kind or label: --list shows them"))?,
            Some(first) if first > tier => {
                Err(format!("{word:?} has no row in the {tier} tier: give --tier {first}"))?
            }
            Some(_) => {}
        }
    }
    let chosen = |row: &Row| words.is_empty() || words.iter().any(|word| row.matches(word));
    rows.retain(|row| row.tier <= tier && chosen(row));
    Ok(rows)
}

/// The first row of the kind with this name or number, for its shape to be changed.
pub fn first_of_kind(kind: &str) -> Result<Row> {
    let id = kind.parse().ok();
    let is_it = |row: &Row| row.kind.eq_ignore_ascii_case(kind) || id.is_some() && row.id == id;
    let row = matrix().into_iter().find(is_it);
    Ok(row.ok_or(format!("{kind:?} is no kind's name or number: --list shows them"))?)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_full_tier_has_293_rows_of_the_155_numbered_kinds() {
        let rows = select(Tier::Full, &[]).unwrap();
        assert_eq!(rows.len(), 293);
        let kinds: BTreeSet<_> = rows.iter().map(|row| (row.id, &row.kind)).collect();
        assert!(kinds.iter().map(|kind| kind.0).eq((0..155).map(Some)));
    }

    #[test]
    fn a_name_chooses_one_row() {
        for row in matrix() {
            assert_eq!(select(Tier::Extended, &[row.to_string().to_uppercase()]).unwrap(), [row]);
        }
    }
}
