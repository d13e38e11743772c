//! Starting a job's PEs on this machine.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{self, Stdio};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, raise};
use nix::unistd::{getpid, getppid};
use oxshmem_core::{Result, Settings, threads};

use crate::children::Children;
use crate::coordinator::{Coordinator, Service};
use crate::known_launchers::{OPEN_MPI_RANKS, OPEN_MPI_SIZES, RANK};
use crate::mpirun::MpiRanks;
use crate::outcome::Outcome;
use crate::signals::{self, RELAYED, Relay};
use crate::state::State;
use crate::supervisor::{Event, Started, supervise};
use crate::wire::{Process, random_token};
use crate::{cannot, check_size, environment};

/// Runs a program as the PEs of one job on this machine.
///
/// The PEs do not outlive the launcher, however it ends. Only PE 0 gets its standard input.
/// SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1 and SIGUSR2 are passed on to the PEs, unless this process
/// handles or ignores them. SIGUSR1 also has the job say what its PEs wait for.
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
    shields_mpirun: bool,
}

impl Launcher {
    /// A job of `n_pes` processes of `program`, which is looked for in `PATH`.
    pub fn new(n_pes: usize, program: impl AsRef<OsStr>) -> Self {
        let program = program.as_ref().into();
        let (args, env, time_limit, output, mpirun, shields_mpirun) = Default::default();
        Self { n_pes, program, args, env, time_limit, output, mpirun, shields_mpirun }
    }

    /// Has `mpirun` start the PEs, so that they are the ranks of an MPI job too. The words are the
    /// command that starts as many ranks on this machine, up to the program's name.
    ///
    /// One that `unblocks_signals` in its ranks runs with them blocked, or it would kill the ranks
    /// at a Ctrl-C that they handle.
    pub fn through(self, mpirun: Vec<OsString>, unblocks_signals: bool) -> Self {
        Self { mpirun, shields_mpirun: unblocks_signals, ..self }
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
    /// PEs read their own settings from the environment: `settings` are the launcher's alone. A signal
    /// that would have ended this process does so once the job has ended.
    pub fn run(&self, settings: &Settings) -> Result<Outcome> {
        let outcome = self.launch(settings, false)?;
        let is_fatal = |signal: &Signal| !matches!(signal, Signal::SIGUSR1 | Signal::SIGUSR2);
        outcome.signal.filter(is_fatal).inspect(|&signal| _ = raise(signal));
        Ok(outcome)
    }

    /// As [`run`](Self::run), in a process that only stands for the job. It passes on the signals
    /// that it has handlers for too, and lives to call [`Outcome::exit`].
    pub fn run_as_command(&self, settings: &Settings) -> Result<Outcome> {
        self.launch(settings, true)
    }

    fn launch(&self, settings: &Settings, takes_all_signals: bool) -> Result<Outcome> {
        check_size(self.n_pes)?;
        let relay = Arc::new(Relay::start(takes_all_signals, settings.grace_period));
        let launcher = Process::current(None, settings)?;
        let (address, token, variables) = environment::offer(random_token()?, self.n_pes);
        let listener = address.listen().map_err(|cause| cannot("listen for PEs", cause))?;
        let (sender, events) = mpsc::channel();
        let verdicts = sender.clone();
        let service = Service::Launcher(Box::new(move |over| _ = verdicts.send(Event::Over(over))));
        let mut state = State::new(token, launcher.clone());
        state.relay = Some(relay.clone());
        let coordinator = Coordinator::start(listener, state, service)?;

        let ranks = (!self.mpirun.is_empty())
            .then(|| MpiRanks::new([&self.program].into_iter().chain(&self.args)))
            .transpose()
            .map_err(|cause| cannot("prepare a temporary folder for MPI", cause))?;
        let mut children = Children::default();
        // `mpirun` is one child for all PEs.
        for index in 0..if ranks.is_some() { 1 } else { self.n_pes } {
            let exits = sender.clone();
            self.command(index, ranks.as_ref())
                .and_then(|mut command| command.envs(variables.clone()).spawn())
                .and_then(|child| {
                    children.watch(child, move || _ = exits.send(Event::Exited(index)))
                })
                .map_err(|cause| match self.mpirun.first() {
                    None => cannot(&format!("start {:?} as PE {index}", self.program), cause),
                    Some(name) => cannot(&format!("start {name:?} (see OXSHMEM_MPIRUN)"), cause),
                })?;
        }
        relay.all_have_started();

        let mpirun = self.mpirun.first().map(|name| name.display().to_string()).zip(ranks.as_ref());
        let (n_pes, relay) = (self.n_pes, &*relay);
        let job = Started { launcher, n_pes, children, mpirun, coordinator, events, relay };
        Ok(supervise(job, settings, self.time_limit))
    }

    fn command(&self, rank: usize, ranks: Option<&MpiRanks>) -> io::Result<process::Command> {
        let mut command = process::Command::new(self.mpirun.first().unwrap_or(&self.program));
        command.envs(self.env.iter().map(|(name, value)| (name, value)));
        threads::with_programs_mask(&mut command);
        // `mpirun` must live to end its ranks.
        let last_signal = match ranks {
            None => Signal::SIGKILL,
            Some(_) if self.shields_mpirun => Signal::SIGHUP,
            Some(_) => Signal::SIGTERM,
        };
        match ranks {
            Some(ranks) => ranks.serve(command.args(&self.mpirun[1..])),
            None => {
                command.args(&self.args).env(RANK, rank.to_string());
                command.envs(OPEN_MPI_RANKS.map(|name| (name, rank.to_string())));
                command.envs(OPEN_MPI_SIZES.map(|name| (name, self.n_pes.to_string())));
            }
        }
        if self.shields_mpirun {
            let others = RELAYED.into_iter().filter(|&signal| signal != last_signal);
            signals::block_in(&mut command, others.collect());
        }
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
