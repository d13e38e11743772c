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

pub struct Roll(File);

fn unusable(cause: io::Error) -> Error {
    let why = match Errno::from_io_error(&cause) {
        Some(Errno::MFILE | Errno::NFILE) => "too few file descriptors; raise `ulimit -n`".into(),
        _ => format!("{cause}; mount /proc, and keep the PEs in their launcher's PID namespace"),
    };
    error!(StartUp, "cannot keep the list of a launch's PEs: {why}")
}

impl Roll {
    pub fn new() -> Result<Self> {
        let file = memfd_create(NAME, MemfdFlags::CLOEXEC);
        file.map(|it| Self(it.into())).map_err(|cause| unusable(cause.into()))
    }

    /// Where other processes find it, while `self` lives.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.0.as_raw_fd())
    }

    /// How many have signed.
    pub fn count(&self) -> Result<usize> {
        Ok(fs::read_to_string(self.path()).map_err(unusable)?.lines().count())
    }
}

/// Adds this process to the roll at `path`.
pub fn sign(path: &str) -> Result<()> {
    // In another PID namespace the path may lead to a stranger's file.
    if fs::read_link(path).map_err(unusable)? != format!("/memfd:{NAME} (deleted)") {
        return Err(unusable(io::ErrorKind::NotFound.into()));
    }
    let mut file = File::options().append(true).open(path).map_err(unusable)?;
    file.write_all(format!("{}\n", process::id()).as_bytes()).map_err(unusable)
}

/// Whether this process descends from one on the roll at `path`, and so only inherited the path.
pub fn has_an_ancestor(path: &str) -> bool {
    let parent = |id: &String| {
        let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
        Some(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().to_owned())
    };
    let signed = fs::read_to_string(path).unwrap_or_default();
    let mut ancestors = std::iter::successors(Some("self".to_owned()), parent).skip(1);
    ancestors.any(|id| signed.lines().any(|line| line == id))
}

#[test]
fn only_a_roll_is_signed() {
    let (roll, other) = (Roll::new().unwrap(), Roll(tempfile::tempfile().unwrap()));
    sign(&roll.path()).unwrap();
    assert!(sign(&other.path()).unwrap_err().to_string().contains("PID namespace"));
    assert_eq!((roll.count().unwrap(), other.count().unwrap()), (1, 0));
}
