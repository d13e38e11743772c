//! Starting PEs on this node.

use std::ffi::OsStr;

use oxshmem_backend::LaunchNeeds;
use oxshmem_boot::Launcher;
use oxshmem_core::Settings;

use crate::backend::Entry;

/// Starts `n_pes` processes of `program` on this node, as the backend of `settings` needs.
pub fn launcher(n_pes: usize, program: impl AsRef<OsStr>, settings: &Settings) -> Launcher {
    // The PEs themselves refuse a backend that is not built.
    let backend = settings.backend.and_then(|kind| Entry::of(kind).ok());
    let LaunchNeeds { env, mpirun } =
        backend.map(|it| (it.launch_needs)(n_pes, settings)).unwrap_or_default();
    let mut launcher = Launcher::new(n_pes, program);
    if let Some((command, unblocks_signals)) = mpirun {
        launcher = launcher.through(command, unblocks_signals);
    }
    let unset = env.into_iter().filter(|(name, _)| std::env::var_os(name).is_none());
    unset.fold(launcher, |launcher, (name, value)| launcher.env(name, value))
}
