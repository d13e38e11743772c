//! Where a C call enters Rust, and what becomes of its errors and panics.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use oxshmem_core::hang_report::InCall;
use oxshmem_core::probe::{self, Tag};
use oxshmem_core::{Error, ErrorKind, Result, error};
use oxshmem_engine::process::{Process, describe, log_error, no_job, units};

/// The name of the program's call, for errors, hang reports and the trace. Whoever passes one
/// promises that it is a C string, and that no thread ends the job during the call.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct CallName(*const c_char);

impl CallName {
    /// # Safety
    /// The promise above, for as long as the result is used.
    pub unsafe fn new(name: *const c_char) -> Self {
        Self(name)
    }

    /// Runs `body`, in a job or not. An error or a panic ends the job.
    #[inline(always)]
    pub fn guard<R>(self, body: impl FnOnce() -> Result<R>) -> R {
        probe::tell(Tag::Call, [probe::word(self.0), 0]);
        match catch_unwind(AssertUnwindSafe(body)) {
            Ok(Ok(value)) => value,
            Ok(Err(error)) => self.fail(error),
            Err(_) => {
                self.fail(error!(PeFailed, "oxshmem has a bug, shown above: please report it"))
            }
        }
    }

    /// Runs `body` in the job, as a call in the trace, and adds only loads and branches to it.
    #[inline(always)]
    pub fn quick<R>(self, body: impl FnOnce(&Process) -> Result<R>) -> R {
        self.guard(|| {
            // SAFETY: the type's promise.
            let _call = oxshmem_trace::call(|| unsafe { CStr::from_ptr(self.0) }.to_bytes());
            body(self.process().ok_or_else(no_job)?)
        })
    }

    /// Names this call in any hang report, until the result is dropped.
    #[inline(always)]
    pub fn enter(self) -> InCall {
        // SAFETY: the type's promise.
        unsafe { InCall::from_c(self.0) }
    }

    /// As [`quick`](Self::quick), for a `body` that may wait for peers.
    #[inline(always)]
    pub fn waiting<R>(self, body: impl FnOnce(&Process) -> Result<R>) -> R {
        let _call = self.enter();
        self.quick(body)
    }

    /// Runs `body` in the job, once the kernels of newly loaded libraries are ready.
    #[inline]
    pub fn run<R>(self, body: impl FnOnce(&Process) -> Result<R>) -> R {
        self.waiting(|process| {
            units::catch_up()?;
            body(process)
        })
    }

    /// Runs `body` in the job, and returns 0, or 1 if it is refused.
    pub fn status(self, body: impl FnOnce(&Process) -> Result<()>) -> i32 {
        self.run(|process| Ok(self.status_anywhere(|| body(process))))
    }

    /// Runs `body`, in a job or not, and returns 0, or 1 if it is refused.
    pub fn status_anywhere(self, body: impl FnOnce() -> Result<()>) -> i32 {
        self.guard(|| Ok(self.log_error(body()).map_or(1, |()| 0)))
    }

    /// Logs an error that the call reports only as a status or a null pointer.
    pub fn log_error<R>(self, result: Result<R>) -> Option<R> {
        log_error(self.process(), &self.name(), result)
    }

    #[inline(always)]
    pub(crate) fn process(self) -> Option<&'static Process> {
        // SAFETY: the type's promise.
        unsafe { Process::current() }
    }

    #[cold]
    #[inline(never)]
    fn fail(self, error: Error) -> ! {
        let line = describe(self.process(), &self.name(), &error);
        if let Some(process) = self.process() {
            let hint = process.variables.hint().filter(|_| error.kind() == ErrorKind::BadAddress);
            let hint = hint.map(|it| format!("; also, {it}")).unwrap_or_default();
            process.engine.job().fail(&(line + &hint));
        }
        // One write, so that the lines of several PEs do not mix.
        _ = std::io::stderr().write_all(format!("oxshmem: {line}\n").as_bytes());
        std::process::exit(1)
    }

    fn name(&self) -> Cow<'_, str> {
        // SAFETY: the type's promise.
        unsafe { CStr::from_ptr(self.0) }.to_string_lossy()
    }
}
