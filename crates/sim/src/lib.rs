//! The simulated network of oxshmem, which is exactly as weak as OpenSHMEM allows.
//!
//! `Network` is the model: a state machine that holds operations in flight and never decides
//! anything. [`Sim`] is a PE's `Transport` over it. Between them stands a `Driver`, which decides
//! who runs and what lands next.

mod backend;
mod call;
mod event;
pub mod explore;
mod in_process;
mod job;
mod memory;
mod network;
mod transport;

pub use backend::SimBackend;
pub use memory::Memory;
pub use network::Limits;
pub use transport::Sim;

use call::{Call, Operation, Part};
use event::{Event, Names, Serial, Step, Transfer};
use memory::{Local, Span};
use network::{Awaited, Network, Observer, Piece};
use transport::Driver;
