//! Symmetric memory, and registered buffers.

use oxshmem_core::{Contents, ErrorKind, Result, bail};
use oxshmem_engine::process::Process;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::boundary::{Call, add_functions, pointer, with_job};
use crate::lease;

const BLOCK_ALIGN: usize = 128;

static BEFORE_ALLOCATING: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

pub fn add_to(module: &Bound<PyModule>) -> PyResult<()> {
    add_functions!(module: rocshmem_malloc, rocshmem_calloc, rocshmem_align, rocshmem_free,
        rocshmem_ptr, rocshmem_buffer_register, rocshmem_buffer_unregister,
        rocshmem_buffer_unregister_all, _before_allocating);
    Ok(())
}

/// Has every allocation begin with a call of `let_go`, which may give space back.
#[pyfunction]
fn _before_allocating(py: Python, let_go: Py<PyAny>) {
    _ = BEFORE_ALLOCATING.set(py, let_go);
}

/// Runs `work`, which allocates on all PEs, and so lacks room on all or on none.
pub fn allocating<R: Send>(call: Call, work: impl Fn(&Process) -> Result<R> + Sync) -> PyResult<R> {
    let Call(py, _) = call;
    let let_go = || BEFORE_ALLOCATING.get(py).map(|it| it.call0(py)).transpose();
    let_go()?;
    let made = call.collective(|process| match work(process) {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(None),
        made => made.map(Some),
    })?;
    if let Some(made) = made {
        return Ok(made);
    }
    // Buffers in reference cycles die only when each PE's collector happens to run.
    py.import("gc")?.call_method0("collect")?;
    let_go()?;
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

/// Allocates `size` bytes on every PE, as a barrier, and gives this PE's address of them.
#[pyfunction]
fn rocshmem_malloc(py: Python, size: usize) -> PyResult<usize> {
    allocate(Call(py, "rocshmem_malloc"), size, BLOCK_ALIGN, Contents::Any)
}

/// As `rocshmem_malloc`, for `count * size` bytes of zeros.
#[pyfunction]
fn rocshmem_calloc(py: Python, count: usize, size: usize) -> PyResult<usize> {
    allocate(Call(py, "rocshmem_calloc"), count.saturating_mul(size), BLOCK_ALIGN, Contents::Zeroed)
}

/// As `rocshmem_malloc`, aligned to a power of two from 8 up.
#[pyfunction]
fn rocshmem_align(py: Python, alignment: usize, size: usize) -> PyResult<usize> {
    allocate(Call(py, "rocshmem_align"), size, alignment, Contents::Any)
}

/// Frees a block on every PE, after a barrier. Zero frees nothing. The space is used again once
/// no view and no queued work can reach it.
#[pyfunction]
fn rocshmem_free(py: Python, ptr: usize) -> PyResult<()> {
    Call(py, "rocshmem_free").collective(|process| lease::free(&process.engine, ptr))
}

/// Where `pe`'s copy of `dest` lies in this process, or 0 if it is not mapped.
#[pyfunction]
fn rocshmem_ptr(dest: usize, pe: i32) -> usize {
    let find = |job: &Process| job.peer_pointer(pointer(dest), pe).expose_provenance();
    with_job(|job| Ok(job.map_or(0, find))).unwrap_or(0)
}

/// Makes a buffer fit to be the local side of puts and gets. It gives 0, or 1 and a line on
/// standard error.
#[pyfunction]
fn rocshmem_buffer_register(py: Python, addr: usize, length: usize) -> PyResult<i32> {
    // SAFETY: the crate's contract.
    Call(py, "rocshmem_buffer_register")
        .status(|it| unsafe { it.buffers.register(pointer(addr), length) })
}

/// Undoes a registration. It gives 0, or 1 and a line on standard error.
#[pyfunction]
fn rocshmem_buffer_unregister(py: Python, addr: usize) -> PyResult<i32> {
    Call(py, "rocshmem_buffer_unregister").status(|it| it.buffers.unregister(pointer(addr)))
}

/// Undoes every registration.
#[pyfunction]
fn rocshmem_buffer_unregister_all(py: Python) -> PyResult<()> {
    Call(py, "rocshmem_buffer_unregister_all").blocking(|it| it.buffers.unregister_all())
}
