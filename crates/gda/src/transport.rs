//! The [`Transport`] over lanes of connections.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use oxshmem_core::shim::{Mutex, lock};
use oxshmem_core::transport::{Atomic, Completion, Fetch, Mapping, Remote, Signal, Width};
use oxshmem_core::{Backoff, Bootstrap, ContextId, Error, Offset, Pe, Result, Segment, Transport};

use crate::connect::Worker;
use crate::lane::{Far, Lane};
use crate::memory::{Local, Memory, Registration};
use crate::mlx5::Progress;
use crate::nic::Nic;

/// How often waiting threads look for failures of work that nobody awaits.
const PATROL_EVERY: Duration = Duration::from_millis(100);

/// Reaches every PE through the NIC, this one too. `L` holds this PE's memory.
pub struct Gda<L> {
    /// The agent, or the software NIC.
    pub(crate) worker: Mutex<Option<Worker>>,
    pub(crate) lanes: Box<[Mutex<Lane>]>,
    pub(crate) memory: Arc<Memory>,
    pub(crate) local: L,
    pub(crate) me: Pe,
    pub(crate) path: String,
    /// What has stopped the worker.
    pub(crate) failure: Arc<OnceLock<Error>>,
    pub(crate) patrolled: Mutex<Instant>,
    pub(crate) closed: AtomicBool,
}

impl<L: Transport> Gda<L> {
    /// Which NIC this PE uses, by which path its kernels reach it, and why.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// What holds this PE's memory.
    pub fn local(&self) -> &L {
        &self.local
    }

    /// What stands in for a NIC, if something does.
    pub fn emulation(&self) -> Option<&'static str> {
        match &self.memory.nic {
            Nic::Model(_) => Some("a software mlx5"),
            Nic::Verbs(port) => port.is_software().then_some("Soft-RoCE"),
            Nic::Mlx5(_) => None,
        }
    }

    /// The [`NicState`](crate::layout::NicState) of kernels that post for themselves, or null.
    pub fn kernel_state(&self) -> *const c_void {
        self.memory.kernels.as_ref().map_or(std::ptr::null(), |kernels| kernels.state())
    }

    /// Lets the NIC use a local buffer in place, with no copy.
    ///
    /// # Safety
    /// The buffer outlives the registration.
    pub unsafe fn register(&self, buffer: *mut u8, bytes: usize) -> Result<Registration> {
        // SAFETY: the caller's promise.
        unsafe { self.memory.register(buffer, bytes) }
    }

    /// Completes all work and stops serving peers. All PEs call it, after their last operation.
    pub fn disconnect(&self, job: &dyn Bootstrap) -> Result<()> {
        (0..self.lanes.len() as u32).try_for_each(|id| self.quiet(ContextId(id), None))?;
        self.closed.store(true, Ordering::Relaxed);
        job.all_gather(&[])?;
        lock(&self.worker).take();
        Ok(())
    }

    /// Does `work` on the context's lane, once finished kernels' operations on `target` are done.
    /// Those went by other connections, which no fence reaches.
    #[inline]
    fn on_lane<R>(
        &self,
        context: ContextId,
        target: Option<Pe>,
        work: impl FnOnce(&mut Lane, &Memory) -> Result<R>,
    ) -> Result<R> {
        let (index, memory) = (context.0 as usize % self.lanes.len(), &*self.memory);
        let mut lane = lock(&self.lanes[index]);
        let Some(kernels) = &memory.kernels else { return work(&mut lane, memory) };
        for pe in target.map_or(0..memory.peers.len() as u32, |pe| pe.0..pe.0 + 1).map(Pe) {
            if kernels.catch_up(&memory.nic, index, pe)? == Progress::Acknowledged {
                lane.adopt_writes(pe);
            }
        }
        let outcome = work(&mut lane, memory);
        kernels.set_host_is_busy(index, lane.is_busy());
        outcome
    }

    fn far(&self, at: Remote) -> Far {
        Far { pe: at.pe, place: self.memory.remote(at.pe, at.offset), segment: at.offset.segment() }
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
        // SAFETY: the caller's promise.
        self.on_lane(to.context, Some(to.pe), |lane, memory| unsafe {
            let source = memory.local(source, to.offset);
            let in_use = lane.write(memory, self.far(to), source, bytes, completion)?;
            if let Some(signal) = signal {
                lane.update(memory, (to.pe, signal.at), signal.atomic(), None)?;
            }
            in_use.map_or(Ok(()), |sequence| lane.complete(memory, to.pe, sequence))
        })
    }

    /// A peer may be waiting for work that has failed, while this PE waits for that peer.
    fn patrol(&self) -> Result<()> {
        let Ok(mut last) = self.patrolled.try_lock() else { return Ok(()) };
        if last.elapsed() < PATROL_EVERY || self.closed.load(Ordering::Relaxed) {
            return Ok(());
        }
        *last = Instant::now();
        self.failure.get().cloned().map_or(Ok(()), Err)?;
        self.memory.kernels.iter().try_for_each(|kernels| kernels.check())?;
        self.lanes
            .iter()
            .filter_map(|lane| lane.try_lock().ok())
            .try_for_each(|mut lane| lane.check())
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
        // SAFETY: the caller's promise.
        self.on_lane(from.context, Some(from.pe), |lane, memory| unsafe {
            lane.read(memory, memory.local(to, from.offset), self.far(from), bytes, how)
        })
    }

    unsafe fn atomic(&self, at: Remote, atomic: Atomic, fetch: Fetch) -> Result<u64> {
        let mut old = 0u64;
        let into = match fetch {
            Fetch::No => None,
            Fetch::Now => Some(Local { at: (&raw mut old).cast(), on_host: true }),
            Fetch::Later(into) => Some(self.memory.local(into, at.offset)),
        };
        self.on_lane(at.context, Some(at.pe), |lane, memory| {
            // SAFETY: the caller's promise, and `old` is valid until the repayment.
            unsafe { lane.update(memory, (at.pe, at.offset), atomic, into)? };
            if fetch == Fetch::Now { lane.repay(memory, Some(at.pe)) } else { Ok(()) }
        })?;
        Ok(old)
    }

    fn fence(&self, context: ContextId, target: Option<Pe>) -> Result<()> {
        // A later kernel's operations go by other connections. No kernel goes on with a collective.
        if self.memory.kernels.is_some() && context != ContextId::COLLECTIVE {
            return self.quiet(context, target);
        }
        self.local.fence(context, target)?;
        lock(&self.lanes[context.0 as usize % self.lanes.len()]).fence(&self.memory, target)
    }

    fn quiet(&self, context: ContextId, target: Option<Pe>) -> Result<()> {
        self.local.quiet(context, target)?;
        self.on_lane(context, target, |lane, memory| lane.quiet(memory, target))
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
        self.patrol()?;
        if !self.memory.nic.help() {
            backoff.pause();
        }
        Ok(())
    }
}
