//! Starting and ending the job, and what is asked of it as a whole.

use oxshmem_boot::{Job, UniqueId, local_rank_from_env, spread_mpi_ranks};
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Bootstrap, Result, Settings, bail};
use oxshmem_engine::join::join_launched;
use oxshmem_engine::process::{Process, log_error};
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

use crate::boundary::{
    Call, about_job, add_functions, finish, in_step, is_out_of_step, pointer, with_job,
};
use crate::stream::{drain_device, with_stream};
use crate::waiting;

const THREAD_MULTIPLE: i32 = 4;

pub fn add_to(module: &Bound<PyModule>) -> PyResult<()> {
    add_functions!(module: rocshmem_init, rocshmem_get_uniqueid, rocshmem_init_attr,
        rocshmem_finalize, rocshmem_global_exit, rocshmem_my_pe, rocshmem_n_pes,
        rocshmem_query_thread, rocshmem_get_device_ctx, rocshmem_hipmodule_init,
        rocshmem_dump_stats, rocshmem_reset_stats, _local_rank, _gather_locally, _push_marker,
        _pop_marker);
    Ok(())
}

/// Another PE can end this process at any moment, when Python's buffers cannot be reached. A stream
/// that is absent, or one of the program's own, is left as it is.
fn buffer_lines(py: Python) -> PyResult<()> {
    let options = [("line_buffering", true)].into_py_dict(py)?;
    py.import("sys")?.getattr("stdout")?.call_method("reconfigure", (), Some(&options)).map(drop)
}

/// Starts this PE in the job that `join` gives, which may wait long for the other PEs.
fn start(join: impl FnOnce(&Settings) -> Result<Job> + Send + 'static) -> Result<()> {
    Python::attach(|py| _ = buffer_lines(py));
    in_step(|| {
        Process::start(|settings| {
            // Such ranks may meet through MPI, which must start on the thread that ends it.
            if spread_mpi_ranks(settings).is_some() {
                return join(settings);
            }
            let settings = settings.clone();
            waiting::aside(None, move || join(&settings))
        })
    })
}

/// Joins the job of the launcher that started this process; with none, a job of one PE. Calls nest.
#[pyfunction]
fn rocshmem_init(py: Python) -> PyResult<()> {
    Call(py, "rocshmem_init").anywhere(|| start(join_launched))
}

/// Makes the 128 bytes by which PEs find this process, which must live as long as their job.
#[pyfunction]
fn rocshmem_get_uniqueid(py: Python) -> PyResult<Vec<u8>> {
    let make = || Ok(UniqueId::new(&Settings::from_env()?)?.to_bytes().to_vec());
    Call(py, "rocshmem_get_uniqueid").anywhere(make)
}

/// Joins, as PE `rank`, the `nranks` processes that have `uid`.
#[pyfunction]
fn rocshmem_init_attr(py: Python, rank: i32, nranks: i32, uid: Vec<u8>) -> PyResult<()> {
    Call(py, "rocshmem_init_attr").anywhere(|| {
        let Ok(id) = <&[u8; UniqueId::BYTES]>::try_from(&uid[..]) else {
            let (given, cure) = (uid.len(), "pass what rocshmem_get_uniqueid gave");
            bail!(BadArgument, "the uid has {given} bytes, not {}: {cure}", UniqueId::BYTES);
        };
        with_job(|process| Process::check_place(process, rank, nranks))?;
        let id = UniqueId::from_bytes(id)?;
        start(move |settings| Job::join(&id, rank as usize, nranks as usize, settings))
    })
}

/// Matches an init. The last one completes all work, waits for all PEs and ends the job.
#[pyfunction]
fn rocshmem_finalize(py: Python) -> PyResult<()> {
    // No collective is possible, and the job ends when this process does.
    if is_out_of_step() {
        return Ok(());
    }
    Call(py, "rocshmem_finalize").anywhere(|| {
        // The engine waits for the device too, but in a way that no signal ends.
        if Process::starts() == 1 {
            with_job(|job| job.map_or(Ok(()), |_| drain_device(job)))?;
        }
        finish()
    })
}

/// Makes every PE exit with `status`.
#[pyfunction]
fn rocshmem_global_exit(py: Python, status: i32) -> PyResult<()> {
    for name in ["stdout", "stderr"] {
        // One that is closed or absent must not keep the job alive.
        _ = py.import("sys")?.getattr(name)?.call_method0("flush");
    }
    let exit = with_job(|job| Process::exit(job, status));
    exit.map_err(|error| Call(py, "rocshmem_global_exit").raise(error))
}

/// This PE's number, or -1 outside a job.
#[pyfunction]
fn rocshmem_my_pe() -> i64 {
    about_job(|job| job.engine.runtime().my_pe().0.into()).unwrap_or(-1)
}

/// How many PEs the job has, or -1 outside one.
#[pyfunction]
fn rocshmem_n_pes() -> i64 {
    about_job(|job| job.engine.runtime().n_pes() as i64).unwrap_or(-1)
}

/// The level of thread support: 4, for any call from any thread.
#[pyfunction]
fn rocshmem_query_thread() -> i32 {
    THREAD_MULTIPLE
}

/// The address, in the device's memory, of a handle of the default context.
#[pyfunction]
fn rocshmem_get_device_ctx(py: Python) -> PyResult<usize> {
    Call(py, "rocshmem_get_device_ctx")
        .quick(|it| Ok(it.contexts.default_on_device().expose_provenance()))
}

/// Readies a loaded `hipModule_t` or `CUmodule` for calls from its kernels, in the order of
/// `stream`. It gives 0, or 1 and a line on standard error.
#[pyfunction]
#[pyo3(signature = (module, stream = 0))]
fn rocshmem_hipmodule_init(py: Python, module: usize, stream: usize) -> PyResult<i32> {
    const NAME: &str = "rocshmem_hipmodule_init";
    Call(py, NAME).blocking(|process| {
        if process.engine.device().kind() == DeviceKind::Cpu && module != 0 {
            bail!(BadArgument, "{module:#x} is no module of the CPU device: run on a GPU");
        }
        with_stream(process.engine.device(), stream, |stream| {
            // SAFETY: the crate's contract.
            let done = unsafe { process.init_module(pointer(module), stream.raw()) };
            Ok(log_error(Some(process), NAME, done).map_or(1, |()| 0))
        })
    })
}

/// Prints a line for each kind of call that this PE has made. Set OXSHMEM_STATS=1 to count them.
#[pyfunction]
fn rocshmem_dump_stats(py: Python) -> PyResult<()> {
    let report = Call(py, "rocshmem_dump_stats").blocking(|it| it.engine.statistics_report())?;
    py.import("sys")?.getattr("stdout")?.call_method1("write", (report,)).map(drop)
}

/// Sets all counts to zero.
#[pyfunction]
fn rocshmem_reset_stats(py: Python) -> PyResult<()> {
    Call(py, "rocshmem_reset_stats").blocking(|it| it.engine.reset_statistics())
}

/// Begins a marker on this thread.
#[pyfunction]
fn _push_marker(name: &Bound<pyo3::types::PyString>) {
    oxshmem_trace::push_marker(&name.to_string_lossy());
}

/// Ends this thread's innermost marker.
#[pyfunction]
fn _pop_marker(py: Python) -> PyResult<()> {
    oxshmem_trace::pop_marker().map_err(|error| Call(py, "marker").raise(error))
}

/// This process's number among its launcher's on this machine.
#[pyfunction]
fn _local_rank() -> Option<usize> {
    local_rank_from_env()
}

/// Each PE's `mine`, in a job on one machine.
#[pyfunction]
fn _gather_locally(py: Python, mine: Vec<u8>) -> PyResult<Vec<Vec<u8>>> {
    Call(py, "init_with_torch").collective(|process| {
        let job = process.engine.job();
        if job.local_size() < job.n_pes() {
            bail!(StartUp, "the PEs are on several machines: set MASTER_ADDR and MASTER_PORT");
        }
        job.all_gather(&mine)
    })
}
