//! A transport's calls, as values.

use oxshmem_core::transport::{Atomic, Completion, Fetch, Remote, Signal, Width};
use oxshmem_core::{ContextId, Offset, Pe};

/// One call of a PE. The fields are the arguments of the `Transport` method of that name.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Call {
    Issue(Operation),
    Fence { context: ContextId, target: Option<Pe> },
    Quiet { context: ContextId, target: Option<Pe> },
    Load { at: Offset, width: Width },
    Copy { dest: *mut u8, source: *const u8, bytes: usize },
    Zero { dest: *mut u8, bytes: usize },
}

/// A call that sends something over the network.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Operation {
    Put {
        to: Remote,
        source: *const u8,
        bytes: usize,
        signal: Option<Signal<Offset>>,
        completion: Completion,
    },
    Get {
        dest: *mut u8,
        from: Remote,
        bytes: usize,
        completion: Completion,
    },
    Atomic {
        at: Remote,
        atomic: Atomic,
        fetch: Fetch,
    },
}

// SAFETY: a transport's caller lends its buffers to whichever thread does the work.
unsafe impl Send for Operation {}

impl Operation {
    /// Where it goes.
    pub fn remote(&self) -> Remote {
        match *self {
            Self::Put { to: at, .. } | Self::Get { from: at, .. } | Self::Atomic { at, .. } => at,
        }
    }

    /// Whether a fence orders it.
    pub(crate) fn is_fenced(&self) -> bool {
        !matches!(self, Self::Get { .. })
    }

    /// Whether it reads its source when it is issued.
    pub(crate) fn copies_its_source(&self) -> bool {
        matches!(self, Self::Put { completion: Completion::Blocking, .. })
    }

    /// Whether the call returns only when it has landed.
    pub(crate) fn is_awaited(&self) -> bool {
        matches!(
            self,
            Self::Get { completion: Completion::Blocking, .. }
                | Self::Atomic { fetch: Fetch::Now, .. }
        )
    }
}
