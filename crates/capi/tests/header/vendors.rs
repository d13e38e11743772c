//! The compilers for GPUs, which `scripts/install-test-tools` installs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use oxshmem_testing::compilers::{STRICT, compiler, link};
use oxshmem_testing::paths::checkout;
use oxshmem_testing::succeed;

use crate::programs;

/// A path in the CUDA toolkit.
pub fn cuda(path: &str) -> PathBuf {
    let toolkit = checkout().join("build/cuda").canonicalize();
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
        build.args(STRICT).arg(programs::source("nvrtc.cpp")).arg("-isystem").arg(cuda("include"));
        // An RPATH, unlike a RUNPATH, also finds the library that NVRTC loads.
        let path = format!("-Wl,--disable-new-dtags,-rpath={}", cuda("lib").display());
        link(build.arg(cuda("lib/libnvrtc.so.13")).arg(path), "nvrtc")
    });
    let mut compile;
    if gpu == "sm_90" {
        compile = Command::new(&*NVRTC);
        compile.args([source, cubin]).args(["-std=c++17", "-arch=sm_90"]);
        let folders = [checkout().join("include"), cuda("include"), source.with_file_name("")];
        compile.args(folders.map(|folder| format!("-I{}", folder.display())));
    } else {
        compile = compiler("clang-19");
        compile.args(STRICT).args(["-x", "hip", "--cuda-device-only", "-nogpulib"]);
        compile.arg(format!("--offload-arch={gpu}")).args(["-O2", "-S", "-o-"]).arg(source);
        compile.args(["-include", "oxshmem/kernel_language.hpp"]);
    }
    succeed(compile.arg("-DOXSHMEM_RUNTIME_COMPILE").args(options))
}
