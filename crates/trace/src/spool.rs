//! A trace file to which several processes, on several machines, append.
//!
//! Each append holds the file's lock, and ends by storing the new length in the head. What a killed
//! process has left half written lies beyond that length, and the next append replaces it.
//!
//! Processes that have traced a job add their later ones to its file. The job that finalizes last
//! replaces the file by one with flows, and holds the lock while it does.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use oxshmem_core::descriptors::Kept;
use oxshmem_core::{Result, error};

use crate::proto::{HEAD_BYTES, Head};

pub struct Spool {
    file: Kept<File>,
    pub path: PathBuf,
    head_bytes: usize,
}

pub fn head_of(path: &Path) -> Option<Head> {
    let mut start = Vec::new();
    File::open(path).ok()?.take(HEAD_BYTES).read_to_end(&mut start).ok()?;
    Head::take(&mut &*start)
}

/// Makes `path`, which is new or an earlier trace, an empty file, and gives its full name; or says
/// why no trace can be written there.
pub fn prepare(path: &Path) -> Result<PathBuf> {
    let empty = || {
        // Opening a pipe would wait for its reader.
        if path.metadata().is_ok_and(|it| !it.is_file()) {
            return Err(io::Error::other("it is not a plain file"));
        }
        // A forgotten file name makes `--trace` take the program's.
        if path.metadata().is_ok_and(|it| it.len() > 0) && head_of(path).is_none() {
            return Err(io::Error::other("it is there already, and is no trace"));
        }
        File::create(path)?;
        path.canonicalize()
    };
    empty().map_err(|cause| {
        error!(Setting, "cannot write the trace to {path:?}: {cause}; name another file")
    })
}

impl Spool {
    pub fn create(path: &Path, head: Head) -> Result<Self> {
        let path = prepare(path)?;
        let begin = || {
            let spool = Self::open(&path, head)?;
            spool.write_head(Head { length: spool.head_bytes as u64, ..head })?;
            // Another machine is about to look for the head.
            spool.file.get()?.sync_data().map(|()| spool)
        };
        begin().map_err(|cause| error!(Setting, "cannot write {path:?}: {cause}"))
    }

    fn open(path: &Path, head: Head) -> io::Result<Self> {
        let file = Kept::new(File::options().read(true).write(true).open(path)?);
        Ok(Self { file, path: path.canonicalize()?, head_bytes: head.encode().len() })
    }

    /// The file that PE 0 has made with `head`, if this process sees it and can lock it.
    pub fn join(path: &Path, head: Head) -> Option<Self> {
        let spool = Self::open(path, head).ok()?;
        spool.file.get().ok()?.lock().ok()?;
        let found = spool.head();
        spool.file.get().ok()?.unlock().ok()?;
        (found.ok()?.start == head.start).then_some(spool)
    }

    /// Begins another job in the file, if it is a trace that began at one of `starts`.
    pub fn resume(path: &Path, starts: &[u64]) -> Result<Option<(Self, Head)>> {
        let resume = || loop {
            let found = path.is_file().then(|| head_of(path)).flatten();
            let Some(head) = found.filter(|head| starts.contains(&head.start)) else {
                return Ok(None);
            };
            let spool = Self::open(path, head)?;
            let begun = spool.locked(|head| {
                if spool.file.get()?.metadata()?.ino() != path.metadata()?.ino() {
                    return Ok(None);
                } else if head.jobs > u16::MAX.into() {
                    return Err(io::Error::other("it holds 65536 jobs, which is the most"));
                }
                let head = Head { jobs: head.jobs + 1, unfinished: head.unfinished + 1, ..head };
                spool.write_head(head).map(|()| Some(head))
            })?;
            if let Some(head) = begun {
                return Ok(Some((spool, head)));
            }
        };
        resume()
            .map_err(|cause: io::Error| error!(Setting, "cannot add this job to {path:?}: {cause}"))
    }

    /// Notes that a job has finalized, and calls `last` if no other is running.
    pub fn end_job(&self, last: impl FnOnce() -> Result<()>) -> Result<()> {
        let ended = self.locked(|head| {
            let unfinished = head.unfinished.saturating_sub(1);
            self.write_head(Head { unfinished, ..head })?;
            Ok(if unfinished == 0 { last() } else { Ok(()) })
        });
        ended.map_err(|cause| error!(Unavailable, "cannot complete {:?}: {cause}", self.path))?
    }

    fn locked<T>(&self, work: impl FnOnce(Head) -> io::Result<T>) -> io::Result<T> {
        let file = self.file.get()?;
        // Where there are no locks, no other process has joined.
        while file.lock().is_err_and(|it| it.kind() == io::ErrorKind::Interrupted) {}
        let done = self.head().and_then(work);
        _ = file.unlock();
        done
    }

    fn head(&self) -> io::Result<Head> {
        let mut bytes = vec![0; self.head_bytes];
        self.file.get()?.read_exact_at(&mut bytes, 0)?;
        Head::take(&mut &*bytes).ok_or_else(|| io::Error::other("something else has written to it"))
    }

    fn write_head(&self, head: Head) -> io::Result<()> {
        self.file.get()?.write_all_at(&head.encode(), 0)
    }

    pub fn append(&self, packets: &[u8]) -> io::Result<()> {
        if packets.is_empty() {
            return Ok(());
        }
        self.locked(|head| {
            let length = head.length + packets.len() as u64;
            let file = self.file.get()?;
            if file.metadata()?.len() > head.length {
                file.set_len(head.length)?;
            }
            let written = file.write_all_at(packets, head.length);
            written.inspect_err(|_| _ = file.set_len(head.length))?;
            self.write_head(Head { length, ..head })
        })
    }

    /// Reads packets from `offset` on, and gives fewer than `most` bytes only at their end.
    pub fn read(&self, offset: usize, most: usize) -> io::Result<Vec<u8>> {
        let from = self.head_bytes + offset;
        let mut bytes = vec![0; most.min((self.head()?.length as usize).saturating_sub(from))];
        self.file.get()?.read_exact_at(&mut bytes, from as u64).map(|()| bytes)
    }
}
