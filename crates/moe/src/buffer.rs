//! A buffer, and what all its calls have in common.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use oxshmem_core::mutex::lock;
use oxshmem_core::{Result, bail};
use oxshmem_device::{Memory, Stream};
use oxshmem_engine::Engine;

use crate::abi::{Counted, View};
use crate::calls::Options;
use crate::kernels::Kernels;
use crate::roster::Roster;
use crate::sequence::Sequence;
use crate::sizes::within;

/// The memory through which a group of ranks dispatches and combines.
///
/// All ranks make the same calls in the same order, on one stream or on streams that they keep in order.
/// A call that one rank refuses fails on all, and so does one on which they disagree. What only a kernel
/// can find is reported by [`check`](Self::check) and by the next call. The call after an error begins
/// with a barrier.
///
/// Dropping it waits for no rank.
pub struct Buffer {
    pub(crate) options: Options,
    pub(crate) roster: Roster,
    pub(crate) kernels: Kernels,
    pub(crate) view: View,
    pub(crate) sequence: Mutex<Sequence>,
    /// The `Fault` and the `Counted`.
    pub(crate) pinned: Option<Memory>,
    pub(crate) counted: *mut Counted,
    pub(crate) is_closed: AtomicBool,
    pub(crate) block: *mut u8,
    pub(crate) owns_block: bool,
    /// Where the low-latency memory and the normal mode's begin in the block.
    pub(crate) starts: [usize; 2],
    pub(crate) engine: Arc<Engine>,
}

// SAFETY: its addresses are only handed to the device, but for pinned ones, which are read under the lock.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// The PE that it belongs to.
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// How many ranks the group has.
    pub fn ranks(&self) -> usize {
        self.roster.peers.len()
    }

    /// How many nodes they are on.
    pub fn nodes(&self) -> usize {
        self.roster.nodes.len()
    }

    /// The most compute units that a call uses.
    pub fn most_workgroups(&self) -> i32 {
        self.kernels.most_workgroups
    }

    /// The low-latency memory. While no rank is in a call, all may set it to zeros, which is a reset.
    pub fn low_latency_memory(&self) -> Range<*mut u8> {
        let start = self.block.wrapping_add(self.starts[0]);
        start..start.wrapping_add(self.options.low_latency_bytes)
    }

    /// The normal mode's memory. It keeps nothing from one call to the next.
    pub fn normal_memory(&self) -> Range<*mut u8> {
        let start = self.block.wrapping_add(self.starts[1]);
        start..start.wrapping_add(self.options.normal_bytes)
    }

    pub(crate) fn sequence(&self) -> Result<MutexGuard<'_, Sequence>> {
        if self.engine.has_finished() {
            bail!(BadArgument, "the buffer's job has ended: make all calls before that");
        }
        if self.is_closed.load(Relaxed) {
            bail!(BadArgument, "the buffer has been destroyed: make another");
        }
        Ok(lock(&self.sequence))
    }

    /// Waits for this rank's kernels. No call may follow.
    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
        self.engine.device().drain();
    }

    /// Begins a call in which the other ranks take part. They hear of it if `prepare` refuses.
    pub(crate) fn begin<R>(
        &self,
        stream: &Stream,
        handle: Option<usize>,
        prepare: impl FnOnce() -> Result<R>,
    ) -> Result<(MutexGuard<'_, Sequence>, R)> {
        let mut sequence = self.sequence()?;
        sequence.check(&self.kernels, stream)?;
        sequence.recover(&self.kernels, stream)?;
        match sequence.require_room(handle).and_then(|()| prepare()) {
            Ok(prepared) => Ok((sequence, prepared)),
            Err(error) => sequence.refuse(&self.kernels, stream).and(Err(error)),
        }
    }

    /// Gives the error of a call whose kernel has failed by now.
    pub fn check(&self, stream: &Stream) -> Result<()> {
        self.sequence()?.check(&self.kernels, stream)
    }

    /// Takes the place of a call whose arguments a front has refused.
    pub fn refuse(&self, stream: &Stream) -> Result<()> {
        self.sequence()?.refuse(&self.kernels, stream)
    }

    /// A barrier of the ranks that are not masked, which brings those that were masked back in step.
    pub fn barrier(&self, stream: &Stream) -> Result<()> {
        let (mut sequence, ()) = self.begin(stream, None, || Ok(()))?;
        sequence.barrier(&self.kernels, stream)
    }

    fn mask(&self) -> Result<*mut i32> {
        if self.view.mask.is_null() {
            bail!(BadArgument, "the buffer has no mask: make it with enable_shrink");
        }
        self.sequence().map(|_| self.view.mask)
    }

    /// From here on, low-latency calls send nothing to a masked rank, and wait for nothing from it.
    pub fn set_mask(&self, stream: &Stream, rank: i32, is_masked: bool) -> Result<()> {
        let (mask, rank) = (self.mask()?, within("rank_to_mask", rank, 0, self.view.ranks - 1)?);
        // SAFETY: it is the low byte of that rank's word.
        unsafe { stream.fill(mask.add(rank).cast(), is_masked.into(), 1) }
    }

    /// Masks no rank.
    pub fn clear_mask(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the mask has a word for each rank.
        unsafe { stream.fill(self.mask()?.cast(), 0, 4 * self.ranks()) }
    }

    /// Writes 1 for each masked rank, and 0 for each other.
    ///
    /// # Safety
    /// `status` has room for them until the stream has passed this point.
    pub unsafe fn read_mask(&self, stream: &Stream, status: *mut i32) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { stream.copy(status.cast(), self.mask()?.cast(), 4 * self.ranks()) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.owns_block {
            _ = self.engine.runtime().abandon(self.block);
        }
        // A kernel may yet write to it, and waiting for that could break another thread's capture.
        if !*self.is_closed.get_mut() {
            std::mem::forget(self.pinned.take());
        }
    }
}

/// Refuses a null address, unless nothing lies there.
pub(crate) fn require<T>(name: &str, address: *const T, count: usize) -> Result<()> {
    if count > 0 && (address.is_null() || !address.is_aligned()) {
        bail!(BadArgument, "{name} is {address:p}: give an aligned array in the device's memory");
    }
    Ok(())
}

/// Whether rows of `bytes` at all these addresses are whole, aligned vectors.
pub(crate) fn are_vectors(bytes: usize, addresses: &[usize]) -> i32 {
    (addresses.iter().fold(bytes, |all, it| all | it) % 16 == 0).into()
}
