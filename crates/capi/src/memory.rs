//! Symmetric memory, and buffers that the program registers.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::sync::Mutex;

use oxshmem::Registration;
use oxshmem_core::mutex::lock;
use oxshmem_core::{Contents, ErrorKind, Pe, ReduceOp, Result, bail, error};

use crate::boundary::Call;
use crate::process::Process;

/// The least alignment that a program may ask for.
const MIN_ALIGN: usize = 8;

/// Registered buffers.
#[derive(Default)]
pub(crate) struct Buffers {
    /// By start: the end, and the hold on the buffer.
    local: Mutex<BTreeMap<usize, (usize, Registration)>>,
    /// By the address of its stand-in in the heap: a buffer's own address and size.
    symmetric: Mutex<BTreeMap<usize, (usize, usize)>>,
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

fn end_of(buffer: *mut c_void, bytes: usize) -> Result<usize> {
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
        let (start, end) = (buffer.addr(), end_of(buffer, bytes)?);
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
    /// Passes on `mine` if all PEs succeeded, so that none goes on to a collective alone.
    fn agree<R>(&self, mine: Result<R>) -> Result<R> {
        let (runtime, mut all) = (self.engine.runtime(), [u8::from(mine.is_ok())]);
        runtime.all_reduce_values(runtime.world(), &mut all, ReduceOp::And)?;
        match mine {
            Ok(_) if all == [0] => bail!(Mismatch, "another PE's buffer was refused: see its line"),
            mine => mine,
        }
    }
}

/// Gives, on every PE, a symmetric copy of a buffer, or null on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_register_symmetric(
    call: *const c_char,
    buffer: *mut c_void,
    bytes: usize,
) -> *mut c_void {
    let register = |process: &Process| {
        let runtime = process.engine.runtime();
        let mut symmetric = lock(&process.buffers.symmetric);
        process.agree(end_of(buffer, bytes).and_then(|end| {
            match symmetric.values().find(|(at, size)| *at < end && buffer.addr() < at + size) {
                Some((other, _)) => {
                    bail!(BadAddress, "{buffer:p} overlaps the buffer at {other:#x}")
                }
                None => Ok(()),
            }
        }))?;
        let copy = runtime.allocate(bytes, MIN_ALIGN, Contents::Any)?;
        // SAFETY: the caller vouches for the buffer, and the block is new and as large.
        unsafe { process.engine.device().copy(copy, buffer.cast(), bytes)? };
        symmetric.insert(copy.addr(), (buffer.expose_provenance(), bytes));
        runtime.sync(runtime.world())?;
        Ok(copy.cast())
    };
    // SAFETY: the crate's contract.
    let call = unsafe { Call::new(call) };
    call.run(|process| Ok(call.excuse(register(process)).unwrap_or(null_mut())))
}

/// Writes a symmetric copy back to its buffer and frees it, on every PE. It gives 0, or 1 on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_unregister_symmetric(
    call: *const c_char,
    copy: *mut c_void,
) -> i32 {
    let unregister = |process: &Process| {
        let runtime = process.engine.runtime();
        let mut symmetric = lock(&process.buffers.symmetric);
        runtime.barrier(runtime.default_context().id, runtime.world())?;
        let (buffer, bytes) =
            process.agree(symmetric.get(&copy.addr()).copied().ok_or_else(|| {
                error!(BadAddress, "{copy:p} is not registered: pass what registration gave")
            }))?;
        let buffer = std::ptr::with_exposed_provenance_mut(buffer);
        // SAFETY: a buffer stays valid for as long as it is registered.
        unsafe { process.engine.device().copy(buffer, copy.cast(), bytes)? };
        symmetric.remove(&copy.addr());
        runtime.free(copy.cast())
    };
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.status(unregister)
}
