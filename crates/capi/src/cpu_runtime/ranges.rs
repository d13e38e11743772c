//! The memory that is allocated on the CPU device, or registered with it.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Mutex;

use oxshmem_core::mutex::lock;
use oxshmem_device::Memory;
use oxshmem_engine::process::Process;

use super::status::{Outcome, invalid};

/// The length of each allocation and registration, by address. Only an allocation has its memory.
#[derive(Default)]
pub(super) struct Ranges(pub Mutex<BTreeMap<usize, (usize, Option<Memory>)>>);

impl Ranges {
    /// Whether the bytes are allocated, registered or in the heap. An overrun is an error.
    pub fn contains(&self, start: *const c_void, len: usize) -> Outcome<bool> {
        let refuse = |why: &str| Err(invalid(format_args!("{len} bytes at {start:p} {why}")));
        if start.is_null() {
            return refuse(
                "cannot be copied or set: give the address of memory, and a part that it has",
            );
        }
        let ranges = lock(&self.0);
        let before = ranges.range(..=start.addr()).next_back();
        let Some((base, (size, memory))) = before.filter(|(base, it)| start.addr() - *base < it.0)
        else {
            return Ok(in_heap(start));
        };
        let mut room = base + size - start.addr();
        // Reservations that adjoin are one buffer.
        while room < len
            && memory.is_none()
            && let Some((size @ 1.., None)) = ranges.get(&(start.addr() + room))
        {
            room += size;
        }
        match room < len {
            true => refuse(&format!("pass the end of their allocation, which leaves {room}")),
            false => Ok(true),
        }
    }

    pub fn remove(&self, start: *mut c_void, allocated: bool) -> Outcome<Option<Memory>> {
        let mut ranges = lock(&self.0);
        if ranges.get(&start.addr()).is_none_or(|it| it.1.is_some() != allocated) {
            let call = if allocated { "hipMalloc or hipHostMalloc" } else { "hipHostRegister" };
            return Err(invalid(format_args!(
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
