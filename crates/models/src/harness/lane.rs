//! The calls that a model's thread makes, through the host's runtime or the device headers.
//!
//! A place is the index of an 8-byte word in the heap.
#![expect(
    clippy::undocumented_unsafe_blocks,
    reason = "every buffer is in the heap, or is a local of a blocking call"
)]

use std::cell::Cell;
use std::mem::offset_of;
use std::ops::Range;
use std::rc::Rc;

use oxshmem_core::layout::{
    Algorithm, CHANNELS, CollectiveKind, INVALID_CONTEXT, KernelState, SHARED_SLOT, TeamArea,
    UNTYPED, WORLD_SLOT,
};
use oxshmem_core::shim::model::{self, exact};
use oxshmem_core::shim::{self, Ordering};
use oxshmem_core::transport::Completion::{self, Blocking};
use oxshmem_core::transport::{Atomic, AtomicOp, Fetch, Signal, SignalOp, Width};
use oxshmem_core::{Compare, Context, ContextId, NumberKind, Offset, ReduceOp, Runtime, Segment};
use oxshmem_core::{TeamRank, Transport, Wanted, Watch};

use super::kernel::*;
use super::node::{Node, Route};
use super::transports::Mutable;

/// The counter of a workgroup's barrier, or of a grid's. No model has both.
const BARRIER: usize = 2047;

/// A lane's place in its workgroup, and that one's in its grid.
#[derive(Clone, Copy)]
pub struct LaneId {
    pub lane: u32,
    pub lanes: u32,
    pub workgroup: u32,
    pub workgroups: u32,
}

/// One host thread, or one lane of a kernel.
pub struct Lane {
    node: Rc<Node>,
    route: Route,
    shared_ring: bool,
    arrivals: Cell<u64>,
    in_kernel: Cell<bool>,
    pub id: LaneId,
    /// The context of its calls.
    pub context: Cell<ContextId>,
}

loom::thread_local!(static CURRENT: Cell<*const Lane> = Cell::new(std::ptr::null()));

fn update(op: AtomicOp, operand: u64) -> Atomic {
    Atomic { op, width: Width::Eight, operand, expected: 0 }
}

fn load(from: *const u8, words: usize) -> Vec<u64> {
    let mut values = vec![0u64; words];
    unsafe { shim::copy(values.as_mut_ptr().cast(), from, 8 * words) };
    values
}

impl Lane {
    pub(super) fn new(node: Rc<Node>, route: Route, shared_ring: bool, id: LaneId) -> Self {
        let (arrivals, context) = (0.into(), ContextId::DEFAULT.into());
        let in_kernel = (!matches!(route, Route::Host(_) | Route::HostBehindRing(_))).into();
        Self { node, route, shared_ring, arrivals, in_kernel, id, context }
    }

    /// Runs the thread's code, and then does what the threads of a proxy and a network would.
    pub(super) fn run<R>(&self, body: impl FnOnce() -> R) -> R {
        CURRENT.with(|current| current.set(self));
        let result = body();
        while matches!(self.route, Route::Batched(_)) && self.node.drain() {}
        self.node.sims.iter().for_each(|sim| sim.leave());
        result
    }

    pub(super) fn current<R>(work: impl FnOnce(&Self) -> R) -> R {
        work(unsafe { &*CURRENT.with(Cell::get) })
    }

    pub(super) fn state(&self) -> *const KernelState {
        &self.node.state
    }

    pub(super) fn relax(&self) {
        match self.route {
            // The ring has carried the pause to the transport.
            Route::PassThrough(_) if !self.shared_ring => {}
            // The proxy's thread would pause here.
            Route::Batched(_) => self.host().transport().pause(&mut Default::default()).unwrap(),
            _ => model::pause(),
        }
    }

    /// `__syncthreads`.
    pub fn sync_threads(&self) {
        self.join(self.id.lanes);
    }

    /// The end of a kernel and the start of the next, which order all memory and join the workgroups.
    pub fn end_kernel(&self) {
        exact::fence(Ordering::Acquire);
        self.join(self.id.workgroups);
        exact::fence(Ordering::Release);
    }

    fn join(&self, threads: u32) {
        if threads > 1 {
            self.arrivals.set(self.arrivals.get() + u64::from(threads));
            let at = self.at(BARRIER);
            unsafe { exact::update(at, update(AtomicOp::Add, 1), Ordering::Release) };
            while unsafe { exact::load(at, Width::Eight, Ordering::Acquire) } < self.arrivals.get()
            {
                model::pause();
            }
        }
    }

    /// This PE's runtime, which a kernel's thread may use once the kernel has ended.
    pub fn host(&self) -> &Runtime<Mutable> {
        &self.node.runtime
    }

    pub fn pe(&self) -> u64 {
        self.host().my_pe().0.into()
    }

    fn in_kernel(&self) -> bool {
        self.in_kernel.get()
    }

    /// Ends the thread's kernel, makes `calls` on the host, and begins another kernel.
    pub fn as_host<R>(&self, calls: impl FnOnce(&Self) -> R) -> R {
        let before = self.in_kernel.replace(false);
        let result = calls(self);
        self.in_kernel.set(before);
        result
    }

    pub fn at(&self, word: usize) -> *mut u8 {
        self.host().address(Offset::new(Segment::HEAP, 8 * word))
    }

    fn context(&self) -> (u32, Context) {
        let id = self.context.get();
        (id.0, Context { id, ..self.host().default_context() })
    }

    /// Plain stores to this PE's words.
    pub fn store(&self, first: usize, values: &[u64]) {
        unsafe { shim::copy(self.at(first), values.as_ptr().cast(), size_of_val(values)) }
    }

    /// Plain loads of this PE's words.
    pub fn load(&self, words: Range<usize>) -> Vec<u64> {
        load(self.at(words.start), words.len())
    }

    /// Plain loads of a mapped PE's words. Unlike a get, they order nothing and sync no group.
    pub fn load_from(&self, words: Range<usize>, pe: u64) -> Vec<u64> {
        let offset = self.node.state.inline_peer_offsets[pe as usize];
        load(self.at(words.start).wrapping_offset(offset as isize), words.len())
    }

    fn put_bytes(&self, dest: usize, source: *const u8, bytes: usize, pe: u64, how: Completion) {
        let ((id, context), to, pe) = (self.context(), self.at(dest), pe as u32);
        match self.in_kernel() {
            true => unsafe { kernel_put(id, to, source, bytes, pe, how) },
            false => {
                unsafe { self.host().put(&context, to, source, bytes, TeamRank(pe), how) }.unwrap()
            }
        }
    }

    pub fn put(&self, dest: usize, source: Range<usize>, pe: u64, how: Completion) {
        self.put_bytes(dest, self.at(source.start), 8 * source.len(), pe, how)
    }

    /// A blocking put from private memory.
    pub fn put_values(&self, dest: usize, values: &[u64], pe: u64) {
        self.put_bytes(dest, values.as_ptr().cast(), size_of_val(values), pe, Blocking)
    }

    /// The signal's value is 1.
    pub fn put_signal(
        &self,
        dest: usize,
        source: Range<usize>,
        (word, op): (usize, SignalOp),
        pe: u64,
        how: Completion,
    ) {
        let ((id, context), pe) = (self.context(), pe as u32);
        let (to, from, bytes) = (self.at(dest), self.at(source.start), 8 * source.len());
        let signal = Signal { at: self.at(word).cast(), op, value: 1 };
        match self.in_kernel() {
            true => unsafe { kernel_put_signal(id, to, from, bytes, signal.at, op, pe, how) },
            false => unsafe {
                self.host().put_signal(&context, to, from, bytes, signal, TeamRank(pe), how)
            }
            .unwrap(),
        }
    }

    fn get_bytes(&self, dest: *mut u8, source: Range<usize>, pe: u64, how: Completion) {
        let ((id, context), pe) = (self.context(), pe as u32);
        let (from, bytes) = (self.at(source.start), 8 * source.len());
        match self.in_kernel() {
            true => unsafe { kernel_get(id, dest, from, bytes, pe, how) },
            false => {
                unsafe { self.host().get(&context, dest, from, bytes, TeamRank(pe), how) }.unwrap()
            }
        }
    }

    pub fn get(&self, dest: usize, source: Range<usize>, pe: u64, how: Completion) {
        self.get_bytes(self.at(dest), source, pe, how)
    }

    /// A blocking get into private memory.
    pub fn get_values(&self, source: Range<usize>, pe: u64) -> Vec<u64> {
        let mut values = vec![0u64; source.len()];
        self.get_bytes(values.as_mut_ptr().cast(), source, pe, Blocking);
        values
    }

    fn atomic(&self, word: usize, atomic: Atomic, pe: u64, fetch: Fetch) -> u64 {
        let ((id, context), at, pe) = (self.context(), self.at(word), pe as u32);
        match self.in_kernel() {
            true => unsafe {
                kernel_atomic(id, at, atomic.op, atomic.operand, pe, fetch == Fetch::Now)
            },
            false => {
                unsafe { self.host().atomic(&context, at, atomic, TeamRank(pe), fetch) }.unwrap()
            }
        }
    }

    pub fn set(&self, word: usize, value: u64, pe: u64) {
        self.atomic(word, update(AtomicOp::Swap, value), pe, Fetch::No);
    }

    pub fn fetch(&self, word: usize, pe: u64) -> u64 {
        self.atomic(word, update(AtomicOp::Fetch, 0), pe, Fetch::Now)
    }

    pub fn fetch_add(&self, word: usize, value: u64, pe: u64) -> u64 {
        self.atomic(word, update(AtomicOp::Add, value), pe, Fetch::Now)
    }

    pub fn fence(&self) {
        match self.in_kernel() {
            true => kernel_fence(self.context().0),
            false => self.host().fence(&self.context().1, None).unwrap(),
        }
    }

    pub fn quiet(&self) {
        match self.in_kernel() {
            true => kernel_quiet(self.context().0),
            false => self.host().quiet(&self.context().1, None).unwrap(),
        }
    }

    pub fn wait(&self, word: usize, value: u64) {
        match self.in_kernel() {
            true => unsafe { kernel_wait(self.at(word), value) },
            false => _ = self.host().wait_until(self.at(word).cast(), Compare::Eq, value).unwrap(),
        }
    }

    /// Gives the index, within `words`, of one that has `value`.
    pub fn wait_any(&self, words: Range<usize>, value: u64) -> usize {
        let (first, count) = (self.at(words.start), words.len());
        if self.in_kernel() {
            return unsafe { kernel_wait_any(first, count, value) };
        }
        let (compare, wanted) = (Compare::Eq, Wanted::Same(value));
        let watch = Watch { words: first.cast(), count, skip: None, compare, wanted };
        self.host().wait_any(&watch).unwrap().expect("no word is left out")
    }

    /// Both predefined teams hold every PE.
    pub fn sync(&self, slot: u32) {
        let host = self.host();
        match self.in_kernel() {
            true => kernel_sync(slot, INVALID_CONTEXT),
            false => {
                host.sync(if slot == WORLD_SLOT { host.world() } else { host.shared() }).unwrap()
            }
        }
    }

    pub fn barrier(&self) {
        match self.in_kernel() {
            true => kernel_sync(WORLD_SLOT, self.context().0),
            false => self.host().barrier(self.context.get(), self.host().world()).unwrap(),
        }
    }

    /// Only kernels have it.
    pub fn barrier_of_shared(&self) {
        kernel_sync(SHARED_SLOT, self.context().0)
    }

    pub fn broadcast(&self, dest: usize, source: Range<usize>, root: u64) {
        let (host, to, from, bytes) =
            (self.host(), self.at(dest), self.at(source.start), 8 * source.len());
        match self.in_kernel() {
            true => unsafe { kernel_broadcast(to, from, bytes, root as u32) },
            false => host
                .broadcast(host.world(), to, from, (bytes, UNTYPED), TeamRank(root as u32))
                .unwrap(),
        }
    }

    /// Each PE gets `block` words from each.
    pub fn all_to_all(&self, dest: usize, source: usize, block: usize) {
        let (host, to, from) = (self.host(), self.at(dest), self.at(source));
        match self.in_kernel() {
            true => unsafe { kernel_all_to_all(to, from, 8 * block) },
            false => host.all_to_all(host.world(), to, from, (8 * block, UNTYPED)).unwrap(),
        }
    }

    /// Only kernels have it.
    pub fn collect(&self, dest: usize, source: Range<usize>) {
        unsafe { kernel_collect(self.at(dest), self.at(source.start), 8 * source.len()) }
    }

    pub fn sum(&self, dest: usize, source: Range<usize>) {
        let (host, to, from, count) =
            (self.host(), self.at(dest), self.at(source.start), source.len());
        match self.in_kernel() {
            true => unsafe { kernel_sum(to, from, count) },
            false => host
                .all_reduce(host.world(), to, from, count, NumberKind::U64, ReduceOp::Sum)
                .unwrap(),
        }
    }

    /// Each PE gets the sum of its own `block` words.
    pub fn sum_scatter(&self, dest: usize, source: usize, block: usize) {
        let (host, to, from) = (self.host(), self.at(dest), self.at(source));
        match self.in_kernel() {
            true => unsafe { kernel_sum_scatter(to, from, block) },
            false => host
                .reduce_scatter(host.world(), to, from, block, NumberKind::U64, ReduceOp::Sum)
                .unwrap(),
        }
    }

    /// This workgroup's part of a stream's collective. It sums, or it broadcasts from PE 0.
    pub fn launch(
        &self,
        kind: CollectiveKind,
        algorithm: Algorithm,
        dest: usize,
        source: Range<usize>,
        ticket: u64,
    ) {
        let (to, from) = (self.at(dest), self.at(source.start));
        unsafe { kernel_launch(kind, algorithm, to, from, 8 * source.len(), ticket) }
    }

    /// A group's collective, which this PE stages at the word `staging` unless it `offers` its source.
    pub fn staged(
        &self,
        kind: CollectiveKind,
        (dest, source, staging): (usize, Range<usize>, usize),
        offers: bool,
        has_shares: bool,
    ) {
        let (to, from, bytes) = (self.at(dest), self.at(source.start), 8 * source.len());
        unsafe { kernel_staged(kind, to, from, bytes, self.at(staging), offers, has_shares) }
    }

    /// The wait of another stream for the collective that leaves `ticket`.
    pub fn await_ticket(&self, ticket: u64) {
        let at = self.in_world_area(offset_of!(TeamArea, finished));
        while unsafe { exact::load(at, Width::Eight, Ordering::Acquire) } < ticket {
            model::pause();
        }
    }

    /// Counts `shots` of WORLD's as made, as if they had been too short to overwrite anything.
    pub fn skip_shots(&self, shots: u64) {
        let at = self.in_world_area(offset_of!(TeamArea, shots));
        unsafe {
            exact::update(at, update(AtomicOp::Add, shots * CHANNELS as u64), Ordering::Relaxed)
        };
    }

    fn in_world_area(&self, offset: usize) -> *mut u8 {
        let host = self.host();
        host.address(host.kernel_area(host.world())).wrapping_add(offset)
    }

    /// Takes the pool's one context for its later calls, if that is free.
    pub fn take_context(&self) -> bool {
        let taken = match self.in_kernel() {
            true => Some(kernel_take_context()).filter(|&id| id != INVALID_CONTEXT).map(ContextId),
            false => self.host().create_context(self.context().1.members).ok().map(|it| it.id),
        };
        taken.inspect(|&id| self.context.set(id)).is_some()
    }

    pub fn release_context(&self) {
        let id = self.context.replace(ContextId::DEFAULT);
        match self.in_kernel() {
            true => kernel_release_context(id.0),
            false => self.host().destroy_context(id).unwrap(),
        }
    }
}
