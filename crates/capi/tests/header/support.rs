//! Compilers, and jobs of compiled programs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs};

use oxshmem_boot::Launcher;
use oxshmem_core::Settings;

pub const STRICT: [&str; 4] = ["-std=c++17", "-Wall", "-Wextra", "-Werror"];

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

pub fn program(name: &str) -> PathBuf {
    root().join("crates/capi/tests/programs").join(name)
}

/// A place for a build's output, beside the library under its installed name.
pub fn scratch(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("header");
        _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap();
        let library = env::current_exe().unwrap().with_file_name("liboxshmem_capi.so");
        std::os::unix::fs::symlink(library, folder.join("liboxshmem.so")).unwrap();
        folder
    });
    FOLDER.join(name)
}

/// A compiler that finds oxshmem's headers.
pub fn compiler(name: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(name);
    command.arg("-I").arg(root().join("include"));
    command
}

/// Runs a tool that must succeed, and gives its output.
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|why| {
        panic!("{command:?} does not run ({why}): run scripts/install-test-tools")
    });
    let log: String = String::from_utf8_lossy(&output.stderr).chars().take(6000).collect();
    assert!(output.status.success(), "{command:?}\n{log}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Finishes a compiler's command line so that it links `name` against the library.
pub fn link(command: &mut Command, name: &str) -> PathBuf {
    let (output, folder) = (scratch(name), scratch(""));
    command.arg("-o").arg(&output).arg("-L").arg(&folder).args(["-loxshmem", "-Xlinker"]);
    succeed(command.arg(format!("-rpath={}", folder.display())));
    output
}

/// Runs a job on the CPU device, and gives its status and all that it printed.
pub fn job(n_pes: usize, path: &Path, args: &[&str], env: &[(&str, &str)]) -> (i32, String) {
    let log = tempfile::NamedTempFile::new().unwrap();
    let launcher = Launcher::new(n_pes, path).args(args).output(log.reopen().unwrap());
    let launcher = env.iter().fold(launcher, |launcher, (name, value)| launcher.env(name, value));
    let outcome = launcher.time_limit(Duration::from_secs(120)).run(&Settings::default()).unwrap();
    (outcome.status(), fs::read_to_string(log).unwrap())
}
