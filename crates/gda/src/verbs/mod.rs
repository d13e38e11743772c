//! Any RDMA device that has reliable connections, through libibverbs.

mod choose;
mod ffi;
mod pair;
mod port;
mod queue;
mod topology;

pub use ffi::{Owned, check};
pub use pair::{QueuePair, ReceiveCq, Shape};
pub use port::Port;
pub use queue::poll_cq;
