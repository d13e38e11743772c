//! The moves of one run, as text that can be kept.

use std::fmt;
use std::str::FromStr;

use oxshmem_core::{Error, Result, bail, error};

const MAGIC: &str = "oxshmem-schedule";
/// It changes with the numbering of moves.
const VERSION: &str = "v1";
/// The longest text that is read, which holds millions of choices.
const MAX_BYTES: usize = 16 << 20;

/// How the messages of the library's own collectives travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
pub enum Collectives {
    /// At once. A late one only delays its receiver, which any schedule can do as well.
    #[strum(serialize = "exhaustive")]
    Trusted,
    /// Like all others.
    #[strum(serialize = "seeded")]
    Tested,
}

/// What counts as a move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    pub collectives: Collectives,
    /// How often a PE gets one answer before it is taken to be polling.
    pub spins: usize,
}

/// All the choices of one run, with which that run can be made again.
///
/// Its text is one line, such as `oxshmem-schedule v1 2 exhaustive/2 0 2 1`: the version, the number
/// of PEs, the kind of search and the choices. `to_string` writes it and `parse` reads it, up
/// to 16 MiB.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    pub(super) n_pes: usize,
    pub(super) rules: Rules,
    pub(super) choices: Vec<usize>,
}

impl Schedule {
    /// How many PEs the run has.
    pub fn n_pes(&self) -> usize {
        self.n_pes
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Rules { collectives, spins } = self.rules;
        write!(f, "{MAGIC} {VERSION} {} {collectives}/{spins}", self.n_pes)?;
        self.choices.iter().try_for_each(|choice| write!(f, " {choice}"))
    }
}

impl FromStr for Schedule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > MAX_BYTES {
            bail!(BadArgument, "this is no schedule, for it passes 16 MiB: give that line alone");
        }
        let text = text.trim_start_matches('\u{feff}').to_lowercase();
        // A story's last line may be copied whole.
        let text = text.trim_start().trim_start_matches("to replay:");
        let mut words = text.trim().trim_matches(['"', '\'']).split_whitespace();
        if words.next() != Some(MAGIC) {
            bail!(BadArgument, "this is no schedule: give the line that begins with `{MAGIC}`");
        }
        let version = words.next().unwrap_or_default();
        if version != VERSION {
            bail!(
                BadArgument,
                "the schedule has version {:?}, and this library reads {VERSION}: explore the \
                 program again",
                format!("{version:.20}")
            );
        }
        let damaged = |word: &str| {
            error!(
                BadArgument,
                "the schedule is damaged at {:?}: give the whole line, unchanged",
                format!("{word:.20}")
            )
        };
        let number = |word: &str| word.parse().map_err(|_| damaged(word));
        let n_pes = number(words.next().unwrap_or_default())?;
        let search = words.next().unwrap_or_default();
        let (kind, spins) = search.split_once('/').ok_or_else(|| damaged(search))?;
        let collectives = kind.parse().map_err(|_| damaged(kind))?;
        let rules = Rules { collectives, spins: number(spins)? };
        Ok(Self { n_pes, rules, choices: words.map(number).collect::<Result<_>>()? })
    }
}
