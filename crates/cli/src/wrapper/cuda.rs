//! Builds with nvcc, from options that were written for hipcc or GCC.

use std::ffi::OsString;

use super::arguments::{Argument, Role};
use super::{Build, Result, Scratch};

/// The first three allow what HIP does. By the third, a kernel with no launch bounds keeps to the
/// registers that 1024 threads have.
pub const OPTIONS: &[&str] = &[
    "--expt-relaxed-constexpr",
    "--extended-lambda",
    "-Xptxas=--maxntid=1024",
    "--forward-unknown-to-host-compiler",
];

pub fn spell(argument: &Argument) -> Vec<OsString> {
    let name = argument.name();
    let one = |word: &str| vec![word.into()];
    // nvcc splits a value at its commas.
    let for_host = || one(&format!("-Xcompiler={}", name.replace(',', r"\,")));
    match argument.role {
        Role::Source => vec!["-x".into(), "cu".into(), argument.words[0].clone()],
        Role::Language => Vec::new(),
        // A function that is compiled apart cannot see how many threads its callers have.
        Role::Offload if name == "-fgpu-rdc" => vec!["-rdc=true".into(), "-maxrregcount=64".into()],
        Role::Offload => match name.strip_prefix("--offload-arch=sm_") {
            Some(card) => one(&format!("-gencode=arch=compute_{card},code=sm_{card}")),
            None => Vec::new(),
        },
        Role::Linker if name.starts_with("-Wl,") => one(&name.replacen("-Wl,", "-Xlinker=", 1)),
        Role::General if name.starts_with("-std=gnu++") => one(&name.replace("gnu++", "c++")),
        // These mean something else to nvcc.
        Role::General
            if name.starts_with("-Werror") || matches!(&*name, "-O" | "-Os" | "-Og" | "-Ofast") =>
        {
            for_host()
        }
        _ => argument.words.clone(),
    }
}

pub fn build(build: &Build) -> Result<()> {
    let arguments = &build.arguments;
    if !arguments.links() || !arguments.has(Role::Input) {
        return build.execute(&mut build.whole_command());
    }
    // nvcc's -x holds for all files, so sources are compiled apart from objects and libraries.
    let (scratch, mut link) = (Scratch::new()?, build.command());
    for (index, argument) in arguments.list.iter().enumerate() {
        if argument.role == Role::Source {
            let (object, mut compile) =
                (scratch.file(index, argument.path(), "o")?, build.command());
            let applies = |role| {
                matches!(
                    role,
                    Role::General | Role::Preprocessor | Role::Dependencies | Role::Offload
                )
            };
            compile.args(build.spell(applies)).args(arguments.dependency_defaults(argument.path()));
            build.execute(compile.args(spell(argument)).args(["-c", "-o"]).arg(&object))?;
            link.arg(object);
        } else if argument.name().contains(".so.") && argument.role == Role::Input {
            // nvcc knows a library only by the end of its name.
            link.arg("-Xlinker").arg(argument.path());
        } else if argument.role != Role::Dependencies {
            link.args(spell(argument));
        }
    }
    build.execute(link.args(build.link_options()))
}
