//! The [`Transport`] trait of oxshmem, and all that is written once above it.
//!
//! A transport moves bytes and checks nothing. [`Runtime`] checks every argument and builds
//! allocation, contexts, teams, waits and collectives from a transport's few operations.
//! Programs use the `oxshmem` crate; this one's interface serves its backends and fronts.

mod allocator;
mod backoff;
mod bootstrap;
mod capability;
mod collective;
mod context;
pub mod copy_queue;
pub mod core_dump;
pub mod descriptors;
mod error;
mod fold;
pub mod group;
mod growth;
pub mod hang_report;
mod heap;
mod ids;
pub mod layout;
mod lock;
pub mod log;
mod malloc;
mod members;
mod mixed;
pub mod mutex;
mod number;
mod pairs;
mod pipe;
pub mod probe;
pub mod proxy;
mod reclaim;
mod rma;
mod runtime;
pub mod scheduler;
pub mod selector;
pub mod serving;
pub mod settings;
pub mod shim;
pub mod signals;
mod sizes;
mod split;
mod team;
pub mod threads;
pub mod topology;
pub mod transport;
mod wait;

pub use backoff::Backoff;
pub use bootstrap::Bootstrap;
pub use capability::{Capability, CapabilitySet};
pub use collective::{Round, rounds};
pub use context::Context;
pub use error::{Error, ErrorKind, Result};
pub use fold::Fold;
pub use heap::{Gather, Offer, Pages, Streams};
pub use ids::*;
pub use malloc::Contents;
pub use members::Members;
pub use mixed::Mixed;
pub use number::{Compare, Number, NumberKind, ReduceOp};
pub use pairs::{Link, Pairs};
pub use pipe::Pipe;
pub use runtime::Runtime;
pub use settings::Settings;
pub use sizes::SegmentSizes;
pub use team::Team;
pub use topology::Nodes;
pub use transport::Transport;
pub use wait::{Wanted, Watch};

#[doc(hidden)]
pub use half;
