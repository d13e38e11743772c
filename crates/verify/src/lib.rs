//! The functional matrix that `oxshmem verify` runs.
//!
//! `matrix.tsv` lists the rows, and `kinds/` has their code: C++ that makes the shipped header's
//! calls as any program would. [`supervise`] starts jobs of this same executable, whose PEs
//! [serve](Member::serve) many rows each. This crate is a part of the command, and promises no stable interface.

// The rows call its C functions, which Rust alone would not link.
extern crate oxshmem_capi;

mod matrix;
mod pe;
mod programs;
mod report;
mod rig;
mod supervisor;

pub use matrix::{Row, Tier, by_hand, matrix, select};
pub use pe::{Local, Member, News, Options, Plan};
pub use report::{Report, Verdict};
pub use supervisor::supervise;

/// Why the matrix could not be run, as opposed to a row's failure.
pub type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;
