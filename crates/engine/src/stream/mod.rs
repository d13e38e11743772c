//! Calls that a stream carries out in its own order. Each is complete once the stream has passed it.
//!
//! Where every heap is mapped they are the stream's own copies and memory operations, so no kernel
//! spins on a GPU that may be time-sliced between PEs. In any other job each is a small kernel that
//! calls the device header; so are small ones on a GPU, where one launch is the cheapest thing a
//! stream can do. Nothing here counts on the host, so all of it can be replayed in a graph.

mod barrier;
mod builtins;
mod calls;
mod collective;
mod flags;
mod mismatch;
mod order;
mod plan;
mod pull;
mod rma;
mod staged;
pub mod state;
pub mod waits;

pub use calls::StreamCalls;
pub use pull::Staging;
