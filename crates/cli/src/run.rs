//! `oxshmem run`.

use std::ffi::OsString;
use std::process::ExitCode;

use oxshmem::Settings;

use crate::Outcome;
use crate::choice::Choice;

/// Starts a program as the PEs of one job on this machine.
///
/// It exits with the status of the first PE to fail. Only PE 0 reads standard input.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  oxshmem run -n 4 --device cpu ./solver --size 1000")]
pub struct Run {
    /// How many PEs to start.
    #[arg(short, long = "np", visible_alias = "pes", value_name = "N")]
    n: usize,
    #[command(flatten)]
    choice: Choice,
    /// The program and its arguments.
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Run {
    pub fn run(self) -> Outcome {
        let launcher = self.choice.launcher(self.n, &self.command[0]).args(&self.command[1..]);
        let outcome = launcher.run(&Settings::from_env()?)?;
        if let Some(failure) = outcome.failure() {
            eprintln!("oxshmem: {failure}");
        }
        Ok(ExitCode::from(outcome.status() as u8))
    }
}
