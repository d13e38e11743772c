//! Puts, gets, signals and waits on a stream.

use std::ptr;

use oxshmem_core::layout::Activity;
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::transport::{Signal, SignalOp, Width};
use oxshmem_core::{Capability, Compare, ContextId, Pe, Result, TeamRank, shim};
use oxshmem_device::MemoryOp;
use oxshmem_trace::{Op, Verb};

use super::builtins::Builtin;
use super::calls::StreamCalls;
use super::waits::Goal;

impl StreamCalls<'_> {
    /// Checks a symmetric range, and gives `pe`'s copy of it if the stream can address that itself.
    fn reach(&self, own: *const u8, bytes: usize, pe: Pe) -> Result<Option<*mut u8>> {
        let runtime = self.engine.runtime();
        runtime.world().members().pe(TeamRank(pe.0))?;
        let offset = runtime.offset(own, bytes)?;
        // The simulator must hear of every operation.
        Ok(runtime
            .peer_address(offset, pe)
            .filter(|_| !self.engine.kernel_state().ring.pass_through))
    }

    /// Whether the stream itself may set a mapped signal word.
    fn sets_signals(&self) -> bool {
        !self.engine.kernel_state().ring.does_atomics
            && self.engine.pairs().own().has(Capability::StreamOps)
    }

    /// As [`reach`](Self::reach), but `None` too where a kernel is quicker or a copy would tear a word. Only the stream's own
    /// copy can take a `local` buffer that kernels cannot address, such as pageable host memory.
    fn reach_by_copy(
        &self,
        own: *const u8,
        local: *const u8,
        bytes: usize,
        pe: Pe,
    ) -> Result<Option<*mut u8>> {
        let queued = Op { verb: Verb::Queue, peer: pe.0, bytes: bytes as u64, ..Op::NONE };
        oxshmem_trace::note("queue", queued);
        let may_tear = !self.engine.pairs().own().has(Capability::WordCopies)
            && shim::one_word(own, local, bytes).is_some();
        let suits_kernel = self.is_small(bytes) && self.engine.runtime().is_symmetric(local, bytes)
            || may_tear && self.engine.device().is_addressable(local);
        Ok(self.reach(own, bytes, pe)?.filter(|_| !suits_kernel))
    }

    /// Writes `bytes` from local `source` to `pe`'s copy of `dest`.
    ///
    /// # Safety
    /// Kernels can read `source` until the stream has passed this call.
    pub unsafe fn put(&self, dest: *mut u8, source: *const u8, bytes: usize, pe: Pe) -> Result<()> {
        self.engine.statistics().count(Activity::Put, bytes);
        // SAFETY: the target is checked, and the caller vouches for the source.
        unsafe {
            match self.reach_by_copy(dest, source, bytes, pe)? {
                Some(there) => self.stream.copy(there, source, bytes),
                None => {
                    let no_signal = ptr::null_mut::<u64>();
                    let args = (dest, source, bytes, pe, no_signal, 0u64, SignalOp::Set);
                    self.launch(Builtin::Put, 1, bytes, args)
                }
            }
        }
    }

    /// Puts, and then updates a signal word on the same PE.
    ///
    /// # Safety
    /// As for [`put`](Self::put).
    pub unsafe fn put_signal(
        &self,
        dest: *mut u8,
        source: *const u8,
        bytes: usize,
        signal: Signal<*mut u64>,
        pe: Pe,
    ) -> Result<()> {
        self.engine.statistics().count(Activity::Signal, bytes);
        let Signal { at, op, value } = signal;
        self.engine.runtime().word_offset(at.cast(), Width::Eight, 1)?;
        let (payload, word) =
            (self.reach_by_copy(dest, source, bytes, pe)?, self.reach(at.cast(), 8, pe)?);
        // SAFETY: the target and the word are checked, and the caller vouches for the source.
        unsafe {
            let left = match payload.zip(word) {
                None => bytes,
                Some((payload, word)) => {
                    self.stream.copy(payload, source, bytes)?;
                    if op == SignalOp::Set && self.sets_signals() {
                        let address = word.cast();
                        return self.stream.memory_ops(&[MemoryOp::Write { address, value }]);
                    }
                    0
                }
            };
            self.launch(Builtin::Put, 1, left, (dest, source, left, pe, at, value, op))
        }
    }

    /// Reads `bytes` from `pe`'s copy of `source` into local `dest`.
    ///
    /// # Safety
    /// Kernels can write `dest` until the stream has passed this call.
    pub unsafe fn get(&self, dest: *mut u8, source: *const u8, bytes: usize, pe: Pe) -> Result<()> {
        self.engine.statistics().count(Activity::Get, bytes);
        // SAFETY: the target is checked, and the caller vouches for the destination.
        unsafe {
            match self.reach_by_copy(source, dest, bytes, pe)? {
                Some(there) => self.stream.copy(dest, there, bytes),
                None => self.launch(Builtin::Get, 1, bytes, (dest, source, bytes, pe)),
            }
        }
    }

    /// Holds the stream until one of this PE's signal words compares as asked.
    ///
    /// To be found greater than a value below 2⁶³, the word must be below 2⁶³ too.
    pub fn wait_until(&self, word: *mut u64, compare: Compare, value: u64) -> Result<()> {
        self.engine.statistics().count(Activity::Wait, 0);
        let runtime = self.engine.runtime();
        let at = runtime.word_offset(word.cast(), Width::Eight, 1)?;
        let address = runtime.address(at).cast();
        let small = value < i64::MAX as u64;
        let own_wait = match compare {
            Compare::Eq => Some(MemoryOp::WaitEqual { address, value }),
            Compare::Ge if small => Some(MemoryOp::WaitAtLeast { address, value }),
            Compare::Gt if small => Some(MemoryOp::WaitAtLeast { address, value: value + 1 }),
            _ => None,
        };
        // SAFETY: the word is checked.
        unsafe {
            match own_wait.filter(|_| self.waits_by_memory_ops()) {
                Some(wait) => {
                    let goal = Goal::Word(at.bytes(), compare, value);
                    let [before, after] = self.side().queued.mark(self.stream, goal);
                    self.stream.memory_ops(&[before, wait, after])
                }
                None => self.launch(Builtin::Wait, 1, 0, (address, compare, value)),
            }
        }
    }

    /// Completes what the stream's earlier kernels issued on the default context.
    pub fn quiet(&self) -> Result<()> {
        self.engine.statistics().count(Activity::Quiet, 0);
        // In a graph, before an early launch and under HIP, a kernel's end shows its stores only to its
        // own GPU.
        if !self.engine.kernels().has_ring() && self.engine.device().kind() == DeviceKind::Cpu {
            return Ok(());
        }
        // SAFETY: the kernel is given no address.
        unsafe { self.launch(Builtin::Sync, 1, 0, (0usize, ContextId::DEFAULT)) }
    }
}
