//! `oxshmem run`.

use std::ffi::OsString;
use std::time::Duration;

use clap::Parser;
use oxshmem::Settings;
use oxshmem_engine::launcher_of_command;
use oxshmem_trace as trace;

use crate::choice::Choice;
use crate::program::Outcome;

/// Starts a program as the PEs of one job on this machine.
///
/// It passes signals on, and exits with the status of the first PE to fail. Only PE 0 reads standard input.
#[derive(Parser)]
#[command(version, after_help = "Example:\n  oxshmem run -n 4 --device cpu ./solver --size 1000")]
pub struct Run {
    /// How many PEs to start.
    #[arg(short, long = "np", visible_alias = "pes", value_name = "N")]
    n: usize,
    #[command(flatten)]
    choice: Choice,
    /// Records the job in this file, for ui.perfetto.dev and `oxshmem report`.
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    trace: Option<String>,
    /// Starts the PEs through mpirun, for a script or a library that uses MPI. An executable that
    /// calls MPI needs no flag.
    #[arg(long)]
    mpi: bool,
    /// Ends the job if it runs for longer.
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// The program and its arguments.
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Run {
    pub fn run(self) -> Outcome {
        let settings = Settings::from_env()?;
        let trace = self.trace.map(Into::into).or(settings.trace.clone());
        let trace = trace.as_deref().map(trace::prepare).transpose()?;
        let launcher =
            self.choice.given_to(|it| launcher_of_command(self.n, &self.command, self.mpi, it));
        let limit = self.timeout.map(|seconds| Duration::from_secs(seconds.into()));
        let launcher = limit.into_iter().fold(launcher, |it, limit| it.time_limit(limit));
        let launcher = trace.iter().fold(launcher, |it, path| it.env("OXSHMEM_TRACE", path));
        let outcome = launcher.run_as_command(&settings)?;
        if let Some(Err(error)) = trace.as_deref().map(trace::mend) {
            eprintln!("oxshmem: {error}");
        }
        outcome.exit()
    }
}
