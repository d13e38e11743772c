//! A stream's work, and the thread that does it in order.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use oxshmem_core::mutex::lock;
use oxshmem_core::probe::{self, Key, Tag, Until, tell};
use oxshmem_core::{Error, Result, error, shim};

use super::fork;
use super::pool::Pool;
use super::threads::{self, Poller, Signal};
use crate::Grid;
use crate::op::{HostFunction, MemoryOp, Trampoline, Transfer};

/// When a stream passed an event, or the failure that came before it.
pub type Stamp = Arc<OnceLock<Result<Instant>>>;

#[derive(Clone)]
pub enum Work {
    Launch(Arc<Trampoline>, Grid),
    Transfer(Transfer),
    MemoryOps(Arc<[MemoryOp]>),
    Call(HostFunction),
    Stamp(Stamp),
    After(Mark),
    /// As `After`, and takes over the other queue's failure.
    Join(Mark),
}

// SAFETY: whoever queues work promises that its addresses are valid for another thread.
unsafe impl Send for Work {}
// SAFETY: sharing work only reads the addresses themselves.
unsafe impl Sync for Work {}

impl Work {
    /// # Safety
    ///
    /// The work's addresses are valid now.
    pub unsafe fn run(&self, pool: &Arc<Pool>) -> Result<()> {
        match *self {
            Self::Launch(ref kernel, grid) => pool.run(kernel, grid)?,
            Self::Transfer(Transfer::Copy { dst, src, len }) => {
                probe::copies(dst, Some(src), len);
                // SAFETY: the caller's promise.
                unsafe { shim::copy(dst, src, len) }
            }
            Self::Transfer(Transfer::Fill { dst, byte, len }) => {
                probe::copies(dst, None, len);
                // SAFETY: the caller's promise.
                unsafe { dst.write_bytes(byte, len) }
            }
            // SAFETY: the caller's promise.
            Self::MemoryOps(ref ops) => ops.iter().for_each(|&op| unsafe { run_memory_op(op) }),
            Self::Call(ref function) => catch_unwind(AssertUnwindSafe(|| function()))
                .map_err(|_| error!(Device, "a host function on the stream panicked"))?,
            Self::Stamp(ref stamp) => _ = stamp.set(Ok(Instant::now())),
            Self::After(ref mark) => mark.wait(),
            Self::Join(ref mark) => {
                mark.wait();
                mark.queue.take_error()?;
            }
        }
        Ok(())
    }
}

/// # Safety
///
/// The word is valid and aligned.
unsafe fn run_memory_op(op: MemoryOp) {
    let (address, value) = op.operands();
    // SAFETY: the caller's promise.
    let word = unsafe { AtomicU64::from_ptr(address) };
    // The release pairs with the acquire of a wait, on a stream or in a kernel.
    let done = || match op {
        MemoryOp::Write { .. } => {
            tell(Tag::Release, [probe::word(address)]);
            word.store(value, Ordering::Release);
            true
        }
        MemoryOp::WaitEqual { .. } => word.load(Ordering::Acquire) == value,
        MemoryOp::WaitAtLeast { .. } => word.load(Ordering::Acquire) >= value,
    };
    let mut poller = Poller::default();
    let _waiting = Until::new(Tag::Waiting, [], Tag::Waited);
    while !done() {
        poller.pause();
    }
    if matches!(op, MemoryOp::WaitEqual { .. } | MemoryOp::WaitAtLeast { .. }) {
        tell(Tag::Load, [probe::word(address), 8, value]);
    }
}

/// The work that a queue had been given at some moment.
#[derive(Clone)]
pub struct Mark {
    queue: Arc<Queue>,
    count: u64,
    /// That of the last of the work.
    key: Key,
}

impl Mark {
    pub fn is_reached(&self) -> bool {
        lock(&self.queue.state).done >= self.count
    }

    /// The caller has learnt that the work is done.
    pub fn was_seen(&self) {
        self.key.tell(Tag::Acquire);
    }

    pub fn wait(&self) {
        let reached = |state: &mut State| {
            if state.done < self.count {
                state.wake_at = Some(state.wake_at.map_or(self.count, |at| at.min(self.count)));
            }
            state.done >= self.count
        };
        drop(self.queue.work_done.wait(
            (&self.queue.state, lock(&self.queue.state)),
            None,
            reached,
        ));
        self.was_seen();
    }
}

#[derive(Default)]
struct State {
    waiting: VecDeque<(Work, Key)>,
    last_key: Key,
    given: u64,
    done: u64,
    /// The least `done` that a thread waits for.
    wake_at: Option<u64>,
    /// Until this is reported, later work is skipped: it might wait for what the failure left undone.
    error: Option<Error>,
    has_thread: bool,
    closed: bool,
}

pub struct Queue {
    pool: Arc<Pool>,
    state: Mutex<State>,
    work_given: Signal,
    work_done: Signal,
}

impl Queue {
    pub fn new(pool: &Arc<Pool>) -> Arc<Self> {
        let (state, work_given, work_done) = Default::default();
        Arc::new(Self { pool: pool.clone(), state, work_given, work_done })
    }

    pub fn push(self: &Arc<Self>, work: Work) -> Result<Mark> {
        let key = Key::fresh();
        key.tell(Tag::Queued);
        let mut state = lock(&self.state);
        if !state.has_thread {
            let queue = self.clone();
            threads::spawn("stream", move || queue.serve())?;
            state.has_thread = true;
        }
        fork::work_queued();
        state.waiting.push_back((work, key.clone()));
        state.last_key = key.clone();
        state.given += 1;
        let (count, was_idle) = (state.given, state.given == state.done + 1);
        drop(state);
        if was_idle {
            self.work_given.wake_one();
        }
        Ok(Mark { queue: self.clone(), count, key })
    }

    pub fn mark(self: &Arc<Self>) -> Mark {
        let state = lock(&self.state);
        Mark { queue: self.clone(), count: state.given, key: state.last_key.clone() }
    }

    pub fn take_error(&self) -> Result<()> {
        lock(&self.state).error.take().map_or(Ok(()), Err)
    }

    /// Lets the thread end when it has done all its work.
    pub fn close(&self) {
        lock(&self.state).closed = true;
        self.work_given.wake_one();
    }

    /// Whether nothing is left to do or to report, and nothing more will come.
    pub fn is_finished(&self) -> bool {
        let state = lock(&self.state);
        state.closed && state.done == state.given && state.error.is_none()
    }

    fn serve(&self) {
        let mut state = lock(&self.state);
        loop {
            state = self
                .work_given
                .wait((&self.state, state), None, |it| it.closed || !it.waiting.is_empty());
            let Some((work, key)) = state.waiting.pop_front() else { return };
            let earlier_error = state.error.clone();
            drop(state);
            key.tell(Tag::Start);
            // An event shows its time before the work counts as done.
            if let Work::Stamp(_) = work {
                key.tell(Tag::Done);
            }
            let outcome = match (&work, earlier_error) {
                // SAFETY: the promise of whoever queued the work.
                (_, None) => unsafe { work.run(&self.pool) },
                (Work::Stamp(stamp), Some(error)) => stamp.set(Err(error)).or(Ok(())),
                (_, Some(_)) => Ok(()),
            };
            drop(work);
            fork::work_done();
            key.tell(Tag::Done);
            state = lock(&self.state);
            state.done += 1;
            if let Err(error) = outcome {
                state.error = Some(error);
            }
            if state.wake_at.is_some_and(|at| at <= state.done) {
                state.wake_at = None;
                self.work_done.wake_all();
            }
        }
    }
}
