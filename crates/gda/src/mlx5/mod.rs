//! NVIDIA's ConnectX family, whose queues lie in plain memory for anyone to post to.
//!
//! `include/oxshmem/nic/mlx5.hpp` is the same for kernels.

mod entry;
mod hardware;
mod queue;

pub(crate) use entry::old_value;
pub use entry::{BLOCK, Entry, INLINE_BYTES};
pub(crate) use hardware::{connect, obstacle, places_in_order, unconnected};
pub(crate) use queue::{Poster, Progress, SendQueue, Wanted};
