//! The checked path of each put, get and atomic. They stay out of line. Those that have their
//! callers' own signatures are reached by a jump, so that the fast path needs no frame.

use std::ffi::c_void;

use oxshmem_core::error;
use oxshmem_core::layout::ContextHandle;
use oxshmem_core::transport::{Atomic, AtomicOp, Completion, Fetch, Width};
use oxshmem_engine::process::{DEFAULT_HANDLE, signal_update};

use crate::boundary::CallName;

#[inline(never)]
pub unsafe extern "C" fn put(
    call: CallName,
    context: ContextHandle,
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    rank: i32,
    completion: Completion,
) {
    // SAFETY: the crate's contract.
    unsafe {
        call.quick(|it| it.put((context, rank), dest.cast(), source.cast(), bytes, completion))
    }
}

#[inline(never)]
pub unsafe extern "C" fn put_by_default(
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    pe: i32,
    completion: Completion,
    call: CallName,
) {
    // SAFETY: the crate's contract.
    unsafe { put(call, DEFAULT_HANDLE, dest, source, bytes, pe, completion) }
}

#[inline(never)]
pub unsafe extern "C" fn get(
    call: CallName,
    context: ContextHandle,
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    rank: i32,
    completion: Completion,
) {
    // SAFETY: the crate's contract.
    unsafe {
        call.quick(|it| it.get((context, rank), dest.cast(), source.cast(), bytes, completion))
    }
}

#[inline(never)]
pub unsafe extern "C" fn get_by_default(
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    pe: i32,
    completion: Completion,
    call: CallName,
) {
    // SAFETY: the crate's contract.
    unsafe { get(call, DEFAULT_HANDLE, dest, source, bytes, pe, completion) }
}

#[inline(never)]
pub unsafe fn atomic(
    call: CallName,
    context: ContextHandle,
    word: *const c_void,
    width: usize,
    (op, operand, expected): (AtomicOp, u64, u64),
    rank: i32,
    fetch: Fetch,
) -> u64 {
    // SAFETY: the crate's contract.
    call.quick(|process| unsafe {
        let width = Width::from_bytes(width)
            .ok_or_else(|| error!(BadArgument, "no word has {width} bytes"))?;
        let atomic = Atomic { op, width, operand, expected };
        process.atomic((context, rank), word.cast_mut().cast(), atomic, fetch)
    })
}

#[inline(never)]
pub unsafe extern "C" fn fetch_atomic_by_default(
    word: *const c_void,
    operand: u64,
    pe: i32,
    width: usize,
    op: AtomicOp,
    call: CallName,
) -> u64 {
    // SAFETY: the crate's contract.
    unsafe { atomic(call, DEFAULT_HANDLE, word, width, (op, operand, 0), pe, Fetch::Now) }
}

#[inline(never)]
pub unsafe fn put_signal(
    call: CallName,
    context: ContextHandle,
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    (signal, op, value): (*mut u64, i32, u64),
    rank: i32,
    completion: Completion,
) {
    // SAFETY: the crate's contract.
    call.quick(|process| unsafe {
        let (buffers, signal) = ((dest.cast(), source.cast()), signal_update(signal, op, value)?);
        process.put_signal((context, rank), buffers, bytes, signal, completion)
    })
}
