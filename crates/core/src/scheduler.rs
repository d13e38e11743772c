//! How a scheduler that runs one thread at a time learns of the threads that the library starts.
//!
//! The simulator gives a [`SchedulerHooks`] to the thread that starts it. The CPU device passes seats on to
//! its own threads, and blocks, wakes and polls through them. Other backends give none.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use crate::Backoff;

/// One thread's place among threads that take turns.
pub trait SchedulerHooks: Send + Sync {
    /// Whether turns are still taken. Once they are not, no method waits for one.
    fn is_serialized(&self) -> bool;

    /// A seat for a thread that is about to start.
    fn add(&self) -> Arc<dyn SchedulerHooks>;

    /// Waits for a new thread's first turn.
    fn sit(&self);

    /// Ends the last turn.
    fn rise(&self);

    /// Takes no turn until [`wake`](Self::wake) is called.
    fn block(&self);

    /// Lets the blocked thread have turns again. Another thread calls this.
    fn wake(&self);

    /// May let others go on, because the thread may be polling.
    fn yield_now(&self);

    /// Lets others go on after a poll that failed.
    fn pause(&self, backoff: &mut Backoff);

    /// Says whether the thread is at work that is slow, and sure to end with no other's help.
    fn set_busy(&self, busy: bool);
}

thread_local! {
    static HOOKS: RefCell<Option<Arc<dyn SchedulerHooks>>> = const { RefCell::new(None) };
    static HOLDS_A_LOCK: Cell<bool> = const { Cell::new(false) };
}

/// The calling thread's seat.
#[inline]
pub fn hooks() -> Option<Arc<dyn SchedulerHooks>> {
    HOOKS.try_with(|hooks| hooks.borrow().clone()).ok().flatten()
}

/// The calling thread's seat, if it takes turns.
pub fn active_hooks() -> Option<Arc<dyn SchedulerHooks>> {
    hooks().filter(|hooks| hooks.is_serialized())
}

/// Gives the calling thread a seat.
pub fn set_hooks(hooks: Arc<dyn SchedulerHooks>) {
    HOOKS.set(Some(hooks));
}

/// In a forked child, gives up the thread's seat with no word to the parent's scheduler.
pub fn forget_hooks() {
    _ = HOOKS.try_with(|hooks| std::mem::forget(hooks.take()));
}

/// Makes the `body` of a thread that is about to start take turns, if the calling thread does.
pub fn scheduled(body: impl FnOnce() + Send) -> impl FnOnce() + Send {
    let hooks = hooks().map(|hooks| hooks.add());
    move || {
        let Some(hooks) = hooks else { return body() };
        set_hooks(hooks.clone());
        hooks.sit();
        body();
        hooks.rise();
    }
}

/// Does `work` under a lock that this PE's other threads may want, so none of them gets a turn.
#[inline]
pub fn under_a_lock<R>(work: impl FnOnce() -> R) -> R {
    let before = HOLDS_A_LOCK.replace(true);
    let result = work();
    HOLDS_A_LOCK.set(before);
    result
}

/// Whether the calling thread is [`under_a_lock`].
pub fn holds_a_lock() -> bool {
    HOLDS_A_LOCK.get()
}

/// Does `work`, such as compiling, for which others wait however long it takes.
pub fn while_busy<R>(work: impl FnOnce() -> R) -> R {
    let hooks = hooks();
    hooks.iter().for_each(|hooks| hooks.set_busy(true));
    let result = work();
    hooks.iter().for_each(|hooks| hooks.set_busy(false));
    result
}
