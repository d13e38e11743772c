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
    command.args(env::var("TEST_CXXFLAGS").unwrap_or_default().split_whitespace());
    command.arg("-o").arg(&output).arg("-L").arg(&folder).args(["-loxshmem", "-Xlinker"]);
    succeed(command.arg(format!("-rpath={}", folder.display())));
    output
}

/// The CUDA toolkit that `scripts/install-test-tools` installs.
pub fn cuda(path: &str) -> PathBuf {
    let pythons = fs::read_dir(root().join("build/tools/lib")).into_iter().flatten().flatten();
    let mut toolkits = pythons.map(|python| python.path().join("site-packages/nvidia/cu13"));
    let toolkit = toolkits.find(|toolkit| toolkit.is_dir());
    toolkit.expect("CUDA's compilers are missing: run scripts/install-test-tools").join(path)
}

/// nvcc, for a whole program.
pub fn nvcc() -> Command {
    let mut nvcc = compiler(cuda("bin/nvcc"));
    nvcc.args(["-x", "cu", "-std=c++17", "-arch=sm_90", "-Werror=all-warnings"]);
    nvcc.arg("-Xcompiler=-Wall,-Wextra,-Werror").arg("-L").arg(cuda("lib"));
    nvcc
}

/// hipcc, for a whole program.
pub fn hipcc() -> Command {
    let mut hipcc = compiler("hipcc");
    hipcc.env("HIP_PLATFORM", "amd").args(STRICT).arg("--offload-arch=gfx90a");
    hipcc.arg("-Wno-unused-command-line-argument");
    hipcc
}

/// Compiles a module's source for `gpu` as the library would at run time, and gives the assembly.
/// A warning is an error. For sm_90 that is PTX, and the machine code is left in `cubin`.
pub fn assembly(gpu: &str, source: &Path, options: &[&str], cubin: &Path) -> String {
    static NVRTC: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut build = compiler("c++");
        build.args(STRICT).arg(program("nvrtc.cpp")).arg("-isystem").arg(cuda("include"));
        // An RPATH, unlike a RUNPATH, also finds the library that NVRTC loads.
        let path = format!("-Wl,--disable-new-dtags,-rpath={}", cuda("lib").display());
        link(build.arg(cuda("lib/libnvrtc.so.13")).arg(path), "nvrtc")
    });
    let mut compile;
    if gpu == "sm_90" {
        compile = Command::new(&*NVRTC);
        compile.args([source, cubin]).args(["-std=c++17", "-arch=sm_90"]);
        let folders = [root().join("include"), cuda("include"), source.with_file_name("")];
        compile.args(folders.map(|folder| format!("-I{}", folder.display())));
    } else {
        compile = compiler("clang-19");
        compile.args(STRICT).args(["-x", "hip", "--cuda-device-only", "-nogpulib"]);
        compile.arg(format!("--offload-arch={gpu}")).args(["-O2", "-S", "-o-"]).arg(source);
        compile.args(["-include", "oxshmem/kernel_language.hpp"]);
    }
    succeed(compile.arg("-DOXSHMEM_RUNTIME_COMPILE").args(options))
}

/// Runs a job, and gives its status and all that it printed.
pub fn job(n_pes: usize, path: &Path, args: &[&str], env: &[(&str, &str)]) -> (i32, String) {
    run(Launcher::new(n_pes, path).args(args), env)
}

/// The same, for a job of any launcher.
pub fn run(launcher: Launcher, env: &[(&str, &str)]) -> (i32, String) {
    let log = tempfile::NamedTempFile::new().unwrap();
    let launcher = launcher.output(log.reopen().unwrap());
    let launcher = env.iter().fold(launcher, |launcher, (name, value)| launcher.env(name, value));
    let outcome = launcher.time_limit(Duration::from_secs(120)).run(&Settings::default()).unwrap();
    (outcome.status(), fs::read_to_string(log).unwrap())
}
