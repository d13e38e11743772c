//! `liboxshmem`: the byte-level C functions under the typed inline calls of oxshmem's headers.
//! `include/oxshmem/host.hpp` is generated from them.
//!
//! Most take the name of the program's own call first. A refusal prints one line that names that
//! call and the PE, and ends the job, unless the call has a status to give.
//!
//! # Safety
//!
//! For every function here: `call` is a C string, other pointers are valid as the public call
//! requires, and no thread makes a call while another ends the job.
#![allow(clippy::missing_safety_doc, reason = "one contract, stated above, covers them all")]
#![allow(clippy::too_many_arguments, reason = "the lists are those of the public calls")]

mod boundary;
pub mod collective;
pub mod context;
// It has a header of its own.
/// cbindgen:ignore
pub mod cpu_runtime;
pub mod host_access;
pub mod job;
// It has a header of its own.
/// cbindgen:ignore
pub mod marker;
pub mod memory;
pub mod messages;
// It has a header of its own.
/// cbindgen:ignore
pub mod moe;
pub mod openshmem;
pub mod rma;
pub mod stream;
pub mod team;
pub mod unit;
pub mod wait;
