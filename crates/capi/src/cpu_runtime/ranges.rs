//! The memory that the CPU device knows of.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Mutex;

use oxshmem_core::mutex::lock;
use oxshmem_device::Memory;
use oxshmem_engine::process::Process;

use super::status::{Outcome, Status};

/// The length of each allocation and registration, by address. Only an allocation has its memory.
#[derive(Default)]
pub(super) struct Ranges(pub Mutex<BTreeMap<usize, (usize, Option<Memory>)>>);

impl Ranges {
    /// Whether the device knows these bytes. Refuses those that run off the end of what it knows.
    pub fn know(&self, start: *const c_void, len: usize) -> Outcome<bool> {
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

    pub fn remove(&self, start: *mut c_void, allocated: bool) -> Outcome<Option<Memory>> {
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

pub fn in_heap(address: *const c_void) -> bool {
    // SAFETY: the crate's contract.
    unsafe { Process::current() }.is_some_and(|process| {
        let state = process.engine.kernel_state();
        (address.addr().wrapping_sub(state.heap.addr()) as u64) < state.heap_bytes
    })
}
