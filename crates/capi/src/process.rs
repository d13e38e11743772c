//! The job that this process is in. Every front with global calls shares it.
//!
//! Starts are counted, so that two libraries in one program may each start and finish.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, Mutex};

use oxshmem::front::Engine;
use oxshmem_boot::Job;
use oxshmem_core::mutex::lock;
use oxshmem_core::{Error, Result, Settings, descriptors, error};

use crate::context::Contexts;
use crate::direct::DIRECT;
use crate::memory::Buffers;
use crate::statistics::Statistics;
use crate::symmetric_buffers::SymmetricBuffers;
use crate::team::Teams;
use crate::unit;
use crate::variables::Variables;

/// This PE's engine, and all that the handles of C stand for.
pub struct Process {
    /// The teams that handles name.
    pub teams: Teams,
    /// The host's calls so far.
    pub statistics: Statistics,
    pub(crate) contexts: Contexts,
    pub(crate) buffers: Buffers,
    pub(crate) symmetric_buffers: SymmetricBuffers,
    pub(crate) variables: Variables,
    /// The PE itself. It stands last, so it outlives the device's memory above.
    pub engine: Arc<Engine>,
}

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
            settings.device = settings.device.or_else(unit::preferred_device);
            let engine = Engine::start(join(&mut settings)?, settings)?;
            let process = Box::new(Self {
                teams: Teams::new(engine.runtime().sizes().team_slots),
                statistics: Statistics::new(engine.settings().stats),
                contexts: Contexts::new(&engine)?,
                buffers: Buffers::default(),
                symmetric_buffers: SymmetricBuffers::default(),
                variables: Variables::default(),
                engine,
            });
            unit::begin_job(process.engine.device().kind(), process.engine.kernel_state())?;
            DIRECT.open(&process);
            CURRENT.store(Box::into_raw(process), Ordering::Release);
        }
        *starts += 1;
        Ok(())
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
        unit::end_job();
        // SAFETY: `start` made the box, and the caller vouches that nothing uses it.
        drop(unsafe { Box::from_raw(CURRENT.swap(null_mut(), Ordering::AcqRel)) });
        Ok(())
    }
}
