//! oxshmem's RDMA backend. Whoever makes a call posts its work to a reliable connection.
//!
//! | Provider | The host posts | Kernels post | Atomics are done by |
//! |---|---|---|---|
//! | `verbs` | through libibverbs | through the ring | the NIC if 8 bytes wide, else the target's atomic service thread |
//! | `mlx5` | into the send queue | into send queues of their own | the NIC |
//! | `mlx5-model` | as for `mlx5` | as for `mlx5` | a thread that stands in for the NIC |
//!
//! # Order
//!
//! Within one connection the InfiniBand specification promises this much, and no more is assumed:
//!
//! - Whatever follows a write or a send takes effect after it.
//! - A write, a send or an atomic may pass an earlier read or atomic, unless it is fenced.
//! - A write completes when the target's NIC has it, which may be before its memory has. A later
//!   read, atomic or send shows that it is in place, so a quiet ends with a read.

mod atomic_service;
mod backend;
mod connect;
mod inbox;
mod kernels;
pub mod layout;
mod memory;
mod message;
pub mod mlx5;
mod model;
mod nic;
mod provider;
mod qp_set;
mod transport;
mod verbs;
pub mod work;

pub use backend::GdaBackend;
