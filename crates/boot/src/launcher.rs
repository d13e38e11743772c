//! Starting a job's PEs on this machine.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Child, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{io, thread};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpid, getppid};
use oxshmem_core::{Result, Settings, bail, threads};

use crate::coordinator::{Command, Coordinator, Service};
use crate::exit::FAILURE;
use crate::meeting::Meeting;
use crate::sweeper::Sweeper;
use crate::vigil::{Ear, TICK};
use crate::wire::{Verdict, Who, random_token};
use crate::{cannot, check_size, environment};

/// How long PEs have to end by themselves once the job is over.
const GRACE: Duration = Duration::from_secs(1);
/// The same under `mpirun`, which then clears up its files.
const MPIRUN_GRACE: Duration = Duration::from_secs(3);
/// The status with which `timeout` reports its limit.
const TIMED_OUT: i32 = 124;

/// Runs a program as the PEs of one job on this machine.
///
/// The PEs do not outlive the launcher, however it ends. Only PE 0 gets its standard input.
/// SIGUSR1 has the job say what its PEs wait for, unless the program handles that signal itself.
///
/// ```
/// # use oxshmem_boot::Launcher;
/// let outcome = Launcher::new(2, "sh").args(["-c", "exit 3"]).run(&Default::default())?;
/// assert_eq!(outcome.status(), 3);
/// # Ok::<(), oxshmem_core::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Launcher {
    n_pes: usize,
    program: OsString,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    time_limit: Option<Duration>,
    output: Option<File>,
    /// `mpirun` and its arguments, or nothing.
    mpirun: Vec<OsString>,
}

/// How a launched job ended.
#[derive(Clone, Debug)]
#[must_use]
pub struct Outcome {
    status: i32,
    failure: Option<String>,
    timed_out: bool,
}

impl Outcome {
    /// The status for the launcher to exit with: that given to [`Job::end_job`](crate::Job::end_job);
    /// that of the first PE to fail, or 128 plus its signal; 124 at the time limit; 1 for any
    /// other failure; otherwise 0.
    pub fn status(&self) -> i32 {
        self.status
    }

    /// What failed first. A job that a PE ends on purpose has no failure, whatever its status.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// Whether the time limit ended the job.
    pub fn timed_out(&self) -> bool {
        self.timed_out
    }

    /// An error unless the status is 0.
    pub fn into_result(self) -> Result<()> {
        match (self.failure, self.status) {
            (Some(failure), _) => bail!(PeFailed, "{failure}"),
            (None, 0) => Ok(()),
            (None, status) => bail!(PeFailed, "{}", Verdict::Exit(status)),
        }
    }
}

enum Event {
    Exited(usize),
    Over(Verdict),
}

impl Launcher {
    /// A job of `n_pes` processes of `program`, which is looked for in `PATH`.
    pub fn new(n_pes: usize, program: impl AsRef<OsStr>) -> Self {
        let program = program.as_ref().into();
        let (args, env, mpirun) = Default::default();
        Self { n_pes, program, args, env, time_limit: None, output: None, mpirun }
    }

    /// Has `mpirun` start the PEs, so that they are the ranks of an MPI job too. The words are the
    /// command that starts as many ranks on this machine, up to the program's name.
    pub fn through(self, mpirun: Vec<OsString>) -> Self {
        Self { mpirun, ..self }
    }

    /// Adds arguments for every PE.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Sets a variable for every PE, on top of this process's environment.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Ends the job if it runs longer than `limit`.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = Some(limit);
        self
    }

    /// Sends every PE's standard output and error to `file`.
    pub fn output(mut self, file: File) -> Self {
        self.output = Some(file);
        self
    }

    /// Runs the job until all its processes have ended. An error says that it could not start.
    ///
    /// PEs read their own settings from the environment: `settings` are the launcher's alone.
    pub fn run(&self, settings: &Settings) -> Result<Outcome> {
        check_size(self.n_pes)?;
        let mut deadline = self.time_limit.and_then(|limit| Instant::now().checked_add(limit));
        let mut ear = Ear::new();
        let me = Who::this_process(None, settings)?;
        let (door, variables) = environment::offer(random_token()?, self.n_pes);
        let listener = door.address.listen().map_err(|cause| cannot("listen for PEs", cause))?;
        let (sender, events) = mpsc::channel();
        let verdicts = sender.clone();
        let service = Service::Launcher(Box::new(move |over| _ = verdicts.send(Event::Over(over))));
        let coordinator =
            Coordinator::start(listener, Meeting::new(door.token, me.clone()), service)?;

        let sweeper = (!self.mpirun.is_empty())
            .then_some(random_token()?)
            .map(Sweeper::start)
            .transpose()
            .map_err(|cause| cannot("start the shell that sweeps up after MPI", cause))?;
        let mut children = Children(Vec::new());
        // `mpirun` is one child for all PEs, and exits as the first to fail does.
        let (n_children, grace) =
            if self.mpirun.is_empty() { (self.n_pes, GRACE) } else { (1, MPIRUN_GRACE) };
        for rank in 0..n_children {
            self.command(rank, sweeper.as_ref())
                .and_then(|mut command| command.envs(variables(rank as u32)).spawn())
                .and_then(|child| children.watch(child, sender.clone()))
                .map_err(|cause| match self.mpirun.first() {
                    None => cannot(&format!("start {:?} as PE {rank}", self.program), cause),
                    Some(name) => cannot(&format!("start {name:?} (see OXSHMEM_MPIRUN)"), cause),
                })?;
        }

        let mut statuses = vec![None; self.n_pes];
        let (mut verdict, mut timed_out) = (None, false);
        let mut running = n_children;
        while running > 0 {
            let wait = deadline.map(|at| at.saturating_duration_since(Instant::now()));
            if ear.heard() {
                coordinator.tell(Command::Inquire);
            }
            match events.recv_timeout(wait.map_or(TICK, |wait| wait.min(TICK))) {
                Ok(Event::Exited(rank)) => {
                    let (pid, status) = children.reap(rank);
                    let who = Who { pe: Some(rank as u32), pid, ..me.clone() };
                    let success = status.is_some_and(|status| status.success());
                    if self.mpirun.is_empty() {
                        coordinator.tell(Command::Exited { who, success });
                        statuses[rank] = status;
                    } else {
                        statuses.fill(status);
                    }
                    running -= 1;
                }
                Ok(Event::Over(over)) => {
                    verdict = Some(over);
                    deadline = Some(Instant::now() + grace);
                }
                Err(_) if deadline.is_none_or(|at| at > Instant::now()) => {}
                Err(_) if verdict.is_some() || timed_out => break,
                Err(_) => {
                    let limit = self.time_limit.unwrap_or_default();
                    let reason = format!("the job passed its time limit of {limit:?}");
                    coordinator.tell(Command::End(Verdict::Stopped(reason)));
                    timed_out = true;
                    deadline = Some(Instant::now() + GRACE);
                }
            }
        }
        drop(children);
        // Once the coordinator has stopped, it has judged the last exit too.
        drop(coordinator);
        let late = events.try_iter().find_map(|event| match event {
            Event::Over(over) => Some(over),
            Event::Exited(_) => None,
        });
        Ok(match (verdict.or(late), self.mpirun.first(), statuses[0]) {
            (None, Some(name), Some(status)) if !status.success() => {
                let failure = Some(format!("{} {}", name.display(), describe(Some(status))));
                Outcome { status: status.code().unwrap_or(FAILURE), failure, timed_out }
            }
            (verdict, ..) => judge(verdict, &statuses, timed_out),
        })
    }

    fn command(&self, rank: usize, sweeper: Option<&Sweeper>) -> io::Result<process::Command> {
        let mut command = process::Command::new(self.mpirun.first().unwrap_or(&self.program));
        threads::with_programs_mask(&mut command);
        if let Some(sweeper) = sweeper {
            sweeper.serve(&mut command);
        }
        command.envs(self.env.iter().map(|(name, value)| (name, value)));
        // `mpirun` must live to end its ranks.
        let last_signal = if let [_, flags @ ..] = &self.mpirun[..] {
            let (script, words) =
                environment::handover([&self.program].into_iter().chain(&self.args));
            command.args(flags).args(["sh", "-c", &script]).envs(words);
            Signal::SIGTERM
        } else {
            command.args(&self.args);
            Signal::SIGKILL
        };
        if rank > 0 {
            command.stdin(Stdio::null());
        }
        if let Some(file) = &self.output {
            command.stdout(file.try_clone()?).stderr(file.try_clone()?);
        }
        // The signal comes when the spawning thread ends, and that stays in `run` to the last.
        let launcher = getpid();
        let die_with_launcher = move || {
            nix::sys::prctl::set_pdeathsig(last_signal)?;
            if getppid() == launcher { Ok(()) } else { Err(Errno::ESRCH.into()) }
        };
        // SAFETY: the closure makes two system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(die_with_launcher) };
        Ok(command)
    }
}

/// `statuses` has those of the PEs that ended by themselves.
fn judge(verdict: Option<Verdict>, statuses: &[Option<ExitStatus>], timed_out: bool) -> Outcome {
    let status_of = |who: &Who| *statuses.get(who.pe? as usize)?;
    let code = |status: ExitStatus| status.code().or(status.signal().map(|signal| 128 + signal));
    let failing_code = |who| status_of(who).and_then(code).filter(|&code| code != 0);
    let timed_out = timed_out && matches!(verdict, Some(Verdict::Stopped(_)));
    let (status, failure) = match &verdict {
        None => (Some(0), None),
        Some(Verdict::Exit(status)) => (Some(*status), None),
        Some(Verdict::Died(who)) => {
            (failing_code(who), Some(format!("{who} {}", describe(status_of(who)))))
        }
        Some(failed @ Verdict::Failed(who, _)) => (failing_code(who), Some(failed.to_string())),
        Some(other) => (timed_out.then_some(TIMED_OUT), Some(other.to_string())),
    };
    Outcome { status: status.unwrap_or(FAILURE), failure, timed_out }
}

fn describe(status: Option<ExitStatus>) -> String {
    match status.map(|status| (status.code(), status.signal())) {
        Some((Some(0), _)) => "exited without finalizing".into(),
        Some((Some(code), _)) => format!("exited with status {code}"),
        Some((_, Some(number))) => match Signal::try_from(number) {
            Ok(signal) => format!("was killed by signal {number} ({signal})"),
            Err(_) => format!("was killed by signal {number}"),
        },
        _ => "died".into(),
    }
}

/// The PEs' processes, by rank. Dropping it kills those that have not been reaped.
struct Children(Vec<Option<Child>>);

impl Children {
    /// Reports the child's exit but leaves it unreaped, so that its id stays safe to kill.
    fn watch(&mut self, child: Child, events: mpsc::Sender<Event>) -> io::Result<()> {
        let (rank, pid) = (self.0.len(), Pid::from_raw(child.id() as i32));
        self.0.push(Some(child));
        let wait = move || {
            let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
            while waitid(Id::Pid(pid), flags) == Err(Errno::EINTR) {}
            _ = events.send(Event::Exited(rank));
        };
        let thread = thread::Builder::new().name("oxshmem-wait".into()).stack_size(128 << 10);
        threads::spawn_with(thread, wait)?;
        Ok(())
    }

    fn reap(&mut self, rank: usize) -> (u32, Option<ExitStatus>) {
        let mut child = self.0[rank].take().expect("a process exits once");
        (child.id(), child.wait().ok())
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        self.0.iter().flatten().for_each(|child| kill_tree(Pid::from_raw(child.id() as i32)));
        self.0.iter_mut().flatten().for_each(|child| _ = child.wait());
    }
}

/// Kills a process and its descendants, as a PE may be a script around the real program. A
/// process group of their own would instead cut the PEs off from the terminal.
fn kill_tree(root: Pid) {
    let mut doomed = vec![root];
    while let Some(pid) = doomed.pop() {
        // A stopped process neither starts nor reaps children.
        _ = kill(pid, Signal::SIGSTOP);
        for task in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
            let children = fs::read_to_string(task.path().join("children")).unwrap_or_default();
            doomed.extend(children.split_whitespace().flat_map(str::parse).map(Pid::from_raw));
        }
        _ = kill(pid, Signal::SIGKILL);
    }
}
