//! A user's folder, outside the checkout, with an installed oxshmem and the test programs.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use oxshmem_testing::paths::{self, checkout};
use oxshmem_testing::{Ran, run, succeed};
use rstest::fixture;

/// What the project in tests/hip prints on three PEs.
pub const GREETINGS: &str = "63\n63\n63\n";

pub struct Site {
    folder: tempfile::TempDir,
    pub prefix: PathBuf,
}

#[fixture]
pub fn site() -> Site {
    Site::new(|prefix| {
        let mut install = Command::new(checkout().join("scripts/install"));
        succeed(install.arg(prefix).args([paths::oxshmem(), paths::libraries()]));
    })
}

impl Site {
    /// The folder that `install` fills is moved afterwards.
    pub fn new(install: impl FnOnce(&Path)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (first, prefix) = (folder.path().join("first place"), folder.path().join("moved"));
        install(&first);
        fs::rename(first, &prefix).unwrap();
        let sources = [
            "tests/check/.",
            "tests/hip/.",
            "tests/openshmem/.",
            "examples/hip/.",
            "examples/moe/.",
        ]
        .map(|path| checkout().join(path));
        succeed(Command::new("cp").arg("-r").args(sources).arg(folder.path()));
        Self { folder, prefix }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs a script, which finds the installed programs, and has none of Cargo's library path.
    #[track_caller]
    pub fn shell(&self, script: &str) -> Ran {
        let path = std::env::var_os("PATH").unwrap();
        let path = [self.prefix.join("bin").as_os_str(), &path].join(OsStr::new(":"));
        // `timeout` also ends the shell's children.
        let mut command = Command::new("timeout");
        command.args(["300", "sh", "-ec", script]).current_dir(&self.folder).env("PATH", path);
        command.env("PREFIX", &self.prefix).env("CHECKOUT", checkout());
        command.env("EXAMPLES", paths::examples()).env_remove("LD_LIBRARY_PATH");
        run(command.env("OXSHMEM_DEVICE", "cpu").env("OXSHMEM_CACHE_DIR", paths::kernel_cache()))
    }

    /// The standard output of a script that must succeed.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.shell(script).expect(0, &[]).out
    }

    /// The exit status and standard error of a script.
    #[track_caller]
    pub fn fail(&self, script: &str) -> (i32, String) {
        let ran = self.shell(script);
        (ran.status, ran.err)
    }
}
