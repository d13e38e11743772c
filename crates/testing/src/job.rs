//! Running a launcher's job and capturing its output, and the kernels for it.

use std::fs;

use oxshmem_boot::{Launcher, Outcome};
use oxshmem_core::Settings;
use oxshmem_device::Program;

use crate::process::TIME_LIMIT;

/// Runs a job as it is, and gives how it ended and all that its PEs printed.
pub fn capture_job(launcher: Launcher, settings: &Settings) -> (Outcome, String) {
    let log = tempfile::NamedTempFile::new().unwrap();
    let outcome = launcher.output(log.reopen().unwrap()).run(settings).unwrap();
    (outcome, String::from_utf8_lossy(&fs::read(log).unwrap()).into())
}

/// As [`capture_job`], with `env` for the PEs. It panics if the job hangs.
#[track_caller]
pub fn run_job(launcher: Launcher, env: &[(&str, &str)]) -> (Outcome, String) {
    let launcher = env.iter().fold(launcher, |launcher, (name, value)| launcher.env(name, value));
    let (outcome, output) = capture_job(launcher.time_limit(TIME_LIMIT), &Settings::default());
    assert!(!outcome.timed_out(), "the job hangs:\n{output}");
    (outcome, output)
}

/// A program with the kernels that `kernels` names, with spaces between them.
pub fn program(name: &str, source: &str, kernels: &str) -> Program {
    kernels.split_whitespace().fold(Program::new(name, source), Program::kernel)
}
