//! The programs in `tests/programs`, and jobs of them.

use std::path::{Path, PathBuf};

use oxshmem_boot::Launcher;
use oxshmem_testing::paths::checkout;
use oxshmem_testing::run_job;

pub fn source(name: &str) -> PathBuf {
    checkout().join("crates/capi/tests/programs").join(name)
}

/// Runs a job, and gives its status and all that it printed.
pub fn job(n_pes: usize, path: &Path, args: &[&str], env: &[(&str, &str)]) -> (i32, String) {
    let (outcome, output) = run_job(Launcher::new(n_pes, path).args(args), env);
    (outcome.status(), output)
}
