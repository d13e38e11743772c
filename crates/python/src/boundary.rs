//! Where a Python call enters the job, releases the GIL, and turns errors into exceptions.

use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{RwLock, TryLockError, TryLockResult};

use oxshmem_core::hang_report::InCall;
use oxshmem_core::probe::{self, Tag};
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Error, ErrorKind, Result, bail};
use oxshmem_engine::process::{Process, log_error, no_job};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::interrupt;

/// The most that a call copies with the GIL held. It takes about as long as releasing the GIL.
const BRIEF_BYTES: usize = 4096;

/// Read for the whole of each call, and written to end the job. Nothing ever waits for it.
static IN_USE: RwLock<()> = RwLock::new(());
/// Whether this PE has left a collective half done, so that its count differs from its peers'.
static OUT_OF_STEP: AtomicBool = AtomicBool::new(false);

/// An address that the runtime or the driver will check.
pub fn pointer<T>(address: usize) -> *mut T {
    with_exposed_provenance_mut(address)
}

pub fn is_out_of_step() -> bool {
    OUT_OF_STEP.load(Relaxed)
}

/// Runs work in which other PEs take part.
pub fn in_step<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    if is_out_of_step() {
        bail!(Mismatch, "an interrupt left this PE out of step with the others: end the process");
    }
    work().inspect_err(|error| {
        _ = OUT_OF_STEP.fetch_or(error.kind() == ErrorKind::Interrupted, Relaxed)
    })
}

fn try_guard<G>(attempt: TryLockResult<G>) -> Option<G> {
    match attempt {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// Calls `work` with the job, if there is one, and keeps it from ending in that time.
#[inline]
pub fn with_job<R>(work: impl FnOnce(Option<&Process>) -> Result<R>) -> Result<R> {
    let Some(_held) = try_guard(IN_USE.try_read()) else {
        bail!(BadArgument, "another thread is finalizing: make all calls before that");
    };
    // SAFETY: only `finish` ends the job, and the lock keeps it out.
    work(unsafe { Process::current() })
}

/// As [`with_job`], but a forked child gets its parent's job, which it may only ask about.
pub fn about_job<R>(ask: impl FnOnce(&Process) -> R) -> Option<R> {
    // SAFETY: the job is held.
    with_job(|_| Ok(unsafe { Process::current_or_inherited() }.map(ask))).ok()?
}

/// Matches an init. The last one ends the job.
pub fn finish() -> Result<()> {
    let Some(_held) = try_guard(IN_USE.try_write()) else {
        bail!(BadArgument, "another thread is in a call: join it first");
    };
    // SAFETY: every use of the job holds the lock.
    in_step(|| unsafe { Process::finish() })
}

#[inline]
fn in_job<R>(work: impl FnOnce(&Process) -> Result<R>) -> Result<R> {
    with_job(|process| work(process.ok_or_else(no_job)?))
}

/// A call from Python, and its name there.
#[derive(Clone, Copy)]
pub struct Call<'py>(pub Python<'py>, pub &'static str);

impl Call<'_> {
    /// Runs `work`, which waits for nothing, with the GIL held.
    #[inline]
    pub fn quick<R>(self, work: impl FnOnce(&Process) -> Result<R>) -> PyResult<R> {
        self.report_call_site();
        in_job(work).map_err(|error| self.raise(error))
    }

    /// Runs `work`, in a job or not, without the GIL. A signal whose handler raises ends its waits.
    pub fn anywhere<R: Send>(self, work: impl FnOnce() -> Result<R> + Send) -> PyResult<R> {
        self.report_call_site();
        let _call = InCall::new(self.1);
        interrupt::detached(self.0, work)?.map_err(|error| self.raise(error))
    }

    /// Runs `work` in the job, without the GIL.
    pub fn blocking<R: Send>(self, work: impl FnOnce(&Process) -> Result<R> + Send) -> PyResult<R> {
        let _call = oxshmem_trace::call(|| self.1);
        self.anywhere(|| in_job(work))
    }

    /// As [`blocking`](Self::blocking), for work in which other PEs take part.
    pub fn collective<R: Send>(
        self,
        work: impl FnOnce(&Process) -> Result<R> + Send,
    ) -> PyResult<R> {
        self.blocking(|process| in_step(|| work(process)))
    }

    /// As [`blocking`](Self::blocking), but returns 0, or 1 and a line in the log.
    pub fn status(self, work: impl FnOnce(&Process) -> Result<()> + Send) -> PyResult<i32> {
        let name = self.1;
        self.blocking(|it| Ok(log_error(Some(it), name, work(it)).map_or(1, |()| 0)))
    }

    /// Runs an operation on `bytes` bytes. It keeps the GIL if they are a few loads and stores.
    #[inline]
    pub fn transfer<R: Send>(
        self,
        bytes: usize,
        work: impl Fn(&Process) -> Result<R> + Send,
    ) -> PyResult<R> {
        let _call = oxshmem_trace::call(|| self.1);
        let done = self.quick(|process| {
            let is_brief = bytes <= BRIEF_BYTES
                && process.engine.backend().capabilities.maps_every_pe
                && process.engine.device().kind() == DeviceKind::Cpu;
            is_brief.then(|| work(process)).transpose()
        })?;
        done.map_or_else(|| self.blocking(work), Ok)
    }

    /// Tells `oxshmem check` where the program makes this call.
    #[inline]
    pub fn report_call_site(self) {
        #[cold]
        fn report(Call(py, name): Call) -> PyResult<()> {
            probe::tell(Tag::Opaque, []);
            probe::tell(Tag::Call, [probe::word(name), name.len() as u64]);
            let mut frame = py.import("sys")?.call_method0("_getframe")?;
            let module = |frame: &Bound<PyAny>| {
                frame.getattr("f_globals")?.get_item("__name__")?.extract::<String>()
            };
            let is_a_library = |name: String| {
                matches!(name.split('.').next(), Some("deep_ep" | "rocshmem4py" | "torch"))
            };
            while module(&frame).is_ok_and(is_a_library) {
                frame = frame.getattr("f_back")?;
            }
            let file: String = frame.getattr("f_code")?.getattr("co_filename")?.extract()?;
            let line = frame.getattr("f_lineno")?.extract()?;
            probe::tell(Tag::Source, [line, probe::word(file.as_str()), file.len() as u64]);
            Ok(())
        }
        if probe::is_on() {
            // A call with no frame of the program's, as at exit, has no line.
            _ = report(self);
        }
    }

    #[cold]
    pub fn raise(self, error: Error) -> PyErr {
        let pe = in_job(|process| Ok(process.engine.runtime().my_pe()));
        PyRuntimeError::new_err(match pe {
            Ok(pe) => error.in_call(self.1, pe).to_string(),
            Err(_) => format!("{}: {error}", self.1),
        })
    }
}

/// Defines a file's Python functions, and the `add_to` that adds them to the module.
///
/// The first parameter is a pattern for the function's [`Call`], which Python does not see. The
/// body returns a `PyResult` of the declared type.
macro_rules! functions {
    ($(
        $(#[$($attribute:tt)*])*
        fn $name:ident($call:pat $(, $arg:ident: $type:ty)* $(,)?) $(-> $result:ty)? $body:block
    )*) => {
        $(
            #[pyfunction]
            $(#[$($attribute)*])*
            #[allow(unused_parens, reason = "they are the unit type if no result is declared")]
            fn $name(py: Python $(, $arg: $type)*) -> PyResult<($($result)?)> {
                let $call = $crate::boundary::Call(py, stringify!($name));
                $body
            }
        )*

        pub fn add_to(module: &Bound<PyModule>) -> PyResult<()> {
            $(module.add_function(wrap_pyfunction!($name, module)?)?;)*
            Ok(())
        }
    };
}
pub(crate) use functions;
