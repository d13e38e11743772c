//! Running a command with a time limit, and capturing its output.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::assert::assert_has_all;
use crate::paths;

/// What a command did.
#[derive(Debug)]
pub struct Ran {
    /// Its status as a shell gives it: 128 + N if signal N killed it.
    pub status: i32,
    /// Its standard output.
    pub out: String,
    /// Its standard error.
    pub err: String,
    command: String,
}

impl Ran {
    /// Its standard output, and then its standard error.
    pub fn printed(&self) -> String {
        format!("{}{}", self.out, self.err)
    }

    /// Asserts its status, and that it printed each of `parts`.
    #[track_caller]
    pub fn expect(self, status: i32, parts: &[&str]) -> Self {
        assert_eq!(self.status, status, "{}\n{}", self.command, self.printed());
        assert_has_all(self.printed(), parts);
        self
    }
}

/// Runs `command` with no input, and panics if it takes longer than `limit`.
#[track_caller]
pub fn run_within(limit: Duration, command: &mut Command) -> Ran {
    let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let child = child.unwrap_or_else(|why| panic!("{command:?} does not start: {why}"));
    let (pid, (sender, receiver)) = (Pid::from_child(&child), mpsc::channel());
    thread::spawn(move || sender.send(child.wait_with_output().unwrap()));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let Ok(output) = receiver.recv_timeout(limit) else {
        // A launcher passes this signal on to its PEs.
        _ = kill_process(pid, Signal::TERM);
        let output = receiver.recv_timeout(Duration::from_secs(30));
        let printed = output.map(|it| text(&[it.stdout, it.stderr].concat())).unwrap_or_default();
        panic!("{command:?} did not end within {limit:?}\n{printed}");
    };
    Ran {
        status: output.status.code().or(output.status.signal().map(|it| 128 + it)).unwrap(),
        out: text(&output.stdout),
        err: text(&output.stderr),
        command: format!("{command:?}"),
    }
}

/// As [`run_within`], with a limit that only turns a hang into a failure.
#[track_caller]
pub fn run(command: &mut Command) -> Ran {
    run_within(Duration::from_secs(600), command)
}

/// Runs a command that must succeed, and gives its standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    run(command).expect(0, &[]).out
}

/// Runs the `oxshmem` command. Its limit is long, since `verify` and `bench` can be given much to do.
#[track_caller]
pub fn oxshmem(env: &[(&str, &str)], args: &[&str]) -> Ran {
    let mut command = Command::new(paths::oxshmem());
    run_within(Duration::from_secs(3600), command.envs(env.iter().copied()).args(args))
}
