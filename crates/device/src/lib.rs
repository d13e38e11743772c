//! Where oxshmem's kernels run: CUDA, HIP or the CPU.
//!
//! A [`Device`] allocates [`Memory`], compiles a [`Program`] into a [`Module`], and runs its
//! [`Kernel`]s on [`Stream`]s. The same source and the same calls work on all three.
//!
//! ```
//! use oxshmem_core::Settings;
//! use oxshmem_device::{Device, Grid, Program};
//!
//! let device = Device::open(&Settings::from_env()?, 0)?;
//! let source = "__global__ void square(unsigned* out) { out[threadIdx.x] = threadIdx.x * threadIdx.x; }";
//! let square = device.compile(&Program::new("square.hip", source).kernel("square"))?.kernel("square")?;
//! let (memory, stream) = (device.alloc(16)?, device.create_stream()?);
//! let mut squares = [0u32; 4];
//! // SAFETY: four lanes write four words, and both buffers outlive the synchronisation.
//! unsafe {
//!     stream.launch(&square, Grid::new(1, 4), (memory.ptr(),))?;
//!     stream.synchronize()?;
//!     device.copy(squares.as_mut_ptr().cast(), memory.ptr(), 16)?;
//! }
//! assert_eq!(squares, [0, 1, 4, 9]);
//! # Ok::<(), oxshmem_core::Error>(())
//! ```

mod cache;
mod copier;
mod cpu;
mod device;
mod driver;
mod event;
mod found;
mod gpu;
mod includes;
mod launch;
mod memory;
mod module;
mod op;
mod probe;
mod program;
mod stream;
mod timing;
mod words;

#[doc(hidden)]
pub mod pieces {
    pub use crate::gpu::host_mapping::HostMapping;
    pub use crate::gpu::pieces::*;
}

#[doc(hidden)]
pub use cache::folder as cache_folder;
#[doc(hidden)]
pub use copier::{Copier, Side};
#[doc(hidden)]
pub use cpu::{Entry, Workgroup, instrumenting_options, rewrite};
pub use device::Device;
pub use event::Event;
pub use found::{Found, GpuChoice, PeerAccess};
#[doc(hidden)]
pub use gpu::linkable::compile_linkable;
pub use launch::{Args, Dim3, Grid};
pub use memory::{Memory, Pinned, pinned_bytes};
pub use module::{Kernel, Module};
pub use op::MemoryOp;
#[doc(hidden)]
pub use op::Trampoline;
#[doc(hidden)]
pub use probe::gpu_choice;
pub use probe::{choose, probe};
pub use program::{Program, headers};
pub use stream::{Graph, Stream};
#[doc(hidden)]
pub use timing::{Heaps, StreamTimes};
#[doc(hidden)]
pub use words::{WordAccess, Words};
