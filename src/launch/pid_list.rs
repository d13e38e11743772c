//! The list of the processes that have reached a launch. It is a file with no name, which the
//! launcher holds open, with a line for each process's id.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::process;

use oxshmem_core::{Error, Result, error};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;

const NAME: &str = "oxshmem-launch";

pub struct PidList(File);

fn unusable(cause: io::Error) -> Error {
    let why = match Errno::from_io_error(&cause) {
        Some(Errno::MFILE | Errno::NFILE) => "too few file descriptors; raise `ulimit -n`".into(),
        _ => format!("{cause}; mount /proc, and keep the PEs in their launcher's PID namespace"),
    };
    error!(StartUp, "cannot keep the list of a launch's PEs: {why}")
}

impl PidList {
    pub fn new() -> Result<Self> {
        let file = memfd_create(NAME, MemfdFlags::CLOEXEC);
        file.map(|it| Self(it.into())).map_err(|cause| unusable(cause.into()))
    }

    /// Where other processes find it, while `self` lives.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.0.as_raw_fd())
    }

    /// How many processes are on it.
    pub fn count(&self) -> Result<usize> {
        Ok(fs::read_to_string(self.path()).map_err(unusable)?.lines().count())
    }
}

/// Adds this process to the list at `path`.
pub fn add_self(path: &str) -> Result<()> {
    // In another PID namespace the path may lead to another process's file.
    if fs::read_link(path).map_err(unusable)? != format!("/memfd:{NAME} (deleted)") {
        return Err(unusable(io::ErrorKind::NotFound.into()));
    }
    let mut file = File::options().append(true).open(path).map_err(unusable)?;
    file.write_all(format!("{}\n", process::id()).as_bytes()).map_err(unusable)
}

/// Whether this process descends from one on the list at `path`, and so only inherited the path.
pub fn has_an_ancestor(path: &str) -> bool {
    let parent = |id: &String| {
        let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
        Some(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().to_owned())
    };
    let pids = fs::read_to_string(path).unwrap_or_default();
    let mut ancestors = std::iter::successors(Some("self".to_owned()), parent).skip(1);
    ancestors.any(|id| pids.lines().any(|line| line == id))
}

#[test]
fn only_a_pid_list_is_written() {
    let (list, other) = (PidList::new().unwrap(), PidList(tempfile::tempfile().unwrap()));
    add_self(&list.path()).unwrap();
    assert!(add_self(&other.path()).unwrap_err().to_string().contains("PID namespace"));
    assert_eq!((list.count().unwrap(), other.count().unwrap()), (1, 0));
}
