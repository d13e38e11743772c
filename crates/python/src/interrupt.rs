//! Waits that Ctrl-C can end, and in a job of process groups, another PE's end too.
//!
//! Python runs a signal's handler only when asked. The runtime's polling loop asks through
//! [`interrupter`]; work that blocks in a driver or on a socket runs [`on_helper_thread`].

use std::cell::Cell;
use std::sync::mpsc::{self, TryRecvError};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use oxshmem_core::mutex::lock;
use oxshmem_core::{Backoff, Result, bail, error, scheduler, threads};
use oxshmem_engine::Engine;
use oxshmem_engine::process::Process;
use pyo3::prelude::*;

/// How often a wait takes the GIL to run handlers. With a busy thread beside it, that costs 5 ms.
const ASK_EVERY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
enum State {
    /// The thread is in no call from Python.
    Outside,
    /// It is in one, which has not yet waited for long.
    Called,
    /// It last ran handlers at this time.
    Waiting(Instant),
}

thread_local! {
    static STATE: Cell<State> = const { Cell::new(State::Outside) };
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// The PE that outlives its peers, if this is one.
static OUTLIVING: Mutex<Weak<Engine>> = Mutex::new(Weak::new());

pub fn watch_peers(engine: &Arc<Engine>) {
    *lock(&OUTLIVING) = Arc::downgrade(engine);
}

pub fn forget_peers() {
    *lock(&OUTLIVING) = Weak::new();
}

pub fn interrupter() -> Result<()> {
    run_handlers(|| {
        let engine = lock(&OUTLIVING).upgrade();
        engine.map_or(Ok(()), |it| it.job().require_peers())
    })
}

/// Now and then runs Python's handlers of signals, and `also`.
fn run_handlers(also: impl FnOnce() -> Result<()>) -> Result<()> {
    match STATE.get() {
        State::Called => STATE.set(State::Waiting(Instant::now())),
        State::Waiting(since) if since.elapsed() >= ASK_EVERY => {
            if let Some(Err(raised)) = Python::try_attach(|py| py.check_signals()) {
                RAISED.set(Some(raised));
                bail!(Interrupted, "a signal ended the wait");
            }
            also()?;
            STATE.set(State::Waiting(Instant::now()));
        }
        _ => {}
    }
    Ok(())
}

/// Resets the thread's state when the call ends, even by a panic.
struct CallGuard;

impl Drop for CallGuard {
    fn drop(&mut self) {
        STATE.set(State::Outside);
    }
}

/// Runs `work` without the GIL. The outer error is what a signal's handler raised in that time.
pub fn detached<R: Send>(
    py: Python,
    work: impl FnOnce() -> Result<R> + Send,
) -> PyResult<Result<R>> {
    // The wait that a handler has interrupted may hold a team's lock.
    if !matches!(STATE.get(), State::Outside) {
        let cure = "raise an exception there, and make the call where that is caught";
        return Ok(Err(error!(
            BadArgument,
            "a signal's handler cannot call during a wait: {cure}"
        )));
    }
    let result = py.detach(|| as_a_call(work));
    RAISED.take().map_or(Ok(result), Err)
}

/// Runs `work`, whose waits can be interrupted.
pub fn as_a_call<R>(work: impl FnOnce() -> R) -> R {
    STATE.set(State::Called);
    let _guard = CallGuard;
    work()
}

/// Repeats `test` until it returns a value. In a job, it makes network progress meanwhile.
pub fn poll<R>(job: Option<&Process>, mut test: impl FnMut() -> Result<Option<R>>) -> Result<R> {
    if let Some(process) = job {
        return process.engine.runtime().poll(test);
    }
    let mut backoff = Backoff::new();
    loop {
        if let Some(found) = test()? {
            return Ok(found);
        }
        backoff.pause();
        Backoff::allow_interruption()?;
    }
}

/// The same, for a thread of this process whose own waits end if a PE does.
pub fn poll_worker<R>(mut test: impl FnMut() -> Result<Option<R>>) -> Result<R> {
    let mut backoff = Backoff::new();
    loop {
        if let Some(found) = test()? {
            return Ok(found);
        }
        match scheduler::active_hooks() {
            Some(hooks) => hooks.pause(&mut backoff),
            None => backoff.pause(),
        }
        run_handlers(|| Ok(()))?;
    }
}

/// Does `work` on a thread of its own, which goes on by itself if the wait for it is interrupted.
pub fn on_helper_thread<R: Send + 'static>(
    job: Option<&Process>,
    work: impl FnOnce() -> Result<R> + Send + 'static,
) -> Result<R> {
    let (sender, outcome) = mpsc::sync_channel(1);
    threads::spawn("wait", scheduler::scheduled(move || _ = sender.send(work())))
        .map_err(|why| error!(Exhausted, "no thread can be started: {why}; raise `ulimit -u`"))?;
    poll(job, || match outcome.try_recv() {
        Ok(result) => result.map(Some),
        Err(TryRecvError::Empty) => Ok(None),
        Err(_) => bail!(PeFailed, "oxshmem has a bug, shown above: please report it"),
    })
}
