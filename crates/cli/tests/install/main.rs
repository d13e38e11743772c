//! An installed folder, moved after it was made, as users' builds meet it.

mod check;
mod collectives;
mod endings;
mod openshmem;
mod openshmem_names;
mod packages;
mod process;
mod wrapper;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rstest::fixture;

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// A folder outside the checkout, with an installed oxshmem and copies of the test programs.
struct Site {
    folder: tempfile::TempDir,
    prefix: PathBuf,
}

#[fixture]
fn site() -> Site {
    // Cargo puts the library beside this test.
    let this = std::env::current_exe().unwrap();
    Site::new(|prefix| {
        let mut install = Command::new(checkout().join("scripts/install"));
        install.arg(prefix).arg(env!("CARGO_BIN_EXE_oxshmem")).arg(this.parent().unwrap());
        install
    })
}

impl Site {
    fn new(install: impl FnOnce(&Path) -> Command) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (first, prefix) = (folder.path().join("first place"), folder.path().join("moved"));
        succeed(&mut install(&first));
        fs::rename(first, &prefix).unwrap();
        let sources = ["tests/check/.", "tests/hip/.", "tests/openshmem/.", "examples/hip/."]
            .map(|path| checkout().join(path));
        succeed(Command::new("cp").arg("-r").args(sources).arg(folder.path()));
        Self { folder, prefix }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A shell's command, which finds the installed programs, and has none of Cargo's library path.
    fn shell(&self, script: &str) -> Command {
        let path = std::env::var_os("PATH").unwrap();
        let path = [self.prefix.join("bin").as_os_str(), &path].join(OsStr::new(":"));
        let mut command = Command::new("timeout");
        command.args(["300", "sh", "-ec", script]).current_dir(&self.folder).env("PATH", path);
        command
            .env_remove("LD_LIBRARY_PATH")
            .env("OXSHMEM_DEVICE", "cpu")
            .env("PREFIX", &self.prefix);
        command.env("OXSHMEM_CACHE_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/kernels"));
        command
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        succeed(&mut self.shell(script))
    }

    /// The exit status and standard error.
    fn fail(&self, script: &str) -> (i32, String) {
        let output = self.shell(script).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8_lossy(&output.stderr).into())
    }
}

#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [out, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{command:?}: {}\n{out}\n{errors}", output.status);
    out.into()
}

/// What the project in tests/hip prints on three PEs.
const GREETINGS: &str = "63\n63\n63\n";
