//! A transport's calls, as values.

use std::ops::Range;

use oxshmem_core::transport::{Atomic, Completion, Fetch, Remote, Signal, Width};
use oxshmem_core::{ContextId, Offset, Pe};

/// One call of a PE. The fields are the arguments of the `Transport` method of that name.
#[derive(Clone, Copy, Debug)]
pub enum Call {
    Issue(Operation),
    Fence { context: ContextId, target: Option<Pe> },
    Quiet { context: ContextId, target: Option<Pe> },
    Load { at: Offset, width: Width },
    Copy { dest: *mut u8, source: *const u8, bytes: usize },
    Zero { dest: *mut u8, bytes: usize },
}

impl Call {
    /// Whether it issues one of the library's own messages.
    pub fn is_collective(&self) -> bool {
        matches!(self, Self::Issue(it) if it.remote().context == ContextId::COLLECTIVE)
    }
}

/// A call that sends something over the network.
#[derive(Clone, Copy, Debug)]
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

/// The part of an operation that lands in one step.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    /// It moves these bytes of a put or get.
    Bytes(Range<usize>),
    /// It applies an atomic or a signal.
    Update,
    /// It hands the caller the value that a non-blocking atomic fetched.
    Reply(u64),
}

// SAFETY: a transport's caller leaves its buffers to whichever thread does the work.
unsafe impl Send for Operation {}

impl Operation {
    /// Where it goes.
    pub fn remote(&self) -> Remote {
        match *self {
            Self::Put { to: at, .. } | Self::Get { from: at, .. } | Self::Atomic { at, .. } => at,
        }
    }

    /// How many bytes it touches there.
    pub fn bytes(&self) -> usize {
        match *self {
            Self::Put { bytes, .. } | Self::Get { bytes, .. } => bytes,
            Self::Atomic { atomic, .. } => atomic.width.bytes(),
        }
    }

    /// Whether a fence orders it.
    pub fn is_fenced(&self) -> bool {
        !matches!(self, Self::Get { .. })
    }

    /// Whether it reads its source when it is issued.
    pub fn copies_its_source(&self) -> bool {
        matches!(self, Self::Put { completion: Completion::Blocking, .. })
    }

    /// Whether the call returns only when it has landed.
    pub fn is_awaited(&self) -> bool {
        matches!(
            self,
            Self::Get { completion: Completion::Blocking, .. }
                | Self::Atomic { fetch: Fetch::Now, .. }
        )
    }
}
