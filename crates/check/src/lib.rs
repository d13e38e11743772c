//! `oxshmem check`: runs a program on the simulator, and reports what the standard does not promise.
//!
//! | Step | Where | Module |
//! |---|---|---|
//! | The library, the compiler's hooks and the threads' calls become records | each PE | `probe/` |
//! | All PEs' records pass, in one order, through shared memory | | `channel` |
//! | Happens-before is followed, and accesses are compared | the command | `model` |
//! | A job in which nobody can go on is ended | the command | `stall` |
//! | Addresses become files and lines | the command | `places`, `symbols` |
//! | What was found is put into words | the command | `explain`, `report` |

mod channel;
mod explain;
mod model;
mod places;
mod report;
mod schedule;
mod stall;
mod symbols;

use std::ffi::OsString;
use std::time::{Duration, Instant};

use oxshmem_core::{Result, bail};
pub use report::{Finding, Kind, Party, Report};

/// The library that an instrumented program is linked against, so that it also runs unchecked.
pub const IDLE_HOOKS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/check.so"));

/// Unless a number is asked for, there are this many schedules, of which those after the first
/// two begin only within [`BUDGET`].
const SCHEDULES: u64 = 32;
const BUDGET: Duration = Duration::from_secs(1);

/// A program, and how to check it.
pub struct Check {
    /// How many PEs run it.
    pub n_pes: usize,
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// The one schedule to run, or the first of several.
    pub seed: Option<u64>,
    /// How many schedules to run.
    pub schedules: Option<u64>,
    /// Whether kernels that are compiled at run time tell of their own loads and stores.
    pub instruments: bool,
    /// Whether two workgroups' own accesses to symmetric memory are compared with each other.
    pub compares_workgroups: bool,
    /// Whether the program's own output is shown.
    pub shows_output: bool,
    /// How long a loop of the program's own may poll, with nothing changing, before it is a hang.
    pub patience: Duration,
    /// How long a schedule may take.
    pub timeout: Duration,
}

impl Check {
    /// Runs the schedules, up to the first that hangs or fails. An error says that the program
    /// could not be checked.
    pub fn run(&self) -> Result<Report> {
        if !(1..=model::MAX_PES).contains(&self.n_pes) {
            bail!(BadArgument, "cannot check {} PEs: give 1 to {}", self.n_pes, model::MAX_PES);
        }
        let (mut bench, mut report) = (schedule::Bench::new()?, Report::new(self.n_pes));
        let count = self.schedules.or(self.seed.map(|_| 1));
        let began = Instant::now();
        for index in 0..count.unwrap_or(SCHEDULES) {
            if count.is_none() && index >= 2 && began.elapsed() > BUDGET {
                break;
            }
            let seed = self.seed.unwrap_or(0).wrapping_add(index);
            if !bench.run(self, seed, &mut report)? {
                break;
            }
        }
        Ok(report)
    }

    /// The command that runs one schedule again.
    fn replay(&self, seed: u64) -> String {
        let words = self.command.iter().map(|word| word.to_string_lossy());
        let words: Vec<_> =
            words.map(|word| shlex::try_quote(&word).unwrap_or_default().into_owned()).collect();
        let flags =
            [(!self.instruments, " --calls-only"), (self.compares_workgroups, " --workgroups")];
        let flag: String = flags.into_iter().filter(|it| it.0).map(|it| it.1).collect();
        format!("oxshmem check -n {} --seed {seed}{flag} {}", self.n_pes, words.join(" "))
    }
}
