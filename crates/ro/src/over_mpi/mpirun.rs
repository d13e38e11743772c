//! How the linked MPI's launcher is told to start a job on this machine.

use std::ffi::OsString;

use oxshmem_backend::LaunchNeeds;
use oxshmem_core::Settings;

use super::library;

/// What makes Open MPI work and end promptly on one machine. The user's own values stand.
const OPEN_MPI_DEFAULTS: [(&str, &str); 6] = [
    // The launcher judges how the job ends.
    ("OMPI_MCA_orte_allowed_exit_without_sync", "1"),
    ("OMPI_MCA_odls_base_sigkill_timeout", "0"),
    // A rank that dies after its job would otherwise keep the rest from exiting.
    ("OMPI_MCA_async_mpi_finalize", "1"),
    // It would yield in every poll, with the transport's lock held.
    ("OMPI_MCA_mpi_yield_when_idle", "0"),
    // Looking for NICs takes a fifth of a second.
    ("OMPI_MCA_pml", "ob1"),
    // Over TCP, each rank would listen on every interface.
    ("OMPI_MCA_btl", "^tcp,uct,openib,ofi"),
];

/// For `n_pes` ranks on this node, however few its cores, and whoever the user is.
pub fn launch_needs(n_pes: usize, settings: &Settings) -> LaunchNeeds {
    let (is_open_mpi, mut needs) =
        (library::name().starts_with("Open MPI"), LaunchNeeds::default());
    let flags = if is_open_mpi {
        needs.env.extend(OPEN_MPI_DEFAULTS.map(|(name, value)| (name, value.into())));
        let flags = "--allow-run-as-root --oversubscribe --bind-to none";
        format!("{flags} --host localhost:{n_pes} -n {n_pes}")
    } else {
        format!("-launcher fork -hosts localhost -n {n_pes}")
    };
    let program = settings.mpirun.clone().unwrap_or(env!("OXSHMEM_BUILT_MPIRUN").into());
    let command = [program.into()].into_iter().chain(flags.split(' ').map(OsString::from));
    LaunchNeeds { mpirun: Some((command.collect(), is_open_mpi)), ..needs }
}
