//! One whole PE, at the level of bytes. The Rust API, C, Python and the command are fronts over it.
//!
//! [`Engine`] is the PE. [`process`] adds what fronts with global calls need: the one job of this
//! process, and the handles that name its teams, contexts and buffers.
//!
//! Programs use the `oxshmem` crate. This one's interface may change in any release.

mod agreement;
pub mod backend;
mod engine;
mod footprint;
mod gpus;
mod group;
mod host_memory;
pub mod join;
mod kernels;
mod launcher;
mod messages;
pub mod process;
mod registry;
mod statistics;
mod stream;

pub use engine::Engine;
pub use footprint::Footprint;
pub use group::{Group, Groups, Pattern, Pending};
pub use launcher::{launcher, launcher_of_command};
pub use messages::{Channels, Message};
pub use registry::Registration;
pub use statistics::Statistics;
pub use stream::StreamCalls;

/// The folders with the `ro` backend's `<mpi.h>`, and the options that link its MPI, one to a line.
#[cfg(feature = "ro")]
pub const MPI_OPTIONS: [&str; 2] = [oxshmem_ro::MPI_HEADERS, oxshmem_ro::MPI_LIBRARIES];
/// This build has no MPI.
#[cfg(not(feature = "ro"))]
pub const MPI_OPTIONS: [&str; 2] = ["", ""];
