//! `oxshmem check`: runs a program on the simulator, and reports what the standard does not promise.
//!
//! | Step | Where | Module |
//! |---|---|---|
//! | The library, the compiler's hooks and the threads' calls become records | each PE | `probe/` |
//! | All PEs' records pass, in one order, through shared memory | | `channel` |
//! | Happens-before is tracked, and accesses are checked for races | the command | `model` |
//! | A job in which no thread can progress is ended | the command | `hang` |
//! | Addresses become files and lines | the command | `places`, `symbols` |
//! | Findings become text and JSON | the command | `explain`, `report` |

mod channel;
mod explain;
mod hang;
mod model;
mod options;
mod places;
mod report;
mod schedule;
mod symbols;

use std::time::{Duration, Instant};

pub use options::Check;
use oxshmem_boot::Launcher;
use oxshmem_core::{Result, bail};
pub use report::Report;

/// The library that an instrumented program is linked against, so that it also runs unchecked.
pub const IDLE_HOOKS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/check.so"));

/// The default number of schedules. After the first two, none starts once [`BUDGET`] has passed.
const SCHEDULES: u64 = 32;
const BUDGET: Duration = Duration::from_secs(1);

impl Check {
    /// Runs the schedules, up to the first that hangs or fails. An error says that the program
    /// could not be checked. `job` starts the command's PEs on the simulator and the CPU device.
    pub fn run(&self, job: impl Fn() -> Launcher) -> Result<Report> {
        if !(1..=model::MAX_PES).contains(&self.n) {
            bail!(BadArgument, "cannot check {} PEs: give 1 to {}", self.n, model::MAX_PES);
        }
        let (mut runner, mut report) = (schedule::Runner::new()?, Report::new(self.n));
        let count = self.schedules.or(self.seed.map(|_| 1));
        let began = Instant::now();
        for index in 0..count.unwrap_or(SCHEDULES) {
            if count.is_none() && index >= 2 && began.elapsed() > BUDGET {
                break;
            }
            let seed = self.seed.unwrap_or(0).wrapping_add(index);
            if !runner.run(self, job(), seed, &mut report)? {
                break;
            }
        }
        Ok(report)
    }
}
