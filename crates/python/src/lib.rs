//! `_rocshmem4py`: rocSHMEM's host calls for Python, on the process-wide job of `oxshmem-engine`.
//!
//! Pointers, streams and teams are plain ints. `python/_rocshmem4py/__init__.pyi` types every name.
//!
//! # Safety
//!
//! A GPU's stream or module is taken on trust as in C, and a local address is only checked to be
//! mapped: the Python caller keeps each valid for as long as the call's documentation says.
#![allow(clippy::too_many_arguments, reason = "the lists are those of the public calls")]

mod atomic;
mod boundary;
mod dlpack;
mod group;
mod interpreter;
mod interrupt;
mod job;
mod lease;
mod leave;
mod linkable;
mod local;
mod memory;
mod messages;
mod module;
mod moe;
mod on_stream;
mod rma;
mod stream;
mod team;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use oxshmem_core::transport::SignalOp;
use oxshmem_core::{Backoff, Compare, ReduceOp};
use pyo3::prelude::*;

const CONSTANTS: &[(&str, i64)] = &[
    ("SUCCESS", 0),
    ("TEAM_WORLD", team::WORLD),
    ("TEAM_INVALID", team::INVALID),
    ("SIGNAL_SET", SignalOp::Set as i64),
    ("SIGNAL_ADD", SignalOp::Add as i64),
    ("CMP_EQ", Compare::Eq as i64),
    ("CMP_NE", Compare::Ne as i64),
    ("CMP_GT", Compare::Gt as i64),
    ("CMP_GE", Compare::Ge as i64),
    ("CMP_LT", Compare::Lt as i64),
    ("CMP_LE", Compare::Le as i64),
    ("SUM", ReduceOp::Sum as i64),
    ("MAX", ReduceOp::Max as i64),
    ("MIN", ReduceOp::Min as i64),
    ("PROD", ReduceOp::Prod as i64),
    ("AND", ReduceOp::And as i64),
    ("OR", ReduceOp::Or as i64),
    ("XOR", ReduceOp::Xor as i64),
];

/// Runs the `oxshmem` command for the script at `script`, and returns its exit status.
#[pyfunction]
fn _run_command(words: Vec<OsString>, script: PathBuf) -> Option<u8> {
    let status = oxshmem_cli::main(words, Some(script));
    (0..=u8::MAX).find(|&number| ExitCode::from(number) == status)
}

/// rocSHMEM's host calls. Pointers, streams and teams are plain ints.
#[pymodule]
fn _rocshmem4py(module: &Bound<PyModule>) -> PyResult<()> {
    Backoff::set_interrupter(interrupt::interrupter);
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    for (name, value) in CONSTANTS {
        module.add(format!("ROCSHMEM_{name}"), value)?;
    }
    module.add_function(wrap_pyfunction!(_run_command, module)?)?;
    module.add_class::<group::Member>()?;
    module.add_class::<group::Posted>()?;
    module.add_class::<group::Submitted>()?;
    module.add_class::<interpreter::Grid>()?;
    module.add_class::<lease::Lease>()?;
    module.add_class::<messages::Messenger>()?;
    module.add_class::<messages::Registration>()?;
    module.add_class::<module::Module>()?;
    module.add_class::<stream::Stream>()?;
    module.add_class::<team::TeamConfig>()?;
    atomic::add_to(module)?;
    dlpack::add_to(module)?;
    group::add_to(module)?;
    job::add_to(module)?;
    linkable::add_to(module)?;
    leave::add_to(module)?;
    memory::add_to(module)?;
    messages::add_to(module)?;
    moe::add_to(module)?;
    on_stream::add_to(module)?;
    rma::add_to(module)?;
    stream::add_to(module)?;
    team::add_to(module)
}
