//! Loom's models of the ordering code that oxshmem ships. `docs/verification.md` says what they show.
//!
//! A model is a small program and its whole set of outcomes. It is written once, and runs through
//! the host's runtime and through the device headers, over several transports. The crate is empty
//! unless it is built with `--cfg loom`, as `make loom` does.
#![cfg(all(loom, test))]

mod harness;

mod collectives;
mod contexts;
mod copy_queue;
mod kernel_collectives;
mod nic;
mod nodes;
mod ordering;
mod outstanding;
mod pipe;
mod ring;
mod standard;
