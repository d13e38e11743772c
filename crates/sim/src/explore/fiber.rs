//! A PE as a fiber, which stops at each of its calls.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use oxshmem_core::{Backoff, Pe, Result, bail};

use crate::{Call, Driver, Memory, Sim};

/// Why a fiber has stopped.
pub enum Request {
    Call(Call),
    Pause,
}

/// The value of a call, or `None` if the run is aborted.
type Answer = Option<u64>;

/// The payload that unwinds a PE whose run is aborted.
struct Aborted;

/// A fiber's next request, or its result or how it failed.
pub type Next<R> = CoroutineResult<Request, Result<R, String>>;

thread_local! {
    /// The driver and the yielder of the running fiber.
    static RUNNING: Cell<Option<(*const FiberDriver, *const Yielder<Answer, Request>)>> =
        const { Cell::new(None) };
}

/// The driver of one fiber. It is known by its address.
struct FiberDriver(#[expect(dead_code, reason = "it gives the driver an address of its own")] u8);

impl FiberDriver {
    fn ask(&self, request: Request) -> Result<u64> {
        let Some((driver, yielder)) = RUNNING.get().filter(|it| std::ptr::eq(it.0, self)) else {
            bail!(
                Unavailable,
                "an explored PE calls only from its own closure: for threads, streams and kernels, \
                 run the program with ROCSHMEM_BACKEND=sim"
            );
        };
        let is_call = matches!(request, Request::Call(_));
        // SAFETY: the yielder is the running fiber's, which is the caller.
        let answer = unsafe { (*yielder).suspend(request) };
        RUNNING.set(Some((driver, yielder)));
        match answer {
            Some(value) => Ok(value),
            // Nothing lands any more, so a destructor's quiet has nothing to wait for.
            None if std::thread::panicking() && is_call => Ok(0),
            None if std::thread::panicking() => bail!(PeFailed, "the explored run is over"),
            None => resume_unwind(Box::new(Aborted)),
        }
    }
}

// SAFETY: the run answers a call when the network has finished it, and lands all that is left.
unsafe impl Driver for FiberDriver {
    unsafe fn call(&self, _: Pe, call: Call) -> Result<u64> {
        self.ask(Request::Call(call))
    }

    fn pause(&self, _: &mut Backoff) -> Result<()> {
        self.ask(Request::Pause).map(drop)
    }

    fn leave(&self) {}
}

pub struct Fiber<'a, R>(Coroutine<Answer, Request, Result<R, String>, &'a mut DefaultStack>);

impl<'a, R> Fiber<'a, R> {
    pub fn new(
        stack: &'a mut DefaultStack,
        me: Pe,
        memory: &Memory,
        program: &'a impl Fn(Sim) -> Result<R, String>,
    ) -> Self {
        let driver = Arc::new(FiberDriver(0));
        let sim = Sim::new(me, memory.clone(), driver.clone());
        let body = move |yielder: &Yielder<Answer, Request>, go: Answer| {
            go.ok_or("never started")?;
            RUNNING.set(Some((Arc::as_ptr(&driver), yielder)));
            catch_unwind(AssertUnwindSafe(|| program(sim))).unwrap_or_else(|it| Err(describe(&*it)))
        };
        // SAFETY: the body borrows for `'a`, and dropping the fiber ends it. Fibers are never leaked.
        Self(unsafe { Coroutine::with_stack_unchecked(stack, body) })
    }

    pub fn resume(&mut self, answer: Answer) -> Next<R> {
        let outer = RUNNING.take();
        let next = self.0.resume(answer);
        RUNNING.set(outer);
        next
    }
}

impl<R> Drop for Fiber<'_, R> {
    fn drop(&mut self) {
        while !self.0.done() {
            self.resume(None);
        }
    }
}

fn describe(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    format!("panics: {}", text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("(no text)"))
}
