//! Bytes of a heap as a DLPack capsule. The layouts are those of `dlpack.h`, version 1.

use std::ffi::{CStr, c_void};

use pyo3::ffi;
use pyo3::prelude::*;

use crate::boundary::{add_functions, pointer};
use crate::lease::Lease;

pub fn add_to(module: &Bound<PyModule>) -> PyResult<()> {
    add_functions!(module: _dlpack);
    Ok(())
}

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device: [i32; 2],
    ndim: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *mut i64,
    strides: *mut i64,
    byte_offset: u64,
}

/// What must outlive the tensor.
struct Kept {
    length: i64,
    stride: i64,
    /// On a thread without the GIL, PyO3 drops it at this module's next call.
    _owner: Py<PyAny>,
}

#[repr(C)]
struct Unversioned {
    tensor: Tensor,
    kept: *mut Kept,
    deleter: unsafe extern "C" fn(*mut Self),
}

/// NumPy takes only this form to be writable.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    kept: *mut Kept,
    deleter: unsafe extern "C" fn(*mut Self),
    flags: u64,
    tensor: Tensor,
}

trait Managed: Sized {
    /// The capsule's name, until a consumer takes the tensor and with it the duty to delete it.
    const NAME: &CStr;
    fn new(tensor: Tensor, kept: *mut Kept) -> Self;
    fn kept(&self) -> *mut Kept;
}

impl Managed for Unversioned {
    const NAME: &CStr = c"dltensor";

    fn new(tensor: Tensor, kept: *mut Kept) -> Self {
        Self { tensor, kept, deleter: delete }
    }

    fn kept(&self) -> *mut Kept {
        self.kept
    }
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";

    fn new(tensor: Tensor, kept: *mut Kept) -> Self {
        Self { version: [1, 0], kept, deleter: delete, flags: 0, tensor }
    }

    fn kept(&self) -> *mut Kept {
        self.kept
    }
}

/// # Safety
/// `managed` is from [`capsule`], and is deleted once.
unsafe extern "C" fn delete<M: Managed>(managed: *mut M) {
    // SAFETY: `capsule` made both boxes.
    drop(unsafe { Box::from_raw(Box::from_raw(managed).kept()) });
}

/// # Safety
/// Python calls it, with a capsule that [`capsule`] made.
unsafe extern "C" fn delete_if_unused<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: while it has its first name, the capsule owns the tensor.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) != 0 {
            delete::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
        }
    }
}

fn capsule<M: Managed>(py: Python, tensor: Tensor, kept: *mut Kept) -> PyResult<Bound<PyAny>> {
    let managed = Box::into_raw(Box::new(M::new(tensor, kept)));
    // SAFETY: the name is static, and the result is a new reference or null.
    unsafe {
        let new = ffi::PyCapsule_New(managed.cast(), M::NAME.as_ptr(), Some(delete_if_unused::<M>));
        Bound::from_owned_ptr_or_err(py, new).inspect_err(|_| delete(managed))
    }
}

/// A capsule of the `nbytes` signed bytes at `ptr`, which keeps `owner` alive.
#[pyfunction]
fn _dlpack<'py>(
    owner: Bound<'py, PyAny>,
    lease: PyRef<Lease>,
    ptr: usize,
    nbytes: i64,
    versioned: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let py = owner.py();
    let kept = Box::into_raw(Box::new(Kept { length: nbytes, stride: 1, _owner: owner.unbind() }));
    // SAFETY: the box has just been made.
    let (shape, strides) = unsafe { (&raw mut (*kept).length, &raw mut (*kept).stride) };
    let tensor = Tensor {
        data: pointer(ptr),
        device: lease.device().into(),
        ndim: 1,
        type_code: 0,
        bits: 8,
        lanes: 1,
        shape,
        strides,
        byte_offset: 0,
    };
    if versioned {
        capsule::<Versioned>(py, tensor, kept)
    } else {
        capsule::<Unversioned>(py, tensor, kept)
    }
}
