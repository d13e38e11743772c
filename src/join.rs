//! How a process comes to its job, where MPI may have a part in that.

use std::env;
use std::ffi::OsStr;

use oxshmem_boot::{Job, Launcher};
use oxshmem_core::settings::BackendKind;
use oxshmem_core::{Result, Settings};
#[cfg(feature = "ro")]
use {
    oxshmem_boot::UniqueId,
    oxshmem_core::bail,
    oxshmem_ro::{Communicator, Mpirun},
};

/// By default CUDA loads a kernel at its first launch. That waits for running kernels, and keeps the
/// proxy from making the copies that those may be waiting for.
const LOADING: &str = "CUDA_MODULE_LOADING";

/// What a job with a proxy on a CUDA device must be told, if its launcher was not ours.
pub(crate) fn warning_of_lazy_loading() -> Option<String> {
    env::var(LOADING).ok().is_none_or(|it| !it.eq_ignore_ascii_case("EAGER")).then(|| {
        format!(
            "a kernel's first launch can hang this job while another kernel waits for a far PE: \
             start it with {LOADING}=EAGER"
        )
    })
}

/// Starts `n_pes` processes of `program` on this machine, as the backend of `settings` needs.
pub fn launcher(n_pes: usize, program: impl AsRef<OsStr>, settings: &Settings) -> Launcher {
    let mut launcher = Launcher::new(n_pes, program);
    if settings.backend.is_some_and(|it| it != BackendKind::Ipc) && env::var_os(LOADING).is_none() {
        launcher = launcher.env(LOADING, "EAGER");
    }
    match settings.backend {
        #[cfg(feature = "ro")]
        Some(BackendKind::Ro) => {
            let Mpirun { command, env } = Mpirun::local(n_pes, settings);
            env.into_iter().fold(launcher.through(command), |it, (name, value)| it.env(name, value))
        }
        _ => launcher,
    }
}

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
