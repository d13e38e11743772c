//! The [`Transport`] over rails.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use oxshmem_core::shim::{Mutex, lock};
use oxshmem_core::transport::{
    Atomic, AtomicAgent, Completion, Fetch, Mapping, Remote, Signal, Width,
};
use oxshmem_core::{Backoff, Bootstrap, ContextId, Error, Offset, Pe, Result, Segment, Transport};

use crate::provider::Span;
use crate::rail::Rail;
use crate::worker::Worker;

/// How often waiting threads look for failures of work that nobody awaits.
const CHECK_EVERY: Duration = Duration::from_millis(100);

/// Reaches every PE through the NIC, this one too. `L` holds this PE's memory.
pub struct Gda<L> {
    /// The atomic service thread, or those of software NICs.
    pub(crate) workers: Mutex<Vec<Worker>>,
    /// The first carries every atomic and all that is small. The others only take parts of large transfers.
    pub(crate) rails: Vec<Rail>,
    pub(crate) local: L,
    pub(crate) me: Pe,
    pub(crate) agent: AtomicAgent,
    /// Which NICs this PE uses, by which path its kernels reach them, and why.
    pub(crate) path: String,
    /// What has stopped the atomic service thread.
    pub(crate) failure: Arc<OnceLock<Error>>,
    /// When failures were last looked for. None, once it is disconnected.
    pub(crate) last_check: Mutex<Option<Instant>>,
}

impl<L: Transport> Gda<L> {
    /// Completes all work and stops serving peers. All PEs call it, after their last operation.
    pub(crate) fn disconnect(&self, job: &dyn Bootstrap) -> Result<()> {
        (0..self.rails[0].qp_sets.len() as u32)
            .try_for_each(|id| self.quiet(ContextId(id), None))?;
        *lock(&self.last_check) = None;
        job.all_gather(&[])?;
        lock(&self.workers).clear();
        Ok(())
    }

    /// Hands each rail but the first its part of a large transfer, and gives the size of the first's, which
    /// begins it.
    #[inline]
    fn stripe(
        &self,
        at: Remote,
        local: Span,
        begin: impl Fn(&Rail, Remote, Span) -> Result<()>,
    ) -> Result<usize> {
        let first = &self.rails[0];
        if local.bytes < first.memory.terms.striped_from() || first.memory.find(local).is_none() {
            return Ok(local.bytes);
        }
        // With several rails the host's fence is a quiet, but a kernel's orders only its own queue.
        if first.memory.kernels.is_some() {
            first.quiet(at.context, Some(at.pe))?;
        }
        // Parts are cut at the target's words, so that none of those tears.
        let (each, skew) =
            (local.bytes.div_ceil(self.rails.len()).next_multiple_of(8), at.offset.bytes() % 8);
        for (index, rail) in self.rails.iter().enumerate().skip(1) {
            let start = index * each - skew;
            let bytes = if index + 1 == self.rails.len() { local.bytes - start } else { each };
            begin(rail, Remote { offset: at.offset + start, ..at }, local.part(start, bytes))?;
        }
        Ok(each - skew)
    }

    fn quiet_other_rails(&self, context: ContextId, target: Option<Pe>) -> Result<()> {
        self.rails[1..].iter().try_for_each(|rail| rail.quiet(context, target))
    }

    /// # Safety
    /// As for [`Transport::put_signal`].
    unsafe fn write(
        &self,
        to: Remote,
        (source, bytes): (*const u8, usize),
        signal: Option<Signal<Offset>>,
        completion: Completion,
    ) -> Result<()> {
        let (first, later) = (&self.rails[0], Completion::NonBlocking);
        let source = first.memory.local(source, bytes, to.offset);
        // SAFETY: the caller's promise, and a blocking call awaits every part.
        unsafe {
            let own =
                self.stripe(to, source, |rail, to, part| rail.write(to, part, None, later))?;
            if own == bytes || completion == later && signal.is_none() {
                return first.write(to, source.part(0, own), signal, completion);
            }
            first.write(to, source.part(0, own), None, completion)?;
            self.quiet_other_rails(to.context, Some(to.pe))?;
            first.write(to, source.part(0, 0), signal, completion)
        }
    }

    /// A peer may be waiting for work that has failed, while this PE waits for that peer.
    fn check_for_failures(&self) -> Result<()> {
        let Ok(mut last) = self.last_check.try_lock() else { return Ok(()) };
        if last.is_none_or(|last| last.elapsed() < CHECK_EVERY) {
            return Ok(());
        }
        *last = Some(Instant::now());
        self.failure.get().cloned().map_or(Ok(()), Err)?;
        self.rails.iter().try_for_each(Rail::check)
    }
}

// SAFETY: `local` keeps the segments, and a buffer's requests are complete when its time is up.
unsafe impl<L: Transport> Transport for Gda<L> {
    fn mapping(&self, pe: Pe, segment: Segment) -> Option<Mapping> {
        self.local.mapping(pe, segment).filter(|_| pe == self.me)
    }

    unsafe fn put(&self, to: Remote, from: *const u8, bytes: usize, how: Completion) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.write(to, (from, bytes), None, how) }
    }

    unsafe fn put_signal(
        &self,
        to: Remote,
        source: *const u8,
        bytes: usize,
        signal: Signal<Offset>,
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.write(to, (source, bytes), Some(signal), completion) }
    }

    unsafe fn get(&self, to: *mut u8, from: Remote, bytes: usize, how: Completion) -> Result<()> {
        let (first, later) = (&self.rails[0], Completion::NonBlocking);
        let dest = first.memory.local(to, bytes, from.offset);
        // SAFETY: the caller's promise, and a blocking call awaits every part.
        unsafe {
            let own = self.stripe(from, dest, |rail, from, part| rail.read(part, from, later))?;
            first.read(dest.part(0, own), from, how)?;
            if own < bytes && how == Completion::Blocking {
                self.quiet_other_rails(from.context, Some(from.pe))?;
            }
        }
        Ok(())
    }

    unsafe fn atomic(&self, at: Remote, atomic: Atomic, fetch: Fetch) -> Result<u64> {
        let (mut old, bytes) = (0u64, atomic.width.bytes());
        let into = match fetch {
            Fetch::No => None,
            Fetch::Now => Some(Span::on_host(&raw mut old, bytes)),
            Fetch::Later(into) => Some(self.rails[0].memory.local(into, bytes, at.offset)),
        };
        self.rails[0].on_set(at.context, Some(at.pe), |set| {
            // SAFETY: the caller's promise, and `old` is valid until it is retired.
            unsafe { set.update((at.pe, at.offset), atomic, into)? };
            if fetch == Fetch::Now { set.retire(Some(at.pe)) } else { Ok(()) }
        })?;
        Ok(old)
    }

    #[inline]
    fn atomic_agent(&self) -> AtomicAgent {
        self.agent
    }

    fn fence(&self, context: ContextId, target: Option<Pe>) -> Result<()> {
        // A later kernel's operations go by other connections. No kernel goes on with a collective.
        let has_kernels = self.rails[0].memory.kernels.is_some();
        if has_kernels && context != ContextId::COLLECTIVE || self.rails.len() > 1 {
            return self.quiet(context, target);
        }
        self.local.fence(context, target)?;
        self.rails[0].fence(context, target)
    }

    fn quiet(&self, context: ContextId, target: Option<Pe>) -> Result<()> {
        self.local.quiet(context, target)?;
        self.rails[0].quiet(context, target)?;
        self.quiet_other_rails(context, target)
    }

    #[inline]
    unsafe fn load(&self, at: Offset, width: Width) -> Result<u64> {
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
        self.check_for_failures()?;
        self.rails[0].memory.nic.pause(backoff);
        Ok(())
    }
}
