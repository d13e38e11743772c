//! NVIDIA's management library, which also sees the GPUs that `CUDA_VISIBLE_DEVICES` hides.

use std::ffi::{CString, c_char};
use std::ptr::null_mut;
use std::sync::LazyLock;

use libloading::Library;

use super::ffi::{SUCCESS, Status, call_by_name};
use crate::op::Raw;

const P2P_CAPS_INDEX_ATOMICS: u32 = 3;
const P2P_STATUS_OK: u32 = 0;

// SAFETY: the vendor's library is sound to load, and the call has no parameters.
static NVML: LazyLock<Option<Library>> = LazyLock::new(|| unsafe {
    let library = Library::new("libnvidia-ml.so.1").ok()?;
    (call_by_name!(library, "nvmlInit_v2",).ok()? == SUCCESS).then_some(library)
});

/// Whether one GPU is known to have atomics on another's memory. Both are named by PCI address.
pub fn has_atomics(from: &str, to: &str) -> bool {
    let Some(nvml) = &*NVML else { return false };
    // SAFETY: each call has the vendor's parameters.
    unsafe {
        let find = |address: &str| {
            let (address, mut gpu) = (CString::new(address).ok()?, null_mut());
            let status = call_by_name!(nvml, "nvmlDeviceGetHandleByPciBusId_v2",
                address.as_ptr() => *const c_char, &mut gpu => *mut Raw);
            (status.ok()? == SUCCESS).then_some(gpu)
        };
        let (Some(from), Some(to), mut answer) = (find(from), find(to), u32::MAX) else {
            return false;
        };
        let status = call_by_name!(nvml, "nvmlDeviceGetP2PStatus", from => Raw, to => Raw,
            P2P_CAPS_INDEX_ATOMICS => u32, &mut answer => *mut u32);
        status.is_ok_and(|status| status == SUCCESS) && answer == P2P_STATUS_OK
    }
}
