//! How a process comes to its job, where MPI may have a part in that.

use oxshmem_boot::Job;
use oxshmem_core::{Result, Settings};
#[cfg(feature = "ro")]
use {
    oxshmem_boot::{Ranks, UniqueId, say_if_slow},
    oxshmem_core::bail,
    oxshmem_ro::Communicator,
};

/// Joins the job that this process was launched in, or makes a job of one PE if there is none.
pub fn join_launched(settings: &Settings) -> Result<Job> {
    #[cfg(feature = "ro")]
    if let Some(launched) = oxshmem_boot::spread_mpi_ranks(settings) {
        let world = say_if_slow(settings, "all ranks to start MPI", Communicator::world)?;
        launched.compare_with_mpi(world.place()?.1)?;
        return join_communicator(world, settings);
    }
    Job::from_env(settings)
}

/// Makes a job of a communicator's ranks, which all call. MPI carries only the unique id, so a
/// death is noticed as in any other job.
#[cfg(feature = "ro")]
pub fn join_communicator(ranks: Communicator, settings: &Settings) -> Result<Job> {
    let (rank, n_pes) = ranks.place()?;
    if let Some(launched) = Ranks::from_env().filter(|_| ranks.is_world()) {
        launched.compare_with_mpi(n_pes)?;
    }
    // Rank 0 sends zeros if it has no id, so that the others do not wait for it.
    let made = (rank == 0).then(|| UniqueId::new(settings));
    let mut bytes = made.iter().flatten().next().map_or([0; _], UniqueId::to_bytes);
    say_if_slow(settings, "rank 0 to call init", || ranks.broadcast(&mut bytes))?;
    made.transpose()?;
    if bytes == [0; _] {
        bail!(StartUp, "rank 0 cannot listen for the others: see its own error");
    }
    Job::join(&UniqueId::from_bytes(&bytes)?, rank, n_pes, settings)
}
