//! A rail: one NIC of each PE, and the connections between those.

use std::sync::Arc;

use oxshmem_core::shim::{Mutex, lock};
use oxshmem_core::transport::{Completion, Remote, Signal};
use oxshmem_core::{ContextId, Offset, Pe, Result};

use crate::memory::Memory;
use crate::mlx5::Progress;
use crate::provider::Span;
use crate::qp_set::QpSet;

pub struct Rail {
    pub qp_sets: Box<[Mutex<QpSet>]>,
    pub memory: Arc<Memory>,
    /// What its send queues and their completions take, if that is known.
    pub queue_bytes: usize,
}

impl Rail {
    /// Does `work` on the context's QP set, once finished kernels' operations on `target` are done.
    /// Those went by other connections, which no fence reaches.
    #[inline]
    pub fn on_set<R>(
        &self,
        context: ContextId,
        target: Option<Pe>,
        work: impl FnOnce(&mut QpSet) -> Result<R>,
    ) -> Result<R> {
        let (index, memory) = (context.0 as usize % self.qp_sets.len(), &*self.memory);
        let mut set = lock(&self.qp_sets[index]);
        let Some(kernels) = &memory.kernels else { return work(&mut set) };
        for pe in target.map_or(0..memory.peers.len() as u32, |pe| pe.0..pe.0 + 1).map(Pe) {
            if kernels.catch_up(&memory.nic, index, pe)? == Progress::Acknowledged {
                set.adopt_writes(pe)?;
            }
        }
        work(&mut set)
    }

    /// # Safety
    /// As for [`Transport::put_signal`](oxshmem_core::Transport::put_signal).
    pub unsafe fn write(
        &self,
        to: Remote,
        source: Span,
        signal: Option<Signal<Offset>>,
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        self.on_set(to.context, Some(to.pe), |set| unsafe {
            let in_use = set.write(self.memory.target(to.pe, to.offset), source, completion)?;
            if let Some(signal) = signal {
                // Otherwise an atomic follows the writes before it anyway.
                if self.memory.needs_flushes() {
                    set.fence(Some(to.pe))?;
                }
                set.update((to.pe, signal.at), signal.atomic(), None)?;
            }
            in_use.map_or(Ok(()), |sequence| set.complete(to.pe, sequence))
        })
    }

    /// # Safety
    /// As for [`Transport::get`](oxshmem_core::Transport::get).
    pub unsafe fn read(&self, dest: Span, from: Remote, completion: Completion) -> Result<()> {
        let target = self.memory.target(from.pe, from.offset);
        // SAFETY: the caller's promise.
        self.on_set(from.context, Some(from.pe), |set| unsafe {
            set.read(dest, target, completion)
        })
    }

    pub fn fence(&self, context: ContextId, target: Option<Pe>) -> Result<()> {
        lock(&self.qp_sets[context.0 as usize % self.qp_sets.len()]).fence(target)
    }

    pub fn quiet(&self, context: ContextId, target: Option<Pe>) -> Result<()> {
        self.on_set(context, target, |set| set.quiet(target))
    }

    /// Reports a failure of work that nobody is waiting for.
    pub fn check(&self) -> Result<()> {
        self.memory.nic.log_failures();
        self.memory.kernels.iter().try_for_each(|kernels| kernels.check())?;
        let mut idle = self.qp_sets.iter().filter_map(|set| set.try_lock().ok());
        idle.try_for_each(|mut set| set.check())
    }
}
