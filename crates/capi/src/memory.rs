//! Symmetric memory, and buffers that the program registers.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_void};
use std::ops::Range;
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::Mutex;

use oxshmem::Registration;
use oxshmem_core::mutex::lock;
use oxshmem_core::{Contents, ErrorKind, Pe, Result, bail, error};

use crate::boundary::Call;
use crate::process::Process;

/// The least alignment that a program may ask for.
const MIN_ALIGN: usize = 8;

/// Registered buffers.
#[derive(Default)]
pub(crate) struct Buffers {
    /// By start: the end, and the hold on the buffer.
    local: Mutex<BTreeMap<usize, (usize, Registration)>>,
}

/// Allocates on every PE. It gives null for no bytes, a full heap or a bad alignment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_allocate(
    call: *const c_char,
    bytes: usize,
    align: usize,
    zeroed: bool,
) -> *mut c_void {
    // SAFETY: the crate's contract.
    let call = unsafe { Call::new(call) };
    call.run(|process| {
        let contents = if zeroed { Contents::Zeroed } else { Contents::Any };
        let block = match align {
            ..MIN_ALIGN => Err(error!(BadArgument, "cannot align to {align}: give 8 or more")),
            _ => process.engine.runtime().allocate(bytes, align, contents),
        };
        match block.as_ref().map_err(|error| error.kind()) {
            Err(ErrorKind::OutOfMemory | ErrorKind::BadArgument) => {
                Ok(call.excuse(block).unwrap_or(null_mut()).cast())
            }
            _ => Ok(block?.cast()),
        }
    })
}

/// Frees a block on every PE. Null frees nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_free(call: *const c_char, block: *mut c_void) {
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.run(|process| process.engine.runtime().free(block.cast()));
}

/// Where `pe`'s copy of `address` lies in this process, or null. On a GPU it is device memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_peer_pointer(address: *const c_void, pe: i32) -> *mut c_void {
    let find = || {
        // SAFETY: the crate's contract.
        let runtime = unsafe { Process::current() }?.engine.runtime();
        runtime.peer_address(runtime.offset(address.cast(), 1).ok()?, Pe(pe as u32))
    };
    find().unwrap_or(null_mut()).cast()
}

pub(crate) fn end_of(buffer: *mut c_void, bytes: usize) -> Result<usize> {
    let end = buffer.addr().checked_add(bytes).filter(|_| !buffer.is_null() && bytes > 0);
    end.ok_or_else(|| error!(BadArgument, "{bytes} bytes at {buffer:p} are no buffer: give one"))
}

/// Makes a buffer fit to be the local side of puts and gets. It gives 0, or 1 on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_register_buffer(
    call: *const c_char,
    buffer: *mut c_void,
    bytes: usize,
) -> i32 {
    let register = |process: &Process| {
        let (start, end) = (buffer.expose_provenance(), end_of(buffer, bytes)?);
        let mut local = lock(&process.buffers.local);
        if let Some((other, _)) = local.range(..end).next_back().filter(|(_, it)| it.0 > start) {
            bail!(BadAddress, "{buffer:p} overlaps the buffer at {other:#x}: unregister that one");
        }
        // SAFETY: the program completes a buffer's operations, and unregisters it, before it frees it.
        local.insert(start, (end, unsafe { process.engine.register(buffer.cast(), bytes)? }));
        Ok(())
    };
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.status(register)
}

/// Undoes a registration. It gives 0, or 1 on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_unregister_buffer(
    call: *const c_char,
    buffer: *mut c_void,
) -> i32 {
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.status(|process| {
        match lock(&process.buffers.local).remove(&buffer.addr()) {
            Some(_) => Ok(()),
            None => bail!(BadAddress, "{buffer:p} is not registered: pass a buffer's start"),
        }
    })
}

/// Undoes every local registration.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_unregister_buffers(call: *const c_char) {
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.run(|process| {
        lock(&process.buffers.local).clear();
        Ok(())
    });
}

impl Process {
    /// Does `work`, which puts other pages in the place of `pages`. A NIC would keep the old ones,
    /// so the buffers there are registered anew.
    pub(crate) fn moving(
        &self,
        pages: &Range<usize>,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut local = lock(&self.buffers.local);
        let moved = local.extract_if(..pages.end, |_, (end, _)| *end > pages.start);
        let moved: Vec<_> = moved.map(|(start, (end, _))| start..end).collect();
        let outcome = work();
        for Range { start, end } in moved {
            // SAFETY: the buffer is still registered, as far as the program knows.
            let hold =
                unsafe { self.engine.register(with_exposed_provenance_mut(start), end - start)? };
            local.insert(start, (end, hold));
        }
        outcome
    }
}
