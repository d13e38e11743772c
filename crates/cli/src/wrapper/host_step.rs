//! Stands between GCC and its own steps when nvcc runs it, to put launches' arguments in order.

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use oxshmem_device::rewrite::order_nvccs_launches;

use super::arguments::Arguments;
use crate::program::{Outcome, Result};

/// The option with which nvcc comes through here, unless its host compiler is another than `gcc`.
pub fn option(arguments: &Arguments) -> Result<Option<OsString>> {
    let names_another = |word: &str| word.starts_with("-ccbin") || word.starts_with("--compiler-b");
    let flags = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"].map(std::env::var);
    if arguments.words().any(|word| names_another(&word))
        || flags.iter().flatten().flat_map(|it| it.split_whitespace()).any(names_another)
        || std::env::var_os("NVCC_CCBIN").is_some()
    {
        return Ok(None);
    }
    let command = std::env::current_exe()?;
    let quoted = shlex::try_quote(command.to_str().unwrap_or("oxshmem"))?;
    Ok(Some(format!(r"-Xcompiler=-wrapper,{quoted}\,host-step").into()))
}

/// Runs one of GCC's steps, once the source that nvcc has made for it is rewritten.
pub fn run(step: &[OsString]) -> Outcome {
    for path in step.iter().filter(|it| it.as_encoded_bytes().ends_with(b".cudafe1.cpp")) {
        // The name also stands as that of GCC's dumps, where it is no file.
        if let Some(text) = fs::read(path).ok().and_then(|text| order_nvccs_launches(&text)) {
            fs::write(path, text)?;
        }
    }
    Err(format!("{:?} does not run: {}", step[0], Command::new(&step[0]).args(&step[1..]).exec()))?
}
