//! The long way of each put, get and atomic: counted, checked with a message, and over any backend.
//! They stay out of line. Those that have their callers' own signatures are reached by a jump, so
//! that the direct way needs no frame.

use std::ffi::{c_char, c_void};

use oxshmem_core::TeamRank;
use oxshmem_core::layout::{Activity, ContextHandle};
use oxshmem_core::transport::{Atomic, AtomicOp, Completion, Fetch};

use super::{signal_update, width_of};
use crate::boundary::Call;
use crate::context::DEFAULT;

#[inline(never)]
pub unsafe extern "C" fn put(
    call: *const c_char,
    context: ContextHandle,
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    rank: i32,
    completion: Completion,
) {
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.quick(|process| {
        process.statistics.count(Activity::Put, bytes);
        let (runtime, context) = (process.engine.runtime(), process.context(context)?);
        let (dest, source, rank) = (dest.cast(), source.cast(), TeamRank(rank as u32));
        // SAFETY: the context is checked, and the caller vouches for the source.
        unsafe { runtime.put(&context, dest, source, bytes, rank, completion) }
    });
}

#[inline(never)]
pub unsafe extern "C" fn put_by_default(
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    pe: i32,
    completion: Completion,
    call: *const c_char,
) {
    // SAFETY: the crate's contract.
    unsafe { put(call, DEFAULT, dest, source, bytes, pe, completion) }
}

#[inline(never)]
pub unsafe extern "C" fn get(
    call: *const c_char,
    context: ContextHandle,
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    rank: i32,
    completion: Completion,
) {
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.quick(|process| {
        process.statistics.count(Activity::Get, bytes);
        let (runtime, context) = (process.engine.runtime(), process.context(context)?);
        let (dest, source, rank) = (dest.cast(), source.cast(), TeamRank(rank as u32));
        // SAFETY: the context is checked, and the caller vouches for the destination.
        unsafe { runtime.get(&context, dest, source, bytes, rank, completion) }
    });
}

#[inline(never)]
pub unsafe extern "C" fn get_by_default(
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    pe: i32,
    completion: Completion,
    call: *const c_char,
) {
    // SAFETY: the crate's contract.
    unsafe { get(call, DEFAULT, dest, source, bytes, pe, completion) }
}

#[inline(never)]
pub unsafe fn atomic(
    call: *const c_char,
    context: ContextHandle,
    word: *const c_void,
    width: usize,
    (op, operand, expected): (AtomicOp, u64, u64),
    rank: i32,
    fetch: Fetch,
) -> u64 {
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.quick(|process| {
        process.statistics.count(Activity::Atomic, width);
        let atomic = Atomic { op, width: width_of(width)?, operand, expected };
        let (runtime, context) = (process.engine.runtime(), process.context(context)?);
        let (word, rank) = (word.cast_mut().cast(), TeamRank(rank as u32));
        // SAFETY: the context is checked, and the caller vouches for where the old value goes.
        unsafe { runtime.atomic(&context, word, atomic, rank, fetch) }
    })
}

#[inline(never)]
pub unsafe extern "C" fn fetch_atomic_by_default(
    word: *const c_void,
    operand: u64,
    pe: i32,
    width: usize,
    op: AtomicOp,
    call: *const c_char,
) -> u64 {
    // SAFETY: the crate's contract.
    unsafe { atomic(call, DEFAULT, word, width, (op, operand, 0), pe, Fetch::Now) }
}

#[inline(never)]
pub unsafe fn put_signal(
    call: *const c_char,
    context: ContextHandle,
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    (signal, op, value): (*mut u64, i32, u64),
    rank: i32,
    completion: Completion,
) {
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.quick(|process| {
        process.statistics.count(Activity::Signal, bytes);
        let (context, signal) = (process.context(context)?, signal_update(signal, op, value)?);
        let (dest, source, rank) = (dest.cast(), source.cast(), TeamRank(rank as u32));
        let runtime = process.engine.runtime();
        // SAFETY: the context is checked, and the caller vouches for the source.
        unsafe { runtime.put_signal(&context, dest, source, bytes, signal, rank, completion) }
    });
}
