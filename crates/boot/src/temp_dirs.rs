//! Folders for Open MPI's files, which are removed however the job ends. It leaves some behind on
//! Ctrl-C, and if it is stopped while the ranks start.

use std::env;
use std::fs::{self, DirBuilder};
use std::io::{self, PipeWriter};
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use nix::errno::Errno;
use nix::libc;

use crate::children::Helper;
use crate::wire::random_token;

/// The variables that name each folder. The user's own values win.
const VARIABLES: [&[&str]; 2] = [
    &["OMPI_MCA_orte_tmpdir_base"],
    &[
        "OMPI_MCA_btl_vader_backing_directory",
        "OMPI_MCA_osc_rdma_backing_directory",
        "OMPI_MCA_osc_sm_backing_directory",
    ],
];

/// A shell removes the folders when its input ends, which is when all who hold the pipe have ended.
pub struct TempDirs {
    folders: [io::Result<PathBuf>; 2],
    _shell: Helper,
    pipe: PipeWriter,
}

impl TempDirs {
    /// The folders' names are short, since sockets may lie within.
    pub fn create() -> io::Result<Self> {
        let name =
            format!("oxshmem.{}", hex::encode(&random_token().map_err(io::Error::other)?[..6]));
        let folders = [env::temp_dir(), "/dev/shm".into()].map(|parent| parent.join(&name));
        let (input, pipe) = io::pipe()?;
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"read -r _; exec rm -rf -- "$@""#, "oxshmem-sweep"]).args(&folders);
        // In a group of its own, it does not get Ctrl-C.
        let _shell = Helper::spawn(shell.stdin(input).process_group(0))?;
        // Where there can be none, MPI finds another place or says why not.
        let make = |folder: PathBuf| DirBuilder::new().mode(0o700).create(&folder).map(|()| folder);
        Ok(Self { folders: folders.map(make), _shell, pipe })
    }

    /// One of the folders.
    pub fn folder(&self) -> io::Result<&PathBuf> {
        let [first, second] = self.folders.each_ref().map(Result::as_ref);
        first.or(second).map_err(|cause| cause.kind().into())
    }

    /// Hands the folders to `mpirun`. Should this process be killed, they last until that has ended.
    pub fn serve(&self, mpirun: &mut Command) {
        for (folder, names) in self.folders.iter().zip(VARIABLES) {
            if let Ok(folder) = folder {
                let is_given = |name: &str| mpirun.get_envs().any(|(given, _)| given == name);
                let unset = names.iter().filter(|it| env::var_os(it).is_none() && !is_given(it));
                let unset: Vec<_> = unset.collect();
                mpirun.envs(unset.iter().map(|name| (name, folder)));
            }
        }
        let pipe = self.pipe.as_raw_fd();
        // SAFETY: the call only lets the pipe survive `exec`.
        let inherit = move || Errno::result(unsafe { libc::fcntl(pipe, libc::F_SETFD, 0) });
        // SAFETY: the closure makes one system call.
        unsafe { mpirun.pre_exec(move || Ok(inherit().map(drop)?)) };
    }
}

impl Drop for TempDirs {
    fn drop(&mut self) {
        self.folders.iter().flatten().for_each(|folder| _ = fs::remove_dir_all(folder));
    }
}
