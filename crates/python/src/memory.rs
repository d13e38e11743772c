//! Symmetric memory, and registered buffers.

use oxshmem_core::{Contents, ErrorKind, Result, bail};
use oxshmem_engine::process::Process;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::boundary::{Call, functions, pointer, with_job};
use crate::lease;

const BLOCK_ALIGN: usize = 128;

static BEFORE_ALLOCATING: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

/// Runs `work`, which allocates on all PEs, and so lacks room on all or on none.
pub fn allocating<R: Send>(call: Call, work: impl Fn(&Process) -> Result<R> + Sync) -> PyResult<R> {
    let Call(py, _) = call;
    let release = || BEFORE_ALLOCATING.get(py).map(|it| it.call0(py)).transpose();
    release()?;
    let made = call.collective(|process| match work(process) {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(None),
        made => made.map(Some),
    })?;
    if let Some(made) = made {
        return Ok(made);
    }
    // Buffers in reference cycles die only when each PE's collector happens to run.
    py.import("gc")?.call_method0("collect")?;
    release()?;
    call.collective(&work)
}

fn allocate(call: Call, bytes: usize, align: usize, contents: Contents) -> PyResult<usize> {
    allocating(call, |process| {
        match process.allocate(bytes, align, contents)?.expose_provenance() {
            0 => bail!(BadArgument, "a block cannot have 0 bytes: ask for 1 or more"),
            address => Ok(address),
        }
    })
}

functions! {
    /// Has every allocation begin with a call of `release`, which may give space back.
    fn _before_allocating(Call(py, _), release: Py<PyAny>) {
        _ = BEFORE_ALLOCATING.set(py, release);
        Ok(())
    }

    /// Allocates `size` bytes on every PE, as a barrier, and returns this PE's address of them.
    fn rocshmem_malloc(call, size: usize) -> usize {
        allocate(call, size, BLOCK_ALIGN, Contents::Any)
    }

    /// As `rocshmem_malloc`, for `count * size` bytes of zeros.
    fn rocshmem_calloc(call, count: usize, size: usize) -> usize {
        allocate(call, count.saturating_mul(size), BLOCK_ALIGN, Contents::Zeroed)
    }

    /// As `rocshmem_malloc`, aligned to a power of two from 8 up.
    fn rocshmem_align(call, alignment: usize, size: usize) -> usize {
        allocate(call, size, alignment, Contents::Any)
    }

    /// Frees a block on every PE, after a barrier. Zero frees nothing. The space is used again once
    /// no view and no queued work can reach it.
    fn rocshmem_free(call, ptr: usize) {
        call.collective(|process| lease::free(&process.engine, ptr))
    }

    /// Where `pe`'s copy of `dest` lies in this process, or 0 if it is not mapped.
    fn rocshmem_ptr(_, dest: usize, pe: i32) -> usize {
        let find = |job: &Process| job.peer_pointer(pointer(dest), pe).expose_provenance();
        Ok(with_job(|job| Ok(job.map_or(0, find))).unwrap_or(0))
    }

    /// Makes a buffer fit to be the local side of puts and gets. Returns 0, or 1 and a line on
    /// standard error.
    fn rocshmem_buffer_register(call, addr: usize, length: usize) -> i32 {
        // SAFETY: the crate's contract.
        call.status(|it| unsafe { it.buffers.register(pointer(addr), length) })
    }

    /// Undoes a registration. Returns 0, or 1 and a line on standard error.
    fn rocshmem_buffer_unregister(call, addr: usize) -> i32 {
        call.status(|it| it.buffers.unregister(pointer(addr)))
    }

    /// Undoes every registration.
    fn rocshmem_buffer_unregister_all(call) {
        call.blocking(|it| it.buffers.unregister_all())
    }
}
