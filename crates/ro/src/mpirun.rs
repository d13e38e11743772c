//! How the linked MPI's launcher is told to start a job on this machine.

use std::env;
use std::ffi::OsString;

use oxshmem_core::Settings;

use crate::library;

/// What makes Open MPI work and end promptly on one machine. The user's own values stand.
const OPEN_MPI_DEFAULTS: [(&str, &str); 6] = [
    // The launcher judges how the job ends.
    ("OMPI_MCA_orte_allowed_exit_without_sync", "1"),
    ("OMPI_MCA_odls_base_sigkill_timeout", "0"),
    // A rank that dies after its job would otherwise keep the rest from exiting.
    ("OMPI_MCA_async_mpi_finalize", "1"),
    // It would yield in every poll, with the transport's lock held.
    ("OMPI_MCA_mpi_yield_when_idle", "0"),
    // Looking for network cards takes a fifth of a second.
    ("OMPI_MCA_pml", "ob1"),
    // Over TCP, each rank would listen on every interface.
    ("OMPI_MCA_btl", "^tcp,uct,openib,ofi"),
];

/// A command that starts the ranks of whatever program is added to it.
#[derive(Debug)]
pub struct Mpirun {
    /// The launcher, and then its arguments.
    pub command: Vec<OsString>,
    /// What it needs in its environment.
    pub env: Vec<(&'static str, &'static str)>,
    /// Whether its ranks start with no signal blocked, whichever it has blocked itself.
    pub unblocks_signals: bool,
}

impl Mpirun {
    /// For `n_pes` ranks on this machine, however few its cores, and whoever the user is.
    pub fn local(n_pes: usize, settings: &Settings) -> Self {
        let is_open_mpi = library::name().starts_with("Open MPI");
        let (flags, env): (String, &[_]) = if is_open_mpi {
            let flags = "--allow-run-as-root --oversubscribe --bind-to none";
            (format!("{flags} --host localhost:{n_pes} -n {n_pes}"), &OPEN_MPI_DEFAULTS)
        } else {
            (format!("-launcher fork -hosts localhost -n {n_pes}"), &[])
        };
        let program = settings.mpirun.clone().unwrap_or(env!("OXSHMEM_BUILT_MPIRUN").into());
        let flags = flags.split(' ').map(OsString::from);
        Self {
            command: [program.into()].into_iter().chain(flags).collect(),
            env: env.iter().copied().filter(|(name, _)| env::var_os(name).is_none()).collect(),
            unblocks_signals: is_open_mpi,
        }
    }
}
