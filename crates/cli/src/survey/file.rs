//! The file that `oxshmem verify --report` writes.
//!
//! Strangers send it, so it holds no text that a job has printed, and no value of a setting that may name
//! a host, a user or a path.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use oxshmem::Settings;
use oxshmem_verify::Verdict;
use serde::{Deserialize, Serialize};

use crate::bench::Measurement;
use crate::program::Result;
use crate::topology::Place;

const FORMAT_VERSION: u64 = 1;
/// The beginnings of the settings whose values are numbers, words of the library's, or names of NICs.
const SHOWN: [&str; 11] = [
    "ROCSHMEM_BACKEND",
    "ROCSHMEM_DISABLE_",
    "ROCSHMEM_GDA_",
    "ROCSHMEM_HCA_",
    "ROCSHMEM_HEAP_",
    "ROCSHMEM_USE_IB_",
    "OXSHMEM_COLLECTIVE_",
    "OXSHMEM_DEVICE",
    "OXSHMEM_GDA_",
    "OXSHMEM_RO_",
    "OXSHMEM_WITHOUT",
];

#[derive(Default, Serialize, Deserialize)]
pub struct Survey {
    #[serde(skip)]
    path: PathBuf,
    format_version: u64,
    version: String,
    /// What was running when this was written. If a run has ended with one here, that failed or hung.
    unfinished: Option<String>,
    settings: BTreeMap<String, String>,
    pub backends: BTreeMap<String, String>,
    pub pes: Vec<Place>,
    pub assumptions: Vec<Entry>,
    pub speeds: Vec<Speeds>,
    pub matrix: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    pub result: String,
}

/// Those from PE 0 to another.
#[derive(Serialize, Deserialize)]
pub struct Speeds {
    pub to_pe: u32,
    pub results: Vec<Measurement>,
}

impl Entry {
    pub fn new(name: impl ToString, verdict: &Verdict) -> Self {
        let result = match verdict {
            Verdict::Passed => "passed".into(),
            Verdict::Skipped(why) => format!("skipped: {why}"),
            Verdict::Failed(_) => "failed".into(),
        };
        Self { name: name.to_string(), result }
    }
}

impl Survey {
    pub fn new(path: &Path) -> Self {
        let given =
            Settings::TABLE.iter().filter_map(|it| Some((it.name, env::var(it.name).ok()?)));
        let settings = given.map(|(name, value)| {
            let is_shown = SHOWN.iter().any(|it| name.starts_with(it));
            (name.into(), if is_shown { value } else { "set".into() })
        });
        Self {
            path: path.into(),
            format_version: FORMAT_VERSION,
            version: env!("CARGO_PKG_VERSION").into(),
            settings: settings.collect(),
            ..Self::default()
        }
    }

    /// Goes on with one that another process of this run has written.
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), ..serde_json::from_slice(&fs::read(path)?)? })
    }

    /// Writes all so far, with what runs next. A failure may end the process at any time.
    pub fn write(&mut self, next: Option<String>) -> Result<()> {
        self.unfinished = next;
        let text = serde_json::to_string_pretty(self)? + "\n";
        Ok(fs::write(&self.path, text)
            .map_err(|why| format!("cannot write {}: {why}", self.path.display()))?)
    }

    /// Records what was running as a failure, once its job has ended.
    pub fn fail_unfinished(&mut self) {
        let name = self.unfinished.take();
        self.assumptions.extend(name.map(|it| Entry::new(it, &Verdict::Failed(String::new()))));
    }

    pub fn has_failure(&self) -> bool {
        self.assumptions.iter().any(|it| it.result == "failed")
    }
}
