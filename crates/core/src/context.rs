//! Contexts: ordering domains, each with a team in which its calls number PEs.

use crate::shim::lock;
use crate::{ContextId, Members, Result, Runtime, TeamRank, Transport, bail};

/// An ordering domain, and the PEs that its calls can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context {
    /// The domain.
    pub id: ContextId,
    /// The PEs, which lie within the job.
    pub members: Members,
}

impl<T: Transport> Runtime<T> {
    /// The context of calls that name none.
    #[inline]
    pub fn default_context(&self) -> Context {
        Context { id: ContextId::DEFAULT, members: Members::all(self.n_pes()) }
    }

    /// The first id that no host context has. Kernels' contexts count from here.
    pub fn first_kernel_context(&self) -> ContextId {
        ContextId(self.host_contexts.end)
    }

    /// Takes a context from the pool.
    pub fn create_context(&self, members: Members) -> Result<Context> {
        let Some(id) = lock(&self.free_contexts).pop() else {
            bail!(
                Exhausted,
                "all {} host contexts are in use: destroy one or raise \
                 ROCSHMEM_MAX_NUM_HOST_CONTEXTS",
                self.host_contexts.len()
            );
        };
        Ok(Context { id, members })
    }

    /// Completes a context's operations and gives it back to the pool.
    pub fn destroy_context(&self, id: ContextId) -> Result<()> {
        if self.host_contexts.contains(&id.0) {
            self.transport.quiet(id, None)?;
            let mut free = lock(&self.free_contexts);
            if !free.contains(&id) {
                free.push(id);
                return Ok(());
            }
        }
        bail!(BadArgument, "context {} is no live host context: destroy each one once", id.0)
    }

    /// Completes the operations of the default context and of every host context.
    pub fn quiet_all(&self) -> Result<()> {
        (0..self.host_contexts.end).try_for_each(|id| self.transport.quiet(ContextId(id), None))
    }

    /// Completes the operations of the host contexts that are in use.
    pub(crate) fn quiet_created_contexts(&self) -> Result<()> {
        let free = lock(&self.free_contexts).clone();
        let all = self.host_contexts.clone().map(ContextId);
        all.filter(|id| !free.contains(id)).try_for_each(|id| self.transport.quiet(id, None))
    }

    /// Orders the context's earlier updates before its later ones, to `target` or to each PE.
    #[inline]
    pub fn fence(&self, context: &Context, target: Option<TeamRank>) -> Result<()> {
        self.transport.fence(context.id, target.map(|rank| context.members.pe(rank)).transpose()?)
    }

    /// Completes the context's operations, to `target` or to all PEs.
    #[inline]
    pub fn quiet(&self, context: &Context, target: Option<TeamRank>) -> Result<()> {
        self.transport.quiet(context.id, target.map(|rank| context.members.pe(rank)).transpose()?)
    }
}
