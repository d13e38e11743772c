//! Spreads a grid's workgroups over threads.
//!
//! The stream's thread works through the grid itself. Pooled workers join it, up to the number of
//! cores, if the grid is big or runs long. Workgroups may wait for ones that have not started, so a
//! watcher doubles the workers of a grid that has stalled. In a deterministic run, the watcher
//! sleeps, a grid starts with two workers, and a count of polls says when it has stalled.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use oxshmem_core::Result;
use oxshmem_core::mutex::lock;
use oxshmem_core::probe::Tag;
use rustix::time::{ClockId, clock_gettime};

use super::abi::MAX_RESIDENT;
use super::job::Job;
use super::lanes::Scheduler;
use super::threads::{self, Signal};
use crate::{Grid, Trampoline};

/// A grid with this many lanes is worth waking workers for at once.
const BIG_GRID: u64 = 1 << 16;
const TICK: Duration = Duration::from_millis(1);
/// Ticks with no grid after which the watcher sleeps. Until then a launch need not wake it.
const IDLE_TICKS: u32 = 50;
/// A grid that does not poll has stalled once it has used this much processor time for each worker
/// with no progress. Wall-clock time would mistake a busy machine for a stall.
const STALL_CPU_TIME: Duration = Duration::from_millis(2);
/// How long a worker, with the stack pages that it has touched, waits for another grid.
const WORKER_IDLE_TIME: Duration = Duration::from_secs(2);
/// In a deterministic run, a grid has stalled after this many polls for each worker with no
/// progress.
const MAX_IDLE_POLLS: usize = 16;

/// A job that may need more workers, and how it stood when it last made progress.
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
    requests: VecDeque<Arc<Job>>,
    /// Workers that are starting or waiting for a request.
    available: usize,
}

pub struct Pool {
    pub cores: usize,
    pub wave_width: u32,
    stack_size: usize,
    state: Mutex<State>,
    job_watched: Signal,
    worker_requested: Signal,
}

thread_local! {
    static SCHEDULER: RefCell<Option<Scheduler>> = const { RefCell::new(None) };
}

impl Pool {
    pub fn new(wave_width: u32, stack_size: usize) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let (state, job_watched, worker_requested) = Default::default();
        Self { cores, wave_width, stack_size, state, job_watched, worker_requested }
    }

    /// Runs the grid to its end.
    pub fn run(self: &Arc<Self>, kernel: &Trampoline, grid: Grid) -> Result<()> {
        let job = Arc::new(Job::new(kernel, grid));
        job.key.tell(Tag::Launch);
        let Grid { workgroups, threads, .. } = grid;
        if workgroups.count() == 1 {
            self.work_on(&job);
        } else {
            self.watch(&job)?;
            if threads::is_deterministic() {
                self.grow(&mut lock(&self.state), &job, 2);
            } else if workgroups.count().saturating_mul(threads.count()) >= BIG_GRID {
                self.grow(&mut lock(&self.state), &job, self.cores);
            }
            self.work_on(&job);
            lock(&self.state).watched.retain(|watched| !Arc::ptr_eq(&watched.job, &job));
        }
        let mut outcome =
            job.worker_left.wait((&job.outcome, lock(&job.outcome)), None, |it| it.working == 0);
        job.key.tell(Tag::Launched);
        outcome.error.take().map_or(Ok(()), Err)
    }

    fn work_on(self: &Arc<Self>, job: &Arc<Job>) {
        lock(&job.outcome).working += 1;
        let worked = SCHEDULER.with_borrow_mut(|scheduler| {
            while let Some(index) = job.claim() {
                let scheduler = match scheduler {
                    Some(scheduler) => scheduler,
                    None => scheduler.insert(Scheduler::new(self.wave_width, self.stack_size)?),
                };
                scheduler.run(job, index, &|| self.note_polling(job))?;
                job.heartbeat();
            }
            Ok(())
        });
        worked.unwrap_or_else(|error| job.fail(error));
        lock(&job.outcome).working -= 1;
        job.worker_left.wake_one();
    }

    fn note_polling(self: &Arc<Self>, job: &Arc<Job>) {
        if threads::is_deterministic() {
            let workers = job.workers.load(Relaxed);
            if job.idle_polls.fetch_add(1, Relaxed) > MAX_IDLE_POLLS * workers {
                self.grow(&mut lock(&self.state), job, workers * 2);
            }
        } else if !job.polled.load(Relaxed) {
            job.polled.store(true, Relaxed);
        }
    }

    /// Brings the job's workers up to `wanted`, as far as it has work for them.
    fn grow(self: &Arc<Self>, state: &mut State, job: &Arc<Job>, wanted: usize) {
        let more = wanted.min(MAX_RESIDENT).saturating_sub(job.workers.load(Relaxed));
        for _ in 0..job.unclaimed().min(more as u64) {
            if state.available > state.requests.len() {
                self.worker_requested.wake_one();
            } else {
                let pool = self.clone();
                match threads::spawn("worker", move || pool.serve_requests()) {
                    Ok(()) => state.available += 1,
                    Err(error) => return job.fail(error),
                }
            }
            state.requests.push_back(job.clone());
            job.workers.fetch_add(1, Relaxed);
        }
    }

    fn serve_requests(self: Arc<Self>) {
        let mut state = lock(&self.state);
        loop {
            let is_requested = |state: &mut State| !state.requests.is_empty();
            state = self.worker_requested.wait(
                (&self.state, state),
                Some(WORKER_IDLE_TIME),
                is_requested,
            );
            state.available -= 1;
            let Some(job) = state.requests.pop_front() else { return };
            drop(state);
            self.work_on(&job);
            drop(job);
            state = lock(&self.state);
            state.available += 1;
        }
    }

    fn watch(self: &Arc<Self>, job: &Arc<Job>) -> Result<()> {
        let mut state = lock(&self.state);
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
            let mut state = lock(&self.state);
            let mut watched = std::mem::take(&mut state.watched);
            watched.retain(|watched| watched.job.unclaimed() > 0);
            for watched in &mut watched {
                let wanted = self.workers_wanted(watched, state.requests.is_empty());
                self.grow(&mut state, &watched.job, wanted);
            }
            idle_ticks = if watched.is_empty() { idle_ticks + 1 } else { 0 };
            state.watched = watched;
            if idle_ticks > IDLE_TICKS {
                drop(
                    self.job_watched
                        .wait((&self.state, state), None, |state| !state.watched.is_empty()),
                );
                idle_ticks = 0;
            }
        }
    }

    fn workers_wanted(&self, watched: &mut Watched, requests_taken: bool) -> usize {
        let now = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        let job = &watched.job;
        let (workers, heartbeats) = (job.workers.load(Relaxed), job.heartbeats.load(Relaxed));
        let polled = job.polled.swap(false, Relaxed);
        let alive = std::mem::replace(&mut watched.heartbeats, heartbeats) != heartbeats;
        let Some(since) = watched.processor_time.replace(now) else { return workers };
        if alive || !requests_taken || workers < self.cores {
            self.cores
        } else if polled || now.saturating_sub(since) > STALL_CPU_TIME * workers as u32 {
            workers * 2
        } else {
            watched.processor_time = Some(since);
            workers
        }
    }
}
