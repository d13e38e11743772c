//! What a PE costs beside its heap. Both parts grow with the job.

use std::fmt;

use oxshmem_boot::Traffic;

/// See [`Engine::footprint`](crate::Engine::footprint).
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// What has passed between it and the coordinator.
    pub traffic: Traffic,
    /// Its pinned host memory: the ring, staging buffers and an mlx5's queues.
    pub pinned_bytes: usize,
}

impl fmt::Display for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { traffic: Traffic { sent, received }, pinned_bytes } = self;
        write!(f, "start-up sent {sent} bytes and received {received}; {pinned_bytes} are pinned")
    }
}
