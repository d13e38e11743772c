//! How oxshmem's PEs find each other and learn that one has died.
//!
//! Every PE of a [`Job`] holds one connection to a coordinator, which is a thread in:
//!
//! | Start-up by | The process of | Listening on | Admitting |
//! |---|---|---|---|
//! | [`Launcher`] | the launcher | an abstract unix socket | the same user, with a random token |
//! | another launcher | PE 0 | an abstract unix socket named after the job | the same user |
//! | the same, on several machines | PE 0 | TCP, at a port named after the job | whoever has the user's key |
//! | [`UniqueId`] | whoever made the id | TCP, on the bootstrap interface | the id's random token |
//!
//! The kernel closes a dead process's sockets, so a death needs no heartbeat: the coordinator
//! sees the connection end and tells the other PEs, in each of which a thread waits for that message
//! and ends the process. The `wire` module states the protocol.

#[cfg(any(test, fuzzing))]
pub mod any_bytes;
mod children;
mod control;
mod coordinator;
mod environment;
mod exit;
mod fork;
mod hang_report;
mod job;
mod key;
mod known_launchers;
mod launcher;
mod link;
mod mpi_use;
mod mpirun;
mod outcome;
mod processes;
mod rendezvous;
mod runs;
mod signals;
mod socket;
mod state;
mod supervisor;
mod temp_dirs;
mod unique_id;
mod watchdog;
mod wire;

pub use environment::{Ranks, launched, local_rank_from_env, spread_mpi_ranks};
pub use fork::Traffic;
pub use job::Job;
pub use launcher::Launcher;
pub use mpi_use::MpiUse;
pub use outcome::Outcome;
pub use unique_id::UniqueId;
pub use watchdog::say_if_slow;

use std::io;

use nix::libc::{EMFILE, ENFILE};
use oxshmem_core::mutex::lock;
use oxshmem_core::{Error, MAX_PES, Result, bail, error};

fn out_of_descriptors(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(EMFILE | ENFILE))
}

/// The error for a system call that fails while start-up tries to do `what`.
fn cannot(what: &str, cause: impl Into<io::Error>) -> Error {
    let cause = cause.into();
    if out_of_descriptors(&cause) {
        return error!(StartUp, "cannot {what}: too few file descriptors; raise `ulimit -n`");
    }
    error!(StartUp, "cannot {what}: {cause}")
}

fn check_size(n_pes: usize) -> Result<()> {
    if !(1..=MAX_PES).contains(&n_pes) {
        bail!(BadArgument, "a job cannot have {n_pes} PEs: give 1 to {MAX_PES}");
    }
    Ok(())
}
