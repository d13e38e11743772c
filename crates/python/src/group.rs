//! The engine's groups, for PyTorch's process group. Its caller has checked all buffers.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use oxshmem_core::mutex::lock;
use oxshmem_core::{Backoff, NumberKind, Pe, ReduceOp, Result, Span, TeamRank, Transport, error};
use oxshmem_device::{Device, Event, Stream};
use oxshmem_engine::process::Process;
use oxshmem_engine::{Group, Groups, Message, Pattern, Pending};
use pyo3::prelude::*;

use crate::boundary::{Call, about_job, functions, pointer};
use crate::interrupt;
use crate::memory::allocating;
use crate::on_stream::number_kind;
use crate::stream::with_stream;

const MAKING: &str = "init_process_group";
/// The calls, as errors and reports name them.
const NAMES: [&str; 8] = [
    "all_reduce",
    "reduce",
    "reduce_scatter",
    "all_gather",
    "all_to_all",
    "broadcast",
    "gather",
    "scatter",
];

/// An address and a size.
type Buffer = (usize, usize);

fn span((address, bytes): Buffer) -> Span {
    (pointer(address), bytes)
}

fn named<'py>(py: Python<'py>, name: &str) -> Call<'py> {
    Call(py, NAMES.into_iter().find(|&it| it == name).unwrap_or("a collective"))
}

fn groups(process: &Process) -> Result<&Groups> {
    process
        .groups()
        .ok_or_else(|| error!(BadArgument, "the group's job has ended: make another group"))
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}

/// Calls `work` with the stream of `handle`, or with none for the host.
fn on(
    process: &Process,
    handle: Option<usize>,
    work: impl FnOnce(Option<&Stream>) -> Result<()>,
) -> Result<()> {
    match handle {
        Some(handle) => with_stream(process, handle, |stream| work(Some(stream))),
        None => work(None),
    }
}

/// This PE's part of a group.
#[pyclass(frozen, name = "_Group", module = "_rocshmem4py")]
pub struct Member {
    /// `None` once closed.
    group: Mutex<Option<Arc<Group>>>,
    /// The host's calls that do not wait run here, in their order.
    worker: OnceLock<Result<Stream>>,
}

impl Member {
    fn call<R: Send>(
        &self,
        call: Call,
        work: impl FnOnce(&Process, &Group) -> Result<R> + Send,
    ) -> PyResult<R> {
        let group = lock(&self.group).clone();
        call.blocking(|process| {
            let group = group.filter(|it| it.belongs_to(&process.engine));
            let gone = || error!(BadArgument, "the group has been destroyed: make another");
            work(process, &*group.ok_or_else(gone)?)
        })
    }
}

#[pymethods]
impl Member {
    /// `offers` are the members' results of `_group_offer`, in rank order.
    #[new]
    fn new(py: Python, offers: Vec<Vec<u64>>) -> PyResult<Self> {
        let group = Call(py, MAKING).blocking(|process| groups(process)?.join(&offers))?;
        Ok(Self { group: Mutex::new(Some(Arc::new(group))), worker: OnceLock::new() })
    }

    /// A collective whose blocks have `nbytes`. `how` is a result of `_reduction`, if it combines.
    #[pyo3(signature = (name, dest, source, nbytes, stream, how = (0, 0), root = 0))]
    fn run(
        &self,
        py: Python,
        name: &str,
        dest: usize,
        source: usize,
        nbytes: usize,
        stream: Option<usize>,
        how: (u32, u32),
        root: i32,
    ) -> PyResult<()> {
        self.call(named(py, name), |process, group| {
            let unknown = || error!(BadArgument, "{name:?} with {how:?} is no collective");
            let (kind, op) =
                NumberKind::from_repr(how.0).zip(ReduceOp::from_repr(how.1)).ok_or_else(unknown)?;
            let root = TeamRank(root as u32);
            let pattern = match name {
                "all_reduce" => Pattern::AllReduce(kind, op),
                "reduce" => Pattern::Reduce(kind, op, root),
                "reduce_scatter" => Pattern::ReduceScatter(kind, op),
                "all_gather" => Pattern::AllGather,
                "all_to_all" => Pattern::AllToAll,
                "broadcast" => Pattern::Broadcast(root),
                _ => return Err(unknown()),
            };
            // SAFETY: the module's contract.
            on(process, stream, |on| unsafe {
                group.run(pattern, (pointer(dest), pointer(source), nbytes), on)
            })
        })
    }

    /// Sends a buffer to each member, and receives one from each.
    fn exchange(
        &self,
        py: Python,
        name: &str,
        sends: Vec<Option<Buffer>>,
        receives: Vec<Option<Buffer>>,
        stream: Option<usize>,
    ) -> PyResult<()> {
        self.call(named(py, name), |process, group| {
            let spans =
                |side: &[Option<Buffer>]| Vec::from_iter(side.iter().map(|it| it.map(span)));
            // SAFETY: the module's contract.
            on(process, stream, |on| unsafe {
                group.exchange(&spans(&sends), &spans(&receives), on)
            })
        })
    }

    fn barrier(&self, py: Python) -> PyResult<()> {
        self.call(Call(py, "barrier"), |_, group| group.barrier())
    }

    /// Queues messages that make progress together. Each has a rank, and says whether it is a send.
    fn queue_messages(
        &self,
        py: Python,
        messages: Vec<(Buffer, u32, bool)>,
        stream: usize,
    ) -> PyResult<()> {
        self.call(Call(py, "a send or receive"), |process, group| {
            let message = |&((at, bytes), rank, sends): &(Buffer, u32, bool)| match sends {
                true => Message::send(pointer(at), bytes, Pe(rank)),
                false => Message::receive(pointer(at), bytes, Pe(rank)),
            };
            let messages = Vec::from_iter(messages.iter().map(message));
            // SAFETY: the module's contract.
            with_stream(process, stream, |on| unsafe { group.queue_messages(&messages, on) })
        })
    }

    /// Begins a send or a receive of host memory, which `owner` keeps alive.
    fn post(
        &self,
        py: Python,
        buffer: Buffer,
        rank: Option<i32>,
        tag: i64,
        sends: bool,
        owner: Py<PyAny>,
    ) -> PyResult<Posted> {
        let name = if sends { "send" } else { "recv" };
        self.call(Call(py, name), |_, group| {
            let how = (rank.map(|it| TeamRank(it as u32)), tag, sends);
            // SAFETY: the module's contract.
            Ok(Posted(unsafe { group.post(how, span(buffer), Box::new(owner))? }, name))
        })
    }

    /// The rank at a message's other end, if it is done.
    fn test(&self, py: Python, message: &Posted) -> PyResult<Option<u32>> {
        if let Ok(Some(rank)) = message.0.outcome() {
            return Ok(Some(rank.0));
        }
        self.call(Call(py, message.1), |_, group| Ok(group.test(&message.0)?.map(|it| it.0)))
    }

    /// Waits for that, for at most `seconds` or else the group's timeout.
    fn wait(&self, py: Python, message: &Posted, seconds: Option<f64>) -> PyResult<u32> {
        if let Ok(Some(rank)) = message.0.outcome() {
            return Ok(rank.0);
        }
        self.call(Call(py, message.1), |_, group| {
            Ok(group.wait(&message.0, seconds.map(duration))?.0)
        })
    }

    /// Has the group's worker call `work`, which raises nothing, after what it was given earlier.
    fn submit(&self, py: Python, work: Py<PyAny>) -> PyResult<Submitted> {
        self.call(Call(py, "an asynchronous collective"), |process, _| {
            let host = Device::cpu(process.engine.settings());
            let worker =
                self.worker.get_or_init(|| host.create_stream()).as_ref().map_err(Clone::clone)?;
            worker.call(move || {
                _ = Python::try_attach(|py| work.call0(py).map_err(|it| it.print(py)))
            })?;
            let done = host.create_event()?;
            worker.record(&done).map(|()| Submitted(done))
        })
    }

    fn set_timeout(&self, py: Python, seconds: f64, on_device_too: bool) -> PyResult<()> {
        self.call(Call(py, "set_timeout"), |process, group| {
            group.set_timeout(duration(seconds));
            if on_device_too {
                groups(process)?.limit_device_waits(duration(seconds));
            }
            Ok(())
        })
    }

    /// Fails the host's waits in the group, and all later calls.
    fn abort(&self) {
        lock(&self.group).iter().for_each(|group| group.abort());
    }

    /// Ends this PE's part. A second call does nothing, and a failed job is no error.
    fn close(&self, py: Python) -> PyResult<()> {
        let Some(group) = lock(&self.group).take() else { return Ok(()) };
        if about_job(|job| group.belongs_to(&job.engine)) != Some(true) {
            return Ok(());
        }
        Call(py, "destroy_process_group").blocking(|process| {
            groups(process)?.close(group).or_else(|error| {
                process.engine.job().require_peers().map_or(Ok(()), |()| Err(error))
            })
        })
    }
}

/// A send or a receive that has begun, and its call's name.
#[pyclass(frozen, name = "_Posted", module = "_rocshmem4py")]
pub struct Posted(Pending, &'static str);

/// The end of something that a group's worker has been given.
#[pyclass(frozen, name = "_Submitted", module = "_rocshmem4py")]
pub struct Submitted(Event);

#[pymethods]
impl Submitted {
    /// Says whether the end has come within `seconds`. The work itself ends if the job fails.
    fn wait(&self, py: Python, seconds: Option<f64>) -> PyResult<bool> {
        let (start, limit) = (Instant::now(), seconds.map_or(Duration::MAX, duration));
        let look = || {
            Ok(self.0.is_done()?.then_some(true).or((start.elapsed() >= limit).then_some(false)))
        };
        Call(py, "wait").anywhere(|| interrupt::poll_worker(look))
    }
}

functions! {
    /// What this PE tells the other members of a new group, if its job has made room for groups.
    fn _group_offer(Call(py, _)) -> Option<Vec<u64>> {
        Call(py, MAKING).blocking(|process| process.groups().map(Groups::offer).transpose())
    }

    /// Makes that room, on every PE. From then on another PE's end is an exception in this one's waits.
    fn _prepare_groups(Call(py, _)) {
        allocating(Call(py, MAKING), |process| {
            process.prepare_groups().map(|()| interrupt::watch_peers(&process.engine))
        })
    }

    /// Whether the job runs on the simulator.
    fn _is_simulated(call) -> bool {
        call.quick(|process| Ok(process.engine.backend().capabilities.is_simulated))
    }

    /// Lets the simulator run other PEs, in a loop that waits for them outside the library.
    fn _pause(Call(py, _)) {
        Call(py, MAKING).blocking(|process| process.engine.runtime().transport().pause(&mut Backoff::new()))
    }

    /// The numbers by which a group knows a dtype and an operator.
    fn _reduction(call, dtype: &str, op: u32) -> (u32, u32) {
        number_kind(dtype).map(|kind| (kind as u32, op)).map_err(|error| call.raise(error))
    }
}
