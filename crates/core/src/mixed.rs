//! The one place that tells a mapped peer from a network peer.

use crate::transport::{Atomic, Completion, Fetch, Mapping, Mark, Remote, Signal, Width};
use crate::{Backoff, ContextId, Offset, Pe, Result, Segment, Transport};

/// Puts and gets go by `near` where it maps the target, and else by `far`.
///
/// Atomics and signals always go by `far`, because a network's atomics do not exclude a
/// processor's. One to a near PE is awaited, so that a later put by the other route cannot pass it.
pub struct Mixed<Near, Far> {
    /// The transport that reaches every PE. It stands first, so it is dropped while the memory lasts.
    pub far: Far,
    /// The transport that holds this PE's segments, and maps its near peers'.
    pub near: Near,
}

impl<Near: Transport, Far: Transport> Mixed<Near, Far> {
    #[inline(always)]
    fn is_near(&self, at: Remote) -> bool {
        self.near.mapping(at.pe, at.offset.segment()).is_some()
    }
}

// SAFETY: both parts keep the contract for the segments that they share.
unsafe impl<Near: Transport, Far: Transport> Transport for Mixed<Near, Far> {
    #[inline]
    fn mapping(&self, pe: Pe, segment: Segment) -> Option<Mapping> {
        self.near.mapping(pe, segment)
    }

    #[inline]
    unsafe fn put(&self, to: Remote, from: *const u8, bytes: usize, how: Completion) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.is_near(to) {
                self.near.put(to, from, bytes, how)
            } else {
                self.far.put(to, from, bytes, how)
            }
        }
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
        // SAFETY: the caller's promise.
        unsafe {
            if !self.is_near(to) {
                return self.far.put_signal(to, source, bytes, signal, completion);
            }
            self.near.put(to, source, bytes, completion)?;
            self.near.quiet(to.context, Some(to.pe))?;
            self.atomic(Remote { offset: signal.at, ..to }, signal.atomic(), Fetch::No).map(drop)
        }
    }

    #[inline]
    unsafe fn get(&self, to: *mut u8, from: Remote, bytes: usize, how: Completion) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.is_near(from) {
                self.near.get(to, from, bytes, how)
            } else {
                self.far.get(to, from, bytes, how)
            }
        }
    }

    #[inline]
    unsafe fn atomic(&self, at: Remote, atomic: Atomic, fetch: Fetch) -> Result<u64> {
        // SAFETY: the caller's promise, which covers the word that `Fetch::Later` names.
        unsafe {
            if !self.is_near(at) {
                return self.far.atomic(at, atomic, fetch);
            }
            let old = self.far.atomic(at, atomic, Fetch::Now)?;
            if let Fetch::Later(into) = fetch {
                self.near.copy_local(into, (&raw const old).cast(), atomic.width.bytes())?;
            }
            Ok(old)
        }
    }

    /// Near puts are completed, since an atomic that follows them takes the other route.
    #[inline]
    fn fence(&self, context: ContextId, target: Option<Pe>) -> Result<()> {
        self.near.quiet(context, target)?;
        self.far.fence(context, target)
    }

    #[inline]
    fn quiet(&self, context: ContextId, target: Option<Pe>) -> Result<()> {
        self.near.quiet(context, target)?;
        self.far.quiet(context, target)
    }

    fn mark(&self) -> Option<Mark> {
        self.far.mark()
    }

    fn is_quiet(&self, context: ContextId, target: Option<Pe>, mark: Mark) -> Result<bool> {
        self.near.quiet(context, target)?;
        self.far.is_quiet(context, target, mark)
    }

    #[inline]
    unsafe fn load(&self, at: Offset, width: Width) -> Result<u64> {
        // SAFETY: the caller's promise.
        unsafe { self.far.load(at, width) }
    }

    #[inline]
    unsafe fn copy_local(&self, dest: *mut u8, source: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.near.copy_local(dest, source, bytes) }
    }

    unsafe fn zero_local(&self, dest: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.near.zero_local(dest, bytes) }
    }

    #[inline]
    fn pause(&self, backoff: &mut Backoff) -> Result<()> {
        self.far.pause(backoff)
    }
}
