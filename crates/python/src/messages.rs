//! Two-sided sends and receives, and owned registrations.

use std::sync::Mutex;

use oxshmem_core::mutex::lock;
use oxshmem_core::{Pe, Result};
use oxshmem_engine::{Channels, Message};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::boundary::{Call, functions};
use crate::local::Access::{Read, Write};
use crate::local::local;
use crate::memory::allocating;
use crate::stream::{drain, with_stream};

/// An address, a size and a PE.
type End = (usize, usize, i32);

/// Sends and receives on streams, for buffers that are not symmetric. The nth send to a PE matches
/// that PE's nth receive from this one, and holds its stream until then.
///
/// All PEs make one together, which is a barrier. Keep it until its work and graphs are gone.
#[pyclass(frozen, module = "_rocshmem4py")]
pub struct Messenger(Channels);

impl Messenger {
    fn queue(&self, call: Call, sends: &[End], receives: &[End], stream: usize) -> PyResult<()> {
        call.blocking(|process| {
            let engine = &process.engine;
            let send = |&(at, bytes, pe): &End| {
                Ok(Message::send(local(engine, at, bytes, Read)?, bytes, Pe(pe as u32)))
            };
            let receive = |&(at, bytes, pe): &End| {
                Ok(Message::receive(local(engine, at, bytes, Write)?, bytes, Pe(pe as u32)))
            };
            let messages = sends.iter().map(send).chain(receives.iter().map(receive));
            let messages = messages.collect::<Result<Vec<_>>>()?;
            // SAFETY: the crate's contract.
            with_stream(process, stream, |it| unsafe { self.0.group(it, &messages) })
        })
    }
}

#[pymethods]
impl Messenger {
    #[new]
    fn new(py: Python) -> PyResult<Self> {
        allocating(Call(py, "Messenger"), |process| Channels::new(&process.engine).map(Self))
    }

    /// Queues a send of `nbytes` from `source` to `pe`.
    fn send(
        &self,
        py: Python,
        source: usize,
        nbytes: usize,
        pe: i32,
        stream: usize,
    ) -> PyResult<()> {
        self.queue(Call(py, "Messenger.send"), &[(source, nbytes, pe)], &[], stream)
    }

    /// Queues a receive of `nbytes` from `pe` into `dest`.
    fn receive(
        &self,
        py: Python,
        dest: usize,
        nbytes: usize,
        pe: i32,
        stream: usize,
    ) -> PyResult<()> {
        self.queue(Call(py, "Messenger.receive"), &[], &[(dest, nbytes, pe)], stream)
    }

    /// Queues messages, each an (address, nbytes, pe), that make progress together.
    fn group(
        &self,
        py: Python,
        sends: Vec<End>,
        receives: Vec<End>,
        stream: usize,
    ) -> PyResult<()> {
        self.queue(Call(py, "Messenger.group"), &sends, &receives, stream)
    }

    /// Waits for `stream`, and raises on both PEs if the ends of a message have differed in size.
    fn synchronize(&self, py: Python, stream: usize) -> PyResult<()> {
        Call(py, "Messenger.synchronize").blocking(|process| {
            with_stream(process, stream, |it| drain(Some(process), it))?;
            self.0.check()
        })
    }
}

/// Keeps a local buffer registered until it is closed or dropped, and its messages are gone.
#[pyclass(frozen, module = "_rocshmem4py")]
pub struct Registration(Mutex<Option<oxshmem_engine::Registration>>);

#[pymethods]
impl Registration {
    #[new]
    fn new(py: Python, address: usize, nbytes: usize) -> PyResult<Self> {
        Call(py, "Registration").blocking(|process| {
            let buffer = local(&process.engine, address, nbytes, Read)?;
            // SAFETY: the crate's contract.
            let made = unsafe { process.engine.register(buffer, nbytes)? };
            Ok(Self(Mutex::new(Some(made))))
        })
    }

    /// Releases the buffer. A second call does nothing.
    fn close(&self, py: Python) {
        let held = lock(&self.0).take();
        py.detach(|| drop(held));
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python, _exception: &Bound<PyTuple>) {
        self.close(py);
    }
}

functions! {
    /// How many bytes outside the heap are registered, by handles, queued messages and graphs.
    fn registered_bytes(call) -> usize {
        call.blocking(|process| Ok(process.engine.registered_bytes()))
    }
}
