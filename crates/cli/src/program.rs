//! This program as its commands see it: how they end, and how they start it again.

use std::path::PathBuf;
use std::sync::OnceLock;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A command's exit status, or why it could not do its work.
pub type Outcome = Result<std::process::ExitCode>;

/// The script through which an interpreter has called this command.
pub static SCRIPT: OnceLock<PathBuf> = OnceLock::new();

/// The file that runs this command again.
pub fn this_program() -> std::io::Result<PathBuf> {
    SCRIPT.get().cloned().map_or_else(std::env::current_exe, Ok)
}
