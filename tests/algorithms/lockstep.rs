//! A network on which all PEs step together, and which counts what the shipped runtime sends.
//!
//! A message between nodes takes one round, so a get or a quiet takes two. Within a node nothing
//! takes time, and nothing is counted.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr::null_mut;
use std::rc::Rc;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, Yielder};
use oxshmem_core::transport::{Atomic, Completion, Fetch, Mapping, Remote, Signal, Width};
use oxshmem_core::{
    Backoff, ContextId, Offset, Pe, Result, Runtime, Segment, SegmentSizes, Settings, Transport,
    shim,
};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

/// The PEs of each node.
pub const NODE: usize = 8;
/// The room that each of a collective's two buffers has.
pub const BUFFER: usize = 16 << 20;
/// The runtime looks at no longer transfer's data, so those are not carried out.
const COPIED_BYTES: usize = 32 << 10;

/// What enters a node.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub messages: usize,
    /// Those of data. A message's signal is left out, as its header is.
    pub bytes: usize,
}

impl Traffic {
    /// The most messages, and the most bytes, of any of the `nodes`.
    pub fn most(nodes: &[Self]) -> Self {
        let most = |of: fn(&Self) -> usize| nodes.iter().map(of).max().unwrap();
        Self { messages: most(|it| it.messages), bytes: most(|it| it.bytes) }
    }
}

/// Pages that cost nothing until they are written. The allocator's would count against the machine's
/// memory, and another test's `fork` would then be refused.
struct Zeros {
    start: *mut c_void,
    bytes: usize,
}

impl Zeros {
    fn new(bytes: usize) -> Self {
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the system chooses the address.
        Self { start: unsafe { mmap_anonymous(null_mut(), bytes, access, flags) }.unwrap(), bytes }
    }
}

impl Drop for Zeros {
    fn drop(&mut self) {
        // SAFETY: the fibers that used it have ended.
        unsafe { munmap(self.start, self.bytes) }.unwrap();
    }
}

struct Network {
    /// No count depends on the program's data, so all PEs have one heap, and nothing lands in it.
    heap: *mut u8,
    controls: Vec<*mut u8>,
    round: Cell<usize>,
    /// The collective that may run, and how many PEs have returned from it.
    call: Cell<usize>,
    returned: Cell<usize>,
    /// Whether a PE has done something that another may be waiting for in this round.
    has_stirred: Cell<bool>,
    /// The updates that land when this round ends.
    in_flight: RefCell<Vec<(*mut u8, Atomic)>>,
    received: RefCell<Vec<Traffic>>,
}

pub struct Port {
    me: Pe,
    network: Rc<Network>,
    yielder: *const Yielder<(), ()>,
    /// The round by which all that this PE has sent is acknowledged.
    quiet_at: Cell<usize>,
}

// SAFETY: all PEs are fibers of the thread that made them.
unsafe impl Send for Port {}
// SAFETY: as for `Send`.
unsafe impl Sync for Port {}

impl Port {
    fn address(&self, pe: Pe, at: Offset) -> *mut u8 {
        let Network { heap, controls, .. } = &*self.network;
        if at.segment() == Segment::HEAP { heap } else { &controls[pe.index()] }
            .wrapping_add(at.bytes())
    }

    fn is_near(&self, pe: Pe) -> bool {
        pe.index() / NODE == self.me.index() / NODE
    }

    /// Counts a message with `peer` that brings `receiver` some `bytes`.
    fn count(&self, peer: Pe, receiver: Pe, bytes: usize) {
        self.network.has_stirred.set(true);
        if !self.is_near(peer) {
            let traffic = &mut self.network.received.borrow_mut()[receiver.index() / NODE];
            (traffic.messages, traffic.bytes) = (traffic.messages + 1, traffic.bytes + bytes);
            self.quiet_at.set(self.network.round.get() + 2);
        }
    }

    fn update(&self, pe: Pe, at: Offset, atomic: Atomic) {
        let word = self.address(pe, at);
        if self.is_near(pe) {
            // SAFETY: the word lies in a control segment.
            unsafe { shim::update(word, atomic, shim::Ordering::Relaxed) };
        } else {
            self.network.in_flight.borrow_mut().push((word, atomic));
        }
    }

    fn suspend(&self) {
        // SAFETY: the port lives in the yielder's own fiber.
        unsafe { (*self.yielder).suspend(()) };
    }
}

fn is_copied(at: Remote, bytes: usize) -> bool {
    at.offset.segment() == Segment::CONTROL && bytes <= COPIED_BYTES
}

// SAFETY: the network outlives its ports, and no buffer is used after its call.
unsafe impl Transport for Port {
    fn mapping(&self, pe: Pe, segment: Segment) -> Option<Mapping> {
        let base = self.address(pe, Offset::new(segment, 0));
        self.is_near(pe).then_some(Mapping { base, on_host: true })
    }

    unsafe fn put(&self, to: Remote, source: *const u8, bytes: usize, _: Completion) -> Result<()> {
        self.count(to.pe, to.pe, bytes);
        if is_copied(to, bytes) {
            // SAFETY: the caller's promise.
            unsafe { shim::copy(self.address(to.pe, to.offset), source, bytes) };
        }
        Ok(())
    }

    unsafe fn put_signal(
        &self,
        to: Remote,
        source: *const u8,
        bytes: usize,
        signal: Signal<Offset>,
        completion: Completion,
    ) -> Result<()> {
        self.update(to.pe, signal.at, signal.atomic());
        // SAFETY: the caller's promise.
        unsafe { self.put(to, source, bytes, completion) }
    }

    unsafe fn get(&self, dest: *mut u8, from: Remote, bytes: usize, how: Completion) -> Result<()> {
        self.count(from.pe, self.me, bytes);
        if is_copied(from, bytes) {
            // SAFETY: the caller's promise.
            unsafe { shim::copy(dest, self.address(from.pe, from.offset), bytes) };
        }
        let waits = how == Completion::Blocking && !self.is_near(from.pe);
        if waits { self.quiet(from.context, None) } else { Ok(()) }
    }

    unsafe fn atomic(&self, at: Remote, atomic: Atomic, fetch: Fetch) -> Result<u64> {
        assert_eq!(fetch, Fetch::No, "no team's collective fetches");
        self.count(at.pe, at.pe, 0);
        self.update(at.pe, at.offset, atomic);
        Ok(0)
    }

    fn fence(&self, _: ContextId, _: Option<Pe>) -> Result<()> {
        Ok(())
    }

    fn quiet(&self, _: ContextId, _: Option<Pe>) -> Result<()> {
        while self.network.round.get() < self.quiet_at.get() {
            self.suspend();
        }
        Ok(())
    }

    unsafe fn load(&self, at: Offset, width: Width) -> Result<u64> {
        // SAFETY: the caller's promise.
        Ok(unsafe { shim::load(self.address(self.me, at), width, shim::Ordering::Relaxed) })
    }

    fn pause(&self, _: &mut Backoff) -> Result<()> {
        self.suspend();
        Ok(())
    }
}

/// Makes the collective of this number on the world, given its destination and source.
pub type Collective<'c> = &'c dyn Fn(usize, &Runtime<Port>, *mut u8, *const u8) -> Result<()>;

/// Runs `calls` collectives on a job of `nodes`, with the default staging. All PEs begin each at once.
/// For each it gives the rounds until the last PE returns, and the busiest node's traffic.
pub fn count(nodes: usize, calls: usize, collective: Collective) -> Vec<(usize, Traffic)> {
    let (mut settings, n_pes) = (Settings::default(), nodes * NODE);
    (settings.heap_size, settings.max_teams) = ((2 * BUFFER).into(), 2);
    settings.staging_size = Some(SegmentSizes::NETWORK_STAGING_BYTES);
    let zeros = |segment| Zeros::new(SegmentSizes::new(&settings).of(segment));
    let heap = zeros(Segment::HEAP);
    let controls: Vec<_> = (0..n_pes).map(|_| zeros(Segment::CONTROL)).collect();
    let network = Rc::new(Network {
        heap: heap.start.cast(),
        controls: controls.iter().map(|it| it.start.cast()).collect(),
        round: Cell::new(0),
        call: Cell::new(0),
        returned: Cell::new(0),
        has_stirred: Cell::new(false),
        in_flight: RefCell::default(),
        received: RefCell::new(vec![Traffic::default(); nodes]),
    });
    // SAFETY: every fiber ends, or is unwound, before this function returns.
    let collective: Collective<'static> = unsafe { std::mem::transmute(collective) };
    let fiber = |me: Pe| {
        let (network, settings) = (network.clone(), settings.clone());
        Coroutine::with_stack(DefaultStack::new(128 << 10).unwrap(), move |yielder, ()| {
            let port = Port { me, network: network.clone(), yielder, quiet_at: Cell::new(0) };
            let nodes = (0..n_pes).map(|pe| (pe / NODE) as u32).collect();
            // SAFETY: the segments are zero, and of these settings' sizes.
            let runtime = unsafe { Runtime::new(port, me, nodes, &settings) }.unwrap();
            let dest = runtime.address(Offset::new(Segment::HEAP, 0));
            for call in 0..calls {
                collective(call, &runtime, dest, dest.wrapping_add(BUFFER)).unwrap();
                network.returned.update(|count| count + 1);
                while network.call.get() == call {
                    yielder.suspend(());
                }
            }
        })
    };
    let mut fibers: Vec<_> = (0..n_pes as u32).map(Pe).map(fiber).collect();
    let (mut counts, mut first_round) = (Vec::new(), 0);
    while !fibers.is_empty() {
        fibers.retain_mut(|fiber| fiber.resume(()).as_yield().is_some());
        if network.has_stirred.take() {
            continue;
        }
        for (word, atomic) in network.in_flight.take() {
            // SAFETY: the word lies in a control segment.
            unsafe { shim::update(word, atomic, shim::Ordering::Relaxed) };
        }
        let rounds = network.round.get() - first_round;
        assert!(rounds < 1000, "a collective does not end");
        network.round.update(|round| round + 1);
        if network.returned.get() == n_pes {
            let received = network.received.replace(vec![Traffic::default(); nodes]);
            counts.push((rounds, Traffic::most(&received)));
            // The last acknowledgements arrive before the next call.
            network.round.update(|round| round + 1);
            first_round = network.round.get();
            network.returned.set(0);
            network.call.update(|call| call + 1);
        }
    }
    counts
}
