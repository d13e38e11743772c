//! The processes that a launcher starts itself.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{io, thread};

use nix::errno::Errno;
use nix::libc::SIGKILL;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use oxshmem_core::threads;

use crate::processes::{is_exiting, kill_tree};

pub fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id() as i32)
}

/// A child that is no PE and prints nothing. Dropping it kills it.
pub struct Helper(pub Child);

impl Helper {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// In the order of their start. Dropping it kills those that have not been reaped.
#[derive(Default)]
pub struct Children(Vec<Option<Child>>);

impl Children {
    /// Tells of the child's exit but leaves it unreaped, so that its id stays safe to kill.
    pub fn watch(&mut self, child: Child, tell: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let pid = pid(&child);
        self.0.push(Some(child));
        let wait = move || {
            let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
            while waitid(Id::Pid(pid), flags) == Err(Errno::EINTR) {}
            tell();
        };
        let thread = thread::Builder::new().name("oxshmem-wait".into()).stack_size(128 << 10);
        threads::spawn_with(thread, wait).map(drop)
    }

    /// Those that have not been reaped.
    pub fn running(&self) -> Vec<Pid> {
        self.0.iter().flatten().map(pid).collect()
    }

    pub fn reap(&mut self, index: usize) -> (u32, Option<ExitStatus>) {
        let mut child = self.0[index].take().expect("a process exits once");
        (child.id(), child.wait().ok())
    }

    /// Kills all, and gives the index and status of those that were ending by themselves.
    pub fn kill(&mut self) -> Vec<(usize, ExitStatus)> {
        let left = self.0.iter_mut().enumerate().filter_map(|(at, it)| Some((at, it.take()?)));
        let left: Vec<_> = left.map(|(at, child)| (at, is_exiting(pid(&child)), child)).collect();
        left.iter().for_each(|(.., child)| kill_tree(pid(child)));
        let reap = |(at, was_exiting, mut child): (_, bool, Child)| {
            let status = child.wait().ok()?;
            (was_exiting || status.signal() != Some(SIGKILL)).then_some((at, status))
        };
        left.into_iter().filter_map(reap).collect()
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        self.kill();
    }
}
