//! A PE's processes, as `/proc` shows them. A PE may be a script around the real program, so it is a
//! tree. A process group of its own would cut it off from the terminal.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub fn children(pid: Pid) -> Vec<Pid> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: Vec<_> =
        tasks.flat_map(|it| fs::read_to_string(it.path().join("children"))).collect();
    let pids = lists.iter().flat_map(|list| list.split_whitespace()).flat_map(str::parse);
    pids.map(Pid::from_raw).collect()
}

/// A process and its descendants.
pub fn tree(root: Pid) -> Vec<Pid> {
    [root].into_iter().chain(children(root).into_iter().flat_map(tree)).collect()
}

/// Those of a tree that are `wanted`, and have no ancestor there that is.
pub fn topmost(root: Pid, wanted: &impl Fn(Pid) -> bool) -> Vec<Pid> {
    if wanted(root) {
        return vec![root];
    }
    children(root).into_iter().flat_map(|child| topmost(child, wanted)).collect()
}

pub fn kill_tree(root: Pid) {
    let mut left = vec![root];
    while let Some(pid) = left.pop() {
        // A stopped process neither starts nor reaps children.
        _ = kill(pid, Signal::SIGSTOP);
        left.extend(children(pid));
        _ = kill(pid, Signal::SIGKILL);
    }
}

/// Whether `signal` is in one of a process's sets, such as `SigCgt`.
pub fn has_in_set(pid: Pid, set: &str, signal: Signal) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let digits = status.lines().find_map(|line| line.strip_prefix(set)?.strip_prefix(':'));
    let bits = digits.and_then(|digits| u128::from_str_radix(digits.trim(), 16).ok());
    bits.is_some_and(|bits| bits >> (signal as u32 - 1) & 1 == 1)
}

/// The field with this number in `proc_pid_stat(5)`, from the third on.
pub fn stat(pid: Pid, field: usize) -> Option<String> {
    let line = fs::read(format!("/proc/{pid}/stat")).ok()?;
    Some(String::from_utf8_lossy(&line).rsplit(')').next()?.split(' ').nth(field - 2)?.into())
}

pub fn is_stopped(pid: Pid) -> bool {
    stat(pid, 3).is_some_and(|state| state == "T")
}

/// Whether its end has begun, so that no signal changes its status. Freeing a large heap takes time.
pub fn is_exiting(pid: Pid) -> bool {
    const PF_EXITING: u64 = 4;
    stat(pid, 9).and_then(|flags| flags.parse::<u64>().ok()).is_some_and(|it| it & PF_EXITING != 0)
}

/// A process that is no child of this one, so that its id may pass to another.
pub struct Descendant {
    pub pid: Pid,
    born: Option<String>,
}

impl Descendant {
    pub fn new(pid: Pid) -> Self {
        Self { pid, born: stat(pid, 22) }
    }

    pub fn is_alive(&self) -> bool {
        stat(self.pid, 3).is_some_and(|state| state != "Z") && stat(self.pid, 22) == self.born
    }
}
