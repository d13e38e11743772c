//! The host's puts and gets, and the calls that order and complete them.

use oxshmem_core::transport::Completion::{self, Blocking, NonBlocking};
use oxshmem_engine::process::DEFAULT_HANDLE;
use pyo3::prelude::*;

use crate::boundary::{Call, add_functions, pointer};
use crate::local::Access::{Read, Write};
use crate::local::local;

pub fn add_to(module: &Bound<PyModule>) -> PyResult<()> {
    add_functions!(module: rocshmem_putmem, rocshmem_putmem_nbi, rocshmem_getmem,
        rocshmem_getmem_nbi, rocshmem_fence, rocshmem_quiet);
    Ok(())
}

#[inline]
fn put(
    call: Call,
    dest: usize,
    source: usize,
    bytes: usize,
    pe: i32,
    how: Completion,
) -> PyResult<()> {
    call.transfer(bytes, |process| {
        let source = local(&process.engine, source, bytes, Read)?;
        // SAFETY: the crate's contract.
        unsafe { process.put((DEFAULT_HANDLE, pe), pointer(dest), source, bytes, how) }
    })
}

#[inline]
fn get(
    call: Call,
    dest: usize,
    source: usize,
    bytes: usize,
    pe: i32,
    how: Completion,
) -> PyResult<()> {
    call.transfer(bytes, |process| {
        let dest = local(&process.engine, dest, bytes, Write)?;
        // SAFETY: the crate's contract.
        unsafe { process.get((DEFAULT_HANDLE, pe), dest, pointer(source), bytes, how) }
    })
}

/// Writes `nelems` bytes from `source` to `pe`'s copy of `dest`. They arrive by the next quiet.
#[pyfunction]
fn rocshmem_putmem(py: Python, dest: usize, source: usize, nelems: usize, pe: i32) -> PyResult<()> {
    put(Call(py, "rocshmem_putmem"), dest, source, nelems, pe, Blocking)
}

/// As `rocshmem_putmem`, but `source` is in use until the next quiet.
#[pyfunction]
fn rocshmem_putmem_nbi(
    py: Python,
    dest: usize,
    source: usize,
    nelems: usize,
    pe: i32,
) -> PyResult<()> {
    put(Call(py, "rocshmem_putmem_nbi"), dest, source, nelems, pe, NonBlocking)
}

/// Reads `nelems` bytes from `pe`'s copy of `source` into `dest`.
#[pyfunction]
fn rocshmem_getmem(py: Python, dest: usize, source: usize, nelems: usize, pe: i32) -> PyResult<()> {
    get(Call(py, "rocshmem_getmem"), dest, source, nelems, pe, Blocking)
}

/// As `rocshmem_getmem`, but `dest` is filled by the next quiet.
#[pyfunction]
fn rocshmem_getmem_nbi(
    py: Python,
    dest: usize,
    source: usize,
    nelems: usize,
    pe: i32,
) -> PyResult<()> {
    get(Call(py, "rocshmem_getmem_nbi"), dest, source, nelems, pe, NonBlocking)
}

/// Has the host's earlier updates of each PE arrive before its later ones.
#[pyfunction]
fn rocshmem_fence(py: Python) -> PyResult<()> {
    Call(py, "rocshmem_fence").transfer(0, |process| process.fence(DEFAULT_HANDLE, None))
}

/// Completes the host's earlier operations.
#[pyfunction]
fn rocshmem_quiet(py: Python) -> PyResult<()> {
    Call(py, "rocshmem_quiet").transfer(0, |process| process.quiet(DEFAULT_HANDLE, None))
}
