//! Runs a build, in several steps where a device needs them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use oxshmem::DeviceKind;
use oxshmem_device::rewrite::{MARKING_OPTION, Rewritten, rewrite};

use super::arguments::{Argument, Role};
use super::compiler::{Build, Language};
use super::dialect::{for_cpu, for_nvcc};
use super::host_step;
use crate::program::Result;

pub fn run(build: &Build) -> Result<()> {
    if build.arguments.list.is_empty() {
        return Err("no files are given: try `oshc++ program.hip -o program`, or --help".into());
    }
    match build.device {
        _ if build.language == Language::C => build.execute(&mut build.whole_command()?),
        _ if build.language == Language::Fortran => build_fortran(build),
        DeviceKind::Hip => build.execute(&mut build.whole_command()?),
        DeviceKind::Cuda => build_with_nvcc(build),
        _ => build_for_cpu(build),
    }
}

fn affects_compiling(role: Role) -> bool {
    matches!(role, Role::General | Role::Preprocessor | Role::Dependencies | Role::Offload)
}

/// Gives a source as it is rewritten, and the preprocessor's warnings. It overwrites `file`.
fn preprocess(
    build: &Build,
    source: &Argument,
    file: &Path,
    options: &[&str],
) -> Result<(Rewritten, String)> {
    let mut command = build.command();
    command.args(build.translate(affects_compiling)).args(options);
    command.args(build.arguments.dependency_defaults(source.path()));
    // A program may define the marked words anew, which is harmless.
    command.args([MARKING_OPTION, "-Wno-error"]);
    command.args(["-E", "-o"]).arg(file).args(for_cpu(source));
    // Its warnings wait, because the build in one step gives them again.
    let warnings = file.with_extension("log");
    let preprocessed = build.execute(command.stderr(fs::File::create(&warnings)?));
    let warnings = String::from_utf8_lossy(&fs::read(warnings)?).into_owned();
    preprocessed.inspect_err(|_| eprint!("{warnings}"))?;
    Ok((rewrite(&fs::read(file)?, true)?, warnings))
}

/// A source is preprocessed before it is rewritten, so that headers and macros are rewritten too.
fn build_for_cpu(build: &Build) -> Result<()> {
    let arguments = &build.arguments;
    let only_preprocesses = arguments.words().any(|word| matches!(&*word, "-E" | "-M" | "-MM"));
    if only_preprocesses || !arguments.has(Role::Source) {
        return build.execute(&mut build.whole_command()?);
    }

    let (scratch, mut files, mut must_use_them) = (Scratch::new()?, Vec::new(), false);
    for (index, source) in arguments.with_role(Role::Source).enumerate() {
        let file = scratch.file(index, source.path(), "ii")?;
        let (mut rewritten, mut warnings) = preprocess(build, source, &file, &[])?;
        if rewritten.lacks_header && source.name() != "-" {
            (rewritten, warnings) =
                preprocess(build, source, &file, &["-include", "hip/hip_runtime.h"])?;
            must_use_them = true;
        }
        fs::write(&file, rewritten.text)?;
        // Standard input can be read only once.
        must_use_them |= rewritten.is_needed || source.name() == "-";
        files.push((file, warnings));
    }
    // A compiler that sees the macros gives better messages, and fewer false warnings.
    if !must_use_them {
        return build.execute(&mut build.whole_command()?);
    }

    let (mut command, mut files) = (Command::new(&build.compiler), files.into_iter());
    let may_preprocess = arguments.has(Role::Input);
    if may_preprocess {
        command.args(build.compile_options());
    } else {
        command.args(build.language_options()).args(&build.checking[0]);
    }
    for argument in &arguments.list {
        match argument.role {
            Role::Source => {
                let (file, warnings) = files.next().expect("each source has its file");
                eprint!("{warnings}");
                command.args(["-x", "c++-cpp-output"]).arg(file);
            }
            Role::Dependencies => {}
            Role::Preprocessor if !may_preprocess => {}
            _ => _ = command.args(for_cpu(argument)),
        }
    }
    if arguments.links() {
        command.args(build.link_options()?);
    }
    build.execute(&mut command)
}

fn build_with_nvcc(build: &Build) -> Result<()> {
    let arguments = &build.arguments;
    let host_step = host_step::option(arguments)?;
    if !arguments.links() || !arguments.has(Role::Input) {
        return build.execute(build.whole_command()?.args(host_step));
    }
    // nvcc's -x holds for all files, so sources are compiled apart from objects and libraries.
    let (scratch, mut link) = (Scratch::new()?, build.command());
    for (index, argument) in arguments.list.iter().enumerate() {
        if argument.role == Role::Source {
            let (object, mut compile) =
                (scratch.file(index, argument.path(), "o")?, build.command());
            compile.args(build.translate(affects_compiling)).args(&host_step);
            compile.args(arguments.dependency_defaults(argument.path()));
            build.execute(compile.args(for_nvcc(argument)).args(["-c", "-o"]).arg(&object))?;
            link.arg(object);
        } else if argument.name().contains(".so.") && argument.role == Role::Input {
            // nvcc knows a library only by the end of its name.
            link.arg("-Xlinker").arg(argument.path());
        } else if argument.role != Role::Dependencies {
            link.args(for_nvcc(argument));
        }
    }
    build.execute(link.args(build.link_options()?))
}

/// A compiled module suits only the compiler that made it, so each build makes its own.
fn build_fortran(build: &Build) -> Result<()> {
    let (scratch, mut command) = (Scratch::new()?, build.whole_command()?);
    if build.arguments.has(Role::Input) {
        let mut module = Command::new(&build.compiler);
        build.execute(
            module.arg("-c").arg(build.prefix.join("include/shmem.f90")).current_dir(&scratch.0),
        )?;
        // The module is gone after this build, and make must not miss it. `-MMD` leaves out an
        // intrinsic module, and `-MD` lists all.
        command.arg("-fintrinsic-modules-path").arg(scratch.0.path());
        command
            .args(build.arguments.words().any(|it| matches!(&*it, "-M" | "-MD")).then_some("-MP"));
    }
    build.execute(&mut command)
}

/// A folder for what one step of a build hands to the next.
struct Scratch(tempfile::TempDir);

impl Scratch {
    fn new() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("oshc++").tempdir();
        Ok(Self(folder.map_err(|why| format!("{why}; set TMPDIR to a folder that you can write"))?))
    }

    /// It keeps the source's stem, from which compilers name their output.
    fn file(&self, index: usize, source: &Path, extension: &str) -> Result<PathBuf> {
        let folder = self.0.path().join(index.to_string());
        fs::create_dir(&folder)?;
        Ok(folder.join(source.file_name().unwrap_or_default()).with_extension(extension))
    }
}
