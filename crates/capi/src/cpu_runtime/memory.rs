//! Allocating, copying and filling.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Mutex;

use oxshmem_core::mutex::lock;
use oxshmem_device::Memory;

use super::{Outcome, Status, enter, produce};
use crate::process::Process;

/// The values of `hipMemcpyKind`.
const HOST_TO_DEVICE: u32 = 1;
const DEVICE_TO_DEVICE: u32 = 3;
const DEFAULT: u32 = 4;

/// The length of each allocation and registration, by address. Only an allocation has its memory.
#[derive(Default)]
pub(super) struct Ranges(Mutex<BTreeMap<usize, (usize, Option<Memory>)>>);

impl Ranges {
    /// Whether the device knows these bytes. Refuses those that run off the end of what it knows.
    fn know(&self, start: *const c_void, len: usize) -> Outcome<bool> {
        let refuse = |why: &str| {
            Err(Status::InvalidValue.because(format_args!("{len} bytes at {start:p} {why}")))
        };
        if start.is_null() {
            return refuse(
                "cannot be copied or set: give the address of memory, and a part that it has",
            );
        }
        let ranges = lock(&self.0);
        let before = ranges.range(..=start.addr()).next_back();
        match before.map(|(base, (size, _))| size.saturating_sub(start.addr() - base)) {
            Some(room @ 1..) if room < len => {
                refuse(&format!("pass the end of their allocation, which leaves {room}"))
            }
            Some(1..) => Ok(true),
            _ => Ok(in_heap(start)),
        }
    }

    fn remove(&self, start: *mut c_void, allocated: bool) -> Outcome<Option<Memory>> {
        let mut ranges = lock(&self.0);
        if ranges.get(&start.addr()).is_none_or(|it| it.1.is_some() != allocated) {
            let call = if allocated { "hipMalloc or hipHostMalloc" } else { "hipHostRegister" };
            return Err(Status::InvalidValue.because(format_args!(
                "{start:p} is not live memory of {call}: release each once"
            )));
        }
        Ok(ranges.remove(&start.addr()).and_then(|it| it.1))
    }
}

fn in_heap(address: *const c_void) -> bool {
    // SAFETY: the crate's contract.
    unsafe { Process::current() }.is_some_and(|process| {
        let state = process.engine.kernel_state();
        (address.addr().wrapping_sub(state.heap.addr()) as u64) < state.heap_bytes
    })
}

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
        if cpu.ranges.know(memory, bytes)? {
            return Err(
                Status::InvalidValue.because(format_args!("{memory:p} is registered already"))
            );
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
/// capture, host memory that is not pinned is done with on return.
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
            return Err(Status::InvalidValue.because(format_args!("{kind} is no hipMemcpyKind")));
        } else if bytes == 0 {
            return Ok(());
        }
        let to_lasts =
            cpu.ranges.know(to, bytes)? || matches!(kind, HOST_TO_DEVICE | DEVICE_TO_DEVICE);
        let from_lasts = cpu.ranges.know(from, bytes)? || kind == DEVICE_TO_DEVICE;
        let (to, from) = (to.cast::<u8>(), from.cast::<u8>());
        // SAFETY: the crate's contract. A staged copy's buffer is dropped after the copy is done.
        unsafe {
            if !wait && (to_lasts && from_lasts || stream.is_capturing()?) {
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
            cpu.ranges.know(to, bytes)?;
            // SAFETY: the crate's contract.
            unsafe { stream.fill(to.cast(), byte, bytes) }?;
        }
        if wait {
            stream.synchronize()?;
        }
        Ok(())
    })
}
