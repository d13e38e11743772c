//! How the proxy reads and writes a GPU's memory with no call of its driver.
//!
//! It posts to the [copy queue](oxshmem_core::copy_queue), and whichever of these comes first
//! carries the work out:
//!
//! | Server | Is there when |
//! |---|---|
//! | The service kernel | the driver takes a launch, and the GPU has room |
//! | A long wait in one of the program's kernels | that waits through the library |
//! | The rescue | neither has come for a while, on an NVIDIA GPU or one whose memory the CPU maps |
//!
//! Two threads call the driver, one for the first and one for the last. Nobody waits for either.

mod copy_engine;
mod mover;
mod rescue;
mod service;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Once, OnceLock};
use std::thread::{JoinHandle, park, park_timeout};
use std::time::{Duration, Instant};

use oxshmem_core::copy_queue::{CopyQueue, Ticket};
use oxshmem_core::hang_report::{Awaited, Note};
use oxshmem_core::layout::{CopyCounters, CopyQueueState};
use oxshmem_core::mutex::lock;
use oxshmem_core::transport::Atomic;
use oxshmem_core::{Backoff, Error, Result, error, log, serving, shim, threads};
use rescue::Rescue;
use service::Service;

use crate::{Device, Memory};

/// The queue's slots. They hold 4 MiB of a long transfer.
const DEPTH: usize = 256;
/// The pinned memory through which other host memory is copied.
const STAGING_BYTES: usize = 512 << 10;
/// How often a launch that has not ended is checked for a failure of the GPU.
const CHECK_EVERY: Duration = Duration::from_millis(100);

/// Work that has waited this long for a kernel is reported.
const WARN_AFTER: Duration = Duration::from_secs(20);

/// One side of a copy.
#[derive(Clone, Copy)]
pub struct Side {
    /// Its first byte.
    pub at: *mut u8,
    /// Whether only the host is known to reach it. Otherwise kernels can.
    pub on_host: bool,
}

/// A copy queue, and the threads that have it served. No method calls the driver, unless it says so.
pub struct Copier {
    shared: Arc<Shared>,
    launcher: Worker,
    rescuer: OnceLock<Worker>,
    device: Device,
    heaps: OnceLock<Vec<Range<usize>>>,
    staging: Mutex<Memory>,
}

/// Users of the queue's memory stand before it, so that they are dropped first.
struct Shared {
    service: Service,
    posting: Mutex<Posting>,
    state: CopyQueueState,
    is_stalled: AtomicBool,
    is_stopping: AtomicBool,
    failure: OnceLock<Error>,
    _memory: [Memory; 2],
}

// SAFETY: the state's addresses are of memory that the value keeps, and reaches through the shim.
unsafe impl Send for Shared {}
// SAFETY: as for `Send`.
unsafe impl Sync for Shared {}

struct Posting {
    queue: CopyQueue,
    /// Items that have been waiting for the service kernel to start, and since when.
    waiting: Option<(Ticket, Instant)>,
    /// How long they wait before they are rescued.
    patience: Duration,
}

/// A thread that sleeps until it is woken, and is stopped on drop.
struct Worker(Option<JoinHandle<()>>, Arc<Shared>);

impl Worker {
    /// Repeats `step` until the end, or a failure.
    fn start(
        name: &str,
        shared: &Arc<Shared>,
        mut step: impl FnMut(&Shared) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let own = shared.clone();
        let work = move || {
            while !own.is_stopping.load(SeqCst) && own.failure.get().is_none() {
                _ = step(&own).map_err(|error| own.failure.set(error));
            }
            drop(step);
        };
        let thread = threads::spawn(name, work).map_err(|cause| {
            error!(StartUp, "cannot start the thread oxshmem-{name}: {cause}; raise `ulimit -u`")
        })?;
        Ok(Self(Some(thread), shared.clone()))
    }

    fn wake(&self) {
        self.0.iter().for_each(|it| it.thread().unpark());
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.1.is_stopping.store(true, SeqCst);
        self.wake();
        self.0.take().map(JoinHandle::join);
    }
}

impl Copier {
    /// Loads the service kernel, and starts its thread. It calls the driver.
    pub fn start(device: &Device) -> Result<Self> {
        let pinned = device.alloc_pinned(CopyQueueState::pinned_bytes(DEPTH))?;
        // The CPU reaches only memory that the GPU does not cache.
        let has_bar = device.driver.properties().bar.is_some();
        let alloc = if has_bar { Device::alloc_shareable } else { Device::alloc };
        let counters = alloc(device, size_of::<CopyCounters>())?;
        let state = CopyQueueState::lay_out(DEPTH, pinned.ptr(), counters.ptr().cast());
        // SAFETY: both have just been allocated with these sizes, and outlast the queue.
        let queue = unsafe {
            shim::zero(pinned.ptr(), pinned.len());
            let first = state.first_counters();
            device.copy(counters.ptr(), (&raw const first).cast(), counters.len())?;
            CopyQueue::new(state)
        };
        let (is_stalled, is_stopping, failure) = Default::default();
        let shared = Arc::new(Shared {
            service: Service::new(device)?,
            posting: Posting { queue, waiting: None, patience: rescue::FIRST_PATIENCE }.into(),
            state,
            is_stalled,
            is_stopping,
            failure,
            _memory: [pinned, counters],
        });

        let mut launched = 0;
        let launcher =
            Worker::start("launcher", &shared, move |Shared { service, state, .. }| {
                if launched != service.wanted() {
                    launched += 1;
                    // SAFETY: the queue is dropped after the service.
                    unsafe { service.launch(*state)? };
                } else if service.has_ended() {
                    park();
                    return Ok(());
                } else {
                    service.check()?;
                }
                park_timeout(CHECK_EVERY);
                Ok(())
            })?;
        let (staging, (heaps, rescuer)) =
            (device.alloc_pinned(STAGING_BYTES)?.into(), Default::default());
        Ok(Self { shared, launcher, rescuer, device: device.clone(), heaps, staging })
    }

    /// What kernels must know of the queue. It is valid while `self` lives.
    pub fn state(&self) -> CopyQueueState {
        self.shared.state
    }

    /// Tells it the addresses of this PE's heap and of all that this process maps, and starts the
    /// rescue's thread. It calls the driver.
    pub fn set_heaps(&self, own: Range<usize>, all: Vec<Range<usize>>) -> Result<()> {
        _ = self.heaps.set(all);
        let Some(mut rescue) = Rescue::new(&self.device, own)? else { return Ok(()) };
        let rescuer = Worker::start("rescuer", &self.shared, move |shared| {
            if rescue.is_running()? {
                park_timeout(CHECK_EVERY)
            } else {
                park()
            }
            if shared.is_stalled.load(SeqCst) {
                // SAFETY: the thread drops the rescue before its share of the queue.
                let patience = unsafe { rescue.run(shared.state)? };
                lock(&shared.posting).patience = patience;
                shared.is_stalled.store(false, SeqCst);
            }
            Ok(())
        })?;
        _ = self.rescuer.set(rescuer);
        Ok(())
    }

    /// Whether the host reaches a buffer by itself; kernels reach any other. Unless the thread is
    /// [`serving`], this may ask the driver, so the caller holds no lock that the proxy needs.
    #[inline]
    pub fn is_on_host(&self, buffer: *const u8) -> bool {
        let in_a_heap =
            self.heaps.get().into_iter().flatten().any(|it| it.contains(&buffer.addr()));
        !in_a_heap
            && match serving::is_serving() {
                true => !serving::is_kernel_buffer(buffer),
                false => self.device.is_on_host(buffer),
            }
    }

    /// Lets `give` add items, and names all so far. The next [`poll`](Self::poll) posts them.
    #[inline]
    pub fn add(&self, give: impl FnOnce(&mut CopyQueue)) -> Ticket {
        let queue = &mut lock(&self.shared.posting).queue;
        give(queue);
        queue.ticket()
    }

    /// Moves the items on, and names those that are done. Whoever has added some calls it until
    /// they are.
    pub fn poll(&self) -> Result<Ticket> {
        let Shared { service, posting, is_stalled, failure, .. } = &*self.shared;
        let Posting { queue, waiting, patience } = &mut *lock(posting);
        failure.get().cloned().map_or(Ok(()), Err)?;
        queue.poll();
        let (done, given) = (queue.done(), queue.ticket());
        if done < given && service.want() {
            self.launcher.wake();
        }
        if done == given || service.has_started() {
            *waiting = None;
            return Ok(done);
        }
        match *waiting {
            Some((ticket, since)) if done < ticket => {
                let waited = since.elapsed();
                if waited > WARN_AFTER {
                    warn_of_stall();
                }
                if waited >= *patience && !is_stalled.swap(true, SeqCst) {
                    self.rescuer.get().inspect(|it| it.wake());
                }
            }
            _ => *waiting = Some((given, Instant::now())),
        }
        Ok(done)
    }

    /// Waits until the items that `ticket` names are done.
    pub fn wait(&self, ticket: Ticket) -> Result<()> {
        let (mut backoff, mut note) = (Backoff::new(), Note::default());
        while self.poll()? < ticket {
            note.poll_failed(|| Awaited::Network);
            backoff.pause();
        }
        Ok(())
    }

    /// Copies between any two of host and device memory, and is complete on return.
    ///
    /// # Safety
    /// Both sides are valid for `bytes`, and do not overlap.
    pub unsafe fn copy(&self, dest: Side, source: Side, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise, and each part is awaited.
        unsafe {
            let by_kernel = |to, from, bytes| self.wait(self.add(|it| it.copy(to, from, bytes)));
            let on_gpu = match (dest.on_host, source.on_host) {
                (true, true) => {
                    shim::copy(dest.at, source.at, bytes);
                    return Ok(());
                }
                (false, false) => return by_kernel(dest.at, source.at, bytes),
                (true, false) => source.at,
                (false, true) => dest.at,
            };
            let (staging, mut done) = (lock(&self.staging), 0);
            while done < bytes {
                // The staged bytes are aligned as the GPU's are, so that words stay whole.
                let skew = (on_gpu.addr() + done) % 16;
                let (staged, part) =
                    (staging.ptr().add(skew), (STAGING_BYTES - skew).min(bytes - done));
                let (to, from) = (dest.at.add(done), source.at.add(done));
                if source.on_host {
                    shim::copy(staged, from, part);
                    by_kernel(to, staged, part)?;
                } else {
                    by_kernel(staged, from, part)?;
                    shim::copy(to, staged, part);
                }
                done += part;
            }
        }
        Ok(())
    }

    /// Updates a word with the GPU's own atomic, and gives its old value.
    ///
    /// # Safety
    /// It is an aligned word that kernels can address.
    pub unsafe fn update(&self, word: *mut u8, atomic: Atomic) -> Result<u64> {
        let mut old = 0u64;
        // SAFETY: the caller's promise. The item is awaited, and after a failure none is retired.
        self.wait(self.add(|it| unsafe { it.update(word, atomic, (&raw mut old).cast()) }))?;
        Ok(old)
    }
}

#[cold]
fn warn_of_stall() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        log!(
            Error,
            "warning: the network has waited {WARN_AFTER:?} for a kernel to run on this GPU: leave \
             a compute unit free, or have kernels wait with `rocshmem_wait_until` and its like"
        )
    });
}
