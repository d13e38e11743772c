//! How a process comes to its job, where MPI may have a part in that.

use oxshmem_boot::Job;
use oxshmem_core::{Result, Settings};
#[cfg(feature = "ro")]
use {oxshmem_boot::UniqueId, oxshmem_core::bail, oxshmem_ro::Communicator};

/// Joins the job that this process was launched in, or makes a job of one PE if there is none.
pub fn join_launched(settings: &Settings) -> Result<Job> {
    #[cfg(feature = "ro")]
    if let Some(launched) = oxshmem_boot::spread_mpi_ranks(settings) {
        let world = Communicator::world()?;
        let (_, size) = world.place()?;
        if size != launched {
            bail!(
                StartUp,
                "{launched} ranks were launched and MPI counts {size}: use the mpirun of the MPI \
                 that oxshmem is built with, or give srun the --mpi that it needs"
            );
        }
        return join_communicator(world, settings);
    }
    Job::from_env(settings)
}

/// Makes a job of a communicator's ranks, which all call. MPI carries only the unique id, so a
/// death is noticed as in any other job.
#[cfg(feature = "ro")]
pub fn join_communicator(ranks: Communicator, settings: &Settings) -> Result<Job> {
    let (rank, n_pes) = ranks.place()?;
    // Rank 0 sends zeros if it has no id, so that the others do not wait for it.
    let made = (rank == 0).then(|| UniqueId::new(settings));
    let mut bytes = made.iter().flatten().next().map_or([0; _], UniqueId::to_bytes);
    ranks.broadcast(&mut bytes)?;
    made.transpose()?;
    if bytes == [0; _] {
        bail!(StartUp, "rank 0 cannot listen for the others: see its own error");
    }
    Job::join(&UniqueId::from_bytes(&bytes)?, rank, n_pes, settings)
}
