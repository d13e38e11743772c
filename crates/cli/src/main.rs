//! The `oxshmem` command.

mod bench;
mod choice;
mod info;
mod run;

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
    Bench(bench::Bench),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Info => info::show(),
        Command::Run(command) => command.run(),
        Command::Bench(command) => command.run(),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("oxshmem: {error}");
        ExitCode::from(MISUSE)
    })
}
