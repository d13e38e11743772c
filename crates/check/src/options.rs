//! The options of `oxshmem check`.

use std::ffi::OsString;
use std::time::Duration;

use clap::value_parser;

/// Finds a program's races and hangs, by running it on the simulator under many schedules.
///
/// It exits with 0 if it finds nothing, with 1 if it does, and with 2 if it cannot check the
/// program. Build C, C++ and HIP with `oshcc --check` or `oshc++ --check`, so that their own loads
/// and stores are seen too.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oshcc --check ring.c -o ring && oxshmem check -n 4 ./ring
  oxshmem check -n 2 --json python3 train.py --steps 2")]
pub struct Check {
    /// How many PEs to start.
    #[arg(short, long = "np", visible_alias = "pes", value_name = "N")]
    pub n: usize,
    /// How many schedules to run. The default is as many as begin within a second, from 2 to 32.
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub schedules: Option<u64>,
    /// Replays this schedule, and shows the program's output. With --schedules it is the first.
    #[arg(long)]
    pub seed: Option<u64>,
    /// Prints the report as JSON.
    #[arg(long)]
    pub json: bool,
    /// Leaves the loads and stores of kernels that are compiled at run time unseen, for speed.
    #[arg(long)]
    pub calls_only: bool,
    /// Also reports races between two workgroups' own loads and stores of symmetric memory.
    #[arg(long, conflicts_with = "calls_only")]
    pub workgroups: bool,
    /// Starts the PEs through mpirun, for a script or a library that uses MPI. An executable that
    /// calls MPI needs no flag.
    #[arg(long)]
    pub mpi: bool,
    /// How long a loop of the program's own may poll with nothing changing, before it is a hang.
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    pub patience: Duration,
    /// How long one schedule may take.
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = seconds)]
    pub timeout: Duration,
    /// The program and its arguments.
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    pub command: Vec<OsString>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.trim_end_matches('s').parse().ok().filter(|&it| it > 0.0);
    number.and_then(|it| Duration::try_from_secs_f64(it).ok()).ok_or("give seconds, such as 2.5")
}

impl Check {
    /// The command that runs one schedule again.
    pub(crate) fn replay(&self, seed: u64) -> String {
        let words = self.command.iter().map(|word| word.to_string_lossy());
        let words: Vec<_> =
            words.map(|word| shlex::try_quote(&word).unwrap_or_default().into_owned()).collect();
        let flags = [
            (self.calls_only, " --calls-only"),
            (self.workgroups, " --workgroups"),
            (self.mpi, " --mpi"),
        ];
        let flag: String = flags.into_iter().filter(|it| it.0).map(|it| it.1).collect();
        format!("oxshmem check -n {} --seed {seed}{flag} {}", self.n, words.join(" "))
    }
}
