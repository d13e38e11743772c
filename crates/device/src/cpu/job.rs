//! One run of a grid, whose workgroups threads claim one by one.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use oxshmem_core::Error;
use oxshmem_core::mutex::lock;
use oxshmem_core::probe::Key;

use super::threads::Signal;
use crate::{Dim3, Grid, Trampoline};

/// Its atomics only count; `outcome` orders the workgroups' writes.
///
/// A worker may hold it long after the run. So it does not own the kernel, whose owner's code may
/// be unloaded by then.
pub struct Job {
    pub kernel: Trampoline,
    pub grid: Grid,
    pub key: Key,
    next: AtomicU64,
    pub workers: AtomicUsize,
    pub heartbeats: AtomicU64,
    pub polled: AtomicBool,
    pub idle_polls: AtomicUsize,
    failed: AtomicBool,
    pub outcome: Mutex<Outcome>,
    pub worker_left: Signal,
}

#[derive(Default)]
pub struct Outcome {
    pub working: usize,
    pub error: Option<Error>,
}

impl Job {
    pub fn new(kernel: &Trampoline, grid: Grid) -> Self {
        Self {
            kernel: Trampoline::new(kernel.entry, kernel.args, ()),
            grid,
            key: Key::fresh(),
            next: AtomicU64::new(0),
            workers: AtomicUsize::new(1),
            heartbeats: AtomicU64::new(0),
            polled: AtomicBool::new(false),
            idle_polls: AtomicUsize::new(0),
            failed: AtomicBool::new(false),
            outcome: Mutex::default(),
            worker_left: Signal::default(),
        }
    }

    pub fn heartbeat(&self) {
        self.heartbeats.fetch_add(1, Relaxed);
        self.idle_polls.store(0, Relaxed);
    }

    pub fn has_failed(&self) -> bool {
        self.failed.load(Relaxed)
    }

    pub fn fail(&self, error: Error) {
        lock(&self.outcome).error.get_or_insert(error);
        self.failed.store(true, Relaxed);
    }

    pub fn unclaimed(&self) -> u64 {
        let left = self.grid.workgroups.count().saturating_sub(self.next.load(Relaxed));
        if self.has_failed() { 0 } else { left }
    }

    pub fn claim(&self) -> Option<Dim3> {
        let (grid, next) = (self.grid.workgroups, self.next.fetch_add(1, Relaxed));
        let (x, y) = (u64::from(grid.x), u64::from(grid.y));
        let index = ((next % x) as u32, (next / x % y) as u32, (next / x / y) as u32);
        (next < grid.count() && !self.has_failed()).then(|| index.into())
    }
}
