//! How a process comes to its job, where MPI may have a part in that.

use std::ffi::c_void;

use oxshmem_boot::{Job, launched};
#[cfg(feature = "ro")]
use oxshmem_boot::{MpiUse, Ranks, UniqueId, say_if_slow};
use oxshmem_core::{Result, Settings, bail, error};
#[cfg(feature = "ro")]
use oxshmem_ro::Communicator;

use crate::launcher::launcher_of_command;

/// Joins the job that this process was launched in, or makes a job of one PE if there is none.
pub fn join_launched(settings: &Settings) -> Result<Job> {
    // As rocSHMEM's does, init starts MPI for a program that needs it.
    #[cfg(feature = "ro")]
    if MpiUse::of("/proc/thread-self/exe".as_ref()) == MpiUse::CountsOnInit {
        say_if_slow(settings, "all ranks to start MPI", oxshmem_ro::start_for_program)?;
    }
    #[cfg(feature = "ro")]
    if let Some(launched) = oxshmem_boot::spread_mpi_ranks(settings) {
        let world = say_if_slow(settings, "all ranks to start MPI", Communicator::world)?;
        launched.compare_with_mpi(world.place()?.1)?;
        return join_communicator(world, settings);
    }
    Job::from_env(settings)
}

/// As [`join_launched`], but with no launcher and `ROCSHMEM_SLR_NP` set, this process becomes one.
pub fn join_or_launch(settings: &Settings) -> Result<Job> {
    if settings.local_pes <= 1 || launched() {
        return join_launched(settings);
    }
    let program = std::env::current_exe().map_err(|why| {
        error!(StartUp, "this program cannot be found ({why}): use `oxshmem run`")
    })?;
    let command = Vec::from_iter([program.into()].into_iter().chain(std::env::args_os().skip(1)));
    let launcher = launcher_of_command(settings.local_pes, &command, false, settings);
    launcher.run_as_command(settings)?.exit()
}

/// Lets the program finalize MPI, through which any backend's PEs may have met.
pub(crate) fn job_has_ended() {
    #[cfg(feature = "ro")]
    oxshmem_ro::job_has_ended();
}

/// Makes a job of a communicator's ranks, which all call. MPI carries only the unique id, so a
/// death is noticed as in any other job.
#[cfg(feature = "ro")]
fn join_communicator(ranks: Communicator, settings: &Settings) -> Result<Job> {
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

/// Makes a job of the ranks of the `MPI_Comm` at `comm`, or of `MPI_COMM_WORLD` if that is null.
///
/// # Safety
/// `comm` is null, or the address of a communicator of the MPI that is linked.
#[cfg_attr(not(feature = "ro"), allow(unused_variables))]
pub unsafe fn join_by_mpi(comm: *const c_void, settings: &Settings) -> Result<Job> {
    #[cfg(feature = "ro")]
    {
        // SAFETY: the caller's promise.
        let own = (!comm.is_null()).then(|| unsafe { Communicator::from_raw(*comm.cast()) });
        join_communicator(own.unwrap_or_else(Communicator::world)?, settings)
    }
    #[cfg(not(feature = "ro"))]
    bail!(
        Unavailable,
        "PEs cannot meet through an MPI communicator without the feature `ro`: turn it on, or \
         broadcast a unique id and pass ROCSHMEM_INIT_WITH_UNIQUEID"
    )
}

/// Gives `comm`, or null for the address of `MPI_COMM_NULL`.
///
/// # Safety
/// There are `bytes` at `comm`.
#[cfg_attr(not(feature = "ro"), allow(unused_variables))]
pub unsafe fn unless_null_comm(comm: *const c_void, bytes: usize) -> Result<*const c_void> {
    #[cfg(feature = "ro")]
    {
        use oxshmem_ro::mpi::ffi::{MPI_Comm, RSMPI_COMM_NULL};
        if bytes != size_of::<MPI_Comm>() {
            bail!(
                BadArgument,
                "the argument is no MPI_Comm of the MPI that oxshmem was built with"
            );
        }
        // SAFETY: the caller's promise, and nothing writes to the constant.
        if unsafe { *comm.cast::<MPI_Comm>() == RSMPI_COMM_NULL } {
            return Ok(std::ptr::null());
        }
    }
    Ok(comm)
}
