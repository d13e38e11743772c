//! The calls of a kernel that Triton's interpreter runs on the host. To `oxshmem check`, each of its
//! programs is a workgroup of one lane.
//!
//! A call's words are those that its function in `interop/triton/calls.hpp` takes.

use oxshmem_core::layout::{DEFAULT_CONTEXT, INVALID_CONTEXT, UNTYPED};
use oxshmem_core::probe::{self, Key, Tag, Until};
use oxshmem_core::transport::Completion::{Blocking, NonBlocking};
use oxshmem_core::transport::{Fetch, Transport};
use oxshmem_core::{
    Backoff, Number, NumberKind, ReduceOp, Result, TeamRank, bail, error, with_number,
};
use oxshmem_engine::process::{DEFAULT_HANDLE, Process, comparison, signal_update};
use pyo3::prelude::*;

use crate::boundary::{Call, in_step, pointer};
use crate::local::Access::{Read, Write};
use crate::local::local;
use crate::team::{WORLD, handle};

/// Reports keep a call's name for as long as the process lives.
const NAMES: [&str; 14] = [
    "put",
    "get",
    "get_nbi",
    "putmem_signal_block",
    "signal_op",
    "wait_until",
    "signal_wait_until",
    "fence",
    "quiet",
    "barrier_all",
    "sync_all",
    "alltoall",
    "broadcast",
    "reduce",
];

/// A program's number, what it calls, and the file and line at which it does.
#[derive(FromPyObject)]
struct Site(u64, String, String, u64);

impl Site {
    fn name(&self) -> &'static str {
        NAMES.into_iter().find(|&name| name == self.1).unwrap_or("tl.atomic")
    }

    /// Until the result is dropped, what this thread does is the program's. The GIL must not change
    /// hands in that time, since a check would take its lock for order between programs.
    fn enter(&self) -> Until {
        let (Self(program, _, file, line), name) = (self, self.name());
        let entered = enter(*program);
        probe::tell(Tag::Call, [probe::word(name), name.len() as u64]);
        probe::tell(Tag::Source, [*line, probe::word(file.as_str()), file.len() as u64]);
        entered
    }
}

fn enter(program: u64) -> Until {
    Until::new(Tag::Program, [program], Tag::Program)
}

/// One launch of a kernel.
#[pyclass(frozen, name = "_Grid", module = "_rocshmem4py")]
pub struct Grid(Key);

#[pymethods]
impl Grid {
    #[new]
    fn new() -> Self {
        let key = Key::fresh();
        probe::tell(Tag::Opaque, []);
        probe::tell(Tag::Publish, []);
        key.tell(Tag::Launch);
        Self(key)
    }

    /// Whether a check wants to hear of the programs' own loads, stores and atomics.
    #[getter]
    fn watches_accesses(&self) -> bool {
        probe::tell(Tag::Instruments, []) != 0
    }

    fn begin(&self, program: u64) {
        let _program = enter(program);
        probe::tell(Tag::Group, [self.0.word(), program, 1, 1]);
    }

    fn end(&self, program: u64) {
        let _program = enter(program);
        probe::tell(Tag::GroupEnd, [0, 0]);
    }

    /// The end of a kernel publishes its stores.
    fn finish(&self) {
        self.0.tell(Tag::Launched);
        probe::tell(Tag::Publish, []);
    }

    /// Makes a call that is no wait.
    fn call(&self, py: Python, site: Site, words: Vec<i64>) -> PyResult<()> {
        Call(py, site.name()).blocking(|process| {
            let _program = site.enter();
            // SAFETY: the crate's contract.
            unsafe { make(process, site.name(), &words) }
        })
    }

    /// Gives the index of the first of these waits that is over. If none is, it waits for one if it
    /// `blocks`, and else lets the network and the other PEs take a step.
    fn wait(
        &self,
        py: Python,
        waits: Vec<(Site, [i64; 4])>,
        blocks: bool,
    ) -> PyResult<Option<usize>> {
        let name = waits.last().map_or("wait_until", |it| it.0.name());
        Call(py, name).blocking(|process| {
            let runtime = process.engine.runtime();
            // A wait that is alone can be described in a hang report.
            let is_alone = blocks && waits.len() == 1;
            let find = || {
                for (index, (site, words)) in waits.iter().enumerate() {
                    let _program = site.enter();
                    if is_over(process, *words, is_alone)? {
                        return Ok(Some(index));
                    }
                }
                Ok(None)
            };
            match find()? {
                None if blocks => runtime.poll(find).map(Some),
                None => runtime.transport().pause(&mut Backoff::new()).map(|()| None),
                found => Ok(found),
            }
        })
    }

    /// Tells a check of a load or a store, as runs of an address and a size.
    fn accessed(&self, site: Site, runs: Vec<(u64, u64)>, writes: bool) {
        let _program = site.enter();
        for (address, size) in runs {
            probe::tell(Tag::Copy, [address, size, writes.into()]);
        }
    }

    /// Tells a check of an atomic: each word's address, its old value, and whether it has changed.
    /// It orders whatever its `sem` is, as a lane's does on the CPU device.
    fn updated(&self, site: Site, size: u64, words: Vec<(u64, u64, bool)>) {
        let _program = site.enter();
        for (address, old, has_changed) in words {
            probe::tell(Tag::Load, [address, size, old, 0]);
            if has_changed {
                probe::tell(Tag::Copy, [address, size, 1]);
                probe::tell(Tag::Release, [address]);
            }
        }
    }
}

fn number_kind(kind: i64) -> Result<NumberKind> {
    NumberKind::from_repr(kind as u32).ok_or_else(|| error!(BadArgument, "there is no type {kind}"))
}

/// Tests a word or, if it `blocks`, waits for it.
fn is_over(
    process: &Process,
    [word, kind, compare, value]: [i64; 4],
    blocks: bool,
) -> Result<bool> {
    let (runtime, compare) = (process.engine.runtime(), comparison(compare as i32)?);
    with_number!(number_kind(kind)?, N => {
        let (word, value) = (pointer::<N>(word as usize), N::from_word(value as u64));
        if blocks {
            return runtime.wait_until(word, compare, value).map(|_| true);
        }
        // To a check, the program waits from its first test until one succeeds.
        probe::tell(Tag::Waiting, []);
        let holds = runtime.test(word, compare, value)?;
        if holds {
            probe::tell(Tag::Waited, []);
        }
        Ok(holds)
    })
}

/// # Safety
/// The local side of a transfer is live memory.
unsafe fn make(process: &Process, name: &str, words: &[i64]) -> Result<()> {
    let (engine, runtime) = (&process.engine, process.engine.runtime());
    let at = |address: i64| pointer::<u8>(address as usize);
    let to = |pe: i64| (DEFAULT_HANDLE, pe as i32);
    let times = |count: i64, width: i64| (count as usize).saturating_mul(width as usize);
    let collective = |team, work: &dyn Fn(&_) -> Result<()>| {
        in_step(|| process.teams.with(handle(team), work).map(drop))
    };
    match (name, words) {
        ("put", &[dest, source, count, width, pe]) => {
            let bytes = times(count, width);
            let source = local(engine, source as usize, bytes, Read)?;
            // SAFETY: the caller's promise.
            unsafe { process.put(to(pe), at(dest), source, bytes, Blocking) }
        }
        ("get" | "get_nbi", &[dest, source, count, width, pe]) => {
            let bytes = times(count, width);
            let dest = local(engine, dest as usize, bytes, Write)?;
            let how = if name == "get" { Blocking } else { NonBlocking };
            // SAFETY: the caller's promise.
            unsafe { process.get(to(pe), dest, at(source), bytes, how) }
        }
        ("putmem_signal_block", &[dest, source, bytes, word, value, op, pe]) => {
            let source = local(engine, source as usize, bytes as usize, Read)?;
            let sides = (at(dest), source.cast_const());
            let signal = signal_update(at(word).cast(), op as i32, value as u64)?;
            // SAFETY: the caller's promise.
            unsafe { process.put_signal(to(pe), sides, bytes as usize, signal, Blocking) }
        }
        ("signal_op", &[word, value, op, pe]) => {
            let signal = signal_update(at(word).cast(), op as i32, value as u64)?;
            // SAFETY: no old value is stored.
            unsafe { process.atomic(to(pe), at(word), signal.atomic(), Fetch::No) }.map(drop)
        }
        ("fence", []) => process.fence(DEFAULT_HANDLE, None),
        ("quiet", []) => process.quiet(DEFAULT_HANDLE, None),
        ("barrier_all", []) => in_step(|| process.sync(handle(WORLD), DEFAULT_CONTEXT)),
        ("sync_all", []) => in_step(|| process.sync(handle(WORLD), INVALID_CONTEXT)),
        ("alltoall", &[team, dest, source, count, width]) => collective(team, &|team| {
            runtime.all_to_all(team, at(dest), at(source), (times(count, width), UNTYPED))
        }),
        ("broadcast", &[team, dest, source, count, width, root]) => collective(team, &|team| {
            let (size, root) = ((times(count, width), UNTYPED), TeamRank(root as u32));
            runtime.broadcast(team, at(dest), at(source), size, root)
        }),
        ("reduce", &[team, dest, source, count, kind, op]) => collective(team, &|team| {
            let op = ReduceOp::from_repr(op as u32)
                .ok_or_else(|| error!(BadArgument, "there is no operator {op}"))?;
            runtime.all_reduce(team, at(dest), at(source), count as usize, number_kind(kind)?, op)
        }),
        _ => bail!(BadArgument, "there is no call {name} of {} words", words.len()),
    }
}
