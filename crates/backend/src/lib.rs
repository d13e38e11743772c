//! What a backend implements beside its [`Transport`](oxshmem_core::Transport), and what it builds on.

mod launch;
mod lifecycle;
mod ring;
mod setup;

pub use launch::LaunchNeeds;
pub use lifecycle::{Capabilities, Description, KernelRoutes, Lifecycle, NetworkRegistration};
pub use ring::with_ring;
pub use setup::{LocalTransport, Setup, SharedBlocks};
