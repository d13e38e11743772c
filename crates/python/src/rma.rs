//! The host's puts and gets, and the calls that order and complete them.

use oxshmem_core::transport::Completion::{self, Blocking, NonBlocking};
use oxshmem_engine::process::DEFAULT_HANDLE;
use pyo3::prelude::*;

use crate::boundary::{Call, functions, pointer};
use crate::local::Access::{Read, Write};
use crate::local::local;

impl Call<'_> {
    #[inline]
    fn put(self, to: usize, from: usize, bytes: usize, pe: i32, how: Completion) -> PyResult<()> {
        self.transfer(bytes, |process| {
            let from = local(&process.engine, from, bytes, Read)?;
            // SAFETY: the crate's contract.
            unsafe { process.put((DEFAULT_HANDLE, pe), pointer(to), from, bytes, how) }
        })
    }

    #[inline]
    fn get(self, to: usize, from: usize, bytes: usize, pe: i32, how: Completion) -> PyResult<()> {
        self.transfer(bytes, |process| {
            let to = local(&process.engine, to, bytes, Write)?;
            // SAFETY: the crate's contract.
            unsafe { process.get((DEFAULT_HANDLE, pe), to, pointer(from), bytes, how) }
        })
    }
}

functions! {
    /// Writes `nelems` bytes from `source` to `pe`'s copy of `dest`. They arrive by the next quiet.
    fn rocshmem_putmem(call, dest: usize, source: usize, nelems: usize, pe: i32) {
        call.put(dest, source, nelems, pe, Blocking)
    }

    /// As `rocshmem_putmem`, but `source` is in use until the next quiet.
    fn rocshmem_putmem_nbi(call, dest: usize, source: usize, nelems: usize, pe: i32) {
        call.put(dest, source, nelems, pe, NonBlocking)
    }

    /// Reads `nelems` bytes from `pe`'s copy of `source` into `dest`.
    fn rocshmem_getmem(call, dest: usize, source: usize, nelems: usize, pe: i32) {
        call.get(dest, source, nelems, pe, Blocking)
    }

    /// As `rocshmem_getmem`, but `dest` is filled by the next quiet.
    fn rocshmem_getmem_nbi(call, dest: usize, source: usize, nelems: usize, pe: i32) {
        call.get(dest, source, nelems, pe, NonBlocking)
    }

    /// Has the host's earlier updates of each PE arrive before its later ones.
    fn rocshmem_fence(call) {
        call.transfer(0, |process| process.fence(DEFAULT_HANDLE, None))
    }

    /// Completes the host's earlier operations.
    fn rocshmem_quiet(call) {
        call.transfer(0, |process| process.quiet(DEFAULT_HANDLE, None))
    }
}
