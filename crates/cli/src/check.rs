//! `oxshmem check`.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, value_parser};

use crate::Outcome;

/// Finds a program's races and hangs, by running it on the simulator under many schedules.
///
/// It exits with 0 if it finds nothing, with 1 if it does, and with 2 if it cannot check the
/// program. Build C, C++ and HIP with `oshcc --check` or `oshc++ --check`, so that their own loads
/// and stores are seen too.
#[derive(Parser)]
#[command(after_help = "Examples:
  oshcc --check ring.c -o ring && oxshmem check -n 4 ./ring
  oxshmem check -n 2 --json python3 train.py --steps 2")]
pub struct Check {
    /// How many PEs to start.
    #[arg(short, long = "np", visible_alias = "pes", value_name = "N")]
    n: usize,
    /// How many schedules to run. The default is as many as begin within a second, from 2 to 32.
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    schedules: Option<u64>,
    /// Replays this schedule, and shows the program's output. With --schedules it is the first.
    #[arg(long)]
    seed: Option<u64>,
    /// Prints the report as JSON.
    #[arg(long)]
    json: bool,
    /// Leaves the loads and stores of kernels that are compiled at run time unseen, for speed.
    #[arg(long)]
    calls_only: bool,
    /// Also reports races between two workgroups' own loads and stores of symmetric memory.
    #[arg(long, conflicts_with = "calls_only")]
    workgroups: bool,
    /// How long a loop of the program's own may poll with nothing changing, before it is a hang.
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    patience: Duration,
    /// How long one schedule may take.
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = seconds)]
    timeout: Duration,
    /// The program and its arguments.
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.trim_end_matches('s').parse().ok().filter(|&it| it > 0.0);
    number.and_then(|it| Duration::try_from_secs_f64(it).ok()).ok_or("give seconds, such as 2.5")
}

impl Check {
    pub fn run(self) -> Outcome {
        let Self { n, schedules, seed, json, calls_only, workgroups, patience, timeout, command } =
            self;
        let check = oxshmem_check::Check {
            n_pes: n,
            command,
            seed,
            schedules,
            instruments: !calls_only,
            compares_workgroups: workgroups,
            shows_output: seed.is_some() && schedules.is_none() && !json,
            patience,
            timeout,
        };
        let report = check.run()?;
        let text =
            if json { serde_json::to_string_pretty(&report)? + "\n" } else { report.to_string() };
        std::io::stdout().write_all(text.as_bytes())?;
        Ok(ExitCode::from(u8::from(!report.is_clean())))
    }
}
