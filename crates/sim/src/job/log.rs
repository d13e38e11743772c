//! The list of a run's steps. PEs append to one file, each before it passes the run token.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use oxshmem_core::descriptors::Kept;
use oxshmem_core::{Bootstrap, Pe, Result, error};

const HEADING: &str = "oxshmem simulator log 1";
const BUFFER_BYTES: usize = 8 << 10;

#[derive(Default)]
pub struct Log {
    file: Option<Kept<File>>,
    /// Start-up runs on all PEs at once, so it is left out.
    pub has_begun: bool,
    buffer: String,
    failure: Option<std::io::Error>,
}

impl Log {
    /// All PEs call it, with a path or without.
    pub fn open(job: &dyn Bootstrap, path: Option<&Path>, seed: u64) -> Result<Self> {
        let unusable = |why| {
            let path = path.map(Path::to_owned).unwrap_or_default();
            error!(Setting, "OXSHMEM_SIM_LOG={path:?} cannot be written: {why}; name another file")
        };
        if let Some(path) = path.filter(|_| job.my_pe() == Pe(0)) {
            let heading = format!("{HEADING}: seed {seed}, {} PEs\n", job.n_pes());
            std::fs::write(path, heading).map_err(unusable)?;
        }
        job.all_gather(&[])?;
        let file = path.map(|path| File::options().append(true).create(true).open(path));
        let file = file.transpose().map_err(unusable)?;
        Ok(Self { file: file.map(Kept::new), ..Self::default() })
    }

    pub fn write(&mut self, line: impl FnOnce() -> String) {
        if self.has_begun && self.file.is_some() {
            self.buffer += &(line() + "\n");
            if self.buffer.len() >= BUFFER_BYTES {
                self.flush();
            }
        }
    }

    pub fn flush(&mut self) {
        let Some(file) = self.file.as_ref().filter(|_| !self.buffer.is_empty()) else { return };
        let write = || file.get()?.write_all(self.buffer.as_bytes());
        if let Err(why) = write() {
            (self.file, self.failure) = (None, Some(why));
        }
        self.buffer.clear();
    }

    /// Fails once, after the log has.
    pub fn check(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), |why| {
            Err(error!(Setting, "the file of OXSHMEM_SIM_LOG takes no more: {why}"))
        })
    }
}
