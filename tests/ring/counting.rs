//! A ring in front of the `ipc` backend, with mappings hidden, so that kernels use it on any machine.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use oxshmem::device::{Module, Program};
use oxshmem::{Pe, Result, World};
use oxshmem_backend::with_ring;
use oxshmem_core::layout::{KernelState, UNMAPPED};
use oxshmem_core::proxy::{Proxied, ProxyMode};
use oxshmem_core::transport::{Atomic, Completion, Fetch, Mapping, Remote, Signal, Width};
use oxshmem_core::{ContextId, Offset, Segment, Transport};
use oxshmem_engine::backend::Backend;
use oxshmem_ipc::Ipc;

/// Counts the puts that it is given, and carries them out or drops them.
pub struct Counting {
    ipc: Ipc,
    drops: bool,
    pub puts: AtomicU64,
    pub bytes: AtomicU64,
}

// SAFETY: each method passes its caller's promise on to `ipc`, or does nothing.
#[expect(clippy::undocumented_unsafe_blocks, reason = "one reason holds for all")]
unsafe impl Transport for Counting {
    fn mapping(&self, pe: Pe, segment: Segment) -> Option<Mapping> {
        self.ipc.mapping(pe, segment)
    }

    #[inline]
    unsafe fn put(&self, to: Remote, from: *const u8, bytes: usize, how: Completion) -> Result<()> {
        // One thread at a time drains the ring, so these need no locked instruction.
        self.puts.store(self.puts.load(Relaxed) + 1, Relaxed);
        self.bytes.store(self.bytes.load(Relaxed) + bytes as u64, Relaxed);
        if self.drops { Ok(()) } else { unsafe { self.ipc.put(to, from, bytes, how) } }
    }

    unsafe fn put_signal(
        &self,
        to: Remote,
        source: *const u8,
        bytes: usize,
        signal: Signal<Offset>,
        completion: Completion,
    ) -> Result<()> {
        unsafe { self.ipc.put_signal(to, source, bytes, signal, completion) }
    }

    unsafe fn get(&self, to: *mut u8, from: Remote, bytes: usize, how: Completion) -> Result<()> {
        unsafe { self.ipc.get(to, from, bytes, how) }
    }

    unsafe fn atomic(&self, at: Remote, atomic: Atomic, fetch: Fetch) -> Result<u64> {
        if self.drops { Ok(0) } else { unsafe { self.ipc.atomic(at, atomic, fetch) } }
    }

    fn fence(&self, context: ContextId, target: Option<Pe>) -> Result<()> {
        self.ipc.fence(context, target)
    }

    fn quiet(&self, context: ContextId, target: Option<Pe>) -> Result<()> {
        self.ipc.quiet(context, target)
    }

    unsafe fn load(&self, at: Offset, width: Width) -> Result<u64> {
        unsafe { self.ipc.load(at, width) }
    }

    unsafe fn copy_local(&self, dest: *mut u8, source: *const u8, bytes: usize) -> Result<()> {
        unsafe { self.ipc.copy_local(dest, source, bytes) }
    }
}

/// A ring with the job's settings. Its thread is running.
pub fn ring(world: &World, mode: ProxyMode, drops: bool) -> Result<Proxied<Counting>> {
    let Backend::Ipc(ipc) = world.engine().runtime().transport() else {
        panic!("this needs the ipc backend")
    };
    let counting = Counting { ipc: ipc.clone(), drops, puts: 0.into(), bytes: 0.into() };
    let place = (world.my_pe(), world.n_pes());
    // SAFETY: the transport is this PE's.
    unsafe { with_ring(counting, mode, place, world.device(), world.engine().settings()) }
}

/// The job's state, but with `ring` as the way to each PE that is not `mapped`.
pub fn state(world: &World, ring: &Proxied<Counting>, mapped: impl Fn(Pe) -> bool) -> KernelState {
    let mut state = KernelState { ring: ring.ring(), ..*world.engine().kernel_state() };
    world
        .pes()
        .filter(|&pe| !mapped(pe))
        .for_each(|pe| state.inline_peer_offsets[pe.index()] = UNMAPPED);
    state
}

/// Compiles `program` for a job that `state` describes.
pub fn compile(world: &World, program: &Program, state: &KernelState) -> Result<Module> {
    let module = world.compile(program)?;
    let (dest, bytes) = module.global("oxshmem_state").expect("the program includes the header");
    // SAFETY: compiling has checked that the variable has the state's size.
    unsafe { world.device().copy(dest, std::ptr::from_ref(state).cast(), bytes)? };
    Ok(module)
}
