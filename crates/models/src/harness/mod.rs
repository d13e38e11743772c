//! Builds a job out of production parts for each of loom's executions, and gathers the outcomes.

mod choices;
mod ffi;
mod kernel;
mod lane;
mod node;
mod transports;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::{Arc, Mutex, Once};

pub use lane::Lane;
use lane::LaneId;
use node::Node;
pub use node::{Net, Route};
use oxshmem_core::layout::{Algorithm, INLINE_PES, KernelState, RingState, TeamArea, UNMAPPED};
use oxshmem_core::proxy::{Plan, Proxied, ProxyMode, RingMemory};
use oxshmem_core::shim::model::{self, Setup};
use oxshmem_core::transport::AtomicAgent;
use oxshmem_core::{Mixed, Offset, Pe, Runtime, Segment, SegmentSizes, Settings, Transport};
use oxshmem_ipc::Ipc;
use oxshmem_sim::{Limits, Memory, Sim};
use transports::{Bare, HungCopies, Idle, Lagging, Mutable};

/// So that a few commands fill the ring and wrap its counters.
const RING_DEPTH: usize = 2;

/// The library's two, the host's one, and the one of the kernels' pool.
const CONTEXTS: usize = 4;

type Body = Arc<dyn Fn(&Lane) -> Vec<u64> + Send + Sync>;

/// A program for up to four threads, and how it is explored.
#[derive(Clone)]
pub struct Model {
    route: Route,
    n_pes: usize,
    /// Each thread's PE, lane and code.
    threads: Vec<(usize, LaneId, Body)>,
    /// The most preemptions in an execution.
    pub bound: usize,
    /// The most times that a simulated network lands a piece early, or out of order.
    pub reorderings: usize,
    /// The lanes of the next workgroup that is added.
    pub lanes: u32,
    /// The workgroups of the next grid that is added.
    pub workgroups: u32,
    /// The PEs whose proxies have a thread.
    pub served: Vec<usize>,
    /// The ring is in loom's cells.
    pub shared_ring: bool,
    /// Takes the place of the ring's own limit on what goes as an inline payload.
    pub staged_bytes: Option<u64>,
    /// The transport makes the proxy ask twice for each quiet.
    pub lagging: bool,
    /// The host can neither read nor write the ring's words in the device's memory.
    pub copies_hang: bool,
    /// Kernels reach every PE's heap by load and store.
    pub mapped: bool,
    /// The PE and word of each value that ends an outcome.
    pub finals: Vec<(usize, usize)>,
    /// The address of the `NicState` that kernels post through, or zero.
    pub nic: usize,
    /// The node of each PE, in place of those that the route's mappings make.
    pub nodes: Option<Vec<u32>>,
    /// As OXSHMEM_COLLECTIVE_ALGORITHM.
    pub algorithm: Option<Algorithm>,
    /// As OXSHMEM_STAGING_SIZE.
    pub staging: usize,
    /// Takes the place of the size of WORLD's two banks in kernels.
    pub banks_bytes: Option<u64>,
    pub setup: Setup,
}

/// The memory of one PE, which all executions share since none changes it.
#[derive(Clone)]
struct Place {
    ipc: Ipc,
    /// The addresses of the ring's pinned part, of its counters, and of the context pool's flag.
    extras: [usize; 3],
}

impl Model {
    pub fn new(route: Route, n_pes: usize) -> Self {
        let has_thread = matches!(route, Route::Proxy(_));
        Self {
            route,
            n_pes,
            threads: Vec::new(),
            bound: if route.is_simulated() { 2 } else { 3 },
            reorderings: 2,
            lanes: 1,
            workgroups: 1,
            served: if has_thread { vec![0] } else { Vec::new() },
            shared_ring: has_thread,
            staged_bytes: None,
            lagging: false,
            copies_hang: false,
            mapped: route == Route::Mapped || matches!(route.net(), Net::IntraNode | Net::Direct),
            finals: Vec::new(),
            nic: 0,
            nodes: None,
            algorithm: None,
            staging: 24 << 10,
            banks_bytes: None,
            setup: Setup {
                regions: Vec::new(),
                words: 48,
                racy: false,
                stale_reads: usize::MAX,
                radix: 8,
            },
        }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// Allows an execution this many preemptions, and this many stale reads.
    pub fn within(self, preemptions: usize, stale_reads: usize) -> Self {
        self.with(|it| (it.bound, it.setup.stale_reads) = (preemptions, stale_reads))
    }

    /// Adds a host thread, workgroup or grid to `pe`. What it gives becomes part of the outcome.
    pub fn on<R: Outcome>(
        mut self,
        pe: usize,
        body: impl Fn(&Lane) -> R + Send + Sync + 'static,
    ) -> Self {
        let body: Body = Arc::new(move |lane| body(lane).words());
        let lanes = std::mem::replace(&mut self.lanes, 1);
        let workgroups = std::mem::replace(&mut self.workgroups, 1);
        let id = |it| LaneId { lane: it % lanes, lanes, workgroup: it / lanes, workgroups };
        self.threads.extend((0..lanes * workgroups).map(|it| (pe, id(it), body.clone())));
        self
    }

    /// Adds one to every PE.
    pub fn on_each<R: Outcome>(
        self,
        body: impl Fn(&Lane) -> R + Clone + Send + Sync + 'static,
    ) -> Self {
        (0..self.n_pes).fold(self, |model, pe| model.on(pe, body.clone()))
    }

    /// Explores all executions within the bound, and asserts that these are their outcomes.
    pub fn gives<O: AsRef<[u64]>>(self, expected: impl IntoIterator<Item = O>) {
        exit_on_panic();
        let expected: BTreeSet<_> = expected.into_iter().map(|it| it.as_ref().to_vec()).collect();
        let bound = self.bound;
        let mut builder = loom::model::Builder::new();
        // Loom stops at these two limits without failing. It panics at the others.
        (builder.max_duration, builder.max_permutations) = (None, None);
        (builder.preemption_bound, builder.max_branches) = (Some(bound), 2000);
        builder.expect_explicit_explore = true;

        let seen = Arc::new(Mutex::new((BTreeSet::new(), 0)));
        let (job, shared_seen, allowed) = (Job::new(self), seen.clone(), expected.clone());
        builder.check(move || {
            let outcome = job.execute();
            assert!(allowed.contains(&outcome), "the outcome {outcome:?} is not among {allowed:?}");
            let (outcomes, executions) = &mut *shared_seen.lock().unwrap();
            outcomes.insert(outcome);
            *executions += 1;
        });
        let (outcomes, executions) = &*seen.lock().unwrap();
        assert_eq!(*outcomes, expected, "an outcome is never seen");

        if let Some(folder) = std::env::var_os("OXSHMEM_MODEL_REPORTS") {
            let name = std::thread::current().name().expect("tests have names").to_owned();
            let mut report = format!("{executions}\n");
            report.extend(model::reached().iter().map(|(file, line)| format!("{file}:{line}\n")));
            std::fs::write(std::path::Path::new(&folder).join(name), report).unwrap();
        }
    }

    /// Asserts that every execution ends with no race and no failed assertion.
    pub fn holds(self) {
        self.gives([[]]);
    }
}

/// Unwinding through loom's other threads would panic again, and hide the first message.
fn exit_on_panic() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        std::panic::set_hook(Box::new(|panic| {
            let thread = std::thread::current();
            let report = format!("\nmodel {} fails: {panic}\n", thread.name().unwrap_or_default());
            _ = std::io::Write::write_all(&mut std::io::stderr(), report.as_bytes());
            std::process::exit(101);
        }))
    });
}

/// What a thread contributes to an outcome.
pub trait Outcome {
    fn words(self) -> Vec<u64>;
}

impl Outcome for () {
    fn words(self) -> Vec<u64> {
        Vec::new()
    }
}

impl Outcome for u64 {
    fn words(self) -> Vec<u64> {
        vec![self]
    }
}

impl Outcome for Vec<u64> {
    fn words(self) -> Vec<u64> {
        self
    }
}

struct Job {
    model: Model,
    settings: Settings,
    places: Vec<Place>,
    memory: Memory,
}

impl Job {
    fn new(mut model: Model) -> Self {
        let mut settings = Settings::default();
        (settings.heap_size, settings.max_teams, settings.max_host_contexts) =
            ((16 << 10).into(), 1, 1);
        (settings.staging_size, settings.collective_algorithm) =
            (Some(model.staging), model.algorithm);
        let sizes = SegmentSizes::new(&settings);
        // The stamps and the counts of a context or two.
        model.setup.words += if model.shared_ring { 16 } else { 0 };
        let mut place = |(pe, ipc): (u32, Ipc)| {
            for segment in Segment::ALL {
                let base = ipc.mapping(Pe(pe), segment).unwrap().base.addr();
                model.setup.regions.push(base..base + sizes.of(segment));
            }
            let shared = model.shared_ring;
            let pinned = RingState::pinned_bytes(RING_DEPTH, CONTEXTS);
            let extras = [(pinned, shared), (RingState::device_bytes(CONTEXTS), shared), (8, true)];
            let extras = extras.map(|(bytes, is_shared)| {
                let base = vec![0u128; bytes.div_ceil(16)].leak().as_mut_ptr().expose_provenance();
                model.setup.regions.extend(is_shared.then_some(base..base + bytes));
                base
            });
            Place { ipc, extras }
        };
        let ipcs = Ipc::in_process(model.n_pes, sizes).unwrap();
        let places: Vec<_> = (0..).zip(ipcs).map(&mut place).collect();
        // SAFETY: the transport has just been made with these sizes.
        let memory = unsafe { Memory::of(places[0].ipc.clone(), model.n_pes, sizes) }.unwrap();
        Self { model, settings, places, memory }
    }

    fn execute(&self) -> Vec<u64> {
        let Model { threads, served, finals, setup, route, n_pes, .. } = &self.model;
        model::begin(setup.clone());
        let networks = match route.net() {
            Net::Ipc | Net::Bare | Net::Direct => 0,
            Net::Sim => 1,
            Net::IntraNode | Net::InterNode => 2,
        };
        if networks > 0 {
            choices::make(self.model.reorderings);
        }
        let limits = Limits { pieces: 2, ..Limits::default() };
        let network = |_| Sim::for_threads(&self.memory, limits, choices::choose).into_iter();
        let mut networks: Vec<_> = (0..networks).map(network).collect();
        let node = |pe| {
            let ends = networks.iter_mut().map(|ends| Arc::new(ends.next().unwrap()));
            Rc::new(self.node(pe, ends.collect()))
        };
        let nodes: Vec<_> = (0..*n_pes).map(node).collect();

        let results = Rc::new(RefCell::new(vec![Vec::new(); threads.len()]));
        let running = Rc::new(Cell::new(threads.len()));
        let mut bodies: Vec<Box<dyn FnOnce()>> = Vec::new();
        for (index, (pe, id, body)) in threads.iter().cloned().enumerate() {
            let lane = Lane::new(nodes[pe].clone(), *route, self.model.shared_ring, id);
            let (results, running) = (results.clone(), running.clone());
            bodies.push(Box::new(move || {
                let result = lane.run(|| body(&lane));
                results.borrow_mut()[index] = result;
                running.set(running.get() - 1);
                if running.get() == 0 {
                    model::nudge();
                }
            }));
        }
        for &pe in served {
            let (node, running) = (nodes[pe].clone(), running.clone());
            bodies.push(Box::new(move || node.serve(&running)));
        }
        // The main thread must touch nothing, and the end of a network takes its lock.
        drop(networks);
        let heaps: Vec<_> = nodes.into_iter().map(|node| node.state.heap.cast::<u64>()).collect();
        model::run(bodies);
        // SAFETY: models name words of the heap.
        let peek = |&(pe, word): &(usize, usize)| unsafe { model::peek(heaps[pe].add(word)) };
        results.take().into_iter().flatten().chain(finals.iter().map(peek)).collect()
    }

    fn node(&self, pe: usize, sims: Vec<Arc<Sim>>) -> Node {
        let (Place { ipc, extras }, me) = (&self.places[pe], Pe(pe as u32));
        let (Model { route, n_pes, .. }, net) = (&self.model, self.model.route.net());
        let maps_all = matches!(net, Net::Ipc | Net::Bare | Net::IntraNode | Net::Direct);
        let wrap = |inner: Arc<dyn Transport>| Mutable::new(inner, ipc.clone(), me, maps_all);
        // A proxy stands right before the router, so that it is the router's `is_quiet` that runs.
        let router =
            || Mixed { inter_node: wrap(sims[0].clone()), intra_node: wrap(sims[1].clone()) };
        let plain = || match net {
            Net::Ipc => wrap(Arc::new(ipc.clone())),
            Net::Bare => wrap(Arc::new(Bare(ipc.clone(), me))),
            _ => wrap(sims[0].clone()),
        };
        let (transport, mut ring) = match net {
            Net::IntraNode | Net::InterNode => self.behind_ring(pe, router()),
            Net::Direct => {
                let mut inter_node = wrap(Arc::new(Idle { inner: Bare(ipc.clone(), me) }));
                inter_node.agent = AtomicAgent::Processor;
                let intra_node = wrap(Arc::new(Bare(ipc.clone(), me)));
                self.behind_ring(pe, Mixed { inter_node, intra_node })
            }
            _ if self.model.lagging => {
                self.behind_ring(pe, Lagging { inner: plain(), has_refused: false.into() })
            }
            _ => self.behind_ring(pe, plain()),
        };
        let drain = ring.drain.map(|drain| (drain, ring.proxy));
        ring.drain = ring.drain.filter(|_| !matches!(route, Route::Proxy(_)));
        ring.staged_bytes = self.model.staged_bytes.unwrap_or(ring.staged_bytes);

        let (transport, sizes) = (wrap(transport), SegmentSizes::new(&self.settings));
        let by_mappings = || (0..*n_pes as u32).map(|pe| if maps_all { 0 } else { pe }).collect();
        let nodes = self.model.nodes.clone().unwrap_or_else(by_mappings).into_iter().collect();
        // SAFETY: the segments have the settings' sizes, and no execution changes them.
        let runtime = unsafe { Runtime::new(transport, me, nodes, &self.settings) };
        let runtime = runtime.unwrap();
        let start = Offset::new(Segment::HEAP, 0);
        let heap = runtime.address(start);
        let mut inline_peer_offsets = [UNMAPPED; INLINE_PES];
        if self.model.mapped {
            for (pe, offset) in (0..*n_pes as u32).zip(&mut inline_peer_offsets) {
                *offset =
                    self.memory.address(Pe(pe), start).addr().wrapping_sub(heap.addr()) as i64;
            }
        }
        let (mut world, peer_offsets) = (runtime.world().info(), inline_peer_offsets.to_vec());
        let teams = heap.wrapping_add(sizes.heap_bytes).cast::<TeamArea>();
        world.banks.bytes = self.model.banks_bytes.unwrap_or(world.banks.bytes);
        // SAFETY: WORLD's area is the first, and no thread runs yet.
        unsafe { (*teams).info = world };
        let state = KernelState {
            my_pe: pe as i32,
            n_pes: *n_pes as i32,
            heap,
            heap_bytes: sizes.heap_bytes as u64,
            segment_bytes: sizes.of(Segment::HEAP) as u64,
            predefined_teams: [world, runtime.shared().info()],
            teams,
            team_slots: sizes.team_slots as u32,
            contexts: 1,
            first_pooled_context: runtime.first_kernel_context().0,
            context_taken: std::ptr::with_exposed_provenance_mut(extras[2]),
            ring,
            nic: std::ptr::with_exposed_provenance(self.model.nic),
            peer_offsets: peer_offsets.as_ptr(),
            inline_peer_offsets,
            // SAFETY: the rest are numbers and pointers that no model uses.
            ..unsafe { std::mem::zeroed() }
        };
        Node { runtime, drain, sims, state, _peer_offsets: peer_offsets }
    }

    /// Puts a ring in front of `pe`'s transport, if the route has one.
    fn behind_ring(
        &self,
        pe: usize,
        transport: impl Transport + 'static,
    ) -> (Arc<dyn Transport>, RingState) {
        let mode = match self.model.route {
            Route::Host(_) | Route::Mapped => return (Arc::new(transport), RingState::NONE),
            Route::PassThrough(_) => ProxyMode::PassThrough,
            Route::HostBehindRing(_) | Route::Batched(_) | Route::Proxy(_) => ProxyMode::Batched,
        };
        let [pinned, counters, _] =
            self.places[pe].extras.map(std::ptr::with_exposed_provenance_mut::<u8>);
        let (n_pes, heap_bytes) =
            (self.model.n_pes, SegmentSizes::new(&self.settings).of(Segment::HEAP));
        let plan =
            Plan { mode, on_cpu: true, n_pes, heap_bytes, depth: RING_DEPTH, contexts: CONTEXTS };
        let gpu = self.model.copies_hang.then(|| Box::new(HungCopies) as _);
        let memory = RingMemory { pinned, counters: counters.cast(), gpu, owner: Box::new(()) };
        let fatal = Box::new(|error| panic!("{error}"));
        // SAFETY: the plan is this job's, and the memory is leaked.
        let proxy = unsafe { Proxied::new(transport, plan, memory, fatal) }.unwrap();
        let ring = proxy.ring();
        (Arc::new(proxy), ring)
    }
}
