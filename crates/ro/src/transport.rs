//! The operations: which route each takes, and how its caller waits.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use oxshmem_backend::Setup;
use oxshmem_core::hang_report::{Awaited, Note};
use oxshmem_core::shim::lock;
use oxshmem_core::transport::{
    Atomic, AtomicAgent, Completion, Fetch, Mapping, Mark, Remote, Signal, Width, can_update,
};
use oxshmem_core::{
    Backoff, Bootstrap, ContextId, Error, Offset, Pe, Result, Segment, SegmentSizes, Transport,
    bail,
};
use oxshmem_device::{Copier, Side};

use crate::channel::{Carrier, Channel, Traffic, Transfer};
use crate::memory::Memory;
use crate::network::Network;
use crate::packet::{LARGEST, Operation, Verb};

/// The size of a one-sided piece. Some MPIs copy it within the call, while the lock is held.
const PIECE: usize = 4 << 20;
/// A thread that makes only calls that send nothing serves its peers after this many.
const CALLS_PER_POLL: u32 = 64;
/// A thread that finds another issuing operations makes no poll for this long, or each of those would
/// wait for one.
const GIVE_WAY_FOR: Duration = Duration::from_micros(5);
/// It does so only within this time of its last poll, since peers may be waiting.
const POLL_EVERY: Duration = Duration::from_micros(80);

thread_local! {
    /// The latest operation that this thread has issued or heard of.
    static KNOWN: Cell<u64> = const { Cell::new(0) };
    /// When it last polled, and until when it gives way.
    static TURN: Cell<[Instant; 2]> = Cell::new([Instant::now(); 2]);
}

/// A caller's buffer, and for how long a put may read it.
type UserBuffer = (Side, Completion);
const NO_BUFFER: UserBuffer = (Side { at: ptr::null_mut(), on_host: true }, Completion::Blocking);

/// One PE's way to all PEs through a carrier. `L` holds this PE's segments, and may map intra-node
/// peers'.
///
/// Peers' operations land only while some thread calls it, so one must always be in
/// [`pause`](Transport::pause) or at work here. The ring's proxy is that thread.
pub struct Ro<L> {
    local: L,
    me: Pe,
    copier: Option<Arc<Copier>>,
    /// The size from which a put or get of the heap is one-sided.
    one_sided_from: usize,
    /// These four order nothing by themselves, so they stay outside the shim.
    fences: AtomicU64,
    calls: AtomicU32,
    /// The number of a recent operation.
    issued: AtomicU64,
    /// How many callers wait for the lock. A thread that only polls gives way to them.
    queuing: AtomicU32,
    state: Mutex<State<L>>,
}

struct State<L> {
    /// The carrier may use its buffers until it has been closed.
    network: ManuallyDrop<Network<L>>,
    life: Life,
}

enum Life {
    Open,
    Failed(Error),
    Closed,
}

// SAFETY: MPI's handles, and callers' buffers, are used only under the lock, and MPI has been
// started at a level that lets any thread call it.
unsafe impl<L: Transport> Send for Ro<L> {}
// SAFETY: as for `Send`.
unsafe impl<L: Transport> Sync for Ro<L> {}

impl<L: Transport> State<L> {
    /// After a failure nothing is done again, so no buffer of a caller that has left is touched.
    #[inline]
    fn with<R>(&mut self, work: impl FnOnce(&mut Network<L>) -> Result<R>) -> Result<R> {
        match &self.life {
            Life::Open => work(&mut self.network).inspect_err(|error| self.fail(error)),
            Life::Failed(error) => Err(error.clone()),
            Life::Closed => bail!(BadArgument, "the job has ended: make no call after finalize"),
        }
    }

    /// Says why at once: when the peers end, `mpirun` may kill this PE before its caller can.
    #[cold]
    fn fail(&mut self, error: &Error) {
        eprintln!("oxshmem: the proxy of {} stops: {error}", self.network.channel.me);
        self.life = Life::Failed(error.clone());
    }
}

impl<L> Drop for State<L> {
    fn drop(&mut self) {
        if matches!(self.life, Life::Closed) {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.network) }
        }
    }
}

impl<L: Transport + Clone> Ro<L> {
    /// # Safety
    /// `local` has been mapped from `setup`, with the sizes of its settings.
    pub(crate) unsafe fn new(
        setup: &Setup,
        local: L,
        mut carrier: Box<dyn Carrier>,
    ) -> Result<Self> {
        let Setup { job, device, copier, settings, .. } = *setup;
        let (me, sizes) = (job.my_pe(), SegmentSizes::new(settings));
        let one_sided_from = carrier.window().map_or(usize::MAX, |_| settings.ro_window_threshold);
        let channel = Channel { me, carrier, traffic: Traffic::default() };
        let memory = Memory::new(local.clone(), setup.place(), sizes, copier);
        let gpu = copier.and(Some(device));
        let mut network = ManuallyDrop::new(Network::new(job.n_pes(), channel, memory, gpu)?);
        network.listen()?;
        let (fences, calls, issued, queuing) = Default::default();
        let state = Mutex::new(State { network, life: Life::Open });
        Ok(Self {
            local,
            me,
            copier: copier.cloned(),
            one_sided_from,
            fences,
            calls,
            issued,
            queuing,
            state,
        })
    }
}

impl<L: Transport> Ro<L> {
    /// Completes all that is left, and closes the carrier. All PEs call it.
    pub fn disconnect(&self, job: &dyn Bootstrap) -> Result<()> {
        drop(self.until(|network| network.is_idle())?);
        job.all_gather(&[])?;
        let _note = Note::posted(Awaited::Mpi);
        let mut state = self.lock();
        state.with(|network| network.channel.carrier.close())?;
        state.life = Life::Closed;
        Ok(())
    }

    /// What this PE has handed to its carrier so far.
    pub fn traffic(&self) -> Traffic {
        self.lock().network.channel.traffic
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, State<L>> {
        self.state.try_lock().unwrap_or_else(|_| {
            self.queuing.fetch_add(1, Relaxed);
            let state = lock(&self.state);
            self.queuing.fetch_sub(1, Relaxed);
            state
        })
    }

    /// Polls until `holds`, and gives the lock under which it did. Others have the lock between polls.
    #[inline]
    fn until(
        &self,
        mut holds: impl FnMut(&mut Network<L>) -> bool,
    ) -> Result<MutexGuard<'_, State<L>>> {
        let (mut backoff, mut note) = (Backoff::new(), Note::default());
        loop {
            let mut state = self.lock();
            let mut happened = false;
            let found = state.with(|network| {
                Ok(holds(network) || {
                    happened = network.poll()?;
                    happened && holds(network)
                })
            })?;
            if found {
                return Ok(state);
            }
            drop(state);
            note.poll_failed(|| Awaited::Network);
            back_off(&mut backoff, happened);
        }
    }

    /// Polls unless another thread is at work, and says whether anything happened.
    fn serve(&self) -> Result<bool> {
        let ([polled, until], now) = (TURN.get(), Instant::now());
        if now < until {
            return Ok(false);
        }
        let issued = self.issued.load(Relaxed);
        if KNOWN.replace(issued) != issued && now < polled + POLL_EVERY {
            TURN.set([polled, now + GIVE_WAY_FOR]);
            return Ok(false);
        }
        match (self.queuing.load(Relaxed) == 0).then(|| self.state.try_lock().ok()).flatten() {
            Some(mut state) if !matches!(state.life, Life::Closed) => {
                let happened = state.with(Network::poll);
                let (now, has_kept_waiting) = (Instant::now(), self.queuing.load(Relaxed) > 0);
                TURN.set([now, if has_kept_waiting { now + GIVE_WAY_FOR } else { now }]);
                happened
            }
            _ => Ok(false),
        }
    }

    /// Keeps a loop of calls that send nothing from starving the peers that it waits for.
    #[inline]
    fn serve_now_and_then(&self) -> Result<()> {
        let calls = self.calls.load(Relaxed).wrapping_add(1);
        self.calls.store(calls, Relaxed);
        if calls.is_multiple_of(CALLS_PER_POLL) { self.serve().map(drop) } else { Ok(()) }
    }

    /// Queues one operation of a packet, and gives its number.
    #[inline]
    unsafe fn send(&self, to: Remote, verb: Verb, buffer: UserBuffer, bytes: usize) -> Result<u64> {
        let operation = Operation { verb, at: to.offset, bytes };
        self.until(|network| network.has_room_for(to.pe, &operation))?.with(|network| {
            // SAFETY: the caller's promise to the transport.
            unsafe { network.add(to, self.fences.load(Relaxed), &operation, buffer)? };
            self.issued.store(network.mark, Relaxed);
            KNOWN.set(network.mark);
            network.release(to.pe).map(|()| network.mark)
        })
    }

    /// Finds out where the local buffer of an operation on `at` lies. The caller holds no lock.
    #[inline]
    fn side(&self, buffer: *const u8, at: Remote) -> Side {
        let copier = self.copier.as_ref().filter(|_| at.offset.segment() == Segment::HEAP);
        Side { at: buffer.cast_mut(), on_host: copier.is_none_or(|it| it.is_on_host(buffer)) }
    }

    /// Other PEs' requests are carried out by the owner's processor, so this one's may update a word too.
    #[inline]
    fn updates_directly(&self, at: Remote, atomic: Atomic, fetch: Fetch) -> bool {
        self.local.mapping(at.pe, at.offset.segment()).is_some()
            && can_update(&self.local, at, atomic.op, fetch)
    }

    fn is_one_sided(&self, at: Remote, bytes: usize) -> bool {
        bytes >= self.one_sided_from && at.offset.segment() == Segment::HEAP
    }

    /// Begins a put or get. If that goes on using `buffer`, it gives the number of its last step.
    #[inline]
    unsafe fn begin(
        &self,
        at: Remote,
        is_put: bool,
        (buffer, completion): (*mut u8, Completion),
        bytes: usize,
    ) -> Result<Option<u64>> {
        if self.is_one_sided(at, bytes) {
            return self.lock().with(|network| {
                for done in (0..bytes).step_by(PIECE) {
                    let (buffer, offset) = (buffer.wrapping_add(done), at.offset.bytes() + done);
                    let piece = Transfer { is_put, buffer, offset, bytes: PIECE.min(bytes - done) };
                    // SAFETY: the caller's promise to the transport.
                    unsafe { network.add_piece(at, self.fences.load(Relaxed), piece) };
                }
                network.release(at.pe).map(|()| Some(network.mark))
            });
        }
        let (verb, mut done, mut mark) = (if is_put { Verb::Put } else { Verb::Get }, 0, None);
        let side = self.side(buffer, at);
        while done < bytes {
            // Chunks are cut at the target's words, so that none of those tears.
            let at = Remote { offset: at.offset + done, ..at };
            let chunk = (LARGEST - at.offset.bytes() % 8).min(bytes - done);
            let part = Side { at: buffer.wrapping_add(done), ..side };
            // SAFETY: the caller's promise to the transport.
            mark = Some(unsafe { self.send(at, verb, (part, completion), chunk)? });
            done += chunk;
        }
        Ok(mark.filter(|_| !is_put))
    }

    #[inline]
    fn finish(&self, at: Remote, mark: Option<u64>, completion: Completion) -> Result<()> {
        match mark.filter(|_| completion == Completion::Blocking) {
            Some(mark) => self.until(|network| network.has_released(at, mark)).map(drop),
            None => Ok(()),
        }
    }
}

fn back_off(backoff: &mut Backoff, happened: bool) {
    if happened { *backoff = Backoff::new() } else { backoff.pause() }
}

// SAFETY: `local` keeps the segments. A buffer is used only by its own steps, which a blocking call
// and a quiet wait for.
unsafe impl<L: Transport> Transport for Ro<L> {
    fn mapping(&self, pe: Pe, segment: Segment) -> Option<Mapping> {
        self.local.mapping(pe, segment).filter(|_| pe == self.me)
    }

    #[inline]
    unsafe fn put(&self, to: Remote, from: *const u8, bytes: usize, how: Completion) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if to.pe == self.me {
                return self.local.put(to, from, bytes, how);
            }
            self.finish(to, self.begin(to, true, (from.cast_mut(), how), bytes)?, how)
        }
    }

    unsafe fn put_signal(
        &self,
        to: Remote,
        source: *const u8,
        bytes: usize,
        signal: Signal<Offset>,
        completion: Completion,
    ) -> Result<()> {
        let (word, atomic) = (Remote { offset: signal.at, ..to }, signal.atomic());
        // SAFETY: the caller's promise.
        unsafe {
            if self.updates_directly(word, atomic, Fetch::No) {
                self.serve_now_and_then()?;
                return self.local.put_signal(to, source, bytes, signal, completion);
            }
            let verb = Verb::Atomic { atomic, fetches: false };
            if self.is_one_sided(to, bytes) || bytes > LARGEST / 2 {
                let mark = self.begin(to, true, (source.cast_mut(), completion), bytes)?;
                self.fences.fetch_add(1, Relaxed);
                self.send(word, verb, NO_BUFFER, 8)?;
                return self.finish(to, mark, completion);
            }
            // Both are queued before either leaves, so that they share a packet.
            let (put, source) =
                (Operation { verb: Verb::Put, at: to.offset, bytes }, self.side(source, to));
            self.until(|network| network.has_room_for(to.pe, &put))?.with(|network| {
                let fences = self.fences.load(Relaxed);
                network.add(to, fences, &put, (source, completion))?;
                network.add(to, fences, &Operation { verb, at: signal.at, bytes: 8 }, NO_BUFFER)?;
                network.release(to.pe)
            })
        }
    }

    #[inline]
    unsafe fn get(&self, to: *mut u8, from: Remote, bytes: usize, how: Completion) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if from.pe == self.me {
                return self.local.get(to, from, bytes, how);
            }
            self.finish(from, self.begin(from, false, (to, how), bytes)?, how)
        }
    }

    unsafe fn atomic(&self, at: Remote, atomic: Atomic, fetch: Fetch) -> Result<u64> {
        let (bytes, mut old) = (atomic.width.bytes(), 0u64);
        // SAFETY: the caller's promise. A fetch into `old` is awaited.
        unsafe {
            if self.updates_directly(at, atomic, fetch) {
                self.serve_now_and_then()?;
                return self.local.atomic(at, atomic, fetch);
            }
            let into = match fetch {
                Fetch::Later(into) => self.side(into, at),
                _ => Side { at: (&raw mut old).cast(), on_host: true },
            };
            let verb = Verb::Atomic { atomic, fetches: fetch != Fetch::No };
            let mark = self.send(at, verb, (into, Completion::NonBlocking), bytes)?;
            self.finish(at, Some(mark).filter(|_| fetch == Fetch::Now), Completion::Blocking)?;
        }
        Ok(old)
    }

    #[inline]
    fn atomic_agent(&self) -> AtomicAgent {
        AtomicAgent::Processor
    }

    #[inline]
    fn fence(&self, context: ContextId, target: Option<Pe>) -> Result<()> {
        self.fences.fetch_add(1, Relaxed);
        self.serve_now_and_then()?;
        self.local.fence(context, target)
    }

    fn quiet(&self, context: ContextId, target: Option<Pe>) -> Result<()> {
        let mut mark = None;
        drop(self.until(|network| {
            let mark = *mark.get_or_insert(network.mark);
            network.has_completed(context, target, mark)
        })?);
        self.serve_now_and_then()?;
        self.local.quiet(context, target)
    }

    fn mark(&self) -> Option<Mark> {
        Some(Mark(self.lock().network.mark))
    }

    fn is_quiet(&self, context: ContextId, target: Option<Pe>, Mark(mark): Mark) -> Result<bool> {
        let holds = self.lock().with(|network| {
            let holds = |network: &mut Network<L>| network.has_completed(context, target, mark);
            Ok(holds(network) || network.poll()? && holds(network))
        })?;
        self.serve_now_and_then()?;
        self.local.quiet(context, target).map(|()| holds)
    }

    #[inline]
    unsafe fn load(&self, at: Offset, width: Width) -> Result<u64> {
        self.serve_now_and_then()?;
        // SAFETY: the caller's promise.
        unsafe { self.local.load(at, width) }
    }

    unsafe fn copy_local(&self, dest: *mut u8, source: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.local.copy_local(dest, source, bytes) }
    }

    unsafe fn zero_local(&self, dest: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.local.zero_local(dest, bytes) }
    }

    fn pause(&self, backoff: &mut Backoff) -> Result<()> {
        back_off(backoff, self.serve()?);
        Ok(())
    }
}
