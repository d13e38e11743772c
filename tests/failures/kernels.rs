//! The kernels of `kernels.hip`.

use oxshmem::device::{Args, Grid, Stream};
use oxshmem::{Result, World};
use oxshmem_testing::program;

/// Starts a kernel of `kernels.hip` in one workgroup, and does not wait for it.
///
/// # Safety
/// `args` are its parameters, and it keeps within their memory.
pub unsafe fn start_kernel(
    world: &World,
    name: &str,
    grid: Grid,
    args: impl Args,
) -> Result<Stream> {
    let names = "await_word await_any barrier fetch put_by_groups read_after_wait";
    let module = world.compile(&program("failures.hip", include_str!("kernels.hip"), names))?;
    let stream = world.device().create_stream()?;
    // SAFETY: the caller's promise.
    unsafe { stream.launch(&module.kernel(name)?, grid, args)? };
    Ok(stream)
}
