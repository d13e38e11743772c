//! How a launched job ended.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::signal::Signal;
use oxshmem_core::{Result, bail};

use crate::wire::{Process, Verdict};
use crate::{exit, signals};

/// The status with which `timeout` reports its limit.
pub const TIMED_OUT: i32 = 124;

/// How a launched job ended.
#[derive(Clone, Debug)]
#[must_use]
pub struct Outcome {
    status: i32,
    failure: Option<String>,
    timed_out: bool,
    /// The last signal that the launcher passed on.
    pub(crate) signal: Option<Signal>,
}

impl Outcome {
    /// The status for the launcher to exit with: that given to [`Job::end_job`](crate::Job::end_job);
    /// that of the first PE to fail, or 128 plus its signal; 124 at the time limit; 128 plus a signal
    /// whose grace period has passed; 1 for any other failure; otherwise 0.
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

    /// Says what failed, and ends this process as the job ended: with its status, or by the signal
    /// that was passed on, if the job died of that.
    pub fn exit(self) -> ! {
        self.failure.iter().for_each(|failure| exit::print_lines(&format!("oxshmem: {failure}\n")));
        // A core of the launcher would be of no use, and might replace a PE's.
        let is_fatal = |&it: &Signal| self.status == 128 + it as i32 && it != Signal::SIGQUIT;
        self.signal.filter(is_fatal).into_iter().for_each(signals::die_of);
        std::process::exit(self.status)
    }

    /// `statuses` has those of the PEs that ended by themselves. `abort` is the status that the
    /// launcher has chosen, if it stopped the job.
    pub(crate) fn of(
        verdict: Option<Verdict>,
        statuses: &[Option<ExitStatus>],
        abort: Option<i32>,
    ) -> Self {
        let status_of = |who: &Process| *statuses.get(who.pe? as usize)?;
        let code = |it: ExitStatus| it.code().or(it.signal().map(|signal| 128 + signal));
        let failing_code = |who| status_of(who).and_then(code).filter(|&code| code != 0);
        let abort = abort.filter(|_| matches!(verdict, Some(Verdict::Stopped(_))));
        let (status, failure) = match &verdict {
            None => (Some(0), None),
            Some(Verdict::Exit(status)) => (Some(*status), None),
            Some(Verdict::Died(who)) => {
                (failing_code(who), Some(format!("{who} {}", describe(status_of(who)))))
            }
            Some(failed @ Verdict::Failed(who, _)) => (failing_code(who), Some(failed.to_string())),
            Some(other) => (abort, Some(other.to_string())),
        };
        let timed_out = abort == Some(TIMED_OUT);
        Self { status: status.unwrap_or(exit::FAILURE), failure, timed_out, signal: None }
    }

    /// The outcome of a job in which only `mpirun`, which is called `name`, has failed.
    pub(crate) fn of_mpirun(name: &str, status: ExitStatus) -> Self {
        let failure = Some(format!("{name} {}", describe(Some(status))));
        Self {
            status: status.code().unwrap_or(exit::FAILURE),
            failure,
            timed_out: false,
            signal: None,
        }
    }
}

pub fn describe(status: Option<ExitStatus>) -> String {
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
