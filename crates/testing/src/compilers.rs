//! Building C and C++ programs against the checkout's headers and the built library.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use crate::command::succeed;
use crate::paths::{checkout, scratch};
use crate::process::given;

/// The options with which C++ is compiled.
pub const STRICT: [&str; 4] = ["-std=c++17", "-Wall", "-Wextra", "-Werror"];

/// A compiler that finds oxshmem's headers.
pub fn compiler(name: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(name);
    command.arg("-I").arg(checkout().join("include"));
    command
}

/// The name of `mpicc` or `mpicxx` for the MPI that `MPICC` chooses, as it does for the build.
pub fn mpi_wrapper(name: &str) -> String {
    given("MPICC").map_or(name.into(), |mpicc: String| mpicc.replace("mpicc", name))
}

/// Runs a compiler so that it links `name`, in the scratch folder, against the library.
/// `TEST_CXXFLAGS` adds options.
#[track_caller]
pub fn link(command: &mut Command, name: &str) -> PathBuf {
    let (output, folder) = (scratch(name), scratch(""));
    // The library gets its installed name. The link is relative, so that the build may be moved.
    if let Err(why) = symlink("../../deps/liboxshmem_capi.so", scratch("liboxshmem.so")) {
        assert_eq!(why.kind(), ErrorKind::AlreadyExists, "{why}");
    }
    command.args(given::<String>("TEST_CXXFLAGS").unwrap_or_default().split_whitespace());
    command.arg("-o").arg(&output).arg("-L").arg(&folder).args(["-loxshmem", "-Xlinker"]);
    succeed(command.arg(format!("-rpath={}", folder.display())));
    output
}
