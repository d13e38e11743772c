//! The safe API and the kernels' copies, across real processes, on whichever device there is.

mod bulk;
mod copies;
mod costs;
mod errors;
mod launching;
mod reclaim;
mod worlds;

use std::time::Duration;

use oxshmem::Launch;

/// The limit only turns a hang into a failure.
fn job(n_pes: usize) -> Launch {
    Launch::in_test(n_pes).time_limit(Duration::from_secs(300))
}
