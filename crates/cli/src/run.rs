//! `oxshmem run`, and `oshrun`.

use std::ffi::OsString;

use clap::Parser;
use oxshmem::Settings;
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
    /// The program and its arguments.
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Run {
    pub fn run(self) -> Outcome {
        let settings = Settings::from_env()?;
        let trace = self.trace.map(Into::into).or(settings.trace.clone());
        let trace = trace.as_deref().map(trace::prepare).transpose()?;
        let launcher = self.choice.launcher(self.n, &self.command[0]).args(&self.command[1..]);
        let launcher = trace.iter().fold(launcher, |it, path| it.env("OXSHMEM_TRACE", path));
        let outcome = launcher.run_as_command(&settings)?;
        if let Some(Err(error)) = trace.as_deref().map(trace::mend) {
            eprintln!("oxshmem: {error}");
        }
        outcome.exit()
    }
}

/// Takes `-np N` too, as launchers of MPI do.
pub fn oshrun(words: impl Iterator<Item = OsString>) -> Outcome {
    let mut words: Vec<_> = [OsString::from("oshrun")].into_iter().chain(words).collect();
    // Each option has one value, and the first other word is the program.
    let mut at = 1;
    while let Some(word) = words.get_mut(at).filter(|it| it.as_encoded_bytes().starts_with(b"-")) {
        if word == "--" {
            break;
        } else if word == "-np" {
            *word = "-n".into();
        }
        let is_joined =
            |it: &str| it.contains('=') || it.ends_with(|last: char| last.is_ascii_digit());
        at += if word.to_str().is_some_and(is_joined) { 1 } else { 2 };
    }
    Run::parse_from(words).run()
}
