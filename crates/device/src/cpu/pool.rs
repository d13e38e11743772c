//! Spreads a grid's workgroups over threads.
//!
//! The stream's thread works through the grid itself. Pooled workers join it, up to the number of
//! cores, if the grid is big or lasts. Workgroups may wait for ones that have not started, so a
//! watcher doubles the workers of a grid that has stalled. Where a run must repeat, the watcher
//! sleeps, a grid starts with two workers, and a count of polls says when it has stalled.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use oxshmem_core::probe::{Key, Tag};
use oxshmem_core::{Error, Result};
use rustix::time::{ClockId, clock_gettime};

use super::abi::{Entry, MAX_RESIDENT};
use super::lanes::Scheduler;
use super::threads::{self, Lock, Signal};
use crate::{Dim3, Grid};

/// A grid with this many lanes is worth waking workers for at once.
const BIG_GRID: u64 = 1 << 16;
const TICK: Duration = Duration::from_millis(1);
/// Ticks with no grid after which the watcher sleeps. Until then a launch need not wake it.
const IDLE_TICKS: u32 = 50;
/// A grid that does not poll has stalled once it has used this much processor time for each worker
/// with no sign of life. Time on the clock would mistake a busy machine for a stall.
const SILENT_SPIN: Duration = Duration::from_millis(2);
/// How long a worker, with the stack pages that it has touched, waits for another grid.
const WORKER_LINGERS: Duration = Duration::from_secs(2);
/// Where a run must repeat, a grid has stalled after this many polls for each worker with no sign
/// of life.
const POLLS_IN_VAIN: usize = 16;

/// A kernel's entry point and the argument block that it owns.
pub struct Trampoline {
    entry: Entry,
    args: *const c_void,
    _owner: Box<dyn Send + Sync>,
}

// SAFETY: the block is only read, and its owner is `Send` and `Sync`.
unsafe impl Send for Trampoline {}
// SAFETY: as above.
unsafe impl Sync for Trampoline {}

impl Trampoline {
    /// `entry` calls `oxshmem::cpu::run_lanes`. `owner` keeps `args` valid, and is dropped when the
    /// launch, and any graph that captured it, is over.
    pub fn new(entry: Entry, args: *const c_void, owner: impl Send + Sync + 'static) -> Self {
        Self { entry, args, _owner: Box::new(owner) }
    }
}

pub struct Launch {
    pub kernel: Trampoline,
    pub grid: Grid,
}

/// One run of a grid. Its atomics only count; `outcome` orders the workgroups' writes.
///
/// A worker may hold it long after the run. So it does not own the kernel, whose owner's code may
/// be unloaded by then.
pub struct Job {
    kernel: Trampoline,
    pub grid: Grid,
    pub key: Key,
    pool: Arc<Pool>,
    next: AtomicU64,
    workers: AtomicUsize,
    heartbeats: AtomicU64,
    polled: AtomicBool,
    polls_in_vain: AtomicUsize,
    failed: AtomicBool,
    outcome: Lock<Outcome>,
    worker_left: Signal,
}

#[derive(Default)]
struct Outcome {
    working: usize,
    error: Option<Error>,
}

impl Job {
    /// They are valid while a workgroup runs.
    pub fn entry_and_args(&self) -> (Entry, *const c_void) {
        (self.kernel.entry, self.kernel.args)
    }

    pub fn heartbeat(&self) {
        self.heartbeats.fetch_add(1, Relaxed);
        self.polls_in_vain.store(0, Relaxed);
    }

    pub fn note_polling(self: &Arc<Self>) {
        if threads::must_repeat() {
            let workers = self.workers.load(Relaxed);
            if self.polls_in_vain.fetch_add(1, Relaxed) > POLLS_IN_VAIN * workers {
                self.pool.grow(&mut self.pool.state.lock(), self, workers * 2);
            }
        } else if !self.polled.load(Relaxed) {
            self.polled.store(true, Relaxed);
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failed.load(Relaxed)
    }

    fn fail(&self, error: Error) {
        self.outcome.lock().error.get_or_insert(error);
        self.failed.store(true, Relaxed);
    }

    fn unclaimed(&self) -> u64 {
        let left = self.grid.workgroups.count().saturating_sub(self.next.load(Relaxed));
        if self.has_failed() { 0 } else { left }
    }

    fn claim(&self) -> Option<Dim3> {
        let (grid, next) = (self.grid.workgroups, self.next.fetch_add(1, Relaxed));
        let (x, y) = (u64::from(grid.x), u64::from(grid.y));
        let index = ((next % x) as u32, (next / x % y) as u32, (next / x / y) as u32);
        (next < grid.count() && !self.has_failed()).then(|| index.into())
    }
}

/// A job that may need more workers, and how it stood when it last showed life.
struct Watched {
    job: Arc<Job>,
    heartbeats: u64,
    processor_time: Option<Duration>,
}

#[derive(Default)]
struct State {
    watched: Vec<Watched>,
    watcher_started: bool,
    /// One entry for each worker that is wanted.
    calls: VecDeque<Arc<Job>>,
    /// Workers that are starting or waiting for a call.
    available: usize,
}

pub struct Pool {
    pub cores: usize,
    pub wave_width: u32,
    stack_size: usize,
    state: Lock<State>,
    job_watched: Signal,
    worker_called: Signal,
}

thread_local! {
    static SCHEDULER: RefCell<Option<Scheduler>> = const { RefCell::new(None) };
}

impl Pool {
    pub fn new(wave_width: u32, stack_size: usize) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let (state, job_watched, worker_called) = Default::default();
        Self { cores, wave_width, stack_size, state, job_watched, worker_called }
    }

    /// Runs the grid to its end.
    pub fn run(self: &Arc<Self>, launch: &Launch) -> Result<()> {
        let job = Arc::new(Job {
            kernel: Trampoline::new(launch.kernel.entry, launch.kernel.args, ()),
            grid: launch.grid,
            key: Key::fresh(),
            pool: self.clone(),
            next: AtomicU64::new(0),
            workers: AtomicUsize::new(1),
            heartbeats: AtomicU64::new(0),
            polled: AtomicBool::new(false),
            polls_in_vain: AtomicUsize::new(0),
            failed: AtomicBool::new(false),
            outcome: Lock::default(),
            worker_left: Signal::default(),
        });
        job.key.tell(Tag::Launch);
        let Grid { workgroups, threads, .. } = launch.grid;
        if workgroups.count() == 1 {
            self.work_on(&job);
        } else {
            self.watch(&job)?;
            if threads::must_repeat() {
                self.grow(&mut self.state.lock(), &job, 2);
            } else if workgroups.count().saturating_mul(threads.count()) >= BIG_GRID {
                self.grow(&mut self.state.lock(), &job, self.cores);
            }
            self.work_on(&job);
            self.state.lock().watched.retain(|watched| !Arc::ptr_eq(&watched.job, &job));
        }
        let mut outcome = job.worker_left.wait_until(job.outcome.lock(), |it| it.working == 0);
        job.key.tell(Tag::Launched);
        outcome.error.take().map_or(Ok(()), Err)
    }

    fn work_on(&self, job: &Arc<Job>) {
        job.outcome.lock().working += 1;
        let worked = SCHEDULER.with_borrow_mut(|scheduler| {
            while let Some(index) = job.claim() {
                let scheduler = match scheduler {
                    Some(scheduler) => scheduler,
                    None => scheduler.insert(Scheduler::new(self.wave_width, self.stack_size)?),
                };
                scheduler.run(job, index)?;
                job.heartbeat();
            }
            Ok(())
        });
        worked.unwrap_or_else(|error| job.fail(error));
        job.outcome.lock().working -= 1;
        job.worker_left.wake_one();
    }

    /// Brings the job's workers up to `wanted`, as far as it has work for them.
    fn grow(self: &Arc<Self>, state: &mut State, job: &Arc<Job>, wanted: usize) {
        let more = wanted.min(MAX_RESIDENT).saturating_sub(job.workers.load(Relaxed));
        for _ in 0..job.unclaimed().min(more as u64) {
            if state.available > state.calls.len() {
                self.worker_called.wake_one();
            } else {
                let pool = self.clone();
                match threads::spawn("worker", move || pool.answer_calls()) {
                    Ok(()) => state.available += 1,
                    Err(error) => return job.fail(error),
                }
            }
            state.calls.push_back(job.clone());
            job.workers.fetch_add(1, Relaxed);
        }
    }

    fn answer_calls(&self) {
        let mut state = self.state.lock();
        loop {
            let called = |state: &mut State| !state.calls.is_empty();
            state = self.worker_called.wait_at_most(state, WORKER_LINGERS, called);
            state.available -= 1;
            let Some(job) = state.calls.pop_front() else { return };
            drop(state);
            self.work_on(&job);
            drop(job);
            state = self.state.lock();
            state.available += 1;
        }
    }

    fn watch(self: &Arc<Self>, job: &Arc<Job>) -> Result<()> {
        let mut state = self.state.lock();
        if !state.watcher_started {
            let pool = self.clone();
            threads::spawn("watcher", move || pool.watch_for_ever())?;
            state.watcher_started = true;
        }
        state.watched.push(Watched { job: job.clone(), heartbeats: 0, processor_time: None });
        self.job_watched.wake_one();
        Ok(())
    }

    fn watch_for_ever(self: Arc<Self>) {
        let mut idle_ticks = 0;
        loop {
            threads::sleep(TICK);
            let mut state = self.state.lock();
            let mut watched = std::mem::take(&mut state.watched);
            watched.retain(|watched| watched.job.unclaimed() > 0);
            for watched in &mut watched {
                let wanted = self.workers_wanted(watched, state.calls.is_empty());
                self.grow(&mut state, &watched.job, wanted);
            }
            idle_ticks = if watched.is_empty() { idle_ticks + 1 } else { 0 };
            state.watched = watched;
            if idle_ticks > IDLE_TICKS {
                drop(self.job_watched.wait_until(state, |state| !state.watched.is_empty()));
                idle_ticks = 0;
            }
        }
    }

    fn workers_wanted(&self, watched: &mut Watched, calls_answered: bool) -> usize {
        let now = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        let job = &watched.job;
        let (workers, heartbeats) = (job.workers.load(Relaxed), job.heartbeats.load(Relaxed));
        let polled = job.polled.swap(false, Relaxed);
        let alive = std::mem::replace(&mut watched.heartbeats, heartbeats) != heartbeats;
        let Some(since) = watched.processor_time.replace(now) else { return workers };
        if alive || !calls_answered || workers < self.cores {
            self.cores
        } else if polled || now.saturating_sub(since) > SILENT_SPIN * workers as u32 {
            workers * 2
        } else {
            watched.processor_time = Some(since);
            workers
        }
    }
}
