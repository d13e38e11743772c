//! Calls that are queued on a stream. With the invalid team, a collective queues nothing.

use oxshmem_core::{NumberKind, Pe, ReduceOp, Result, Team, TeamRank, bail};
use oxshmem_engine::StreamCalls;
use oxshmem_engine::process::{comparison, signal_update};
use pyo3::prelude::*;

use crate::boundary::{Call, add_functions, pointer};
use crate::local::Access::{self, Read, Write};
use crate::local::local;
use crate::stream::with_stream;
use crate::team::{WORLD, handle};

const NUMBERS: [(&str, NumberKind); 12] = [
    ("int8", NumberKind::I8),
    ("int16", NumberKind::I16),
    ("int32", NumberKind::I32),
    ("int64", NumberKind::I64),
    ("uint8", NumberKind::U8),
    ("uint16", NumberKind::U16),
    ("uint32", NumberKind::U32),
    ("uint64", NumberKind::U64),
    ("float16", NumberKind::F16),
    ("bfloat16", NumberKind::Bf16),
    ("float32", NumberKind::F32),
    ("float64", NumberKind::F64),
];

pub fn add_to(module: &Bound<PyModule>) -> PyResult<()> {
    add_functions!(module: rocshmem_putmem_on_stream, rocshmem_getmem_on_stream,
        rocshmem_putmem_signal_on_stream, rocshmem_signal_wait_until_on_stream,
        rocshmem_quiet_on_stream, rocshmem_barrier_all_on_stream, rocshmem_sync_all_on_stream,
        rocshmem_barrier_on_stream, rocshmem_team_sync_on_stream, rocshmem_alltoallmem_on_stream,
        rocshmem_broadcastmem_on_stream, rocshmem_reduce_on_stream);
    Ok(())
}

/// A call, and the stream that it names. Queuing can block: on a full queue, or for a compiler.
struct Queue<'py>(Call<'py>, usize);

impl Queue<'_> {
    fn on_team(
        self,
        team: i64,
        work: impl FnOnce(StreamCalls, &Team) -> Result<()> + Send,
    ) -> PyResult<()> {
        let Self(call, stream) = self;
        call.blocking(|process| {
            let queue = |team: &Team| {
                with_stream(process.engine.device(), stream, |it| work(process.engine.on(it), team))
            };
            process.teams.with(handle(team), queue).map(drop)
        })
    }

    fn run(self, work: impl FnOnce(StreamCalls) -> Result<()> + Send) -> PyResult<()> {
        self.on_team(WORLD, |on, _| work(on))
    }

    /// Checks the local side of a transfer.
    fn check(self, address: usize, bytes: usize, access: Access) -> PyResult<Self> {
        self.0.quick(|process| local(&process.engine, address, bytes, access).map(drop))?;
        Ok(self)
    }
}

/// Queues a write of `nelems` bytes from `source` to `pe`'s copy of `dest`.
#[pyfunction]
fn rocshmem_putmem_on_stream(
    py: Python,
    dest: usize,
    source: usize,
    nelems: usize,
    pe: i32,
    stream: usize,
) -> PyResult<()> {
    let queue = Queue(Call(py, "rocshmem_putmem_on_stream"), stream);
    queue.check(source, nelems, Read)?.run(|on| {
        // SAFETY: the crate's contract.
        unsafe { on.put(pointer(dest), pointer(source), nelems, Pe(pe as u32)) }
    })
}

/// Queues a read of `nelems` bytes from `pe`'s copy of `source` into `dest`.
#[pyfunction]
fn rocshmem_getmem_on_stream(
    py: Python,
    dest: usize,
    source: usize,
    nelems: usize,
    pe: i32,
    stream: usize,
) -> PyResult<()> {
    let queue = Queue(Call(py, "rocshmem_getmem_on_stream"), stream);
    queue.check(dest, nelems, Write)?.run(|on| {
        // SAFETY: the crate's contract.
        unsafe { on.get(pointer(dest), pointer(source), nelems, Pe(pe as u32)) }
    })
}

/// Queues a put, and after it an update of `pe`'s copy of the 8-byte word at `sig_addr`.
#[pyfunction]
fn rocshmem_putmem_signal_on_stream(
    py: Python,
    dest: usize,
    source: usize,
    nelems: usize,
    sig_addr: usize,
    signal: u64,
    sig_op: i32,
    pe: i32,
    stream: usize,
) -> PyResult<()> {
    let queue = Queue(Call(py, "rocshmem_putmem_signal_on_stream"), stream);
    queue.check(source, nelems, Read)?.run(|on| {
        let (source, signal) = (pointer(source), signal_update(pointer(sig_addr), sig_op, signal)?);
        // SAFETY: the crate's contract.
        unsafe { on.put_signal(pointer(dest), source, nelems, signal, Pe(pe as u32)) }
    })
}

/// Holds the stream until this PE's 8-byte word at `sig_addr` compares as asked.
#[pyfunction]
fn rocshmem_signal_wait_until_on_stream(
    py: Python,
    sig_addr: usize,
    cmp: i32,
    cmp_value: u64,
    stream: usize,
) -> PyResult<()> {
    Queue(Call(py, "rocshmem_signal_wait_until_on_stream"), stream)
        .run(|on| on.wait_until(pointer(sig_addr), comparison(cmp)?, cmp_value))
}

/// Queues the completion of what the stream's earlier kernels issued.
#[pyfunction]
fn rocshmem_quiet_on_stream(py: Python, stream: usize) -> PyResult<()> {
    Queue(Call(py, "rocshmem_quiet_on_stream"), stream).run(|on| on.quiet())
}

fn sync(queue: Queue, team: i64, complete: bool) -> PyResult<()> {
    queue.on_team(team, |on, team| if complete { on.barrier(team) } else { on.sync(team) })
}

/// Queues a quiet, and holds the stream until every PE's has come here.
#[pyfunction]
fn rocshmem_barrier_all_on_stream(py: Python, stream: usize) -> PyResult<()> {
    sync(Queue(Call(py, "rocshmem_barrier_all_on_stream"), stream), WORLD, true)
}

/// Holds the stream until every PE's has come here.
#[pyfunction]
fn rocshmem_sync_all_on_stream(py: Python, stream: usize) -> PyResult<()> {
    sync(Queue(Call(py, "rocshmem_sync_all_on_stream"), stream), WORLD, false)
}

/// Queues a quiet, and holds the stream until every member's has come here.
#[pyfunction]
fn rocshmem_barrier_on_stream(py: Python, team: i64, stream: usize) -> PyResult<()> {
    sync(Queue(Call(py, "rocshmem_barrier_on_stream"), stream), team, true)
}

/// Holds the stream until every member's has come here.
#[pyfunction]
fn rocshmem_team_sync_on_stream(py: Python, team: i64, stream: usize) -> PyResult<()> {
    sync(Queue(Call(py, "rocshmem_team_sync_on_stream"), stream), team, false)
}

/// Queues a send of block `j` of member `i`'s `source` to block `i` of member `j`'s `dest`. A block
/// has `size` bytes.
#[pyfunction]
fn rocshmem_alltoallmem_on_stream(
    py: Python,
    team: i64,
    dest: usize,
    source: usize,
    size: usize,
    stream: usize,
) -> PyResult<()> {
    let queue = Queue(Call(py, "rocshmem_alltoallmem_on_stream"), stream);
    queue.on_team(team, |on, team| on.all_to_all(team, pointer(dest), pointer(source), size))
}

/// Queues a copy of `nelems` bytes from the `source` of rank `pe_root` to every member's `dest`.
#[pyfunction]
fn rocshmem_broadcastmem_on_stream(
    py: Python,
    team: i64,
    dest: usize,
    source: usize,
    nelems: usize,
    pe_root: i32,
    stream: usize,
) -> PyResult<()> {
    let queue = Queue(Call(py, "rocshmem_broadcastmem_on_stream"), stream);
    queue.on_team(team, |on, team| {
        on.broadcast(team, pointer(dest), pointer(source), nelems, TeamRank(pe_root as u32))
    })
}

fn number_kind(dtype: &str) -> Result<NumberKind> {
    let name = dtype.trim_start_matches("torch.");
    match NUMBERS.iter().find(|(its, _)| its.eq_ignore_ascii_case(name)) {
        Some(&(_, kind)) => Ok(kind),
        None => bail!(
            BadArgument,
            "{dtype:?} cannot be reduced: give one of {}",
            NUMBERS.map(|it| it.0).join(", ")
        ),
    }
}

/// Queues a reduction of the members' `nreduce` numbers at `source` into every member's `dest`.
/// `dtype` is NumPy's or torch's, or a name such as "float32"; `op` is ROCSHMEM_SUM or its like.
#[pyfunction]
fn rocshmem_reduce_on_stream(
    py: Python,
    team: i64,
    dest: usize,
    source: usize,
    nreduce: usize,
    dtype: Bound<PyAny>,
    op: i32,
    stream: usize,
) -> PyResult<()> {
    let call = Call(py, "rocshmem_reduce_on_stream");
    let name = dtype.getattr_opt("__name__")?.unwrap_or(dtype).to_string();
    let kind = number_kind(&name).map_err(|error| call.raise(error))?;
    Queue(call, stream).on_team(team, |on, team| {
        let Some(op) = ReduceOp::from_repr(op as u32) else {
            let cure = "give one of ROCSHMEM_SUM, MAX, MIN, PROD, AND, OR and XOR";
            bail!(BadArgument, "there is no operator {op}: {cure}");
        };
        on.all_reduce(team, pointer(dest), pointer(source), nreduce, kind, op)
    })
}
