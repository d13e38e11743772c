//! The list of a run's steps. PEs append to one file, each before it hands on the turn.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use oxshmem_core::descriptors::Kept;
use oxshmem_core::{Bootstrap, Pe, Result, error};

use crate::{Event, Names, Observer};

const HEADING: &str = "oxshmem simulator log 1";

#[derive(Default)]
pub struct Log {
    /// The file until turns begin, and from then on.
    unused: Option<Sink>,
    file: Option<BufWriter<Sink>>,
    failure: Option<std::io::Error>,
}

struct Sink(Kept<File>);

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.get()?.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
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
        Ok(Self { unused: file.map(|file| Sink(Kept::new(file))), ..Self::default() })
    }

    /// Start-up runs on all PEs at once, so it is left out.
    pub fn begin(&mut self) {
        self.file = self.unused.take().map(BufWriter::new);
    }

    pub fn write(&mut self, line: impl FnOnce() -> String) {
        self.attempt(|file| file.write_all((line() + "\n").as_bytes()));
    }

    pub fn flush(&mut self) {
        self.attempt(BufWriter::flush);
    }

    /// Fails once, after the log has.
    pub fn check(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), |why| {
            Err(error!(Setting, "the file of OXSHMEM_SIM_LOG takes no more: {why}"))
        })
    }

    fn attempt(&mut self, work: impl FnOnce(&mut BufWriter<Sink>) -> std::io::Result<()>) {
        if let Some(Err(why)) = self.file.as_mut().map(work) {
            (self.file, self.failure) = (None, Some(why));
        }
    }
}

impl Observer for Log {
    fn observe(&mut self, event: Event) {
        self.write(|| event.tell(&Names::default()));
    }
}
