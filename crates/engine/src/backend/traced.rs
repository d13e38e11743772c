//! The transport of a job that is being traced.

use oxshmem_core::transport::{
    Atomic, AtomicOp, Completion, Fetch, Mapping, Remote, Signal, Width,
};
use oxshmem_core::{Backoff, ContextId, Offset, Pe, Result, Segment, Transport};
use oxshmem_trace::{Op, Verb, operation};

/// Notes each operation on its way to the backend. One that is made outside any traced call is a
/// call by itself, under its name in Rust, so Rust's quick calls have no hook of their own.
pub struct Traced<T>(pub(crate) Box<T>);

fn transfer(verb: Verb, place: Remote, bytes: usize) -> Op {
    Op { verb, peer: place.pe.0, bytes: bytes as u64, offset: place.offset.to_bits(), value: 0 }
}

pub fn verb_of(op: AtomicOp) -> Verb {
    match op {
        AtomicOp::Fetch => Verb::Get,
        AtomicOp::Swap => Verb::Set,
        AtomicOp::Add => Verb::Add,
        _ => Verb::Update,
    }
}

fn update(at: Remote, atomic: Atomic, bytes: usize) -> Op {
    Op { value: atomic.operand, ..transfer(verb_of(atomic.op), at, bytes) }
}

fn by(how: Completion, [blocking, other]: [&'static str; 2]) -> &'static str {
    if how == Completion::Blocking { blocking } else { other }
}

// SAFETY: every call reaches the backend as it was made.
unsafe impl<T: Transport> Transport for Traced<T> {
    #[inline(never)]
    fn mapping(&self, pe: Pe, segment: Segment) -> Option<Mapping> {
        self.0.mapping(pe, segment)
    }

    #[inline(never)]
    unsafe fn put(&self, to: Remote, from: *const u8, bytes: usize, how: Completion) -> Result<()> {
        let _call = operation(by(how, ["put", "put_nbi"]), transfer(Verb::Put, to, bytes));
        // SAFETY: the caller's promise.
        unsafe { self.0.put(to, from, bytes, how) }
    }

    #[inline(never)]
    unsafe fn put_signal(
        &self,
        to: Remote,
        from: *const u8,
        bytes: usize,
        signal: Signal<Offset>,
        how: Completion,
    ) -> Result<()> {
        let op = update(Remote { offset: signal.at, ..to }, signal.atomic(), bytes);
        let _call = operation(by(how, ["put_signal", "put_signal_nbi"]), op);
        // SAFETY: the caller's promise.
        unsafe { self.0.put_signal(to, from, bytes, signal, how) }
    }

    #[inline(never)]
    unsafe fn get(&self, to: *mut u8, from: Remote, bytes: usize, how: Completion) -> Result<()> {
        let _call = operation(by(how, ["get", "get_nbi"]), transfer(Verb::Get, from, bytes));
        // SAFETY: the caller's promise.
        unsafe { self.0.get(to, from, bytes, how) }
    }

    #[inline(never)]
    unsafe fn atomic(&self, at: Remote, atomic: Atomic, fetch: Fetch) -> Result<u64> {
        let names = match atomic.op {
            AtomicOp::Fetch => ["atomic_fetch"; 2],
            AtomicOp::CompareSwap => ["atomic_compare_swap"; 2],
            AtomicOp::Swap => ["atomic_set", "atomic_swap"],
            AtomicOp::Add => ["atomic_add", "atomic_fetch_add"],
            AtomicOp::And => ["atomic_and", "atomic_fetch_and"],
            AtomicOp::Or => ["atomic_or", "atomic_fetch_or"],
            AtomicOp::Xor => ["atomic_xor", "atomic_fetch_xor"],
        };
        // The library's own counters are no part of the program's traffic.
        let bytes = if at.offset.segment() == Segment::HEAP { atomic.width.bytes() } else { 0 };
        let _call = operation(names[usize::from(fetch != Fetch::No)], update(at, atomic, bytes));
        // SAFETY: the caller's promise.
        unsafe { self.0.atomic(at, atomic, fetch) }
    }

    #[inline(never)]
    fn fence(&self, context: ContextId, target: Option<Pe>) -> Result<()> {
        let _call = operation("fence", Op::NONE);
        self.0.fence(context, target)
    }

    #[inline(never)]
    fn quiet(&self, context: ContextId, target: Option<Pe>) -> Result<()> {
        let _call = operation("quiet", Op::NONE);
        self.0.quiet(context, target)
    }

    #[inline(never)]
    unsafe fn load(&self, at: Offset, width: Width) -> Result<u64> {
        // SAFETY: the caller's promise.
        unsafe { self.0.load(at, width) }.inspect(|&value| oxshmem_trace::saw(at.to_bits(), value))
    }

    #[inline(never)]
    unsafe fn copy_local(&self, to: *mut u8, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.copy_local(to, from, bytes) }
    }

    #[inline(never)]
    unsafe fn zero_local(&self, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.zero_local(to, bytes) }
    }

    #[inline(never)]
    fn pause(&self, backoff: &mut Backoff) -> Result<()> {
        self.0.pause(backoff)
    }
}
