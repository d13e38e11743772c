//! The far end of a connection, where requests take effect in as poor an order as hardware may give.

use std::ops::Range;
use std::time::{Duration, Instant};

use oxshmem_core::shim::{self, Ordering};
use oxshmem_core::transport::{Atomic, AtomicOp, Width};
use oxshmem_core::{Backoff, Pe};

use super::bus::Bus;
use super::decode::{Keys, Sides, Syndrome, Update};
use crate::provider::Span;

/// How long a request that has passed others stays ahead, so that a waiting PE sees it.
const LEAD: Duration = Duration::from_micros(2);
const LONG_LEAD: Duration = Duration::from_millis(2);
/// How long a GPU keeps a write from its kernels, and how much of it.
const DELAY: Duration = Duration::from_micros(200);
const DELAYED_BYTES: usize = 64;

/// A PE, as a NIC reaches it.
pub struct Peer {
    pub pe: Pe,
    pub keys: Keys,
    /// Where its heap lies in this process.
    pub heap: Range<usize>,
    /// A word in shared memory, held by the one NIC that is doing atomics on the peer.
    pub atomics_lock: *mut u8,
}

// SAFETY: the address is of shared memory, which is reached through the shim.
unsafe impl Send for Peer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Peer {}

/// The end of a write that a PE's GPU has taken, and that its kernels do not see yet.
struct Delayed {
    pe: Pe,
    dest: Span,
    bytes: Vec<u8>,
    since: Instant,
}

/// All that lies between a NIC and memory. Each unsafe method takes sides that have been checked.
pub struct Fabric {
    pub bus: Bus,
    /// Whether the latest request passes the writes before it, as under adaptive routing.
    pub reorders: bool,
    /// This PE and its heap, if GPUs show a NIC's writes in order only once it has read from them.
    pub delays: Option<(Pe, Range<usize>)>,
    /// At most one for each PE.
    delayed: Vec<Delayed>,
}

impl Fabric {
    pub fn new(bus: Bus, reorders: bool) -> Self {
        Self { bus, reorders, delays: None, delayed: Vec::new() }
    }

    /// Copies into memory of `pe`'s, whose heap that is.
    unsafe fn deliver(
        &mut self,
        (pe, heap): (Pe, &Range<usize>),
        dest: Span,
        source: Span,
        bytes: usize,
    ) -> Result<(), Syndrome> {
        let is_delayed = self.delays.is_some()
            && heap.contains(&dest.at.addr())
            && !self.delayed.iter().any(|it| it.pe == pe);
        // It is cut at a word, so that none tears.
        let cut = (dest.at.addr() + bytes).saturating_sub(DELAYED_BYTES).next_multiple_of(8);
        let at_once = if is_delayed { cut.saturating_sub(dest.at.addr()) } else { bytes };
        // SAFETY: the caller's promise.
        unsafe {
            if at_once > 0 {
                self.bus.copy(dest, source, at_once)?;
            }
            if at_once < bytes {
                let mut rest = vec![0u8; bytes - at_once];
                let kept = Span::on_host(rest.as_mut_ptr(), rest.len());
                self.bus.copy(kept, source.part(at_once, kept.bytes), kept.bytes)?;
                self.bus.finish()?;
                let (dest, since) = (dest.part(at_once, kept.bytes), Instant::now());
                self.delayed.push(Delayed { pe, dest, bytes: rest, since });
            }
        }
        Ok(())
    }

    /// Shows what has been delayed for `pe`, or with none, what has been for long enough.
    pub fn show(&mut self, pe: Option<Pe>) -> Result<(), Syndrome> {
        let is_due =
            |it: &mut Delayed| pe.map_or_else(|| it.since.elapsed() > DELAY, |pe| pe == it.pe);
        for Delayed { dest, mut bytes, .. } in self.delayed.extract_if(.., is_due) {
            // SAFETY: the destination was checked, and is a heap.
            unsafe {
                self.bus.copy(dest, Span::on_host(bytes.as_mut_ptr(), dest.bytes), dest.bytes)?
            };
            self.bus.finish()?;
        }
        Ok(())
    }

    pub unsafe fn write(
        &mut self,
        peer: &Peer,
        Sides { local, remote, bytes }: Sides,
    ) -> Result<(), Syndrome> {
        // SAFETY: the caller's promise.
        unsafe { self.deliver((peer.pe, &peer.heap), remote, local, bytes) }
    }

    /// Carries out reads and atomics.
    pub unsafe fn fetch(
        &mut self,
        peer: &Peer,
        all: &[(Sides, Option<Update>)],
    ) -> Result<(), Syndrome> {
        self.bus.finish()?;
        let locks = all.iter().any(|(_, update)| update.is_some());
        let take = Atomic { op: AtomicOp::Swap, width: Width::Four, operand: 1, expected: 0 };
        let mut backoff = Backoff::new();
        // SAFETY: the lock is a word of host memory, and the caller's promise.
        unsafe {
            while locks && shim::update(peer.atomics_lock, take, Ordering::Acquire) != 0 {
                backoff.pause();
            }
            let outcome =
                all.iter().try_for_each(|&(sides, update)| match (update, self.delays.clone()) {
                    (Some(update), _) => self.bus.update(sides, update),
                    (None, None) => self.bus.fetch(sides),
                    (None, Some((me, heap))) => {
                        if peer.heap.contains(&sides.remote.at.addr()) {
                            // An atomic that has passed a delayed write gets to be seen.
                            if locks && self.delayed.iter().any(|it| it.pe == peer.pe) {
                                self.bus.finish().map(|()| std::thread::sleep(DELAY))?;
                            }
                            self.show(Some(peer.pe))?;
                        }
                        self.deliver((me, &heap), sides.local, sides.remote, sides.bytes)
                    }
                });
            let outcome = outcome.and(self.bus.finish());
            if locks {
                shim::store(peer.atomics_lock, Width::Four, 0, Ordering::Release);
            }
            outcome
        }
    }

    /// Lets what has just passed other requests be seen before them. If its poster has `asked` for some
    /// order, though not enough, it stays ahead until even a sleeping PE has looked.
    pub fn keep_lead(&mut self, asked: bool) -> Result<(), Syndrome> {
        let since = Instant::now();
        self.bus.finish()?;
        if asked {
            std::thread::sleep(LONG_LEAD);
        }
        while since.elapsed() < LEAD {}
        Ok(())
    }
}
