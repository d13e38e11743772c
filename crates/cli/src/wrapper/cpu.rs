//! Builds for the CPU device. A source is preprocessed before it is rewritten, so that what is in
//! headers and macros counts too.

use std::ffi::OsString;
use std::fs;
use std::process::Command;

use oxshmem_device::rewrite::{MARKING_OPTION, rewrite};

use super::arguments::{Argument, Role};
use super::{Build, Result, Scratch};

/// Kernels pun types freely.
pub const OPTIONS: &[&str] = &["-fno-strict-aliasing", "-pthread"];

/// Each file gets a `-x` of its own, because one holds until the next.
pub fn spell(argument: &Argument) -> Vec<OsString> {
    let file = |language: &str| vec!["-x".into(), language.into(), argument.words[0].clone()];
    match argument.role {
        Role::Source => file("c++"),
        Role::Input => file(argument.language.as_deref().unwrap_or("none")),
        Role::Language | Role::Offload => Vec::new(),
        _ => argument.words.clone(),
    }
}

pub fn build(build: &Build) -> Result<()> {
    let arguments = &build.arguments;
    let only_preprocesses = arguments.words().any(|word| matches!(&*word, "-E" | "-M" | "-MM"));
    if only_preprocesses || !arguments.has(Role::Source) {
        return build.execute(&mut build.whole_command());
    }

    let (scratch, mut files, mut must_use_them) = (Scratch::new()?, Vec::new(), false);
    for (index, source) in arguments.with_role(Role::Source).enumerate() {
        let file = scratch.file(index, source.path(), "ii")?;
        let mut command = build.command();
        command.args(
            build.spell(|it| matches!(it, Role::General | Role::Preprocessor | Role::Dependencies)),
        );
        command.args(arguments.dependency_defaults(source.path()));
        // A program may define the marked words anew, which is harmless.
        command.args([MARKING_OPTION, "-Wno-error"]);
        command.args(["-E", "-o"]).arg(&file).args(spell(source));
        // Its warnings wait, because the build in one step gives them again.
        let warnings = file.with_extension("log");
        let preprocessed = build.execute(command.stderr(fs::File::create(&warnings)?));
        let warnings = String::from_utf8_lossy(&fs::read(warnings)?).into_owned();
        preprocessed.inspect_err(|_| eprint!("{warnings}"))?;

        let rewritten = rewrite(&fs::read(&file)?, true)?;
        fs::write(&file, rewritten.text)?;
        // Standard input can be read only once.
        must_use_them |= rewritten.is_needed || source.name() == "-";
        files.push((file, warnings));
    }
    // A compiler that sees the macros gives better messages, and fewer false warnings.
    if !must_use_them {
        return build.execute(&mut build.whole_command());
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
            _ => _ = command.args(spell(argument)),
        }
    }
    if arguments.links() {
        command.args(build.link_options());
    }
    build.execute(&mut command)
}
