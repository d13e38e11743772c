//! A launcher's work while its job runs: it follows the PEs' exits, passes signals on, and ends what
//! is left of a job that is over.

use std::process::ExitStatus;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::children::Children;
use crate::coordinator::{Command, Coordinator};
use crate::outcome::{Cut, Outcome, describe};
use crate::processes::{Descendant, is_stopped, kill_tree, tree};
use crate::ranks::MpiRanks;
use crate::signals::{ENDING, Heard, Relay};
use crate::vigil;
use crate::wire::{Verdict, Who};

/// How often signals and the ranks of `mpirun` are looked at.
const TICK: Duration = Duration::from_millis(50);
/// How long PEs have to end by themselves once the job is over.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// How much longer `mpirun` has to pass on their output.
const MPIRUN_DELAY: Duration = Duration::from_secs(2);

pub enum Event {
    /// That child has exited.
    Exited(usize),
    Over(Verdict),
}

/// How long a job may go on.
#[derive(Clone, Copy)]
pub struct Limits {
    pub time: Option<Duration>,
    pub grace_period: Duration,
    pub report_after: Option<Duration>,
}

/// A job whose processes have been started.
pub struct Started<'a> {
    pub launcher: Who,
    pub n_pes: usize,
    /// The PEs, or else `mpirun` alone.
    pub children: Children,
    /// The name of `mpirun`, and its ranks.
    pub mpirun: Option<(String, &'a MpiRanks)>,
    pub coordinator: Coordinator,
    pub events: mpsc::Receiver<Event>,
    pub relay: &'a Relay,
    pub limits: Limits,
}

pub struct Supervisor<'a> {
    job: Started<'a>,
    /// Those of the PEs that have ended by themselves.
    statuses: Vec<Option<ExitStatus>>,
    mpirun_status: Option<ExitStatus>,
    verdict: Option<Verdict>,
    /// When the launcher ends the job, why, and in what words.
    cut_at: Option<(Instant, Cut, String)>,
    cut: Option<Cut>,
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

impl<'a> Supervisor<'a> {
    pub fn new(job: Started<'a>) -> Self {
        Self {
            statuses: vec![None; job.n_pes],
            job,
            mpirun_status: None,
            verdict: None,
            cut_at: None,
            cut: None,
            kill_at: None,
            asked: Vec::new(),
            asked_until: None,
            signal: None,
            failure: None,
            remind_at: None,
        }
    }

    /// Returns when all the job's processes have ended.
    pub fn run(mut self) -> Outcome {
        if let Some(limit) = self.job.limits.time {
            let reason = format!("the job passed its time limit of {limit:?}");
            self.cut_after(limit, Cut::TimeLimit, reason);
        }
        self.follow();
        if self.job.mpirun.is_some() {
            self.read_exits();
            let (pes, statuses) = (self.pes(), self.statuses.clone());
            pes.into_iter().for_each(kill_tree);
            self.kill_at = self.kill_at.map(|at| at + MPIRUN_DELAY);
            self.follow();
            // `mpirun` exits as the first rank does that it has ended itself.
            let own = self.mpirun_status.filter(|status| !status.success());
            self.statuses = statuses.into_iter().map(|status| status.or(own)).collect();
        }
        let left = self.asked.iter().filter(|it| self.kill_at.is_some() && it.is_alive());
        left.for_each(|it| kill_tree(it.pid));
        for (pe, status) in self.job.children.kill() {
            self.statuses[pe] = self.statuses[pe].or(self.job.mpirun.is_none().then_some(status));
        }
        self.job.relay.take().into_iter().for_each(|heard| self.note(heard.signal));
        // Once the coordinator has stopped, it has judged the last exit too.
        drop(self.job.coordinator);
        let late = self.job.events.try_iter().find_map(|event| match event {
            Event::Over(over) => Some(over),
            Event::Exited(_) => None,
        });
        let mut outcome = match (self.verdict.or(late), self.job.mpirun, self.mpirun_status) {
            (None, Some((name, _)), Some(it)) if !it.success() => Outcome::of_mpirun(&name, it),
            (verdict, ..) => Outcome::of(verdict, &self.statuses, self.cut),
        };
        outcome.signal = self.signal;
        outcome
    }

    /// Returns when no process is left, or it is time to kill them.
    fn follow(&mut self) {
        let is_past = |at: Instant| at <= Instant::now();
        while !self.job.children.running().is_empty()
            || !self.asked_until.is_none_or(is_past) && self.asked.iter().any(Descendant::is_alive)
        {
            if self.kill_at.is_some_and(is_past) {
                return;
            }
            let event = self.job.events.recv_timeout(TICK);
            self.read_exits();
            self.job.relay.take().into_iter().for_each(|heard| self.pass_on(heard));
            match event {
                Ok(Event::Exited(index)) => match self.job.children.reap(index) {
                    (_, status) if self.job.mpirun.is_some() => self.mpirun_status = status,
                    (pid, status) => self.exited(index, pid, status),
                },
                Ok(Event::Over(over)) => {
                    self.verdict = Some(over);
                    self.kill_at.get_or_insert(Instant::now() + LAST_WORDS);
                }
                Err(_) => {}
            }
            if let Some((_, cut, reason)) = self.cut_at.take_if(|it| is_past(it.0)) {
                self.job.coordinator.tell(Command::End(Verdict::Stopped(reason)));
                self.cut.get_or_insert(cut);
            }
            if self.remind_at.take_if(|at| is_past(*at)).is_some() {
                self.remind();
            }
        }
    }

    /// The first process of each PE that runs.
    fn pes(&self) -> Vec<Pid> {
        let children = self.job.children.running();
        match self.job.mpirun {
            Some((_, ranks)) => children.into_iter().flat_map(|it| ranks.running(it)).collect(),
            None => children,
        }
    }

    fn read_exits(&mut self) {
        let exits = self.job.mpirun.as_ref().map(|(_, ranks)| ranks.exits()).unwrap_or_default();
        for (pe, pid, status) in exits {
            if pe < self.job.n_pes {
                self.exited(pe, pid, Some(status));
            }
        }
    }

    fn exited(&mut self, pe: usize, pid: u32, status: Option<ExitStatus>) {
        let who = Who { pe: Some(pe as u32), pid, ..self.job.launcher.clone() };
        let success = status.is_some_and(|status| status.success());
        if !success {
            self.failure.get_or_insert(format!("{who} {}", describe(status)));
        }
        self.remind_later();
        self.statuses[pe] = status;
        self.job.coordinator.tell(Command::Exited { who, success });
    }

    fn remind_later(&mut self) {
        let later = self.job.limits.report_after.map(|wait| Instant::now() + wait);
        self.remind_at = self.remind_at.or(later);
    }

    /// Tells, once, of a failure that waits for the other PEs, and of those that are stopped.
    fn remind(&mut self) {
        let stopped = self.pes().into_iter().flat_map(tree).filter(|&pid| is_stopped(pid));
        let stopped =
            stopped.map(|pid| format!("the job waits for process {pid}, which is stopped"));
        let failure = self.failure.iter().map(|it| format!("{it}; other PEs have yet to exit"));
        let report: String = failure.chain(stopped).map(|it| format!("oxshmem: {it}\n")).collect();
        if !report.is_empty() {
            vigil::print(&report);
            self.job.limits.report_after = None;
        }
        self.remind_later();
    }

    fn note(&mut self, signal: Signal) {
        self.signal = self.signal.filter(|earlier| ENDING.contains(earlier)).or(Some(signal));
    }

    fn pass_on(&mut self, heard: Heard) {
        let (signal, pes) = (heard.signal, self.pes());
        let meant: Vec<_> = pes.iter().flat_map(|&pe| heard.pass_to(pe)).collect();
        let is_repeated = self.signal == Some(signal);
        self.note(signal);
        if signal == Signal::SIGUSR1 {
            return self.job.coordinator.tell(Command::Inquire);
        } else if signal == Signal::SIGUSR2 {
            return;
        }
        self.asked.extend(meant.into_iter().map(Descendant::new));
        let (cut, grace_period) = (Cut::Signal(signal), self.job.limits.grace_period);
        self.asked_until = Some(Instant::now() + grace_period + 2 * LAST_WORDS);
        if pes.len() + self.statuses.iter().flatten().count() < self.job.n_pes {
            // Only `mpirun` is that slow to start PEs, and those to come would miss the signal.
            self.cut_after(Duration::ZERO, cut, format!("{signal} came while the PEs started"));
            self.job.children.running().into_iter().for_each(kill_tree);
        } else if signal == Signal::SIGINT && is_repeated {
            self.cut_after(Duration::ZERO, cut, format!("{signal} came a second time"));
        } else if ENDING.contains(&signal) {
            let reason = format!(
                "the job did not end within {grace_period:?} of {signal} (OXSHMEM_GRACE_PERIOD)"
            );
            self.cut_after(grace_period, cut, reason);
        }
    }

    /// The earliest stands.
    fn cut_after(&mut self, wait: Duration, cut: Cut, reason: String) {
        let at = Instant::now().checked_add(wait);
        if let Some(at) = at.filter(|&at| self.cut_at.as_ref().is_none_or(|other| at < other.0)) {
            self.cut_at = Some((at, cut, reason));
        }
    }
}
