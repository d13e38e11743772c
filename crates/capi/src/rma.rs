//! Puts, gets, atomics and signals from the host. On mapped memory none locks or allocates.

use std::ffi::{c_char, c_void};

use oxshmem_core::layout::{Activity, ContextHandle};
use oxshmem_core::transport::{Atomic, AtomicOp, Completion, Fetch, Signal, SignalOp, Width};
use oxshmem_core::{Result, TeamRank, error};

use crate::boundary::Call;
use crate::process::Process;

/// The update of a signal word, from the operator as the program gave it.
#[inline(always)]
pub fn signal_update(at: *mut u64, op: i32, value: u64) -> Result<Signal<*mut u64>> {
    let op = SignalOp::from_repr(op as u32).ok_or_else(|| {
        error!(
            BadArgument,
            "there is no signal operator {op}: give ROCSHMEM_SIGNAL_SET or ROCSHMEM_SIGNAL_ADD"
        )
    })?;
    Ok(Signal { at, op, value })
}

#[inline(always)]
pub(crate) fn width_of(bytes: usize) -> Result<Width> {
    Width::from_bytes(bytes).ok_or_else(|| error!(BadArgument, "no word has {bytes} bytes"))
}

impl Process {
    /// # Safety
    /// `source` stays valid for as long as `completion` says.
    #[inline(always)]
    unsafe fn put(
        &self,
        context: ContextHandle,
        dest: *mut c_void,
        source: *const u8,
        bytes: usize,
        rank: i32,
        completion: Completion,
    ) -> Result<()> {
        self.statistics.count(Activity::Put, bytes);
        let (context, rank) = (self.context(context)?, TeamRank(rank as u32));
        // SAFETY: the context is checked, and the caller vouches for the source.
        unsafe { self.engine.runtime().put(&context, dest.cast(), source, bytes, rank, completion) }
    }

    /// # Safety
    /// `dest` stays valid for as long as `completion` says.
    #[inline(always)]
    unsafe fn get(
        &self,
        context: ContextHandle,
        dest: *mut u8,
        source: *const c_void,
        bytes: usize,
        rank: i32,
        completion: Completion,
    ) -> Result<()> {
        self.statistics.count(Activity::Get, bytes);
        let (context, rank) = (self.context(context)?, TeamRank(rank as u32));
        // SAFETY: the context is checked, and the caller vouches for the destination.
        unsafe { self.engine.runtime().get(&context, dest, source.cast(), bytes, rank, completion) }
    }

    #[inline(always)]
    fn atomic(
        &self,
        context: ContextHandle,
        word: *const c_void,
        atomic: Atomic,
        rank: i32,
        wanted: bool,
    ) -> Result<u64> {
        self.statistics.count(Activity::Atomic, atomic.width.bytes());
        let (context, rank) = (self.context(context)?, TeamRank(rank as u32));
        let fetch = if wanted { Fetch::Now } else { Fetch::No };
        // SAFETY: the context is checked, and no old value is stored later.
        unsafe {
            self.engine.runtime().atomic(&context, word.cast_mut().cast(), atomic, rank, fetch)
        }
    }
}

/// Writes `bytes` from `source` to `rank`'s copy of `dest`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_put(
    call: *const c_char,
    context: ContextHandle,
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    rank: i32,
    completion: Completion,
) {
    // SAFETY: the crate's contract.
    unsafe {
        Call::new(call).quick(|it| it.put(context, dest, source.cast(), bytes, rank, completion))
    }
}

/// Reads `bytes` from `rank`'s copy of `source` into `dest`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_get(
    call: *const c_char,
    context: ContextHandle,
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    rank: i32,
    completion: Completion,
) {
    // SAFETY: the crate's contract.
    unsafe {
        Call::new(call).quick(|it| it.get(context, dest.cast(), source, bytes, rank, completion))
    }
}

/// Writes the low `width` bytes of `value` to `rank`'s copy of `dest`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_put_word(
    call: *const c_char,
    context: ContextHandle,
    dest: *mut c_void,
    width: usize,
    value: u64,
    rank: i32,
) {
    let source = (&raw const value).cast();
    // SAFETY: the crate's contract, and a word fits in `value`.
    unsafe {
        Call::new(call).quick(|process| {
            process.put(context, dest, source, width_of(width)?.bytes(), rank, Completion::Blocking)
        });
    }
}

/// Reads `width` bytes from `rank`'s copy of `source`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_get_word(
    call: *const c_char,
    context: ContextHandle,
    source: *const c_void,
    width: usize,
    rank: i32,
) -> u64 {
    let mut value = 0u64;
    let dest = (&raw mut value).cast();
    // SAFETY: the crate's contract, and a word fits in `value`.
    unsafe {
        Call::new(call).quick(|process| {
            process.get(context, dest, source, width_of(width)?.bytes(), rank, Completion::Blocking)
        });
    }
    value
}

/// Updates `rank`'s copy of a word of 4 or 8 bytes, and gives its old value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_fetch_atomic(
    call: *const c_char,
    context: ContextHandle,
    word: *const c_void,
    width: usize,
    op: AtomicOp,
    operand: u64,
    expected: u64,
    rank: i32,
) -> u64 {
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.quick(|process| {
        let atomic = Atomic { op, width: width_of(width)?, operand, expected };
        process.atomic(context, word, atomic, rank, true)
    })
}

/// Updates `rank`'s copy of a word of 4 or 8 bytes, by the context's next quiet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_post_atomic(
    call: *const c_char,
    context: ContextHandle,
    word: *mut c_void,
    width: usize,
    op: AtomicOp,
    operand: u64,
    rank: i32,
) {
    // SAFETY: the crate's contract.
    unsafe { Call::new(call) }.quick(|process| {
        let atomic = Atomic { op, width: width_of(width)?, operand, expected: 0 };
        process.atomic(context, word, atomic, rank, false)
    });
}

/// Puts, and then updates the same PE's copy of `signal`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_put_signal(
    call: *const c_char,
    context: ContextHandle,
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    signal: *mut u64,
    value: u64,
    op: i32,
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
