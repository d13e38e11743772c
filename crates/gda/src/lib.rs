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
//!
//! Hardware takes back some of that, which `docs/hardware.md` describes. Without the capability
//! `in-order-placement`, whatever must follow a write asks for strong order. Without `ordered-writes`,
//! a read comes between them, and another from this PE's own GPU follows a get.

mod atomic_service;
mod backend;
mod choice;
mod connect;
mod doorbells;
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
mod rail;
mod terms;
mod transport;
mod verbs;
pub mod work;
mod worker;

pub use backend::GdaBackend;
