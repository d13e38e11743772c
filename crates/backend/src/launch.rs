//! What a backend, or a program that uses MPI, needs of the launcher.

use std::ffi::OsString;

/// What makes Open MPI work and end promptly on one machine.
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

/// How PEs must be started.
#[derive(Debug, Default)]
pub struct LaunchNeeds {
    /// Variables for their environment. The user's own values stand.
    pub env: Vec<(&'static str, String)>,
    /// The `mpirun` that must start them, with its arguments; and whether its ranks start with no
    /// signal blocked, whichever it has blocked itself.
    pub mpirun: Option<(Vec<OsString>, bool)>,
}

impl LaunchNeeds {
    /// As `n_pes` ranks on this node, however few its cores, and whoever the user is. An `mpirun`
    /// that is not Open MPI's is taken for MPICH's.
    pub fn of_mpi(mpirun: OsString, is_open_mpi: bool, n_pes: usize) -> Self {
        let mut env = Vec::new();
        let flags = if is_open_mpi {
            env.extend(OPEN_MPI_DEFAULTS.map(|(name, value)| (name, value.into())));
            let flags = "--allow-run-as-root --oversubscribe --bind-to none";
            format!("{flags} --host localhost:{n_pes} -n {n_pes}")
        } else {
            format!("-launcher fork -hosts localhost -n {n_pes}")
        };
        let command = [mpirun].into_iter().chain(flags.split(' ').map(OsString::from));
        Self { env, mpirun: Some((command.collect(), is_open_mpi)) }
    }
}
