//! The device in use and its streams.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use oxshmem_boot::local_rank_from_env;
use oxshmem_core::mutex::lock;
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Result, Settings, bail, error};
use oxshmem_device::{self as device, Device};
use oxshmem_engine::backend::default_device;
use oxshmem_engine::process::Process;
use pyo3::prelude::*;

use crate::boundary::{Call, functions, pointer, with_job};
use crate::interrupt;

/// The open streams that Python has made, by handle. The CPU device has no others but stream 0.
static OPEN: Mutex<BTreeMap<usize, (DeviceKind, Arc<device::Stream>)>> =
    Mutex::new(BTreeMap::new());

/// The kind of the job's device, or of the one that a job would take.
fn kind_in_use(job: Option<&Process>) -> Result<DeviceKind> {
    if let Some(process) = job {
        return Ok(process.engine.device().kind());
    }
    let mut settings = Settings::from_env()?;
    settings.device = default_device(&settings);
    Ok(device::choose(&settings))
}

/// The job's device, or the one that a job would take.
fn device_in_use(job: Option<&Process>) -> Result<Device> {
    if let Some(process) = job {
        return Ok(process.engine.device().clone());
    }
    let mut settings = Settings::from_env()?;
    settings.device = Some(kind_in_use(None)?);
    Device::open(&settings, local_rank_from_env().unwrap_or(0))
}

/// Calls `work` with the stream of `handle`.
pub fn with_stream<R>(
    process: &Process,
    handle: usize,
    work: impl FnOnce(&device::Stream) -> Result<R>,
) -> Result<R> {
    let (device, own) = (process.engine.device(), lock(&OPEN).get(&handle).cloned());
    match own {
        Some((kind, stream)) if kind == device.kind() => work(&stream),
        None if handle == 0 || device.kind() != DeviceKind::Cpu => {
            // SAFETY: the crate's contract.
            work(&unsafe { device.borrow_stream(pointer(handle)) })
        }
        _ => bail!(
            BadArgument,
            "{handle:#x} is no stream of the {} device: pass 0 or an open rocshmem4py.Stream",
            device.kind()
        ),
    }
}

pub fn drain_device(job: Option<&Process>) -> Result<()> {
    let device = device_in_use(job)?;
    interrupt::on_helper_thread(job, move || device.synchronize())
}

pub fn drain(job: Option<&Process>, stream: &device::Stream) -> Result<()> {
    interrupt::poll(job, || Ok(stream.is_idle()?.then_some(())))
}

/// A stream of the device in use. It is ordered with stream 0, as one of `hipStreamCreate` is.
/// Leaving its `with` block waits for it, and closes it.
#[pyclass(frozen, module = "_rocshmem4py")]
pub struct Stream {
    /// `None` once closed.
    handle: Mutex<Option<usize>>,
}

impl Stream {
    fn open(&self) -> Result<(usize, Arc<device::Stream>)> {
        let open = lock(&self.handle).map(|handle| (handle, lock(&OPEN)[&handle].1.clone()));
        open.ok_or_else(|| error!(BadArgument, "the stream is closed: make another"))
    }
}

#[pymethods]
impl Stream {
    #[new]
    fn new(py: Python) -> PyResult<Self> {
        Call(py, "Stream").anywhere(|| {
            let device = with_job(device_in_use)?;
            let stream = device.create_blocking_stream()?;
            let handle = stream.raw().expose_provenance();
            lock(&OPEN).insert(handle, (device.kind(), Arc::new(stream)));
            Ok(Self { handle: Mutex::new(Some(handle)) })
        })
    }

    /// What the `*_on_stream` calls take. On a GPU it is a `hipStream_t` or a `cudaStream_t`.
    #[getter]
    fn handle(&self, py: Python) -> PyResult<usize> {
        self.open().map(|it| it.0).map_err(|error| Call(py, "Stream.handle").raise(error))
    }

    /// Waits for the work that has been queued.
    fn synchronize(&self, py: Python) -> PyResult<()> {
        Call(py, "Stream.synchronize").anywhere(|| with_job(|job| drain(job, &self.open()?.1)))
    }

    /// Closes the stream. Work that has been queued is still done.
    fn close(&self) {
        let handle = lock(&self.handle).take();
        drop(handle.and_then(|handle| lock(&OPEN).remove(&handle)));
    }

    fn __index__(&self, py: Python) -> PyResult<usize> {
        self.handle(py)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    /// After an exception it does not wait, since the work may need what was never done.
    fn __exit__(
        &self,
        py: Python,
        kind: Option<Bound<PyAny>>,
        _value: Bound<PyAny>,
        _traceback: Bound<PyAny>,
    ) -> PyResult<()> {
        let waits = kind.is_none() && self.open().is_ok();
        let waited = if waits { self.synchronize(py) } else { Ok(()) };
        self.close();
        waited
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.close();
    }
}

functions! {
    /// Waits for all streams of the device in use, whichever kind it is.
    fn hip_device_synchronize(call) {
        call.anywhere(|| with_job(drain_device))
    }

    /// `cuda`, `hip` or `cpu`.
    fn _device_kind(Call(py, _)) -> String {
        Call(py, "set_hip_device_from_env").anywhere(|| Ok(with_job(kind_in_use)?.to_string()))
    }

    /// Makes the local rank's GPU current in this thread, unless one is already.
    fn _open_device(Call(py, _)) {
        Call(py, "set_hip_device_from_env").anywhere(|| with_job(device_in_use).map(drop))
    }

    /// Waits for a stream of the job's device.
    fn _drain_stream(Call(py, _), stream: usize) {
        Call(py, "Stream.synchronize")
            .blocking(|process| with_stream(process, stream, |stream| drain(Some(process), stream)))
    }

    /// Keeps `owner` alive until the stream has done the work that it has now.
    fn _keep_until_passed(Call(py, _), stream: usize, owner: Py<PyAny>) {
        Call(py, "Stream").blocking(|process| {
            with_stream(process, stream, |stream| stream.call(move || _ = owner.as_ptr()))
        })
    }
}
