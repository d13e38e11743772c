//! The moves of one run, as text that can be kept.

use std::fmt;
use std::str::FromStr;

use oxshmem_core::{Error, Result, bail, error};

use super::{Collectives, Rules};

const MAGIC: &str = "oxshmem-schedule";
/// It changes with the numbering of moves.
const VERSION: &str = "v1";
/// The longest text that is read, which holds millions of choices.
const MAX_BYTES: usize = 16 << 20;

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

impl Collectives {
    fn word(self) -> &'static str {
        match self {
            Self::Trusted => "exhaustive",
            Self::Tested => "seeded",
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Rules { collectives, spins } = self.rules;
        write!(f, "{MAGIC} {VERSION} {} {}/{spins}", self.n_pes, collectives.word())?;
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
        let mut kinds = [Collectives::Trusted, Collectives::Tested].into_iter();
        let collectives = kinds.find(|it| it.word() == kind).ok_or_else(|| damaged(kind))?;
        let rules = Rules { collectives, spins: number(spins)? };
        Ok(Self { n_pes, rules, choices: words.map(number).collect::<Result<_>>()? })
    }
}
