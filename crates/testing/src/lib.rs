//! What oxshmem's test suites share.
//!
//! A test binary may run on another machine, in a copy of the checkout at another path. So no test
//! uses a path that is fixed at compile time: [`paths`] finds each one when the test runs.

#[cfg(feature = "api")]
mod api;
mod assert;
mod command;
pub mod compilers;
mod job;
pub mod paths;
mod process;

#[cfg(feature = "api")]
pub use api::{Backend, job, run_kernel};
pub use assert::{assert_has, assert_has_all, assert_line_has, assert_refused};
pub use command::{Ran, oxshmem, run, run_within, succeed};
pub use job::{capture_job, program, run_job};
pub use process::{TIME_LIMIT, given, status_kib, this_program, this_test, wait_for, wait_for_or};
