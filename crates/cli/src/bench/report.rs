//! The results, in the form that `--json` writes and `--baseline` reads.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};

// The fuzz target that includes this file has its own.
use crate::Result;

const FORMAT_VERSION: u64 = 1;
/// A hundred times the largest run.
const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
pub struct Report {
    format_version: u64,
    pub results: Vec<Measurement>,
}

/// A test and its size, whichever backend ran it.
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
            Self::parse(&bytes)
        };
        let cure = "give what `oxshmem bench --json` wrote";
        read().map_err(|why| format!("cannot use {}: {why}; {cure}", path.display()).into())
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            format_version: u64,
        }
        let text = encoding_rs::UTF_8.decode(bytes).0;
        let format = serde_json::from_str::<Head>(&text)?.format_version;
        if format != FORMAT_VERSION {
            Err(format!("it has format {format}, and this oxshmem reads {FORMAT_VERSION}"))?;
        }
        let report: Self = serde_json::from_str(&text)?;
        match report.results.iter().position(|it| it.nanoseconds <= 0.0) {
            Some(at) => Err(format!("its result {} took no time", at + 1).into()),
            None => Ok(report),
        }
    }

    /// The backends, in the order in which they ran.
    pub fn backends(&self) -> impl Iterator<Item = &str> {
        self.results.chunk_by(|a, b| a.backend == b.backend).map(|run| &*run[0].backend)
    }

    /// Each backend's device and caveat, to print beside the figures.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.results.chunk_by(|a, b| a.backend == b.backend).map(|run| {
            let Measurement { backend, device, caveat, .. } = &run[0];
            let caveat = caveat.as_ref().map(|it| format!("; {it}")).unwrap_or_default();
            format!("{backend}: device {device}{caveat}")
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn file(backend: String, bytes: usize, nanoseconds: u32) -> Vec<u8> {
        let shape = Shape { test: "put".into(), pes: 2, workgroups: 1, threads: 1 };
        let (device, nanoseconds) = ("cpu".into(), f64::from(nanoseconds) / 4.0);
        let result =
            Measurement { backend, device, caveat: None, shape, bytes, messages: 1, nanoseconds };
        serde_json::to_vec(&Report { results: vec![result], ..Report::default() }).unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_is_written_is_read(backend: String, bytes: usize, time in 1_u32..) {
            let written = file(backend, bytes, time);
            prop_assert_eq!(serde_json::to_vec(&Report::parse(&written).unwrap())?, written);
        }

        #[test]
        fn a_file_that_is_cut_short_is_refused(backend: String, end: Index) {
            let whole = file(backend, 8, 1);
            prop_assert!(Report::parse(&whole[..end.index(whole.len())]).is_err());
        }
    }

    #[test]
    fn a_time_of_zero_is_refused() {
        let error = Report::parse(&file("ipc".into(), 8, 0)).err().unwrap();
        assert_eq!(error.to_string(), "its result 1 took no time");
    }
}
