//! Start-up: registering the segments, and connecting every lane to every PE.

use std::io::pipe;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Instant;

use oxshmem_core::settings::GdaProvider;
use oxshmem_core::shim::Mutex;
use oxshmem_core::transport::{Atomic, AtomicOp, Fetch, Remote, Width};
use oxshmem_core::{
    Backoff, Bootstrap, ContextId, Offset, Result, Segment, SegmentSizes, Settings, Transport,
    bail, error, threads,
};
use oxshmem_device::Device;

use crate::Gda;
use crate::agent::{Agent, outcome};
use crate::kernels::KernelQueues;
use crate::lane::{Lane, Rules};
use crate::memory::{Bases, Memory};
use crate::mlx5::{self, Poster};
use crate::model::Model;
use crate::nic::{self, Buffer, Limits, Nic, Queue};
use crate::verbs::{self, Inbox};

/// A PE's place among those of its machine, which share its NICs.
#[derive(Clone, Copy, Debug)]
pub struct LocalRanks {
    /// This PE's number among them.
    pub rank: usize,
    /// How many they are, this one included.
    pub count: usize,
}

/// A thread, which is stopped and joined on drop.
pub struct Worker {
    stop: Option<Box<dyn FnOnce() + Send>>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    fn start(
        name: &str,
        work: impl FnOnce() + Send + 'static,
        stop: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        let thread = threads::spawn(name, work).map_err(|cause| {
            error!(StartUp, "cannot start the thread oxshmem-{name}: {cause}; raise `ulimit -u`")
        })?;
        Ok(Self { stop: Some(Box::new(stop)), thread: Some(thread) })
    }

    fn for_model(model: Arc<Model>) -> Result<Self> {
        let stopping = Arc::new(AtomicBool::new(false));
        let seen = stopping.clone();
        let watch = move || {
            let mut backoff = Backoff::new();
            while !seen.load(Ordering::Relaxed) {
                if model.step() { backoff = Backoff::new() } else { backoff.pause() }
            }
        };
        Self::start("mlx5", watch, move || stopping.store(true, Ordering::Relaxed))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop.take().into_iter().for_each(|stop| stop());
        _ = self.thread.take().map(JoinHandle::join);
    }
}

impl<L: Transport + Clone + 'static> Gda<L> {
    /// Opens the NIC and connects to every PE. All PEs call it.
    ///
    /// `make_local` makes segments of the sizes that it is given, which are at least `sizes`. If it
    /// is told `true` it maps those of every PE, which are the software NIC's wire.
    pub fn connect(
        job: &dyn Bootstrap,
        neighbours: LocalRanks,
        (device, settings): (&Device, &Settings),
        mut sizes: SegmentSizes,
        make_local: impl FnOnce(bool, SegmentSizes) -> Result<L>,
    ) -> Result<Self> {
        let (me, n_pes) = (job.my_pe(), job.n_pes());
        let is_model = settings.gda_provider == Some(GdaProvider::Mlx5Model);
        if job.gather_values(u8::from(is_model))?.contains(&u8::from(!is_model)) {
            bail!(
                Mismatch,
                "only some PEs have ROCSHMEM_GDA_PROVIDER=mlx5-model: give all one value"
            );
        }
        // The room of one more team is this backend's own.
        let spare = |segment| Offset::new(segment, sizes.of(segment));
        let (spare_heap, spare_control) = (spare(Segment::HEAP), spare(Segment::CONTROL));
        sizes.team_slots += 1;
        let (nic, mut path) = Nic::open(job, neighbours.rank, device, settings)?;
        let local = make_local(is_model, sizes)?;

        let (mut segments, mut mine) = (Vec::new(), Bases::default());
        for segment in Segment::ALL {
            let bytes = sizes.of(segment);
            let Some(own) = local.mapping(me, segment).filter(|_| bytes > 0) else { continue };
            let buffer = Buffer { base: own.base, bytes, on_host: own.on_host, shared: true };
            // SAFETY: `local` is dropped after every region.
            let region = unsafe { nic.register(buffer, device)? };
            mine[segment.index()] = region.remote;
            segments.push(region);
        }
        let peers = job.gather_values(mine)?;
        let (lane_count, mut rules) = agree(job, nic.limits(), neighbours.count, settings)?;

        let (mut inbox, mut worker, mut kernels) = (None, None, None);
        let direct = match &nic {
            Nic::Verbs(port) => {
                let made = Inbox::connect(port, job, device, lane_count + 1, rules.depth)?;
                rules.messages = inbox.insert(made).slots;
                Vec::new()
            }
            Nic::Mlx5(port) => mlx5::connect(port, job, 2 * lane_count, rules.depth)?,
            Nic::Model(model) => {
                let wire = (&local, sizes, spare_control);
                let queues = model.connect(wire, &peers, 2 * lane_count, rules.depth)?;
                worker = Some(Worker::for_model(model.clone())?);
                queues
            }
        };
        let (hosts, theirs) = direct.split_at(direct.len() / 2);
        if !theirs.is_empty() {
            let heap = (&segments[Segment::HEAP.index()], &*peers);
            match (KernelQueues::new(theirs.to_vec(), (&nic, device), heap, rules), &nic) {
                (Err(why), Nic::Mlx5(port)) if settings.gda_provider.is_none() => {
                    path = nic::path(port, Some(&why.to_string()));
                    oxshmem_core::log!(Warn, "{me} uses {path}");
                }
                (queues, _) => kernels = Some(queues?),
            }
        }
        let pairs = inbox.iter().flat_map(|inbox| inbox.pairs.clone());
        let queues = pairs.map(|pair| Queue::Verbs(verbs::Queue(pair)));
        let queues: Vec<_> =
            queues.chain(hosts.iter().map(|it| Queue::Mlx5(Poster::new(it.clone())))).collect();
        let buffers = Default::default();
        let memory =
            Arc::new(Memory { kernels, segments, peers, buffers, nic, device: device.clone() });
        let mut queues = queues.into_iter();
        let mut next_lane = || Lane::new(queues.by_ref().take(n_pes), &memory, rules);
        let lanes = (0..lane_count).map(|_| next_lane().map(Mutex::new)).collect::<Result<_>>()?;

        let failure = Arc::new(OnceLock::new());
        if let Some(inbox) = inbox {
            let mut agent = Agent { answers: next_lane()?, inbox, local: local.clone(), me, sizes };
            let (memory, failure) = (memory.clone(), failure.clone());
            let (stopped, mut stop) = pipe().map_err(|cause| {
                error!(StartUp, "cannot make a pipe: {cause}; raise `ulimit -n`")
            })?;
            let serve =
                move || _ = agent.serve(&memory, stopped.as_fd()).map_err(|it| failure.set(it));
            // A forked child may hold the pipe open, so closing it would not be enough.
            let stop = move || _ = std::io::Write::write(&mut stop, &[0]);
            worker = Some(Worker::start("agent", serve, stop)?);
        }
        let (worker, patrolled) = (Mutex::new(worker), Mutex::new(Instant::now()));
        let gda = Self {
            worker,
            lanes,
            memory,
            local,
            me,
            path,
            failure,
            patrolled,
            closed: false.into(),
        };
        if !direct.is_empty() {
            gda.try_atomics(spare_heap)?;
        }
        Ok(gda)
    }

    /// Makes sure of every atomic on a word of this PE's. How a NIC does the masked ones depends on
    /// its firmware and driver, and verbs has no way to ask.
    fn try_atomics(&self, offset: Offset) -> Result<()> {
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

/// How many lanes there are and what they may do, which is what every PE's NIC allows.
fn agree(
    job: &dyn Bootstrap,
    limits: Limits,
    neighbours: usize,
    settings: &Settings,
) -> Result<(usize, Rules)> {
    let n_pes = job.n_pes();
    // A lane takes at most two rows of queues, and half of a NIC's are left to other programs.
    let fit = limits.queues / (4 * n_pes * neighbours);
    // There is a queue to every PE, and no more need be in flight because there are more of them.
    let depth = settings.gda_queue_depth.unwrap_or(((64 << 10) / n_pes).clamp(64, 1024));
    let mine = [
        settings.gda_queues.min(fit.max(1)),
        1 << depth.next_power_of_two().min(limits.depth).ilog2(),
        1 << limits.message_bytes.ilog2(),
        limits.narrowest_atomic.map_or(0, |width| 16 - width.bytes()),
    ];
    let least = |a: [usize; 4], b: [usize; 4]| std::array::from_fn(|at| a[at].min(b[at]));
    let [lanes, depth, message_bytes, atomics] =
        job.gather_values(mine)?.into_iter().fold(mine, least);
    let narrowest_atomic = Width::from_bytes(16 - atomics);
    Ok((lanes, Rules { depth, message_bytes, narrowest_atomic, messages: 0 }))
}
