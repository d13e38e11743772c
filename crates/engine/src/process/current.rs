//! The job that this process is in. Every front with global calls shares it.
//!
//! Starts are counted, so that two libraries in one program may each start and finish.

use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering};

use oxshmem_boot::Job;
use oxshmem_core::mutex::lock;
use oxshmem_core::{Error, Result, Settings, bail, descriptors, error, log};

use super::direct::DIRECT;
use super::state::Process;
use super::teams::shape;
use super::units;
use crate::Engine;

/// Null outside a job. It changes only under the lock of `STARTS`.
static CURRENT: AtomicPtr<Process> = AtomicPtr::new(null_mut());
/// In a forked child, which is no PE, the job that its parent was in.
static INHERITED: AtomicPtr<Process> = AtomicPtr::new(null_mut());
/// How many starts no finish has yet matched.
static STARTS: Mutex<usize> = Mutex::new(0);

fn in_forked_child() {
    DIRECT.shut();
    let parents = CURRENT.swap(null_mut(), Ordering::Relaxed);
    if !parents.is_null() {
        INHERITED.store(parents, Ordering::Relaxed);
    }
}

/// The error of a call that needs a job, in a process that has none.
#[cold]
pub fn no_job() -> Error {
    if INHERITED.load(Ordering::Relaxed).is_null() {
        error!(BadArgument, "this process is in no job: make the call between init and finalize")
    } else {
        error!(BadArgument, "this process is a forked child of a PE: make the call in the parent")
    }
}

/// An error of `call`, with this PE's number if `process` is in a job.
pub fn describe(process: Option<&Process>, call: &str, error: &Error) -> String {
    match process {
        Some(process) => format!("{call} on {}: {error}", process.engine.runtime().my_pe()),
        None => format!("{call}: {error}"),
    }
}

/// Logs and drops an error that the result of `call` shows only as a status or a null pointer.
pub fn log_error<R>(process: Option<&Process>, call: &str, result: Result<R>) -> Option<R> {
    result.inspect_err(|error| log!(Error, "{}", describe(process, call, error))).ok()
}

impl Process {
    /// The job, between [`start`](Self::start) and the last [`finish`](Self::finish).
    ///
    /// # Safety
    /// The result is not used during or after that finish.
    #[inline(always)]
    pub unsafe fn current() -> Option<&'static Self> {
        // SAFETY: the pointer is null or a live box's. The load pairs with the store in `start`.
        unsafe { CURRENT.load(Ordering::Acquire).as_ref() }
    }

    /// As [`current`](Self::current), or in a forked child its parent's job, which it may only
    /// ask about.
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn current_or_inherited() -> Option<&'static Self> {
        // SAFETY: the caller's promise, and a child never frees its parent's job.
        unsafe { Self::current().or_else(|| INHERITED.load(Ordering::Relaxed).as_ref()) }
    }

    /// Starts this PE in the job that `join` gives. In a job already, it only counts the call.
    pub fn start(join: impl FnOnce(&Settings) -> Result<Job>) -> Result<()> {
        Self::start_with(Settings::from_env, |settings| join(settings))
    }

    /// As [`start`](Self::start), with what `settings` gives in place of the environment's.
    /// `join` may change them, once it knows the other PEs.
    pub fn start_with(
        settings: impl FnOnce() -> Result<Settings>,
        join: impl FnOnce(&mut Settings) -> Result<Job>,
    ) -> Result<()> {
        oxshmem_ipc::process::fork::on_child_start(in_forked_child);
        if !INHERITED.load(Ordering::Relaxed).is_null() {
            return Err(no_job());
        }
        let mut starts = lock(&STARTS);
        if *starts == 0 {
            descriptors::reserve_standard();
            let mut settings = settings()?;
            settings.device = settings.device.or_else(units::preferred_device);
            let process = Box::new(Self::new(Engine::start(join(&mut settings)?, settings)?)?);
            units::begin_job(process.engine.device().kind(), process.engine.kernel_state())?;
            DIRECT.open(&process);
            CURRENT.store(Box::into_raw(process), Ordering::Release);
        }
        *starts += 1;
        Ok(())
    }

    /// Refuses a rank that `n_pes` PEs do not have, or a place unlike the one that `process` has.
    pub fn check_place(process: Option<&Self>, rank: i32, n_pes: i32) -> Result<()> {
        if !(0..n_pes).contains(&rank) {
            bail!(BadArgument, "there is no rank {rank} among {n_pes}: count from 0");
        }
        let now = process.map(|process| shape(process.engine.runtime().world()));
        if let Some(now) = now.filter(|now| (now.rank, now.size) != (rank, n_pes)) {
            bail!(BadArgument, "this process is in a job of {} PEs: finalize first", now.size);
        }
        Ok(())
    }

    /// Makes every PE of `process`'s job exit with `status`; outside a job, only this process.
    pub fn exit(process: Option<&Self>, status: i32) -> ! {
        match process {
            Some(process) => process.engine.job().end_job(status),
            None => std::process::exit(status),
        }
    }

    /// How many starts no finish has yet matched.
    pub fn starts() -> usize {
        *lock(&STARTS)
    }

    /// Matches a start. The last ends the job, with its teams, contexts and heap, once all PEs have
    /// called. Outside a job it does nothing.
    ///
    /// # Safety
    /// No other thread is using [`current`](Self::current).
    pub unsafe fn finish() -> Result<()> {
        let mut starts = lock(&STARTS);
        *starts = starts.saturating_sub(1);
        // SAFETY: the lock keeps other finishes away.
        let Some(process) = unsafe { Self::current() }.filter(|_| *starts == 0) else {
            return Ok(());
        };
        DIRECT.shut();
        process.engine.finish()?;
        units::end_job();
        // SAFETY: `start` made the box, and the caller vouches that nothing uses it.
        drop(unsafe { Box::from_raw(CURRENT.swap(null_mut(), Ordering::AcqRel)) });
        Ok(())
    }

    /// Leaves a job that cannot end in order, and waits for no PE. The others are told `why`. Its
    /// memory is kept for good, since kernels and threads may still be using it.
    pub fn give_up(why: &str) {
        let mut starts = lock(&STARTS);
        DIRECT.shut();
        // SAFETY: the pointer is null or a live box's, which is now never freed.
        if let Some(process) = unsafe { CURRENT.swap(null_mut(), Ordering::AcqRel).as_ref() } {
            process.engine.job().give_up(why);
            units::end_job();
        }
        *starts = 0;
    }
}
