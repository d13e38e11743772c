//! The simulated network of oxshmem, which is exactly as weak as OpenSHMEM allows.
//!
//! [`Network`] is the model: a state machine that holds operations in flight and never decides
//! anything. [`Sim`] is a PE's `Transport` over it. Between them stands a [`Driver`], which decides
//! who runs and what lands next.

mod backend;
mod call;
mod chosen;
mod event;
pub mod explore;
mod job;
mod memory;
mod network;
mod transport;

pub use backend::SimBackend;
pub use call::{Call, Operation};
pub use chosen::{Chooser, Seeded};
pub use event::{Event, Local, Names, Serial, Step, Transfer};
pub use memory::Memory;
pub use network::{Awaited, Limits, Network, Observer, Part, Piece};
pub use transport::{Driver, Sim};
