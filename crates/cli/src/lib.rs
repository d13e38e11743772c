//! The `oxshmem` command. Through links of those names, it is `oshcc`, `oshc++` and `oshrun` too.

mod bench;
mod choice;
mod info;
mod oshrun;
mod program;
mod report;
mod run;
mod survey;
mod topology;
mod verify;
mod wrapper;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use oxshmem::{BackendKind, DeviceKind, Settings};
use oxshmem_engine::launcher_of_command;

use crate::choice::Choice;
use crate::program::{Outcome, Result, SCRIPT};

/// The status for a command that could not start its work, as for a bad flag.
const MISUSE: u8 = 2;

/// GPU-centric OpenSHMEM: start PEs, and inspect, verify and measure a machine.
#[derive(Parser)]
#[command(
    name = "oxshmem",
    version,
    after_help = "Examples:
  oxshmem info
  oxshmem run -n 4 ./program
  oxshmem run -n 4 --backend sim ./program
  oxshmem check -n 4 ./program
  oxshmem verify --tier quick

`oxshmem help COMMAND` has each command's own. `oxshmem info` lists the settings."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Info(info::Info),
    Run(run::Run),
    Report(report::Report),
    Check(oxshmem_check::Check),
    Verify(verify::Verify),
    Bench(bench::Bench),
    /// Prints a shell's completions for this command.
    #[command(after_help = "Examples:
  source <(oxshmem completions bash)
  oxshmem completions fish > ~/.config/fish/completions/oxshmem.fish")]
    Completions {
        /// The shell.
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Prints liboxshmem_check.so, for installing.
    #[command(hide = true)]
    Hooks,
    /// Prints the Fortran module for the preprocessed <shmem.h> on standard input, for installing.
    #[command(hide = true)]
    FortranModule,
    /// Runs a step of GCC's for oshc++.
    #[command(hide = true)]
    HostStep {
        #[arg(required = true, trailing_var_arg = true)]
        step: Vec<OsString>,
    },
}

fn print(bytes: &[u8]) -> Outcome {
    std::io::stdout().write_all(bytes)?;
    Ok(ExitCode::SUCCESS)
}

fn command(words: Vec<OsString>) -> Outcome {
    match Cli::parse_from(verify::normalize_flags(words)).command {
        Command::Info(command) => command.run(),
        Command::Run(command) => command.run(),
        Command::Report(command) => command.run(),
        Command::Check(check) => {
            let sim = Choice { backend: Some(BackendKind::Sim), device: Some(DeviceKind::Cpu) };
            let job = |it: &Settings| launcher_of_command(check.n, &check.command, check.mpi, it);
            let report = check.run(|| sim.given_to(job))?;
            let text = if check.json {
                serde_json::to_string_pretty(&report)? + "\n"
            } else {
                report.to_string()
            };
            print(text.as_bytes()).map(|_| ExitCode::from(u8::from(!report.is_clean())))
        }
        Command::Hooks => print(oxshmem_check::IDLE_HOOKS),
        Command::FortranModule => {
            print(wrapper::fortran::module(&std::io::read_to_string(std::io::stdin())?).as_bytes())
        }
        Command::HostStep { step } => wrapper::host_step::run(&step),
        Command::Verify(command) => command.run(),
        Command::Bench(command) => command.run(),
        Command::Completions { shell } => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "oxshmem", &mut script);
            print(&script)
        }
    }
}

/// Runs the command line `words`. An interpreter gives the `script` through which it was called.
pub fn main(words: Vec<OsString>, script: Option<PathBuf>) -> ExitCode {
    _ = script.map(|script| SCRIPT.set(script));
    let (called, rest) =
        (words.first().cloned().unwrap_or_default(), words.iter().skip(1).cloned());
    let (name, outcome) = match Path::new(&called).file_name().and_then(|name| name.to_str()) {
        Some(name @ "oshcc") => (name, wrapper::run(wrapper::Language::C, rest)),
        Some(name @ "oshc++") => (name, wrapper::run(wrapper::Language::Hip, rest)),
        Some(name @ "oshfort") => (name, wrapper::run(wrapper::Language::Fortran, rest)),
        Some(name @ "oshrun") => (name, oshrun::oshrun(rest)),
        _ => ("oxshmem", command(words)),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("{name}: {error}");
        ExitCode::from(MISUSE)
    })
}
