//! `oshc++`, `oshcc` and `oshfort`: run the device's own compiler, or that of C or Fortran, with what a
//! program needs to build against oxshmem.

mod arguments;
mod compiler;
mod dialect;
pub mod fortran;
pub mod host_step;
mod linking;
mod response_files;
mod steps;

use std::ffi::{OsStr, OsString};
use std::process::ExitCode;

use arguments::{Arguments, Show};
pub use compiler::Language;
use compiler::{Build, CompilerFailed};

use crate::program::Outcome;

const HELP: &str = "\
Builds a HIP, rocSHMEM or OpenSHMEM program against oxshmem.

Usage: oshc++ [--device hip|cuda|cpu] [COMPILER OPTIONS] FILES...
       oshcc [COMPILER OPTIONS] FILES...    for C, with the compiler of OXSHMEM_CC or else cc
       oshfort [COMPILER OPTIONS] FILES...  for Fortran, with that of OXSHMEM_FC or else gfortran

Options:
      --device <DEVICE>  Build with hipcc, with nvcc, or with the C++ compiler for the CPU device.
                         The default is OXSHMEM_DEVICE, or else this machine's GPU, or else the CPU
      --check            Let `oxshmem check` see the program's own loads and stores. Give it for
                         compiling and for linking. It builds for the CPU device
      --showme           Print the compiler's command and do not run it
      --showme:compile   Print only the options that are added for compiling
      --showme:link      Print only the options that are added for linking

All else goes to the compiler: -c, -o, -E, -O3, -I, -D, -l and so on.

Example:
  oshc++ ring.hip -o ring && oshrun -n 4 ./ring";

pub fn run(language: Language, words: impl Iterator<Item = OsString>) -> Outcome {
    let arguments = Arguments::parse(words)?;
    let Some(show) = arguments.show else {
        return match steps::run(&Build::new(language, arguments)?) {
            Ok(()) => Ok(ExitCode::SUCCESS),
            Err(error) => Ok(ExitCode::from(error.downcast::<CompilerFailed>()?.0)),
        };
    };
    let words = match show {
        Show::Help => {
            println!("{HELP}");
            return Ok(ExitCode::SUCCESS);
        }
        Show::Compile => Build::new(language, arguments)?.compile_options(),
        Show::Link => Build::new(language, arguments)?.link_options()?,
        Show::Command => {
            let command = Build::new(language, arguments)?.whole_command()?;
            [command.get_program()].into_iter().chain(command.get_args()).map(Into::into).collect()
        }
    };
    println!("{}", words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "));
    Ok(ExitCode::SUCCESS)
}

/// Quotes only where a shell needs it, because `$(oshc++ --showme:link)` takes quotes literally.
fn quoted(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    let plain = |it: char| it.is_alphanumeric() || "-_+=,./:@%".contains(it);
    if !word.is_empty() && word.chars().all(plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
