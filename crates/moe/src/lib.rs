//! Expert-parallel dispatch and combine for a mixture of experts.
//!
//! A [`Buffer`] checks a call, lays its memory out and queues the kernels of `kernels/`, which do all the
//! communication. `<oxshmem/moe.hpp>` and the Python package `deep_ep` are fronts over it, and errors use
//! that package's names for arguments.
//!
//! Programs use those fronts. This crate's interface may change in any release.

mod abi;
mod buffer;
pub mod calls;
mod fault;
mod founding;
mod kernels;
mod low_latency;
mod normal;
mod roster;
mod sequence;
pub mod sizes;

pub use buffer::Buffer;
pub use sequence::Ticket;
