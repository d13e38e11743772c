//! Dispatch and combine, for the package `deep_ep`. A stream is a GPU's handle, or 0 on the CPU device,
//! where a call is done when it returns.

mod arguments;
mod jobs;
pub mod pool;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use oxshmem_boot::UniqueId;
use oxshmem_core::hang_report::InCall;
use oxshmem_core::mutex::lock;
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Error, ErrorKind, Pe, Result, error};
use oxshmem_device::Stream;
use oxshmem_moe::calls::{Options, Shape};
use oxshmem_moe::{Buffer, Ticket, sizes};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use self::arguments::Argument;
use crate::boundary::{Call, pointer};
use crate::{dlpack, interrupt};

pyo3::create_exception!(
    _rocshmem4py,
    _MoeError,
    PyRuntimeError,
    "The other ranks need no telling."
);

fn raise(error: Error) -> PyErr {
    _MoeError::new_err(error.to_string())
}

/// Runs `work` without the GIL.
fn detached<R: Send>(call: Call, work: impl FnOnce() -> Result<R> + Send) -> PyResult<R> {
    call.report_call_site();
    let _waiting = InCall::new(call.1);
    let _call = oxshmem_trace::call(|| call.1);
    interrupt::detached(call.0, work)?.map_err(raise)
}

/// A call's addresses, which only the device follows.
struct Addresses<T>(T);

// SAFETY: as the type says.
unsafe impl<T> Send for Addresses<T> {}

/// Keeps a buffer's memory for a view of it.
#[pyclass(frozen)]
struct Owner(#[allow(dead_code, reason = "it is only held")] Arc<Buffer>);

/// An `oxshmem_moe::Buffer`, until it is destroyed.
#[pyclass(frozen, name = "_Moe", module = "_rocshmem4py")]
struct Moe(Mutex<Option<Arc<Buffer>>>);

impl Moe {
    fn new(buffer: Buffer, timeout: f64) -> Self {
        jobs::hold(buffer.engine(), Duration::from_secs_f64(timeout));
        Self(Mutex::new(Some(Arc::new(buffer))))
    }

    fn buffer(&self) -> PyResult<Arc<Buffer>> {
        let gone = || raise(error!(BadArgument, "the buffer has been destroyed: make another"));
        lock(&self.0).clone().ok_or_else(gone)
    }

    fn queue<A, R: Send>(
        &self,
        (call, stream): (Call, usize),
        args: A,
        work: impl FnOnce(&Buffer, &Stream, A) -> Result<R> + Send,
    ) -> PyResult<R> {
        let (buffer, args) = (self.buffer()?, Addresses(args));
        detached(call, move || {
            let (engine, Addresses(args)) = (buffer.engine(), { args });
            // SAFETY: the crate's contract.
            let stream = unsafe { engine.device().borrow_stream(pointer(stream)) };
            let queued = work(&buffer, &stream, args);
            if engine.device().kind() != DeviceKind::Cpu {
                return queued;
            }
            engine.runtime().poll(|| Ok(stream.is_idle()?.then_some(())))?;
            queued.and_then(|it| buffer.check(&stream).map(|()| it))
        })
    }
}

#[pymethods]
impl Moe {
    /// A buffer in the job of that number, whose PEs all call. It gives `None` if that has no room.
    #[staticmethod]
    fn in_job(
        py: Python,
        job: u64,
        pes: Vec<u32>,
        options: Bound<PyAny>,
        timeout: f64,
    ) -> PyResult<Option<Self>> {
        let (options, pes) = (Options::of(&options)?, Vec::from_iter(pes.into_iter().map(Pe)));
        detached(Call(py, "Buffer"), || {
            let engine = jobs::all()?.into_iter().find(|it| it.job_id() == job);
            let engine = engine.ok_or_else(|| error!(PeFailed, "the job has just ended"))?;
            match Buffer::new(&engine, &pes, options) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(None),
                made => made.map(|it| Some(Self::new(it, timeout))),
            }
        })
    }

    /// A buffer in the pool of a checked job.
    #[staticmethod]
    fn in_pool(
        py: Python,
        offset: usize,
        pes: Vec<u32>,
        options: Bound<PyAny>,
        timeout: f64,
    ) -> PyResult<Self> {
        let (options, pes) = (Options::of(&options)?, Vec::from_iter(pes.into_iter().map(Pe)));
        detached(Call(py, "Buffer"), || {
            let buffer = pool::take(&pes, options, offset)?;
            Ok(Self::new(buffer, timeout))
        })
    }

    /// A buffer in a job of its own. `place` has the rank, the number of ranks and a unique id.
    /// `kind` says whether it may use a GPU, and whether the launch has no other job.
    #[staticmethod]
    fn in_new_job(
        py: Python,
        place: (usize, usize, [u8; UniqueId::BYTES]),
        kind: (bool, bool),
        options: Bound<PyAny>,
        timeout: f64,
    ) -> PyResult<Self> {
        let ((rank, ranks, id), options) = (place, Options::of(&options)?);
        detached(Call(py, "Buffer"), || {
            let (place, bytes) =
                ((rank, ranks, UniqueId::from_bytes(&id)?), Buffer::heap_bytes(options, ranks)?);
            let engine = jobs::start(place, kind, bytes)?;
            Buffer::new(&engine, &Vec::from_iter((0..ranks as u32).map(Pe)), options)
                .map(|it| Self::new(it, timeout))
        })
    }

    #[getter]
    fn device(&self) -> PyResult<(i32, i32)> {
        Ok(dlpack::device_of(self.buffer()?.engine().device()))
    }

    #[getter]
    fn nodes(&self) -> PyResult<usize> {
        Ok(self.buffer()?.nodes())
    }

    #[getter]
    fn most_workgroups(&self) -> PyResult<i32> {
        Ok(self.buffer()?.most_workgroups())
    }

    fn low_latency_dispatch(
        &self,
        stream: usize,
        args: Bound<PyAny>,
        defers: bool,
    ) -> PyResult<u64> {
        let call = Call(args.py(), "low_latency_dispatch");
        // SAFETY: the crate's contract.
        self.queue((call, stream), Argument::of(&args)?, |it, stream, args| unsafe {
            Ok(it.low_latency_dispatch(stream, args, defers)?.0)
        })
    }

    fn low_latency_combine(
        &self,
        stream: usize,
        args: Bound<PyAny>,
        defers: bool,
    ) -> PyResult<u64> {
        let call = Call(args.py(), "low_latency_combine");
        // SAFETY: the crate's contract.
        self.queue((call, stream), Argument::of(&args)?, |it, stream, args| unsafe {
            Ok(it.low_latency_combine(stream, args, defers)?.0)
        })
    }

    fn receive(&self, py: Python, stream: usize, ticket: u64) -> PyResult<()> {
        self.queue((Call(py, "hook"), stream), Ticket(ticket), Buffer::receive)
    }

    fn layout(&self, stream: usize, args: Bound<PyAny>) -> PyResult<()> {
        let call = (Call(args.py(), "get_dispatch_layout"), stream);
        // SAFETY: the crate's contract.
        self.queue(call, Argument::of(&args)?, |it, stream, args| unsafe {
            it.layout(stream, args)
        })
    }

    fn route(&self, stream: usize, args: Bound<PyAny>) -> PyResult<()> {
        let call = (Call(args.py(), "dispatch"), stream);
        // SAFETY: the crate's contract.
        self.queue(call, Argument::of(&args)?, |it, stream, args| unsafe { it.route(stream, args) })
    }

    fn route_and_wait(&self, stream: usize, args: Bound<PyAny>) -> PyResult<(i32, Vec<i32>)> {
        let call = (Call(args.py(), "dispatch"), stream);
        // SAFETY: the crate's contract.
        self.queue(call, Argument::of(&args)?, |it, stream, args| unsafe {
            it.route_and_wait(stream, args)
        })
    }

    fn dispatch(&self, stream: usize, args: Bound<PyAny>) -> PyResult<()> {
        let call = (Call(args.py(), "dispatch"), stream);
        // SAFETY: the crate's contract.
        self.queue(call, Argument::of(&args)?, |it, stream, args| unsafe {
            it.dispatch(stream, args)
        })
    }

    fn combine(&self, stream: usize, args: Bound<PyAny>) -> PyResult<()> {
        let call = (Call(args.py(), "combine"), stream);
        // SAFETY: the crate's contract.
        self.queue(call, Argument::of(&args)?, |it, stream, args| unsafe {
            it.combine(stream, args)
        })
    }

    fn check(&self, py: Python, stream: usize) -> PyResult<()> {
        self.queue((Call(py, "check"), stream), (), |it, stream, ()| it.check(stream))
    }

    fn refuse(&self, py: Python, stream: usize) -> PyResult<()> {
        self.queue((Call(py, "a refused call"), stream), (), |it, stream, ()| it.refuse(stream))
    }

    fn barrier(&self, py: Python, stream: usize) -> PyResult<()> {
        self.queue((Call(py, "barrier"), stream), (), |it, stream, ()| it.barrier(stream))
    }

    fn set_mask(&self, py: Python, stream: usize, rank: i32, is_masked: bool) -> PyResult<()> {
        let call = (Call(py, "low_latency_update_mask_buffer"), stream);
        self.queue(call, (), |it, stream, ()| it.set_mask(stream, rank, is_masked))
    }

    fn clear_mask(&self, py: Python, stream: usize) -> PyResult<()> {
        let call = (Call(py, "low_latency_clean_mask_buffer"), stream);
        self.queue(call, (), |it, stream, ()| it.clear_mask(stream))
    }

    fn read_mask(&self, py: Python, stream: usize, status: usize) -> PyResult<()> {
        let call = (Call(py, "low_latency_query_mask_buffer"), stream);
        // SAFETY: the crate's contract.
        self.queue(call, (), |it, stream, ()| unsafe { it.read_mask(stream, pointer(status)) })
    }

    /// One mode's memory: what keeps it, its address and its size.
    fn memory(&self, is_low_latency: bool) -> PyResult<(Owner, usize, usize)> {
        let buffer = self.buffer()?;
        let range =
            if is_low_latency { buffer.low_latency_memory() } else { buffer.normal_memory() };
        Ok((Owner(buffer), range.start.expose_provenance(), range.end.addr() - range.start.addr()))
    }

    fn next_combine_buffer(&self, shape: Bound<PyAny>) -> PyResult<usize> {
        let (buffer, call) = (self.buffer()?, Call(shape.py(), "low_latency_combine"));
        let shape = Shape::of(&shape)?;
        detached(call, || buffer.next_combine_buffer(shape).map(<*mut u8>::expose_provenance))
    }

    /// All ranks call it. A second call does nothing.
    fn destroy(&self, py: Python) -> PyResult<()> {
        let Some(buffer) = lock(&self.0).take() else { return Ok(()) };
        detached(Call(py, "destroy"), move || {
            buffer.close();
            jobs::release(buffer.engine())
        })
    }
}

type Offer = (u64, u32, usize, Option<usize>);

/// For each job that a buffer could share: its number, this PE's, its PEs, and what is used of its pool.
#[pyfunction]
fn _moe_jobs() -> PyResult<Vec<Offer>> {
    let engines = jobs::all().map_err(raise)?;
    Ok(engines
        .iter()
        .map(|it| (it.job_id(), it.runtime().my_pe().0, it.runtime().n_pes(), pool::used(it)))
        .collect())
}

#[pyfunction]
fn _moe_heap_bytes(options: Bound<PyAny>, ranks: usize) -> PyResult<usize> {
    Buffer::heap_bytes(Options::of(&options)?, ranks).map_err(raise)
}

#[pyfunction]
fn _moe_low_latency_bytes(shape: Bound<PyAny>, ranks: usize) -> PyResult<usize> {
    sizes::low_latency_bytes(Shape::of(&shape)?, ranks).map_err(raise)
}

#[pyfunction]
fn _moe_normal_bytes(
    token_bytes: usize,
    max_tokens: usize,
    ranks: usize,
    workgroups: usize,
) -> PyResult<usize> {
    sizes::normal_bytes(token_bytes, max_tokens, ranks, workgroups).map_err(raise)
}

/// The next two are steps of a call, which the other ranks must be told has failed.
#[pyfunction]
fn _moe_handle_bytes(shape: Bound<PyAny>, ranks: usize) -> PyResult<usize> {
    sizes::handle_bytes(Shape::of(&shape)?, ranks).map_err(refusal)
}

#[pyfunction]
fn _moe_plan_bytes(shape: Bound<PyAny>, ranks: usize, expands: bool) -> PyResult<usize> {
    sizes::plan_bytes(Shape::of(&shape)?, ranks, expands).map_err(refusal)
}

fn refusal(error: Error) -> PyErr {
    pyo3::exceptions::PyValueError::new_err(error.to_string())
}

pub fn add_to(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("_MoeError", module.py().get_type::<_MoeError>())?;
    module.add_class::<Moe>()?;
    module.add_function(wrap_pyfunction!(_moe_jobs, module)?)?;
    module.add_function(wrap_pyfunction!(_moe_heap_bytes, module)?)?;
    module.add_function(wrap_pyfunction!(_moe_low_latency_bytes, module)?)?;
    module.add_function(wrap_pyfunction!(_moe_normal_bytes, module)?)?;
    module.add_function(wrap_pyfunction!(_moe_handle_bytes, module)?)?;
    module.add_function(wrap_pyfunction!(_moe_plan_bytes, module)?)
}
