//! Starting PEs on this node.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use oxshmem_backend::LaunchNeeds;
use oxshmem_boot::{Launcher, MpiUse};
use oxshmem_core::Settings;
use oxshmem_core::settings::BackendKind;

use crate::backend::Entry;

/// Starts `n_pes` processes of `program` on this node, as the backend of `settings` needs.
pub fn launcher(n_pes: usize, program: impl AsRef<OsStr>, settings: &Settings) -> Launcher {
    // The PEs themselves refuse a backend that is not built.
    let backend = settings.backend.and_then(|kind| Entry::of(kind).ok());
    let needs = backend.map(|it| (it.launch_needs)(n_pes, settings)).unwrap_or_default();
    meeting(needs, Launcher::new(n_pes, program))
}

/// Starts a user's `command`, which is not empty. Its processes are the ranks of an MPI job too if
/// `as_ranks` says so, or if one of its words is an executable that calls MPI.
pub fn launcher_of_command(
    n_pes: usize,
    command: &[OsString],
    as_ranks: bool,
    settings: &Settings,
) -> Launcher {
    let calls_mpi = |word: &OsString| find(word).is_some_and(|it| MpiUse::of(&it) != MpiUse::None);
    let launcher = match as_ranks || command.iter().any(calls_mpi) {
        true => meeting(mpi_needs(n_pes, settings), Launcher::new(n_pes, &command[0])),
        false => launcher(n_pes, &command[0], settings),
    };
    launcher.args(&command[1..])
}

/// The file that a shell, or a tool such as a debugger, would run for `word`.
fn find(word: &OsStr) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain([PathBuf::new()]);
    let is_a_name = Path::new(word).file_name() == Some(word);
    let mut places = folders.filter(|it| is_a_name || it.as_os_str().is_empty());
    places.find_map(|folder| Some(folder.join(word)).filter(|it| it.is_file()))
}

/// A program shares the MPI of the `ro` backend, if that is built.
fn mpi_needs(n_pes: usize, settings: &Settings) -> LaunchNeeds {
    if let Ok(ro) = Entry::of(BackendKind::Ro) {
        return (ro.launch_needs)(n_pes, settings);
    }
    let mpirun = settings.mpirun.clone().unwrap_or("mpirun".into());
    // One that does not run is reported when it is to start the ranks.
    let version = Command::new(&mpirun).arg("--version").output();
    let is_open_mpi = version.is_ok_and(|it| String::from_utf8_lossy(&it.stdout).contains("Open"));
    LaunchNeeds::of_mpi(mpirun.into(), is_open_mpi, n_pes)
}

fn meeting(LaunchNeeds { env, mpirun }: LaunchNeeds, mut launcher: Launcher) -> Launcher {
    if let Some((command, unblocks_signals)) = mpirun {
        launcher = launcher.through(command, unblocks_signals);
    }
    let unset = env.into_iter().filter(|(name, _)| std::env::var_os(name).is_none());
    unset.fold(launcher, |launcher, (name, value)| launcher.env(name, value))
}
