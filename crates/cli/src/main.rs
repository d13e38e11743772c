//! The `oxshmem` command. Through links of those names, it is `oshc++` and `oshrun` too.

mod bench;
mod choice;
mod info;
mod run;
mod verify;
mod wrapper;

use std::path::Path;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A command's exit status, or why it could not do its work.
type Outcome = Result<ExitCode, Box<dyn std::error::Error>>;

/// The status for a command that could not start its work, as for a bad flag.
const MISUSE: u8 = 2;

/// GPU-centric OpenSHMEM: start PEs, and inspect, verify and measure a machine.
#[derive(Parser)]
#[command(name = "oxshmem", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Shows the backends, devices and settings, and why each missing one is missing.
    Info,
    Run(run::Run),
    Verify(verify::Verify),
    Bench(bench::Bench),
}

fn command() -> Outcome {
    match Cli::parse_from(verify::respell(std::env::args_os().collect())).command {
        Command::Info => info::show(),
        Command::Run(command) => command.run(),
        Command::Verify(command) => command.run(),
        Command::Bench(command) => command.run(),
    }
}

fn main() -> ExitCode {
    let mut words = std::env::args_os();
    let called = words.next().unwrap_or_default();
    let (name, outcome) = match Path::new(&called).file_name().and_then(|name| name.to_str()) {
        Some(name @ "oshc++") => (name, wrapper::run(words)),
        Some(name @ "oshrun") => (name, run::oshrun(words)),
        _ => ("oxshmem", command()),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("{name}: {error}");
        ExitCode::from(MISUSE)
    })
}
