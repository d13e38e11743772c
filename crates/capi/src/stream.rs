//! Calls that are queued on a stream. With the invalid team, a collective queues nothing.

use std::ffi::{c_char, c_void};

use oxshmem_core::{NumberKind, Pe, ReduceOp, Result, Team, TeamRank};
use oxshmem_engine::StreamCalls;
use oxshmem_engine::process::{Process, comparison, signal_update};

use crate::boundary::Call;

/// A call, and the stream that it names.
struct Queue(Call, *mut c_void);

impl Queue {
    /// # Safety
    /// As for [`Call::new`], and `stream` is null or a stream of the job's device.
    unsafe fn new(call: *const c_char, stream: *mut c_void) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { Call::new(call) }, stream)
    }

    fn with_stream(
        &self,
        process: &Process,
        work: impl FnOnce(StreamCalls) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: the promise made to `new`.
        work(process.engine.on(&unsafe { process.engine.device().borrow_stream(self.1) }))
    }

    fn run(self, work: impl FnOnce(StreamCalls) -> Result<()>) {
        self.0.run(|process| self.with_stream(process, work));
    }

    fn on_team(self, team: *const c_void, work: impl FnOnce(StreamCalls, &Team) -> Result<()>) {
        self.0.run(|it| it.teams.with(team, |team| self.with_stream(it, |on| work(on, team))));
    }
}

/// Writes `bytes` from `source` to `pe`'s copy of `dest`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_stream_put(
    call: *const c_char,
    stream: *mut c_void,
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    pe: i32,
) {
    let (dest, source, pe) = (dest.cast(), source.cast(), Pe(pe as u32));
    // SAFETY: the crate's contract.
    unsafe { Queue::new(call, stream).run(|on| on.put(dest, source, bytes, pe)) }
}

/// Reads `bytes` from `pe`'s copy of `source` into `dest`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_stream_get(
    call: *const c_char,
    stream: *mut c_void,
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    pe: i32,
) {
    let (dest, source, pe) = (dest.cast(), source.cast(), Pe(pe as u32));
    // SAFETY: the crate's contract.
    unsafe { Queue::new(call, stream).run(|on| on.get(dest, source, bytes, pe)) }
}

/// Puts, and then updates the same PE's copy of `signal`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_stream_put_signal(
    call: *const c_char,
    stream: *mut c_void,
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    signal: *mut u64,
    value: u64,
    op: i32,
    pe: i32,
) {
    let (dest, source, pe) = (dest.cast(), source.cast(), Pe(pe as u32));
    // SAFETY: the crate's contract.
    unsafe {
        Queue::new(call, stream)
            .run(|on| on.put_signal(dest, source, bytes, signal_update(signal, op, value)?, pe));
    }
}

/// Holds the stream until a signal word compares as asked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_stream_wait_until(
    call: *const c_char,
    stream: *mut c_void,
    signal: *mut u64,
    compare: i32,
    value: u64,
) {
    // SAFETY: the crate's contract.
    unsafe { Queue::new(call, stream) }
        .run(|on| on.wait_until(signal, comparison(compare)?, value));
}

/// Completes what the stream's earlier work issued on the default context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_stream_quiet(call: *const c_char, stream: *mut c_void) {
    // SAFETY: the crate's contract.
    unsafe { Queue::new(call, stream) }.run(|on| on.quiet());
}

/// Holds the stream until every member's has come here; with `complete`, after a quiet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_stream_sync(
    call: *const c_char,
    stream: *mut c_void,
    team: *const c_void,
    complete: bool,
) {
    // SAFETY: the crate's contract.
    unsafe { Queue::new(call, stream) }
        .on_team(team, |on, team| if complete { on.barrier(team) } else { on.sync(team) });
}

/// Sends block `j` of member `i`'s `source` to block `i` of member `j`'s `dest`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_stream_all_to_all(
    call: *const c_char,
    stream: *mut c_void,
    team: *const c_void,
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
) {
    // SAFETY: the crate's contract.
    unsafe { Queue::new(call, stream) }
        .on_team(team, |on, team| on.all_to_all(team, dest.cast(), source.cast(), bytes));
}

/// Copies `root`'s `source` to every member's `dest`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_stream_broadcast(
    call: *const c_char,
    stream: *mut c_void,
    team: *const c_void,
    dest: *mut c_void,
    source: *const c_void,
    bytes: usize,
    root: i32,
) {
    // SAFETY: the crate's contract.
    unsafe { Queue::new(call, stream) }.on_team(team, |on, team| {
        on.broadcast(team, dest.cast(), source.cast(), bytes, TeamRank(root as u32))
    });
}

/// Combines the members' `count` numbers at `source` into every member's `dest`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oxshmem_stream_reduce(
    call: *const c_char,
    stream: *mut c_void,
    team: *const c_void,
    dest: *mut c_void,
    source: *const c_void,
    count: usize,
    kind: NumberKind,
    op: ReduceOp,
) {
    // SAFETY: the crate's contract.
    unsafe { Queue::new(call, stream) }
        .on_team(team, |on, team| on.all_reduce(team, dest.cast(), source.cast(), count, kind, op));
}
