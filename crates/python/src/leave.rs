//! How the process groups' job ends, which must not hold up a rank that is failing.

use std::ffi::{c_int, c_void};
use std::time::Duration;

use oxshmem_core::Result;
use oxshmem_engine::process::Process;
use pyo3::prelude::*;

use crate::boundary::{Call, about_job, finish, functions, is_out_of_step, with_job};
use crate::interrupt;
use crate::stream::drain_device;

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Has `work` done when the process exits, unless it fails. Python's own handlers cannot tell that.
pub fn at_successful_exit(work: fn()) {
    extern "C" fn handler(status: c_int, work: *mut c_void) {
        // SAFETY: the argument is the function below.
        let work = unsafe { std::mem::transmute::<*mut c_void, fn()>(work) };
        (status == 0).then(|| interrupt::as_a_call(work));
    }
    // SAFETY: Python never unloads an extension.
    unsafe { on_exit(handler, work as *mut c_void) };
}

/// Matches an init. The last one gives the job up if it cannot end in order, or if some member has not
/// closed this PE's groups within `limit`.
fn leave(limit: Option<Duration>) -> Result<()> {
    let engine = about_job(|job| job.engine.clone());
    let Some(engine) = engine.filter(|_| Process::starts() == 1) else { return finish() };
    let has_peers = engine.job().require_peers().is_ok();
    if !has_peers {
        // The watchdog ends the process if a kernel waits for the PE that is gone.
        engine.device().drain();
    }
    let drained = |job: Option<&Process>| match job.and_then(Process::groups) {
        Some(groups) if !groups.may_finish(limit)? => Ok(false),
        _ => drain_device(job).map(|()| true),
    };
    let may_finish = has_peers && !is_out_of_step() && with_job(drained).unwrap_or(false);
    if !may_finish || finish().is_err() {
        Process::give_up("it gave up its process group");
        interrupt::forget_peers();
    }
    Ok(())
}

functions! {
    /// Matches an init, as `rocshmem_finalize` does. It waits for the other members of this PE's groups
    /// for at most `seconds`, and gives up a job that cannot end in order.
    fn _leave_job(Call(py, _), seconds: Option<f64>) {
        let limit = seconds.and_then(|it| Duration::try_from_secs_f64(it).ok());
        Call(py, "destroy_process_group").anywhere(|| leave(limit))
    }

    /// The same once the process exits, unless it fails.
    fn _leave_job_at_exit(_) {
        at_successful_exit(|| _ = leave(None));
        Ok(())
    }
}
