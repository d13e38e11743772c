//! The results, in the form that `--json` writes and `--baseline` reads.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use oxshmem::World;
use serde::{Deserialize, Serialize};

use super::Result;
use super::cases::Case;

const FORMAT_VERSION: u64 = 1;
/// A hundred times the largest run.
const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
pub struct Report {
    format_version: u64,
    pub results: Vec<Measurement>,
}

/// What a figure is a figure of, whichever backend gave it.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    pub test: String,
    pub pes: usize,
    pub workgroups: u32,
    pub threads: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Measurement {
    pub backend: String,
    pub device: String,
    /// Why the time is no measure of a network, if it is none.
    pub caveat: Option<String>,
    #[serde(flatten)]
    pub shape: Shape,
    /// The size of each message, and how many a PE sends in a round.
    pub bytes: usize,
    pub messages: usize,
    /// The median time of a round.
    pub nanoseconds: f64,
}

impl Measurement {
    pub fn new(
        world: &World,
        case: &Case,
        bytes: usize,
        messages: usize,
        nanoseconds: f64,
    ) -> Self {
        let &Case { test, workgroups, threads, .. } = case;
        Self {
            backend: world.backend().to_string(),
            device: format!("{:?}", world.device()),
            caveat: world.engine().runtime().transport().imitation().map(|what| {
                format!(
                    "{} ran on {what}, so its times are no measure of a network",
                    world.backend()
                )
            }),
            shape: Shape { test: test.to_string(), pes: world.n_pes(), workgroups, threads },
            bytes,
            messages,
            nanoseconds,
        }
    }

    pub fn million_messages_a_second(&self) -> f64 {
        self.messages as f64 * 1e3 / self.nanoseconds
    }

    pub fn gigabytes_a_second(&self) -> f64 {
        (self.messages * self.bytes) as f64 / self.nanoseconds
    }
}

impl std::fmt::Display for Shape {
    /// As the functional matrix names its rows.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}_n{}", self.test, self.pes)?;
        if self.workgroups > 0 {
            write!(f, "_w{}_z{}", self.workgroups, self.threads)?;
        }
        Ok(())
    }
}

impl Default for Report {
    fn default() -> Self {
        Self { format_version: FORMAT_VERSION, results: Vec::new() }
    }
}

impl Report {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || -> Result<Self> {
            let mut bytes = Vec::new();
            File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
            if bytes.len() as u64 > MAX_FILE_BYTES {
                return Err("it is larger than 64 MiB".into());
            }
            Self::parse(&encoding_rs::UTF_8.decode(&bytes).0)
        };
        let cure = "give what `oxshmem bench --json` wrote";
        read().map_err(|why| format!("cannot use {}: {why}; {cure}", path.display()).into())
    }

    fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            format_version: u64,
        }
        match serde_json::from_str::<Head>(text)?.format_version {
            FORMAT_VERSION => Ok(serde_json::from_str(text)?),
            other => {
                Err(format!("it has format {other}, and this oxshmem reads {FORMAT_VERSION}")
                    .into())
            }
        }
    }

    /// The backends, in the order in which they ran.
    pub fn backends(&self) -> impl Iterator<Item = &str> {
        self.results.chunk_by(|a, b| a.backend == b.backend).map(|run| &*run[0].backend)
    }

    /// What must be said beside the figures.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.results.chunk_by(|a, b| a.backend == b.backend).map(|run| {
            let Measurement { backend, device, caveat, .. } = &run[0];
            let caveat = caveat.as_ref().map(|it| format!("; {it}")).unwrap_or_default();
            format!("{backend}: device {device}{caveat}")
        })
    }
}
