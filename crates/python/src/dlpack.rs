//! Bytes of a heap as a DLPack capsule. The layouts are those of `dlpack.h`, version 1.

use std::ffi::{CStr, c_void};

use oxshmem_core::settings::DeviceKind;
use pyo3::ffi;
use pyo3::prelude::*;

use crate::boundary::{Call, functions, pointer};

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

/// `DLManagedTensor`.
#[repr(C)]
struct Unversioned {
    tensor: Tensor,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
}

/// `DLManagedTensorVersioned`. NumPy takes only this form to be writable.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
    flags: u64,
    tensor: Tensor,
}

trait Managed {
    /// The capsule's name, until a consumer takes the tensor and with it the duty to delete it.
    const NAME: &CStr;
}

impl Managed for Unversioned {
    const NAME: &CStr = c"dltensor";
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";
}

/// A managed tensor, followed by what must outlive it: its length and stride, and its owner. On a
/// thread without the GIL, PyO3 drops the owner at this module's next call.
#[repr(C)]
struct Allocation<M>(M, Vec<i64>, Py<PyAny>);

/// # Safety
/// `managed` is from [`capsule`], and is deleted once.
unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: `capsule` boxed an allocation that begins with it.
    drop(unsafe { Box::from_raw(managed.cast::<Allocation<M>>()) });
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

fn capsule<M: Managed>(py: Python, allocation: Allocation<M>) -> PyResult<Py<PyAny>> {
    let managed = Box::into_raw(Box::new(allocation)).cast::<M>();
    // SAFETY: the name is static, and the result is a new reference or null.
    unsafe {
        let new = ffi::PyCapsule_New(managed.cast(), M::NAME.as_ptr(), Some(delete_if_unused::<M>));
        Bound::from_owned_ptr_or_err(py, new).map(Bound::unbind).inspect_err(|_| delete(managed))
    }
}

/// A device's `DLDeviceType`, and its number.
pub fn device_of(device: &oxshmem_device::Device) -> (i32, i32) {
    let kind = match device.kind() {
        DeviceKind::Cuda => 2,
        DeviceKind::Hip => 10,
        _ => 1,
    };
    (kind, device.ordinal())
}

functions! {
    /// A capsule of the `nbytes` signed bytes at `ptr` on a DLPack `device`, which keeps `owner` alive.
    fn _dlpack(
        Call(py, _),
        owner: Py<PyAny>,
        device: (i32, i32),
        ptr: usize,
        nbytes: i64,
        versioned: bool,
    ) -> Py<PyAny> {
        let (mut layout, context) = (vec![nbytes, 1], std::ptr::null_mut());
        let tensor = Tensor {
            data: pointer(ptr),
            device: device.into(),
            ndim: 1,
            type_code: 0,
            bits: 8,
            lanes: 1,
            shape: layout.as_mut_ptr(),
            strides: layout.as_mut_ptr().wrapping_add(1),
            byte_offset: 0,
        };
        if versioned {
            let managed = Versioned { version: [1, 0], context, deleter: delete, flags: 0, tensor };
            capsule(py, Allocation(managed, layout, owner))
        } else {
            capsule(py, Allocation(Unversioned { tensor, context, deleter: delete }, layout, owner))
        }
    }
}
