//! GPU-centric OpenSHMEM.
//!
//! Each process of a job, a *PE*, owns an equal slice of a symmetric heap. Host code, streams and
//! kernels read, write and update any PE's slice without that PE taking part.
//!
//! ```
//! use oxshmem::{Compare, Signal};
//!
//! oxshmem::launch(4, |world| {
//!     let (inbox, arrived) = (world.alloc::<u32>(2)?, world.alloc::<u64>(1)?);
//!     let me = world.my_pe().0;
//!     world.put_signal(&inbox, &[me, 7], Signal::set(arrived.at(0), 1), world.pe_after(1))?;
//!     arrived.at(0).wait_until(Compare::Eq, 1)?;
//!     assert_eq!(inbox.to_vec()?, [(me + 3) % 4, 7]);
//!     Ok(())
//! })?;
//! # Ok::<(), oxshmem::Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | Start PEs, or join a job | [`launch`], [`Launch`], [`World`] |
//! | Allocate, read and wait on symmetric memory | [`Symmetric`], [`Slice`], [`Word`] |
//! | Put, get, update and order | [`Context`], [`Nbi`] |
//! | Run collectives | [`Team`] |
//! | Do the same in a stream's order | [`OnStream`] |
//! | Do the same from a kernel | [`World::compile`], [`device`] |
//! | Send and receive buffers that are not symmetric | [`Messenger`] |
//! | Name a part of the program in a trace | [`marker`] |
//! | See every outcome that the standard allows | [`sim`] |
//!
//! A peer may write symmetric memory at any time, so there is never a Rust reference to it: values
//! are copied in and out. A race gives stale or mixed values, and nothing worse. The source of a
//! [`device::Program`] is trusted, as a library that is linked would be.

mod atomic;
mod buffer;
mod context;
mod launch;
mod messenger;
mod nbi;
mod on_stream;
#[cfg(feature = "sim")]
pub mod sim;
mod symmetric;
mod team;
mod word;
mod world;

pub use atomic::{AtomicInteger, AtomicNumber};
pub use buffer::{Sink, Source};
pub use bytemuck::Pod;
pub use context::{Context, Rank, Signal};
pub use launch::{Launch, PeResult, launch};
pub use messenger::Messenger;
pub use nbi::Nbi;
pub use on_stream::OnStream;
pub use oxshmem_boot::UniqueId;
pub use oxshmem_core::half::{bf16, f16};
pub use oxshmem_core::settings::{BackendKind, DeviceKind};
pub use oxshmem_core::{
    Compare, Error, ErrorKind, Number, Pe, ReduceOp, Result, Settings, TeamRank,
};
pub use oxshmem_engine::{Message, Registration};
/// The `mpi` crate, whose communicators [`World::init_on`] takes.
#[cfg(feature = "ro")]
pub use oxshmem_ro::mpi;
pub use oxshmem_trace::{Marker, marker};
pub use symmetric::{Slice, Symmetric};
pub use team::Team;
pub use word::Word;
pub use world::World;

/// Where kernels run: CUDA, HIP or the CPU.
pub mod device {
    pub use oxshmem_device::{
        Args, Device, Dim3, Event, Graph, Grid, Kernel, Memory, Module, Program, Stream,
    };
}

/// Runs the README's example.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(all(doctest, feature = "sim"))]
#[doc = include_str!("../docs/simulator.md")]
struct Simulator;
