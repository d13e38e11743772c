//! Calls that are queued on a stream. With the invalid team, a collective queues nothing.

use oxshmem_core::{NumberKind, Pe, ReduceOp, Result, Team, TeamRank, bail, error};
use oxshmem_engine::StreamCalls;
use oxshmem_engine::process::{comparison, signal_update};
use pyo3::prelude::*;

use crate::boundary::{Call, functions, pointer};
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

impl Call<'_> {
    /// Queues work on `stream`. That can block: on a full queue, or for a compiler.
    fn queue_on(
        self,
        team: i64,
        stream: usize,
        work: impl FnOnce(StreamCalls, &Team) -> Result<()> + Send,
    ) -> PyResult<()> {
        self.blocking(|process| {
            let queue =
                |team: &Team| with_stream(process, stream, |it| work(process.engine.on(it), team));
            process.teams.with(handle(team), queue).map(drop)
        })
    }

    fn queue(
        self,
        stream: usize,
        work: impl FnOnce(StreamCalls) -> Result<()> + Send,
    ) -> PyResult<()> {
        self.queue_on(WORLD, stream, |on, _| work(on))
    }

    /// Checks the local side of a transfer.
    fn check(self, address: usize, bytes: usize, access: Access) -> PyResult<Self> {
        self.quick(|process| local(&process.engine, address, bytes, access).map(|_| self))
    }
}

pub fn number_kind(dtype: &str) -> Result<NumberKind> {
    let name = dtype.trim_start_matches("torch.");
    let found = NUMBERS.iter().find(|(its, _)| its.eq_ignore_ascii_case(name));
    found.map(|it| it.1).ok_or_else(|| {
        let names = NUMBERS.map(|it| it.0).join(", ");
        error!(BadArgument, "{dtype:?} cannot be reduced: give one of {names}")
    })
}

functions! {
    /// Queues a write of `nelems` bytes from `source` to `pe`'s copy of `dest`.
    fn rocshmem_putmem_on_stream(
        call,
        dest: usize,
        source: usize,
        nelems: usize,
        pe: i32,
        stream: usize,
    ) {
        call.check(source, nelems, Read)?.queue(stream, |on| {
            // SAFETY: the crate's contract.
            unsafe { on.put(pointer(dest), pointer(source), nelems, Pe(pe as u32)) }
        })
    }

    /// Queues a read of `nelems` bytes from `pe`'s copy of `source` into `dest`.
    fn rocshmem_getmem_on_stream(
        call,
        dest: usize,
        source: usize,
        nelems: usize,
        pe: i32,
        stream: usize,
    ) {
        call.check(dest, nelems, Write)?.queue(stream, |on| {
            // SAFETY: the crate's contract.
            unsafe { on.get(pointer(dest), pointer(source), nelems, Pe(pe as u32)) }
        })
    }

    /// Queues a put, and after it an update of `pe`'s copy of the 8-byte word at `sig_addr`.
    fn rocshmem_putmem_signal_on_stream(
        call,
        dest: usize,
        source: usize,
        nelems: usize,
        sig_addr: usize,
        signal: u64,
        sig_op: i32,
        pe: i32,
        stream: usize,
    ) {
        call.check(source, nelems, Read)?.queue(stream, |on| {
            let (source, signal) =
                (pointer(source), signal_update(pointer(sig_addr), sig_op, signal)?);
            // SAFETY: the crate's contract.
            unsafe { on.put_signal(pointer(dest), source, nelems, signal, Pe(pe as u32)) }
        })
    }

    /// Holds the stream until this PE's 8-byte word at `sig_addr` compares as asked.
    fn rocshmem_signal_wait_until_on_stream(
        call,
        sig_addr: usize,
        cmp: i32,
        cmp_value: u64,
        stream: usize,
    ) {
        call.queue(stream, |on| on.wait_until(pointer(sig_addr), comparison(cmp)?, cmp_value))
    }

    /// Queues the completion of what the stream's earlier kernels issued.
    fn rocshmem_quiet_on_stream(call, stream: usize) {
        call.queue(stream, |on| on.quiet())
    }

    /// Queues a quiet, and holds the stream until every PE's has reached this call.
    fn rocshmem_barrier_all_on_stream(call, stream: usize) {
        call.queue_on(WORLD, stream, |on, team| on.barrier(team))
    }

    /// Holds the stream until every PE's has reached this call.
    fn rocshmem_sync_all_on_stream(call, stream: usize) {
        call.queue_on(WORLD, stream, |on, team| on.sync(team))
    }

    /// Queues a quiet, and holds the stream until every member's has reached this call.
    fn rocshmem_barrier_on_stream(call, team: i64, stream: usize) {
        call.queue_on(team, stream, |on, team| on.barrier(team))
    }

    /// Holds the stream until every member's has reached this call.
    fn rocshmem_team_sync_on_stream(call, team: i64, stream: usize) {
        call.queue_on(team, stream, |on, team| on.sync(team))
    }

    /// Queues a send of block `j` of member `i`'s `source` to block `i` of member `j`'s `dest`. A
    /// block has `size` bytes.
    fn rocshmem_alltoallmem_on_stream(
        call,
        team: i64,
        dest: usize,
        source: usize,
        size: usize,
        stream: usize,
    ) {
        call.queue_on(team, stream, |on, team| {
            on.all_to_all(team, pointer(dest), pointer(source), size)
        })
    }

    /// Queues a copy of `nelems` bytes from the `source` of rank `pe_root` to every member's
    /// `dest`.
    fn rocshmem_broadcastmem_on_stream(
        call,
        team: i64,
        dest: usize,
        source: usize,
        nelems: usize,
        pe_root: i32,
        stream: usize,
    ) {
        call.queue_on(team, stream, |on, team| {
            on.broadcast(team, pointer(dest), pointer(source), nelems, TeamRank(pe_root as u32))
        })
    }

    /// Queues a reduction of the members' `nreduce` numbers at `source` into every member's `dest`.
    /// `dtype` is NumPy's or torch's, or a name such as "float32"; `op` is ROCSHMEM_SUM or its
    /// like.
    fn rocshmem_reduce_on_stream(
        call,
        team: i64,
        dest: usize,
        source: usize,
        nreduce: usize,
        dtype: Bound<PyAny>,
        op: i32,
        stream: usize,
    ) {
        let name = dtype.getattr_opt("__name__")?.unwrap_or(dtype).to_string();
        let kind = number_kind(&name).map_err(|error| call.raise(error))?;
        call.queue_on(team, stream, |on, team| {
            let Some(op) = ReduceOp::from_repr(op as u32) else {
                let cure = "give one of ROCSHMEM_SUM, MAX, MIN, PROD, AND, OR and XOR";
                bail!(BadArgument, "there is no operator {op}: {cure}");
            };
            on.all_reduce(team, pointer(dest), pointer(source), nreduce, kind, op)
        })
    }
}
