//! Starting and ending the job, and what is asked of it as a whole.

use std::cell::Cell;

use oxshmem_boot::{Job, UniqueId, local_rank_from_env, spread_mpi_ranks};
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Bootstrap, Result, Settings, bail};
use oxshmem_engine::join::join_launched;
use oxshmem_engine::process::{Process, log_error};
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

use crate::boundary::{
    Call, about_job, finish, functions, in_step, is_out_of_step, pointer, with_job,
};
use crate::interrupt;
use crate::moe::pool;
use crate::stream::{drain_device, with_stream};

const THREAD_MULTIPLE: i32 = 4;

/// Another PE can end this process at any moment, when Python's buffers cannot be reached. A stream
/// that is absent, or one of the program's own, is left as it is.
fn buffer_lines(py: Python) -> PyResult<()> {
    let options = [("line_buffering", true)].into_py_dict(py)?;
    py.import("sys")?.getattr("stdout")?.call_method("reconfigure", (), Some(&options)).map(drop)
}

/// Starts this PE in the job that `join` gives, which may wait long for the other PEs.
fn start(
    device: Option<DeviceKind>,
    join: impl FnOnce(&Settings) -> Result<Job> + Send + 'static,
) -> Result<()> {
    let pool_bytes = Cell::new(0);
    let settings = || {
        let mut settings = Settings::from_env()?;
        settings.device = settings.device.or(device);
        pool_bytes.set(pool::make_room(&mut settings));
        Ok(settings)
    };
    Python::attach(|py| _ = buffer_lines(py));
    in_step(|| {
        Process::start_with(settings, |settings| {
            // Such ranks may bootstrap through MPI, which must start on the thread that ends it.
            if spread_mpi_ranks(settings).is_some() {
                return join(settings);
            }
            let settings = settings.clone();
            interrupt::on_helper_thread(None, move || join(&settings))
        })?;
        with_job(|process| {
            process.map_or(Ok(()), |it| pool::set_aside(&it.engine, pool_bytes.get()))
        })
    })
}

fn start_by_id(device: Option<DeviceKind>, rank: i32, nranks: i32, uid: &[u8]) -> Result<()> {
    let Ok(id) = <&[u8; UniqueId::BYTES]>::try_from(uid) else {
        let (given, cure) = (uid.len(), "pass what rocshmem_get_uniqueid gave");
        bail!(BadArgument, "the uid has {given} bytes, not {}: {cure}", UniqueId::BYTES);
    };
    with_job(|process| Process::check_place(process, rank, nranks))?;
    let id = UniqueId::from_bytes(id)?;
    start(device, move |settings| Job::join(&id, rank as usize, nranks as usize, settings))
}

functions! {
    /// Joins the job of the launcher that started this process; with none, a job of one PE. Calls
    /// nest.
    fn rocshmem_init(call) {
        call.anywhere(|| start(None, join_launched))
    }

    /// Makes the 128 bytes by which PEs find this process, which must live as long as their job.
    fn rocshmem_get_uniqueid(call) -> Vec<u8> {
        let make = || Ok(UniqueId::new(&Settings::from_env()?)?.to_bytes().to_vec());
        call.anywhere(make)
    }

    /// Joins, as PE `rank`, the `nranks` processes that have `uid`.
    fn rocshmem_init_attr(call, rank: i32, nranks: i32, uid: Vec<u8>) {
        call.anywhere(|| start_by_id(None, rank, nranks, &uid))
    }

    /// As `rocshmem_init_attr` with a `place`, and else as `rocshmem_init`. Unless it `may_use_gpu`, the
    /// heap is in host memory by default.
    fn _start(Call(py, _), may_use_gpu: bool, place: Option<(i32, i32, Vec<u8>)>) {
        let device = (!may_use_gpu).then_some(DeviceKind::Cpu);
        Call(py, "init_process_group").anywhere(|| match place {
            Some((rank, nranks, uid)) => start_by_id(device, rank, nranks, &uid),
            None => start(device, join_launched),
        })
    }

    /// Matches an init. The last one completes all work, waits for all PEs and ends the job.
    fn rocshmem_finalize(call) {
        // No collective is possible, and the job ends when this process does.
        if is_out_of_step() {
            return Ok(());
        }
        call.anywhere(|| {
            // The engine waits for the device too, but in a way that no signal ends.
            if Process::starts() == 1 {
                with_job(|job| job.map_or(Ok(()), |_| drain_device(job)))?;
            }
            finish()
        })
    }

    /// Makes every PE exit with `status`.
    fn rocshmem_global_exit(call @ Call(py, _), status: i32) {
        for name in ["stdout", "stderr"] {
            // One that is closed or absent must not keep the job alive.
            _ = py.import("sys")?.getattr(name)?.call_method0("flush");
        }
        let exit = with_job(|job| Process::exit(job, status));
        exit.map_err(|error| call.raise(error))
    }

    /// This PE's number, or -1 outside a job.
    fn rocshmem_my_pe(_) -> i64 {
        Ok(about_job(|job| job.engine.runtime().my_pe().0.into()).unwrap_or(-1))
    }

    /// How many PEs the job has, or -1 outside one.
    fn rocshmem_n_pes(_) -> i64 {
        Ok(about_job(|job| job.engine.runtime().n_pes() as i64).unwrap_or(-1))
    }

    /// The level of thread support: 4, for any call from any thread.
    fn rocshmem_query_thread(_) -> i32 {
        Ok(THREAD_MULTIPLE)
    }

    /// The address, in the device's memory, of a handle of the default context.
    fn rocshmem_get_device_ctx(call) -> usize {
        call.quick(|it| Ok(it.contexts.default_on_device().expose_provenance()))
    }

    /// Initializes a loaded `hipModule_t` or `CUmodule` for calls from its kernels, in the order of
    /// `stream`. Returns 0, or 1 and a line on standard error.
    #[pyo3(signature = (module, stream = 0))]
    fn rocshmem_hipmodule_init(call, module: usize, stream: usize) -> i32 {
        let name = call.1;
        call.blocking(|process| {
            if process.engine.device().kind() == DeviceKind::Cpu && module != 0 {
                bail!(BadArgument, "{module:#x} is no module of the CPU device: run on a GPU");
            }
            with_stream(process, stream, |stream| {
                // SAFETY: the crate's contract.
                let done = unsafe { process.init_module(pointer(module), stream.raw()) };
                Ok(log_error(Some(process), name, done).map_or(1, |()| 0))
            })
        })
    }

    /// Prints a line for each kind of call that this PE has made. Set OXSHMEM_STATS=1 to count
    /// them.
    fn rocshmem_dump_stats(call @ Call(py, _)) {
        let report = call.blocking(|it| it.engine.statistics_report())?;
        py.import("sys")?.getattr("stdout")?.call_method1("write", (report,)).map(drop)
    }

    /// Sets all counts to zero.
    fn rocshmem_reset_stats(call) {
        call.blocking(|it| it.engine.reset_statistics())
    }

    /// Begins a marker on this thread.
    fn _push_marker(_, name: &Bound<pyo3::types::PyString>) {
        oxshmem_trace::push_marker(&name.to_string_lossy());
        Ok(())
    }

    /// Ends this thread's innermost marker.
    fn _pop_marker(Call(py, _)) {
        oxshmem_trace::pop_marker().map_err(|error| Call(py, "marker").raise(error))
    }

    /// This process's number among its launcher's on this machine.
    fn _local_rank(_) -> Option<usize> {
        Ok(local_rank_from_env())
    }

    /// Each PE's `mine`, in a job on one machine.
    fn _gather_locally(Call(py, _), mine: Vec<u8>) -> Vec<Vec<u8>> {
        Call(py, "init_with_torch").collective(|process| {
            let job = process.engine.job();
            if job.local_size() < job.n_pes() {
                bail!(StartUp, "the PEs are on several machines: set MASTER_ADDR and MASTER_PORT");
            }
            job.all_gather(&mine)
        })
    }
}
