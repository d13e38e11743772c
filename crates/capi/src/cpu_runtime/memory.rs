//! Allocating, copying and filling.

use std::ffi::c_void;
use std::ptr::null_mut;

use oxshmem_core::mutex::lock;

use super::status::{Status, invalid};
use super::{enter, produce};

/// The values of `hipMemcpyKind`.
const HOST_TO_DEVICE: u32 = 1;
const DEVICE_TO_DEVICE: u32 = 3;
const DEFAULT: u32 = 4;

/// Allocates; no bytes give null.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_cpu_alloc(out: Option<&mut *mut c_void>, bytes: usize) -> Status {
    produce(out, |cpu| {
        if bytes == 0 {
            return Ok(null_mut());
        }
        let memory = cpu.device.alloc(bytes)?;
        let start = memory.ptr();
        lock(&cpu.ranges.0).insert(start.addr(), (bytes, Some(memory)));
        Ok(start.cast())
    })
}

/// Frees once the stream's work is done, or with `wait` once the whole device's is.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_cpu_free(memory: *mut c_void, stream: *mut c_void, wait: bool) -> Status {
    enter(|cpu| {
        let stream = cpu.stream(stream)?;
        if memory.is_null() {
            return Ok(());
        }
        let memory = cpu.ranges.remove(memory, true)?;
        Ok(if wait { cpu.device.synchronize() } else { stream.call(move || _ = &memory) }?)
    })
}

/// Makes copies with this host memory asynchronous.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_cpu_register(memory: *mut c_void, bytes: usize) -> Status {
    enter(|cpu| {
        if cpu.ranges.contains(memory, bytes)? {
            return Err(invalid(format_args!("{memory:p} is registered already")));
        }
        lock(&cpu.ranges.0).insert(memory.addr(), (bytes, None));
        Ok(())
    })
}

/// Undoes a registration.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_cpu_unregister(memory: *mut c_void) -> Status {
    enter(|cpu| cpu.ranges.remove(memory, false).map(drop))
}

/// Copies in the stream's order, and with `wait` is complete on return. As on a GPU, outside a
/// capture, pageable host memory can be reused on return.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_cpu_copy(
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
    kind: u32,
    stream: *mut c_void,
    wait: bool,
) -> Status {
    enter(|cpu| {
        let stream = cpu.stream(stream)?;
        if kind > DEFAULT {
            return Err(invalid(format_args!("{kind} is no hipMemcpyKind")));
        } else if bytes == 0 {
            return Ok(());
        }
        let to_is_pinned =
            cpu.ranges.contains(to, bytes)? || matches!(kind, HOST_TO_DEVICE | DEVICE_TO_DEVICE);
        let from_is_pinned = cpu.ranges.contains(from, bytes)? || kind == DEVICE_TO_DEVICE;
        let (to, from) = (to.cast::<u8>(), from.cast::<u8>());
        // SAFETY: the crate's contract. A staged copy's buffer is dropped after the copy is done.
        unsafe {
            if !wait && (to_is_pinned && from_is_pinned || stream.is_capturing()?) {
                stream.copy(to, from, bytes)?;
            } else if !wait && kind == HOST_TO_DEVICE {
                let staged = std::slice::from_raw_parts(from, bytes).to_vec();
                stream.copy(to, staged.as_ptr(), bytes)?;
                stream.call(move || _ = &staged)?;
            } else {
                stream.copy(to, from, bytes)?;
                stream.synchronize()?;
            }
        }
        Ok(())
    })
}

/// Sets bytes in the stream's order, and with `wait` is complete on return.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_cpu_fill(
    to: *mut c_void,
    byte: u8,
    bytes: usize,
    stream: *mut c_void,
    wait: bool,
) -> Status {
    enter(|cpu| {
        let stream = cpu.stream(stream)?;
        if bytes > 0 {
            cpu.ranges.contains(to, bytes)?;
            // SAFETY: the crate's contract.
            unsafe { stream.fill(to.cast(), byte, bytes) }?;
        }
        if wait {
            stream.synchronize()?;
        }
        Ok(())
    })
}
