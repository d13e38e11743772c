//! Reverse offload: a PE asks the target's host to do an operation. It is oxshmem's backend for any
//! cluster that has MPI, and the `ipc` backend's relay between GPUs that cannot reach each other.
//!
//! An operation goes in one of two ways.
//!
//! | Way | Carries | Why |
//! |---|---|---|
//! | MPI's window on the heap | large puts and gets | The NIC moves them with no copy |
//! | Packets, which the target applies | all else, many to a packet | MPI's atomics exclude each other only under one operator, its puts may tear a word, and it may not reach a GPU |
//!
//! The crate has no thread that moves packets. Whoever calls or waits does so, one at a time, and the
//! ring's proxy does when nobody else does.

mod backend;
mod buffer;
mod channel;
mod gpu;
mod memory;
mod network;
#[cfg(feature = "mpi")]
mod over_mpi;
mod packet;
mod peer;
mod relay;
mod route;
mod transport;

pub use backend::RoBackend;
pub use channel::Traffic;
pub use relay::Relay;
pub use transport::Ro;
#[cfg(feature = "mpi")]
pub use {
    mpi,
    over_mpi::{Communicator, MPI_HEADERS, MPI_LIBRARIES, Mpi, job_has_ended, start_for_program},
};
