//! A launcher's work while its job runs: it follows the PEs' exits, passes signals on, and ends what
//! is left of a job that is over.

use std::process::ExitStatus;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use oxshmem_core::Settings;

use crate::children::Children;
use crate::control::Command;
use crate::coordinator::Coordinator;
use crate::exit;
use crate::mpirun::MpiRanks;
use crate::outcome::{Outcome, TIMED_OUT, describe};
use crate::processes::{Descendant, is_stopped, kill_tree, tree};
use crate::signals::{ENDING, Received, Relay};
use crate::wire::{Process, Verdict};

/// How often signals and the ranks of `mpirun` are looked at.
const TICK: Duration = Duration::from_millis(50);
/// How long PEs have to end by themselves once the job is over.
const EXIT_DELAY: Duration = Duration::from_secs(1);
/// How much longer `mpirun` has to pass on their output.
const MPIRUN_DELAY: Duration = Duration::from_secs(2);

pub enum Event {
    /// That child has exited.
    Exited(usize),
    Over(Verdict),
}

/// A job whose processes have been started.
pub struct Started<'a> {
    pub launcher: Process,
    pub n_pes: usize,
    /// The PEs, or else `mpirun` alone.
    pub children: Children,
    /// The name of `mpirun`, and its ranks.
    pub mpirun: Option<(String, &'a MpiRanks)>,
    pub coordinator: Coordinator,
    pub events: mpsc::Receiver<Event>,
    pub relay: &'a Relay,
}

impl Started<'_> {
    /// The first process of each PE that runs.
    fn pes(&self) -> Vec<Pid> {
        let children = self.children.running();
        match self.mpirun {
            Some((_, ranks)) => children.into_iter().flat_map(|it| ranks.running(it)).collect(),
            None => children,
        }
    }
}

#[derive(Default)]
struct Supervisor {
    grace_period: Duration,
    report_after: Option<Duration>,
    /// Those of the PEs that have ended by themselves.
    statuses: Vec<Option<ExitStatus>>,
    mpirun_status: Option<ExitStatus>,
    verdict: Option<Verdict>,
    /// When the launcher ends the job, with what status, and why.
    abort_at: Option<(Instant, i32, String)>,
    abort_status: Option<i32>,
    /// When the PEs that are left are killed.
    kill_at: Option<Instant>,
    /// Who has been asked to end. A script may do so long before its program.
    asked: Vec<Descendant>,
    /// Until when they are waited for.
    asked_until: Option<Instant>,
    signal: Option<Signal>,
    /// How the first PE to fail ended.
    failure: Option<String>,
    /// When to see why some PEs have exited and others have not. The job itself can no longer say.
    remind_at: Option<Instant>,
}

/// Returns when all the job's processes have ended.
pub fn supervise(job: Started, settings: &Settings, time_limit: Option<Duration>) -> Outcome {
    let Settings { grace_period, report_after, .. } = *settings;
    let statuses = vec![None; job.n_pes];
    let mut supervisor = Supervisor { grace_period, report_after, statuses, ..Default::default() };
    if let Some(limit) = time_limit {
        let reason = format!("the job passed its time limit of {limit:?}");
        supervisor.abort_after(limit, TIMED_OUT, reason);
    }
    supervisor.run(job)
}

impl Supervisor {
    fn run(mut self, mut job: Started) -> Outcome {
        self.follow(&mut job);
        if job.mpirun.is_some() {
            self.read_exits(&job);
            let statuses = self.statuses.clone();
            job.pes().into_iter().for_each(kill_tree);
            self.kill_at = self.kill_at.map(|at| at + MPIRUN_DELAY);
            self.follow(&mut job);
            // If `mpirun` has killed ranks itself, it exits with the status of the first.
            let own = self.mpirun_status.filter(|status| !status.success());
            self.statuses = statuses.into_iter().map(|status| status.or(own)).collect();
        }
        let left = self.asked.iter().filter(|it| self.kill_at.is_some() && it.is_alive());
        left.for_each(|it| kill_tree(it.pid));
        for (pe, status) in job.children.kill() {
            self.statuses[pe] = self.statuses[pe].or(job.mpirun.is_none().then_some(status));
        }
        job.relay.take().into_iter().for_each(|received| self.note(received.signal));
        // Once the coordinator has stopped, it has judged the last exit too.
        drop(job.coordinator);
        let late = job.events.try_iter().find_map(|event| match event {
            Event::Over(over) => Some(over),
            Event::Exited(_) => None,
        });
        let mut outcome = match (self.verdict.or(late), job.mpirun, self.mpirun_status) {
            (None, Some((name, _)), Some(it)) if !it.success() => Outcome::of_mpirun(&name, it),
            (verdict, ..) => Outcome::of(verdict, &self.statuses, self.abort_status),
        };
        outcome.signal = self.signal;
        outcome
    }

    /// Returns when no process is left, or it is time to kill them.
    fn follow(&mut self, job: &mut Started) {
        let is_past = |at: Instant| at <= Instant::now();
        while !job.children.running().is_empty()
            || !self.asked_until.is_none_or(is_past) && self.asked.iter().any(Descendant::is_alive)
        {
            if self.kill_at.is_some_and(is_past) {
                return;
            }
            let event = job.events.recv_timeout(TICK);
            self.read_exits(job);
            job.relay.take().into_iter().for_each(|received| self.pass_on(job, received));
            match event {
                Ok(Event::Exited(index)) => match job.children.reap(index) {
                    (_, status) if job.mpirun.is_some() => self.mpirun_status = status,
                    (pid, status) => self.exited(job, index, pid, status),
                },
                Ok(Event::Over(over)) => {
                    self.verdict = Some(over);
                    self.kill_at.get_or_insert(Instant::now() + EXIT_DELAY);
                }
                Err(_) => {}
            }
            if let Some((_, status, reason)) = self.abort_at.take_if(|it| is_past(it.0)) {
                job.coordinator.control.send(Command::End(Verdict::Stopped(reason)));
                self.abort_status.get_or_insert(status);
            }
            if self.remind_at.take_if(|at| is_past(*at)).is_some() {
                self.remind(job);
            }
        }
    }

    fn read_exits(&mut self, job: &Started) {
        let exits = job.mpirun.as_ref().map(|(_, ranks)| ranks.exits()).unwrap_or_default();
        for (pe, pid, status) in exits {
            if pe < job.n_pes {
                self.exited(job, pe, pid, Some(status));
            }
        }
    }

    fn exited(&mut self, job: &Started, pe: usize, pid: u32, status: Option<ExitStatus>) {
        let who = Process { pe: Some(pe as u32), pid, ..job.launcher.clone() };
        let success = status.is_some_and(|status| status.success());
        if !success {
            self.failure.get_or_insert(format!("{who} {}", describe(status)));
        }
        self.remind_later();
        self.statuses[pe] = status;
        job.coordinator.control.send(Command::Exited { who, success });
    }

    fn remind_later(&mut self) {
        let later = self.report_after.map(|wait| Instant::now() + wait);
        self.remind_at = self.remind_at.or(later);
    }

    /// Tells, once, of a failure that waits for the other PEs, and of those that are stopped.
    fn remind(&mut self, job: &Started) {
        let stopped = job.pes().into_iter().flat_map(tree).filter(|&pid| is_stopped(pid));
        let stopped =
            stopped.map(|pid| format!("the job waits for process {pid}, which is stopped"));
        let failure = self.failure.iter().map(|it| format!("{it}; other PEs have yet to exit"));
        let report: String = failure.chain(stopped).map(|it| format!("oxshmem: {it}\n")).collect();
        if !report.is_empty() {
            exit::print_lines(&report);
            self.report_after = None;
        }
        self.remind_later();
    }

    fn note(&mut self, signal: Signal) {
        self.signal = self.signal.filter(|earlier| ENDING.contains(earlier)).or(Some(signal));
    }

    fn pass_on(&mut self, job: &Started, received: Received) {
        let (signal, pes) = (received.signal, job.pes());
        let meant: Vec<_> = pes.iter().flat_map(|&pe| received.pass_to(pe)).collect();
        let is_repeated = self.signal == Some(signal);
        self.note(signal);
        if signal == Signal::SIGUSR1 {
            job.coordinator.control.send(Command::HangReport);
        }
        if matches!(signal, Signal::SIGUSR1 | Signal::SIGUSR2) {
            return;
        }
        self.asked.extend(meant.into_iter().map(Descendant::new));
        let (status, grace_period) = (128 + signal as i32, self.grace_period);
        self.asked_until = Some(Instant::now() + grace_period + 2 * EXIT_DELAY);
        if pes.len() + self.statuses.iter().flatten().count() < job.n_pes {
            // Only `mpirun` is that slow to start PEs, and those to come would miss the signal.
            let reason = format!("{signal} came while the PEs started");
            self.abort_after(Duration::ZERO, status, reason);
            job.children.running().into_iter().for_each(kill_tree);
        } else if signal == Signal::SIGINT && is_repeated {
            self.abort_after(Duration::ZERO, status, format!("{signal} came a second time"));
        } else if ENDING.contains(&signal) {
            let reason = format!(
                "the job did not end within {grace_period:?} of {signal} (OXSHMEM_GRACE_PERIOD)"
            );
            self.abort_after(grace_period, status, reason);
        }
    }

    /// The earliest deadline wins.
    fn abort_after(&mut self, wait: Duration, status: i32, reason: String) {
        let at = Instant::now().checked_add(wait);
        if let Some(at) = at.filter(|&at| self.abort_at.as_ref().is_none_or(|other| at < other.0)) {
            self.abort_at = Some((at, status, reason));
        }
    }
}
