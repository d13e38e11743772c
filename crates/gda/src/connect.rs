//! Start-up: registering the segments, and connecting every QP set to every PE.

use std::io::pipe;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use oxshmem_backend::{LocalTransport, Setup};
use oxshmem_core::Capability::{InOrderPlacement, RelaxedOrdering};
use oxshmem_core::shim::Mutex;
use oxshmem_core::transport::{Atomic, AtomicAgent, AtomicOp, Fetch, Remote, Width};
use oxshmem_core::{
    CapabilitySet, ContextId, Error, Offset, Result, Segment, SegmentSizes, Transport, bail, error,
    log,
};
use rustix::process::{Resource, getrlimit};

use crate::atomic_service::AtomicService;
use crate::choice;
use crate::inbox::Inbox;
use crate::kernels::KernelQueues;
use crate::memory::Memory;
use crate::message::outcome;
use crate::mlx5::{self, Poster, SendQueue, Wanted};
use crate::nic::{Nic, Queue};
use crate::provider::{Access, Bases, Region, Span};
use crate::qp_set::QpSet;
use crate::rail::Rail;
use crate::terms::Terms;
use crate::transport::Gda;
use crate::worker::{self, Worker};

/// What the rails of a PE are made from, and the threads that they have started.
struct Builder<'a, L> {
    setup: &'a Setup<'a>,
    local: &'a L,
    sizes: SegmentSizes,
    terms: Terms,
    workers: Vec<Worker>,
    failure: Arc<OnceLock<Error>>,
}

impl<L: LocalTransport> Builder<'_, L> {
    /// Gives the regions in the order of their segments, and what peers must know of them.
    fn register(&self, nic: &Nic) -> Result<(Vec<Region>, Bases)> {
        let span = |segment| {
            let own =
                self.local.mapping(self.setup.job.my_pe(), segment).expect("own memory is mapped");
            Span { at: own.base, bytes: self.sizes.of(segment), on_host: own.on_host }
        };
        // SAFETY: `local` is dropped after every region.
        let register =
            |segment, access| unsafe { nic.register(span(segment), access, self.setup.device) };
        let regions = Segment::ALL.into_iter().map(|segment| register(segment, Access::Shared));
        let mut regions = regions.collect::<Result<Vec<_>>>()?;
        let segments = std::array::from_fn(|at| regions[at].remote);

        // Host memory counts against the limit once for each registration.
        let has_room = !span(Segment::HEAP).on_host
            || matches!(nic, Nic::Model(_))
            || getrlimit(Resource::Memlock).current.is_none();
        let relaxed = (has_room && self.terms.capabilities.has(RelaxedOrdering))
            .then(|| register(Segment::HEAP, Access::Relaxed).ok())
            .flatten();
        let relaxed_key = relaxed.as_ref().unwrap_or(&regions[Segment::HEAP.index()]).remote.key;
        regions.extend(relaxed);
        Ok((regions, Bases { segments, relaxed_key }))
    }

    /// Only the first rail has queues for kernels, or an atomic service thread.
    fn connect(&mut self, nic: Nic, is_first: bool) -> Result<Rail> {
        let (&Setup { job, device, copier, .. }, (me, n_pes)) = (self.setup, self.setup.place());
        let Terms { sets, kernel_depth, host_depth, .. } = self.terms;
        let (segments, mine) = self.register(&nic)?;
        let peers = job.gather_values(mine)?;

        let (mut inbox, mut pairs, mut is_in_order) = (None, Vec::new(), true);
        let mut send_queues = |rows, depth, is_for_kernels| -> Result<Vec<SendQueue>> {
            let wanted = Wanted { depth, is_for_kernels };
            let (queues, in_order) = match &nic {
                Nic::Verbs(_) => return Ok(Vec::new()),
                Nic::Mlx5(port) => mlx5::connect(port, job, rows, wanted)?,
                Nic::Model(model) => {
                    let wire = (self.local, self.sizes, self.sizes.spare(Segment::CONTROL));
                    model.connect(job, (wire, &peers), rows, wanted, self.terms.capabilities)?
                }
            };
            is_in_order &= in_order;
            Ok(queues)
        };
        let for_host = send_queues(sets, host_depth, false)?;
        let for_kernels =
            if is_first { send_queues(sets, kernel_depth, true)? } else { Vec::new() };
        match &nic {
            Nic::Verbs(port) if is_first => {
                let made = inbox.insert(Inbox::connect(port, job, device, sets + 1, host_depth)?);
                pairs = made.pairs.clone();
            }
            Nic::Verbs(port) => pairs = port.connect_plainly(job, (sets, host_depth), None)?,
            Nic::Mlx5(_) => {}
            Nic::Model(model) => {
                let model = model.clone();
                self.workers.push(worker::start_polling("mlx5", move || model.step())?);
            }
        }
        is_in_order &= pairs.iter().take(n_pes).all(|pair| mlx5::places_in_order(pair));
        let has_relaxed_key = segments.len() > Segment::ALL.len();
        let found = CapabilitySet::ALL.with(InOrderPlacement, is_in_order);
        let terms = self.terms.within(job, found.with(RelaxedOrdering, has_relaxed_key))?;

        let queue_bytes = for_host.iter().chain(&for_kernels).map(SendQueue::pinned_bytes).sum();
        let heap = (&segments[Segment::HEAP.index()], &*peers);
        let kernels = (!for_kernels.is_empty())
            .then(|| KernelQueues::new(for_kernels, (&nic, self.setup), heap, terms))
            .transpose()?;
        let (buffers, device, copier) = (Default::default(), device.clone(), copier.cloned());
        let memory =
            Arc::new(Memory { kernels, segments, peers, buffers, nic, me, terms, device, copier });
        let posters = for_host.into_iter().map(|it| Queue::Mlx5(Poster::new(it)));
        let mut queues = pairs.into_iter().map(Queue::Verbs).chain(posters);
        let slots = inbox.as_ref().map_or(0, |inbox| inbox.slots);
        let mut next_set = || QpSet::new(queues.by_ref().take(n_pes), memory.clone(), slots);
        let qp_sets = (0..sets).map(|_| next_set().map(Mutex::new)).collect::<Result<_>>()?;
        if let Some(inbox) = inbox {
            let (local, sizes) = (self.local.clone(), self.sizes);
            self.start_service(AtomicService { answers: next_set()?, inbox, local, me, sizes })?;
        }
        Ok(Rail { qp_sets, memory, queue_bytes })
    }

    fn start_service(&mut self, mut service: AtomicService<L>) -> Result<()> {
        let failure = self.failure.clone();
        let (stopped, mut stop) = pipe()
            .map_err(|cause| error!(StartUp, "cannot make a pipe: {cause}; raise `ulimit -n`"))?;
        let serve = move || _ = service.serve(stopped.as_fd()).map_err(|it| failure.set(it));
        // A forked child may hold the pipe open, so closing it would not be enough.
        let stop = move || _ = std::io::Write::write(&mut stop, &[0]);
        self.workers.push(worker::start("atomics", serve, stop)?);
        Ok(())
    }
}

impl<L: LocalTransport> Gda<L> {
    /// Opens the NICs and connects to every PE. All PEs call it.
    pub(crate) fn connect(setup: &Setup) -> Result<Self> {
        let (me, sizes) = (setup.job.my_pe(), SegmentSizes::new(setup.settings).with_spare());
        let (nics, mut path) = choice::open(setup)?;
        // The software NIC reaches every PE through a mapping of its segments.
        let is_model = matches!(nics[0], Nic::Model(_));
        let local = L::map(setup, |pe| is_model || setup.should_map(pe), sizes)?;
        let terms = Terms::agree(setup, &nics)?;
        let (workers, failure) = Default::default();
        let mut builder = Builder { setup, local: &local, sizes, terms, workers, failure };
        let rails = nics.into_iter().enumerate().map(|(at, nic)| builder.connect(nic, at == 0));
        let rails = rails.collect::<Result<Vec<_>>>()?;
        let Builder { workers, failure, .. } = builder;

        let kernels = rails[0].memory.kernels.as_ref();
        if let Some((_, why)) = kernels.and_then(|it| it.ringer.as_ref()) {
            path += why;
            log!(Warn, "{me}: {path}");
        }
        // All PEs have one kind of device. No NIC vouches for a GPU's atomics.
        let on_host = local.mapping(me, Segment::HEAP).is_some_and(|heap| heap.on_host);
        let agent = match on_host && terms.has_global_atomics {
            true => AtomicAgent::Processor,
            false => AtomicAgent::Network,
        };
        let (has_masked_atomics, last_check) =
            (kernels.is_some(), Mutex::new(Some(Instant::now())));
        let gda =
            Self { workers: workers.into(), rails, local, me, agent, path, failure, last_check };
        if has_masked_atomics {
            gda.test_atomics(sizes.spare(Segment::HEAP))?;
        }
        Ok(gda)
    }

    /// Tests every atomic on a word of this PE's. How a NIC does the masked ones depends on
    /// its firmware and driver, and verbs has no way to ask.
    fn test_atomics(&self, offset: Offset) -> Result<()> {
        use AtomicOp::*;
        let at = Remote { context: ContextId::DEFAULT, pe: self.me, offset };
        for width in [Width::Four, Width::Eight] {
            let (mut held, mut operand) = (0, 0x0123_4567_89ab_cdef_u64);
            for op in [Swap, Add, Xor, Or, And, CompareSwap, Fetch, Swap] {
                operand = operand.rotate_left(9);
                let atomic = Atomic { op, width, operand, expected: held };
                // SAFETY: it is a spare word, and each width has one of its own.
                let found = unsafe {
                    let at = Remote { offset: offset + 2 * width.bytes(), ..at };
                    self.atomic(at, atomic, self::Fetch::Now)?
                };
                if found != held {
                    bail!(
                        Unavailable,
                        "the NIC's {}-byte atomics give {found:#x} for {held:#x}: give \
                         ROCSHMEM_GDA_PROVIDER=verbs",
                        width.bytes()
                    );
                }
                held = outcome(atomic, held);
            }
        }
        self.quiet(at.context, None)
    }
}
