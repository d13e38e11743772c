//! Hooks for a scheduler that runs the library's threads one at a time.
//!
//! The simulator sets [`SchedulerHooks`] on the thread that starts it. The CPU device gives its own
//! threads hooks too, and blocks, wakes and polls through them. Other backends set none.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use crate::Backoff;

/// One thread's handle on the scheduler.
pub trait SchedulerHooks: Send + Sync {
    /// Whether threads still run one at a time. Once they do not, no method waits to be scheduled.
    fn is_serialized(&self) -> bool;

    /// The hooks of a thread that is about to start.
    fn add(&self) -> Arc<dyn SchedulerHooks>;

    /// Waits until a new thread is first scheduled.
    fn on_start(&self);

    /// Removes the thread from the scheduler as it ends.
    fn on_exit(&self);

    /// Is not scheduled until [`wake`](Self::wake) is called.
    fn block(&self);

    /// Makes the blocked thread runnable again. Another thread calls this.
    fn wake(&self);

    /// May let others go on, because the thread may be polling.
    fn yield_now(&self);

    /// Lets others go on after a poll that failed.
    fn pause(&self, backoff: &mut Backoff);

    /// Says whether the thread is doing slow work that needs no other thread in order to end.
    fn set_busy(&self, busy: bool);
}

thread_local! {
    static HOOKS: RefCell<Option<Arc<dyn SchedulerHooks>>> = const { RefCell::new(None) };
    static HOLDS_A_LOCK: Cell<bool> = const { Cell::new(false) };
}

/// The calling thread's hooks.
#[inline]
pub fn hooks() -> Option<Arc<dyn SchedulerHooks>> {
    HOOKS.try_with(|hooks| hooks.borrow().clone()).ok().flatten()
}

/// The calling thread's hooks, if threads still run one at a time.
pub fn active_hooks() -> Option<Arc<dyn SchedulerHooks>> {
    hooks().filter(|hooks| hooks.is_serialized())
}

/// Puts the calling thread under a scheduler.
pub fn set_hooks(hooks: Arc<dyn SchedulerHooks>) {
    HOOKS.set(Some(hooks));
}

/// In a forked child, drops the thread's hooks without telling the parent's scheduler.
pub fn forget_hooks() {
    _ = HOOKS.try_with(|hooks| std::mem::forget(hooks.take()));
}

/// Puts the `body` of a thread that is about to start under the calling thread's scheduler, if any.
pub fn scheduled(body: impl FnOnce() + Send) -> impl FnOnce() + Send {
    let hooks = hooks().map(|hooks| hooks.add());
    move || {
        let Some(hooks) = hooks else { return body() };
        set_hooks(hooks.clone());
        hooks.on_start();
        body();
        hooks.on_exit();
    }
}

/// Does `work` under a lock that this PE's other threads may want, so none of them is scheduled.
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
