//! The functional matrix that `oxshmem verify` runs.
//!
//! `matrix.tsv` lists the rows, and `kinds/` has their code: C++ that makes the shipped header's
//! calls as any program would. [`supervise`] starts jobs of this same executable, whose PEs
//! [serve](Worker::serve) many rows each. This crate is a part of the command, and promises no stable interface.

// The rows call its C functions, which Rust alone would not link.
extern crate oxshmem_capi;

mod assumptions;
mod harness;
mod matrix;
mod pe;
mod programs;
mod report;
mod supervisor;

pub use assumptions::{Assumption, Trial};
pub use harness::Local;
pub use matrix::{Result, Row, Tier, first_of_kind, select};
pub use pe::{Event, Options, Plan, Worker, with_time_limit};
pub use report::{Report, Verdict};
pub use supervisor::supervise;
