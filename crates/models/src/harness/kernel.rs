//! The device headers' calls, as `kernel/calls.cpp` exports them.

use oxshmem_core::layout::{Algorithm, CollectiveKind};
use oxshmem_core::transport::{AtomicOp, Completion, SignalOp};

unsafe extern "C-unwind" {
    pub fn kernel_put(
        context: u32,
        to: *mut u8,
        from: *const u8,
        bytes: usize,
        pe: u32,
        how: Completion,
    );
    pub fn kernel_put_signal(
        context: u32,
        to: *mut u8,
        from: *const u8,
        bytes: usize,
        signal: *mut u64,
        op: SignalOp,
        pe: u32,
        how: Completion,
    );
    pub fn kernel_get(
        context: u32,
        to: *mut u8,
        from: *const u8,
        bytes: usize,
        pe: u32,
        how: Completion,
    );
    pub fn kernel_atomic(
        context: u32,
        word: *mut u8,
        op: AtomicOp,
        operand: u64,
        pe: u32,
        fetch: bool,
    ) -> u64;
    pub safe fn kernel_fence(context: u32);
    pub safe fn kernel_quiet(context: u32);
    pub fn kernel_wait(word: *const u8, value: u64);
    pub fn kernel_wait_any(words: *const u8, count: usize, value: u64) -> usize;
    pub safe fn kernel_sync(slot: u32, complete: u32);
    pub fn kernel_broadcast(dest: *mut u8, source: *const u8, bytes: usize, root: u32);
    pub fn kernel_all_to_all(dest: *mut u8, source: *const u8, bytes: usize);
    pub fn kernel_collect(dest: *mut u8, source: *const u8, bytes: usize);
    pub fn kernel_sum(dest: *mut u8, source: *const u8, count: usize);
    pub fn kernel_sum_scatter(dest: *mut u8, source: *const u8, count: usize);
    pub fn kernel_launch(
        kind: CollectiveKind,
        algorithm: Algorithm,
        dest: *mut u8,
        source: *const u8,
        bytes: usize,
        ticket: u64,
    );
    pub fn kernel_staged(
        kind: CollectiveKind,
        dest: *mut u8,
        source: *const u8,
        bytes: usize,
        staging: *mut u8,
        offers: bool,
        has_shares: bool,
    );
    pub safe fn kernel_take_context() -> u32;
    pub safe fn kernel_release_context(context: u32);
}
