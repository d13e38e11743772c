//! Puts, gets, atomics and signals: check the PE and the range, then hand over to the transport.
//!
//! In each unsafe method the caller vouches for the local buffer, as [`Transport`] describes, and
//! for a context whose members lie within the job. All else is checked.

use crate::transport::{Atomic, Completion, Fetch, Remote, Signal, Width};
use crate::{Context, Offset, Result, Runtime, TeamRank, Transport};

impl Context {
    #[inline(always)]
    pub(crate) fn remote(&self, rank: TeamRank, offset: Offset) -> Result<Remote> {
        Ok(Remote { context: self.id, pe: self.members.pe(rank)?, offset })
    }
}

impl<T: Transport> Runtime<T> {
    /// Writes `bytes` from local `source` to `rank`'s copy of `dest`.
    ///
    /// # Safety
    /// `source` stays valid for as long as `completion` says.
    #[inline(always)]
    pub unsafe fn put(
        &self,
        context: &Context,
        dest: *mut u8,
        source: *const u8,
        bytes: usize,
        rank: TeamRank,
        completion: Completion,
    ) -> Result<()> {
        let to = context.remote(rank, self.offset(dest, bytes)?)?;
        // SAFETY: the target is checked, and the caller vouches for the source.
        unsafe { self.transport.put(to, source, bytes, completion) }
    }

    /// Puts, and then updates a signal word on the same PE.
    ///
    /// # Safety
    /// As for [`put`](Self::put).
    #[inline(always)]
    #[expect(clippy::too_many_arguments, reason = "the standard's own list")]
    pub unsafe fn put_signal(
        &self,
        context: &Context,
        dest: *mut u8,
        source: *const u8,
        bytes: usize,
        signal: Signal<*mut u64>,
        rank: TeamRank,
        completion: Completion,
    ) -> Result<()> {
        let to = context.remote(rank, self.offset(dest, bytes)?)?;
        let at = self.word_offset(signal.at.cast(), Width::Eight, 1)?;
        let signal = Signal { at, op: signal.op, value: signal.value };
        // SAFETY: the target and the word are checked, and the caller vouches for the source.
        unsafe { self.transport.put_signal(to, source, bytes, signal, completion) }
    }

    /// Reads `bytes` from `rank`'s copy of `source` into local `dest`.
    ///
    /// # Safety
    /// `dest` stays valid for as long as `completion` says.
    #[inline(always)]
    pub unsafe fn get(
        &self,
        context: &Context,
        dest: *mut u8,
        source: *const u8,
        bytes: usize,
        rank: TeamRank,
        completion: Completion,
    ) -> Result<()> {
        let from = context.remote(rank, self.offset(source, bytes)?)?;
        // SAFETY: the target is checked, and the caller vouches for the destination.
        unsafe { self.transport.get(dest, from, bytes, completion) }
    }

    /// Updates `rank`'s copy of the 4- or 8-byte word at `word`.
    ///
    /// # Safety
    /// With [`Fetch::Later`], its word stays valid until the context's next quiet.
    #[inline(always)]
    pub unsafe fn atomic(
        &self,
        context: &Context,
        word: *mut u8,
        atomic: Atomic,
        rank: TeamRank,
        fetch: Fetch,
    ) -> Result<u64> {
        let at = context.remote(rank, self.word_offset(word, atomic.width, 1)?)?;
        // SAFETY: the word is checked, and the caller vouches for where its old value goes.
        unsafe { self.transport.atomic(at, atomic, fetch) }
    }
}
