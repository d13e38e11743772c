//! The enum of the backends that are built.
//!
//! `enum_dispatch` sees only this crate. So the two traits that it dispatches stand here, and
//! forward to `Transport` and `Lifecycle`.
#![allow(unsafe_op_in_unsafe_fn, reason = "`enum_dispatch` writes no `unsafe` block")]

use std::sync::Arc;

use enum_dispatch::enum_dispatch;
use oxshmem_backend::*;
use oxshmem_core::settings::BackendKind;
use oxshmem_core::transport::{Atomic, Completion, Fetch, Mapping, Remote, Signal, Width};
use oxshmem_core::{
    Backoff, Bootstrap, ContextId, Offset, Pe, Result, Segment, Settings, Transport, bail,
};

use super::Traced;

/// What can be asked of a backend before it is connected. See [`Lifecycle`].
#[derive(Clone, Copy)]
pub struct Entry {
    /// Its name.
    pub kind: BackendKind,
    /// What it can do.
    pub capabilities: Capabilities,
    pub(crate) probe: fn(&Settings) -> Result<()>,
    pub(crate) readiness: fn(&Settings) -> Result<Option<String>>,
    pub(crate) launch_needs: fn(usize, &Settings) -> LaunchNeeds,
    pub(crate) connect: fn(&Setup) -> Result<Backend>,
}

type Relayed = oxshmem_ro::RoBackend<oxshmem_ipc::Ipc, oxshmem_ro::Relay>;

impl Entry {
    /// The same backend, with a relay through host memory for what mappings cannot do.
    pub(super) fn relayed(self) -> Self {
        Self::new::<Relayed>(self.kind)
    }

    /// Whether some of its traffic goes through that relay.
    pub fn is_relayed(&self) -> bool {
        let Capabilities { spans_nodes, maps_every_pe, is_simulated } = self.capabilities;
        !(spans_nodes || maps_every_pe || is_simulated)
    }

    fn new<B: Lifecycle + Into<Backend>>(kind: BackendKind) -> Self {
        let (probe, readiness, launch_needs) = (B::probe, B::readiness, B::launch_needs);
        let connect = |setup: &Setup| B::connect(setup).map(B::into);
        Self { kind, capabilities: B::CAPABILITIES, probe, readiness, launch_needs, connect }
    }
}

/// Makes the call `$name` on `$this`, by the route that the first word names.
macro_rules! route {
    (to_its_transport $name:ident($this:ident $($rest:tt)*)) => {
        Transport::$name($this.transport() $($rest)*)
    };
    (to_the_traced $name:ident($this:ident $($rest:tt)*)) => {
        Connected::$name(&*$this.0 $($rest)*)
    };
    // `enum_dispatch` only hints at inlining, and as a call an 8-byte put is a third slower.
    (to_ipc_or_any $name:ident($this:ident $($rest:tt)*)) => {
        match $this {
            #[cfg(feature = "ipc")]
            Backend::Ipc(ipc) => Transport::$name(ipc $($rest)*),
            any => Transporting::$name(any $($rest)*),
        }
    };
    ($trait:ident $name:ident $arguments:tt) => {
        $trait::$name $arguments
    };
}

/// Declares the dispatched twin of a trait, with the listed methods. Each `impl` that follows gives
/// them to a type, by a [`route!`].
macro_rules! dispatched {
    (#[$doc:meta] $visibility:vis trait $trait:ident $methods:tt
     $([$($head:tt)*] $route:ident;)*) => {
        dispatched!(declare #[$doc] $visibility $trait $methods);
        $($($head)* { dispatched!(forward $route $methods); })*
    };
    (declare #[$doc:meta] $visibility:vis $trait:ident {
        $($($unsafe:ident)? { fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty })*
    }) => {
        #[$doc]
        #[allow(missing_docs, clippy::missing_safety_doc, reason = "the original has them")]
        #[enum_dispatch]
        $visibility trait $trait {
            $($($unsafe)? fn $name(&self, $($argument: $type),*) -> $result;)*
        }
    };
    (forward $route:ident {
        $($($unsafe:ident)? { fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty })*
    }) => {$(
        #[inline(always)]
        $($unsafe)? fn $name(&self, $($argument: $type),*) -> $result {
            // SAFETY: the caller makes the same promise to what this forwards to.
            $($unsafe)? { route!($route $name(self, $($argument),*)) }
        }
    )*};
}

dispatched! {
    /// [`Transport`], for any arm.
    trait Transporting {
        { fn mapping(pe: Pe, segment: Segment) -> Option<Mapping> }
        unsafe { fn put(to: Remote, from: *const u8, bytes: usize, how: Completion) -> Result<()> }
        unsafe { fn put_signal(to: Remote, from: *const u8, bytes: usize, signal: Signal<Offset>,
            how: Completion) -> Result<()> }
        unsafe { fn get(to: *mut u8, from: Remote, bytes: usize, how: Completion) -> Result<()> }
        unsafe { fn atomic(at: Remote, atomic: Atomic, fetch: Fetch) -> Result<u64> }
        { fn fence(context: ContextId, target: Option<Pe>) -> Result<()> }
        { fn quiet(context: ContextId, target: Option<Pe>) -> Result<()> }
        unsafe { fn load(at: Offset, width: Width) -> Result<u64> }
        unsafe { fn copy_local(to: *mut u8, from: *const u8, bytes: usize) -> Result<()> }
        unsafe { fn zero_local(to: *mut u8, bytes: usize) -> Result<()> }
        { fn pause(backoff: &mut Backoff) -> Result<()> }
    }
    [impl<B: Lifecycle> Transporting for B] to_its_transport;
    [impl Transporting for Traced<Backend>] Transport;
    // SAFETY: each call goes to the one transport that the value holds.
    [unsafe impl Transport for Backend] to_ipc_or_any;
}

dispatched! {
    /// The methods of [`Lifecycle`] that a connected backend has, for any arm.
    pub trait Connected {
        { fn kernel_routes() -> KernelRoutes }
        { fn description() -> Description<'_> }
        unsafe { fn register(buffer: *mut u8, bytes: usize) -> Result<Option<NetworkRegistration>> }
        { fn hold_peers() -> Option<Arc<()>> }
        { fn begin_program() -> () }
        { fn end_program() -> () }
        { fn disconnect(job: &dyn Bootstrap) -> Result<()> }
    }
    [impl<B: Lifecycle> Connected for B] Lifecycle;
    [impl Connected for Traced<Backend>] to_the_traced;
}

macro_rules! declare_backends {
    ($(#[$doc:meta] $name:ident($type:ty) $(if $built:meta)?,)*) => {
        /// The job's backend. A call costs one compare, and the mapped path inlines.
        #[enum_dispatch(Transporting, Connected)]
        pub enum Backend {
            $(#[$doc] $(#[cfg($built)])? $name($type),)*
            /// `ipc`, where some PEs cannot map each other or lack atomics on each other.
            Relayed(Relayed),
            /// One of the above in a job that is traced, so that other jobs pay nothing for that.
            Traced(Traced<Backend>),
        }

        impl Entry {
            /// The backend of that name, if it is built.
            pub fn of(kind: BackendKind) -> Result<Self> {
                match kind {
                    $($(#[cfg($built)])? BackendKind::$name => Ok(Self::new::<$type>(kind)),)*
                    _ => bail!(
                        Unavailable,
                        "the {kind} backend is not built: turn on the feature `{kind}`"
                    ),
                }
            }
        }
    };
}

oxshmem_core::with_backends!(declare_backends);
