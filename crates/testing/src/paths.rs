//! The checkout, what Cargo has built, and scratch space.
//!
//! Built files are found from the test's own executable, in Cargo's layout: `DIR/deps/TEST`,
//! `DIR/deps/liboxshmem_capi.so`, `DIR/oxshmem` and `DIR/examples`.

use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;
use std::{env, fs};

use crate::process::this_program;

/// The root of the checkout: the working directory, or a folder above it.
pub fn checkout() -> PathBuf {
    let here = env::current_dir().unwrap();
    let root = here.ancestors().find(|folder| folder.join("crates/capi").is_dir());
    root.expect("the working directory is in no checkout of oxshmem").into()
}

/// The folder that has `liboxshmem_capi.so` and `liboxshmem_capi.a`.
pub fn libraries() -> PathBuf {
    this_program().parent().unwrap().into()
}

/// The `oxshmem` command.
pub fn oxshmem() -> PathBuf {
    libraries().with_file_name("oxshmem")
}

/// The folder of the built examples.
pub fn examples() -> PathBuf {
    libraries().with_file_name("examples")
}

/// A cache of compiled kernels, which suites share and which outlasts a run.
pub fn kernel_cache() -> PathBuf {
    libraries().with_file_name("scratch").join("kernels")
}

/// A path in this suite's scratch folder. It is the same in each process of a job, and files of an
/// earlier run may be there. A test that needs an empty folder takes one from `tempfile`.
pub fn scratch(name: impl AsRef<Path>) -> PathBuf {
    let suite = this_program();
    let folder = libraries().with_file_name("scratch").join(suite.file_name().unwrap());
    fs::create_dir_all(&folder).unwrap();
    folder.join(name)
}

/// A folder like ROCm's own of that version, whose runtime and compiler are the stand-in.
pub fn rocm_stand_in(version: u32) -> PathBuf {
    let built = libraries().join("liboxshmem_hip_stand_in.so");
    let age = built.metadata().and_then(|it| it.modified()).unwrap().duration_since(UNIX_EPOCH);
    let root = scratch(format!("rocm-{version}-{}", age.unwrap().as_nanos()));
    if !root.exists() {
        // Other tests may be making it too. Copies are loaded apart, as links would not be.
        let draft = tempfile::tempdir_in(root.parent().unwrap()).unwrap();
        fs::create_dir(draft.path().join("lib")).unwrap();
        for name in ["libamdhip64", "libhiprtc"].iter().take(version as usize - 5) {
            fs::copy(&built, draft.path().join(format!("lib/{name}.so.{version}"))).unwrap();
        }
        _ = fs::rename(draft.path(), &root);
    }
    root
}
