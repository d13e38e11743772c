//! How kernels reach PEs that they cannot map: they write commands to a ring, and the host's proxy
//! carries those out on any [`Transport`].
//!
//! The proxy is a step, [`Proxied::drain`], which one thread takes at a time. A thread of its own
//! repeats it. A host thread that waits for the ring takes it too, and so does a lane of the CPU
//! device.

mod batch;
mod ring;

use std::any::Any;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use batch::{Batch, Workspace};
pub use batch::{Plan, ProxyMode};
use ring::{Command, Reader};

use crate::hang_report::{Awaited, InCall, Note};
use crate::layout::{INLINE_PAYLOAD_BYTES, RingCounters, RingState};
use crate::shim::{self, Mutex, lock};
use crate::transport::{Atomic, Completion, Fetch, Mapping, Remote, Signal, Width};
use crate::{Backoff, ContextId, Error, Offset, Pe, Result, Segment, Transport, bail, error};

/// The most commands in a batch. It bounds how long an answer waits for later commands.
const BATCH: usize = 512;
/// A producer that has not filled its slot in this time never will.
const ABANDONED_AFTER: Duration = Duration::from_secs(30);

static OBSERVER: OnceLock<fn(Instant, usize)> = OnceLock::new();

/// Has `observer` hear, after each batch of this process, when it began and how many commands it had.
pub fn observe(observer: fn(Instant, usize)) {
    OBSERVER.get_or_init(|| observer);
}

/// The memory of a ring. Its contents do not matter.
pub struct RingMemory {
    /// [`RingState::pinned_bytes`] bytes that the host and kernels address alike, aligned to 16.
    pub pinned: *mut u8,
    /// Memory of the device.
    pub counters: *mut RingCounters,
    /// Keeps both valid.
    pub owner: Box<dyn Any + Send + Sync>,
}

/// Ends the job. The kernel that issued a failed command has no way to hear of it.
pub type Fatal = Box<dyn Fn(Error) + Send + Sync>;

struct Consumer {
    reader: Reader,
    commands: Vec<Command>,
    workspace: Workspace,
}

struct Proxy<T> {
    transport: T,
    plan: Plan,
    ring: RingState,
    consumer: Mutex<Consumer>,
    fatal: Fatal,
    /// It orders nothing, so it stays outside the shim.
    stopping: AtomicBool,
    /// Whether a kernel waits for the network. Only a hang report reads it.
    awaits_network: AtomicBool,
    /// A value of the ring's `fenced` after which the ring has been flushed. The transport's own
    /// locks order what it stands for, so it too stays outside the shim.
    fence_passed: AtomicU64,
    _memory: Box<dyn Any + Send + Sync>,
}

// SAFETY: the pointers are to the ring, which the value keeps valid and reaches through the shim.
unsafe impl<T: Transport> Send for Proxy<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Transport> Sync for Proxy<T> {}

impl<T: Transport> Proxy<T> {
    fn step(&self, consumer: &mut Consumer) -> bool {
        let Consumer { reader, commands, workspace } = consumer;
        reader.take(commands, BATCH);
        let mut worked = !commands.is_empty();
        if worked || workspace.pending_tickets().next().is_some() {
            let (transport, plan) = (&self.transport, &self.plan);
            let observed = OBSERVER.get().filter(|_| worked).map(|it| (it, Instant::now()));
            let mut batch = Batch { transport, plan, reader, workspace };
            self.or_end(crate::scheduler::under_a_lock(|| {
                batch.run(commands)?;
                batch.answer_pending().map(|answered| worked |= answered)
            }));
            self.awaits_network
                .store(workspace.pending_tickets().next().is_some(), Ordering::Relaxed);
            observed.inspect(|(observer, since)| observer(*since, commands.len()));
        }
        reader.free(workspace.pending_tickets()) || worked
    }

    fn drain(&self) -> bool {
        // With no thread to come back for it, a command must not be left to whoever has the lock.
        let consumer = match self.plan.mode {
            ProxyMode::PassThrough => Some(lock(&self.consumer)),
            ProxyMode::Batched => self.consumer.try_lock().ok(),
        };
        consumer.is_some_and(|mut consumer| self.step(&mut consumer))
    }

    /// # Safety
    /// `proxy` is a live `Self`.
    unsafe extern "C-unwind" fn drain_for_lane(proxy: *const c_void) -> bool {
        // SAFETY: the caller's promise.
        unsafe { &*proxy.cast::<Self>() }.drain()
    }

    fn serve(&self) {
        let _call = InCall::new("a kernel's call");
        let (mut backoff, mut note) = (Backoff::new(), Note::default());
        while !self.stopping.load(Ordering::Relaxed) {
            if self.drain() {
                (backoff, note) = Default::default();
            } else {
                if self.awaits_network.load(Ordering::Relaxed) {
                    note.poll_failed(|| Awaited::Network);
                } else {
                    note = Note::default();
                }
                self.or_end(self.transport.pause(&mut backoff));
            }
        }
    }

    fn or_end(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            (self.fatal)(error);
            std::process::abort();
        }
    }

    /// Keeps an update of the host's from passing a fence that a finished kernel left in the ring.
    #[inline(always)]
    fn follow_fences(&self) -> Result<()> {
        // SAFETY: it is a word of the ring.
        let fence = unsafe { shim::load(self.ring.fenced.cast(), Width::Eight, Ordering::Relaxed) };
        if fence == self.fence_passed.load(Ordering::Relaxed) { Ok(()) } else { self.pass(fence) }
    }

    #[cold]
    fn pass(&self, fence: u64) -> Result<()> {
        // A fence's ticket is drawn before it is stored, so the count is read after it.
        shim::fence(Ordering::Acquire);
        self.flush().map(|()| self.fence_passed.store(fence, Ordering::Relaxed))
    }

    /// Passes on every command whose ticket has been drawn, and so those of all finished kernels.
    fn flush(&self) -> Result<()> {
        // Each lane then passes on its own, so that the check knows whose they are.
        if crate::probe::is_on() {
            return Ok(());
        }
        let (mut drawn, tickets) = (0u64, self.ring.counters.cast::<u8>());
        // SAFETY: the counters begin with that word, and only a GPU's are not host memory.
        unsafe {
            if self.plan.on_cpu {
                drawn = shim::load(tickets, Width::Eight, Ordering::Relaxed);
            } else {
                self.transport.copy_local((&raw mut drawn).cast(), tickets, 8)?;
            }
        }
        let mut stalled: Option<(Instant, Backoff)> = None;
        loop {
            let mut consumer = lock(&self.consumer);
            if consumer.reader.has_reached(drawn) {
                return Ok(());
            }
            if self.step(&mut consumer) {
                stalled = None;
                continue;
            }
            drop(consumer);
            let (since, backoff) = stalled.get_or_insert_with(|| (Instant::now(), Backoff::new()));
            if since.elapsed() > ABANDONED_AFTER {
                bail!(Device, "a kernel was ended in the middle of a call: see its stream's error");
            }
            backoff.pause();
        }
    }
}

/// A transport that kernels reach too. What finished kernels issued counts as the host's own, their
/// fences included.
pub struct Proxied<T> {
    proxy: Arc<Proxy<T>>,
    thread: Option<JoinHandle<()>>,
}

impl<T: Transport + 'static> Proxied<T> {
    /// Puts a ring in front of `transport`. Nothing drains it by itself until [`start`](Self::start).
    ///
    /// # Safety
    /// `plan` is true of the transport's job, and `memory` is as its type describes.
    pub unsafe fn new(transport: T, plan: Plan, memory: RingMemory, fatal: Fatal) -> Result<Self> {
        let ring = RingState::lay_out(plan.depth, memory.pinned, memory.counters);
        let mut counters: RingCounters = bytemuck::Zeroable::zeroed();
        (counters.tickets.word, counters.freed.word) = (ring.first_ticket(), ring.first_ticket());
        let (to, from) = (ring.counters.cast(), (&raw const counters).cast());
        // SAFETY: the caller's promise.
        let reader = unsafe {
            if plan.on_cpu {
                shim::copy(to, from, size_of_val(&counters));
            } else {
                transport.copy_local(to, from, size_of_val(&counters))?;
            }
            Reader::new(ring)
        };
        let consumer = Consumer { reader, commands: Vec::new(), workspace: Workspace::default() };
        let (consumer, (stopping, awaits_network)) = (Mutex::new(consumer), Default::default());
        let (fence_passed, _memory) = (AtomicU64::new(ring.no_ticket()), memory.owner);
        let proxy = Proxy {
            transport,
            plan,
            ring,
            consumer,
            fatal,
            stopping,
            awaits_network,
            fence_passed,
            _memory,
        };
        Ok(Self { proxy: Arc::new(proxy), thread: None })
    }

    /// Starts the proxy's thread, unless lanes do all its work.
    pub fn start(mut self) -> Result<Self> {
        let Plan { mode, on_cpu, .. } = self.proxy.plan;
        if !(on_cpu && mode == ProxyMode::PassThrough) {
            let proxy = self.proxy.clone();
            let thread = crate::threads::spawn("proxy", move || proxy.serve());
            self.thread = Some(thread.map_err(|cause| {
                error!(StartUp, "cannot start the proxy's thread: {cause}; raise `ulimit -u`")
            })?);
        }
        Ok(self)
    }

    /// What kernels must know of the ring. It is valid while `self` lives.
    pub fn ring(&self) -> RingState {
        let Plan { mode, on_cpu, .. } = self.proxy.plan;
        let probe = crate::probe::entry();
        RingState {
            pass_through: mode == ProxyMode::PassThrough,
            // A check must hear of the program's own buffers.
            staged_bytes: if probe.is_some() { 0 } else { INLINE_PAYLOAD_BYTES as u64 },
            probe,
            proxy: Arc::as_ptr(&self.proxy).cast(),
            drain: on_cpu.then_some(Proxy::<T>::drain_for_lane),
            ..self.proxy.ring
        }
    }

    /// Carries out one batch of commands, and says whether there was any work.
    pub fn drain(&self) -> bool {
        self.proxy.drain()
    }
}

impl<T: Transport> Proxied<T> {
    /// The transport behind the ring.
    #[inline]
    pub fn inner(&self) -> &T {
        &self.proxy.transport
    }

    /// A kernel's collective leaves nothing for the host's to complete.
    fn catch_up(&self, context: ContextId) -> Result<()> {
        if context == ContextId::COLLECTIVE { Ok(()) } else { self.proxy.flush() }
    }
}

impl<T> Drop for Proxied<T> {
    fn drop(&mut self) {
        self.proxy.stopping.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}

// SAFETY: every call reaches the inner transport as it was made.
unsafe impl<T: Transport> Transport for Proxied<T> {
    #[inline]
    fn mapping(&self, pe: Pe, segment: Segment) -> Option<Mapping> {
        self.inner().mapping(pe, segment)
    }

    #[inline]
    unsafe fn put(&self, to: Remote, from: *const u8, bytes: usize, how: Completion) -> Result<()> {
        self.proxy.follow_fences()?;
        // SAFETY: the caller's promise.
        unsafe { self.inner().put(to, from, bytes, how) }
    }

    #[inline]
    unsafe fn put_signal(
        &self,
        to: Remote,
        source: *const u8,
        bytes: usize,
        signal: Signal<Offset>,
        completion: Completion,
    ) -> Result<()> {
        self.proxy.follow_fences()?;
        // SAFETY: the caller's promise.
        unsafe { self.inner().put_signal(to, source, bytes, signal, completion) }
    }

    #[inline]
    unsafe fn get(&self, to: *mut u8, from: Remote, bytes: usize, how: Completion) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.inner().get(to, from, bytes, how) }
    }

    #[inline]
    unsafe fn atomic(&self, at: Remote, atomic: Atomic, fetch: Fetch) -> Result<u64> {
        self.proxy.follow_fences()?;
        // SAFETY: the caller's promise.
        unsafe { self.inner().atomic(at, atomic, fetch) }
    }

    fn fence(&self, context: ContextId, target: Option<Pe>) -> Result<()> {
        self.catch_up(context)?;
        self.inner().fence(context, target)
    }

    fn quiet(&self, context: ContextId, target: Option<Pe>) -> Result<()> {
        self.catch_up(context)?;
        self.inner().quiet(context, target)
    }

    #[inline]
    unsafe fn load(&self, at: Offset, width: Width) -> Result<u64> {
        // SAFETY: the caller's promise.
        unsafe { self.inner().load(at, width) }
    }

    #[inline]
    unsafe fn copy_local(&self, dest: *mut u8, source: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.inner().copy_local(dest, source, bytes) }
    }

    unsafe fn zero_local(&self, dest: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.inner().zero_local(dest, bytes) }
    }

    #[inline]
    fn pause(&self, backoff: &mut Backoff) -> Result<()> {
        self.inner().pause(backoff)
    }
}
