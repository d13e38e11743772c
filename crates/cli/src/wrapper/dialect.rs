//! The options that each device's compiler needs, and the program's own translated for it.

use std::ffi::OsString;

use super::arguments::{Argument, Role};

/// Kernels pun types freely.
pub const CPU_OPTIONS: &[&str] = &["-fno-strict-aliasing", "-pthread"];

/// The first three allow what HIP does. By the third, a kernel with no launch bounds keeps to the
/// registers that 1024 threads have.
pub const NVCC_OPTIONS: &[&str] = &[
    "--expt-relaxed-constexpr",
    "--extended-lambda",
    "-Xptxas=--maxntid=1024",
    "--forward-unknown-to-host-compiler",
];

/// Each file gets a `-x` of its own, because one holds until the next.
pub fn for_cpu(argument: &Argument) -> Vec<OsString> {
    let file = |language: &str| vec!["-x".into(), language.into(), argument.words[0].clone()];
    match argument.role {
        Role::Source => file("c++"),
        Role::Input => file(argument.language.as_deref().unwrap_or("none")),
        Role::Language | Role::Offload => Vec::new(),
        _ => argument.words.clone(),
    }
}

/// An option that nvcc is to hand to the host's compiler or linker.
pub fn past_nvcc(option: &str) -> OsString {
    match option.strip_prefix("-Wl,") {
        Some(options) => format!("-Xlinker={options}").into(),
        // nvcc splits a value at its commas.
        None => format!("-Xcompiler={}", option.replace(',', r"\,")).into(),
    }
}

/// The options were written for hipcc or GCC.
pub fn for_nvcc(argument: &Argument) -> Vec<OsString> {
    let name = argument.name();
    let one = |word: &str| vec![word.into()];
    match argument.role {
        Role::Source => vec!["-x".into(), "cu".into(), argument.words[0].clone()],
        Role::Language => Vec::new(),
        // A function that is compiled apart cannot see how many threads its callers have.
        Role::Offload if name == "-fgpu-rdc" => vec!["-rdc=true".into(), "-maxrregcount=64".into()],
        Role::Offload => match name.strip_prefix("--offload-arch=sm_") {
            Some(arch) => one(&format!("-gencode=arch=compute_{arch},code=sm_{arch}")),
            None => Vec::new(),
        },
        Role::Linker if name.starts_with("-Wl,") => vec![past_nvcc(&name)],
        Role::General if name.starts_with("-std=gnu++") => {
            vec![name.replace("gnu++", "c++").into(), past_nvcc(&name)]
        }
        // These mean something else to nvcc.
        Role::General
            if name.starts_with("-Werror") || matches!(&*name, "-O" | "-Os" | "-Og" | "-Ofast") =>
        {
            vec![past_nvcc(&name)]
        }
        _ => argument.words.clone(),
    }
}
