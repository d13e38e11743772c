//! Two-sided sends and receives on a stream. `kernel.hip` has the protocol; this has its memory,
//! and the checks.

mod layout;
mod order;

use std::collections::HashMap;
use std::ptr;
use std::sync::{Arc, Mutex, OnceLock};

use oxshmem_core::layout::{
    ChannelEnd, ChannelSet, GROUP_MESSAGES, MessageGroup, MessengerState, QueuedMessage,
    SizeMismatch,
};
use oxshmem_core::mutex::lock;
use oxshmem_core::probe::{Tag, Until};
use oxshmem_core::{Contents, Members, Pe, Result, Span, Team, TeamRank, Transport, bail};
use oxshmem_device::{Grid, Kernel, Program, Stream};
use oxshmem_trace::{Op, Verb};

use self::layout::Layout;
use self::order::Order;
use crate::{Engine, registry};

const KERNEL: &str = "send_and_receive";

/// One send or one receive. Its buffer need not be symmetric.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    buffer: *mut u8,
    bytes: usize,
    pe: Pe,
    sends: bool,
}

impl Message {
    /// Sends `bytes` from `source` to `pe`.
    pub fn send(source: *const u8, bytes: usize, pe: Pe) -> Self {
        Self { buffer: source.cast_mut(), bytes, pe, sends: true }
    }

    /// Receives `bytes` from `pe` into `dest`.
    pub fn receive(dest: *mut u8, bytes: usize, pe: Pe) -> Self {
        Self { buffer: dest, bytes, pe, sends: false }
    }
}

/// A channel to and from every member of a team, in one range of the heap. Dropping it waits for no PE.
pub struct Channels {
    engine: Arc<Engine>,
    members: Members,
    /// The ranks on this PE's node.
    node: Vec<TeamRank>,
    state: MessengerState,
    kernel: Arc<OnceLock<Result<Kernel>>>,
    grid: Grid,
    order: Order,
    /// For each record of mismatches, how many have been reported.
    reported: Mutex<Vec<u64>>,
}

// SAFETY: the state's addresses lie in the heap, and are only handed to the device.
unsafe impl Send for Channels {}
// SAFETY: as for `Send`.
unsafe impl Sync for Channels {}

impl Channels {
    /// Those of all PEs. All call it, and it is a barrier.
    pub fn new(engine: &Arc<Engine>) -> Result<Self> {
        let (workgroups, threads) = layout::grid(engine.device().kind(), engine.runtime().world());
        Self::with_grid(engine, workgroups, threads)
    }

    /// As [`new`](Self::new), with a kernel of this shape, which all PEs give alike. `workgroups` says
    /// how many share a message within a node, and how many share one between nodes.
    pub fn with_grid(engine: &Arc<Engine>, workgroups: [u32; 2], threads: u32) -> Result<Self> {
        let (runtime, kernel) = (engine.runtime(), Arc::new(Ok(Self::kernel(engine)?).into()));
        let layout = Layout::of_job(runtime.world(), workgroups, runtime.sizes().first_bytes / 8);
        let records = 2 * runtime.n_pes();
        let bytes = layout.bytes + records * size_of::<SizeMismatch>();
        let block = runtime.allocate(bytes, align_of::<ChannelEnd>(), Contents::Zeroed)?;
        let state = layout.at(block, block.wrapping_add(layout.bytes).cast());
        Ok(Self::assemble(engine, runtime.world(), (state, records), (kernel, threads)))
    }

    /// Those of a group, in `memory` that stays the caller's. Ends that differ in size end the kernel.
    /// No member may use them until all have made theirs.
    pub(crate) fn of_group(
        engine: &Arc<Engine>,
        team: &Team,
        (start, room): Span,
        kernel: &Arc<OnceLock<Result<Kernel>>>,
    ) -> Result<Self> {
        let (mut workgroups, threads) = layout::grid(engine.device().kind(), team);
        // Messages that wait leave room for the collectives of all PEs that share the GPU.
        let share = engine.streams().sharing.compute_units / 4;
        workgroups[0] = workgroups[0].min(share.max(1));
        let state = Layout::within(team, workgroups, room)?.at(start, ptr::null_mut());
        let _hidden = Until::new(Tag::Hide, [], Tag::Show);
        for ChannelSet { ends, workgroups, peers, .. } in [state.intra_node, state.inter_node] {
            let bytes = 2 * (workgroups * peers) as usize * size_of::<ChannelEnd>();
            if bytes > 0 {
                // SAFETY: the ends lie in the caller's memory.
                unsafe { engine.runtime().transport().zero_local(ends.cast(), bytes)? };
            }
        }
        Ok(Self::assemble(engine, team, (state, 0), (kernel.clone(), threads)))
    }

    fn assemble(
        engine: &Arc<Engine>,
        team: &Team,
        (state, records): (MessengerState, usize),
        (kernel, threads): (Arc<OnceLock<Result<Kernel>>>, u32),
    ) -> Self {
        let (engine, members, topology) = (engine.clone(), team.members(), team.topology());
        let node = topology.on_node(topology.placement.node as usize).to_vec();
        let grid = Grid::new(state.intra_node.workgroups.max(state.inter_node.workgroups), threads);
        let (order, reported) = (Order::new(members.size()), vec![0; records].into());
        Self { engine, members, node, state, kernel, grid, order, reported }
    }

    pub(crate) fn kernel(engine: &Engine) -> Result<Kernel> {
        let program = Program::new("messages.hip", include_str!("kernel.hip")).kernel(KERNEL);
        engine.compile(&engine.kernels().traced(program))?.kernel(KERNEL)
    }

    /// A group's have no records of mismatches, and no block of their own.
    fn is_of_a_group(&self) -> bool {
        self.state.mismatches.is_null()
    }

    /// Whether any stream has been given a message.
    pub(crate) fn is_used(&self) -> bool {
        self.order.is_used()
    }

    /// The PE that the channels belong to.
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// Queues messages that all make progress together. If it refuses one, it queues none.
    ///
    /// # Safety
    /// Kernels can address the buffers until the stream, or any graph that captures this, has
    /// passed it; and the channels last as long.
    pub unsafe fn group(&self, stream: &Stream, messages: &[Message]) -> Result<()> {
        let (engine, launches) = (&self.engine, self.plan(messages)?);
        if engine.has_finished() {
            bail!(BadArgument, "the messenger's job has ended: create another in this one");
        }
        engine.device().check_stream(stream)?;
        // A group's buffers need no registration, whose release would add a host's node to the graph.
        let registers = !self.is_of_a_group() && stream.is_capturing()?;
        let mut held = Vec::new();
        for &Message { buffer, bytes, pe, sends } in messages {
            let queued = Op {
                verb: Verb::Queue,
                peer: self.members.pe(TeamRank(pe.0))?.0,
                bytes: bytes as u64,
                ..Op::NONE
            };
            oxshmem_trace::note(if sends { "send" } else { "receive" }, queued);
            held.extend(match registers {
                // SAFETY: the caller's promise.
                true => Some(unsafe { engine.register(buffer, bytes)? }),
                false => engine.registry().share(buffer, bytes),
            });
        }
        let kernel =
            self.kernel.get_or_init(|| Self::kernel(engine)).as_ref().map_err(Clone::clone)?;
        let channels = messages.iter().map(|it| 2 * it.pe.index() + usize::from(it.sends));
        self.order.keep(engine.device(), stream, channels.collect(), || {
            // SAFETY: these are the kernel's parameters, and the caller vouches for the buffers.
            launches.into_iter().try_for_each(|group| unsafe {
                stream.launch(kernel, self.grid, (self.state, group))
            })
        })?;
        registry::keep_until_passed(stream, held, engine.device().kind())
    }

    /// Checks the messages, and deals them out to launches.
    ///
    /// They are sorted by their number on their channel, and then by how far they travel round the
    /// PEs. Both ends agree on that order, so the first unfinished message of all is always in the
    /// running launch of both, so long as a launch takes all messages of a key.
    fn plan(&self, messages: &[Message]) -> Result<Vec<MessageGroup>> {
        let (me, n_pes) = (Pe(self.state.inter_node.me), self.members.size());
        let mut counts = HashMap::<_, usize>::new();
        let mut keyed = Vec::with_capacity(messages.len());
        for message @ &Message { buffer, bytes, pe, sends } in messages {
            self.members.pe(TeamRank(pe.0))?;
            registry::range(buffer, bytes)?;
            let (from, to) = if sends { (me, pe) } else { (pe, me) };
            let count = counts.entry((pe, sends)).or_default();
            keyed.push(((*count, (to.index() + n_pes - from.index()) % n_pes), message));
            *count += 1;
        }
        let [sends, receives] = [true, false].map(|it| counts.get(&(me, it)).map_or(0, |&it| it));
        if sends != receives {
            bail!(
                BadArgument,
                "this PE sends itself {sends} messages and receives {receives}: put both ends of \
                 each in one group"
            );
        }
        keyed.sort_by_key(|it| it.0);

        let mut launches = Vec::<MessageGroup>::new();
        let mut latest = HashMap::new();
        for alike in keyed.chunk_by(|one, next| one.0 == next.0) {
            if launches.last().is_none_or(|it| it.count as usize + alike.len() > GROUP_MESSAGES) {
                // SAFETY: its fields are numbers and nullable pointers.
                launches.push(unsafe { std::mem::zeroed() });
                latest.clear();
            }
            let group = launches.last_mut().expect("one was just made");
            for &(_, &Message { buffer, bytes, pe, sends }) in alike {
                let follows = latest.insert((pe, sends), group.count as i16).unwrap_or(-1);
                let local_rank = self.node.binary_search(&TeamRank(pe.0)).ok();
                let (peer, is_inter_node) =
                    (local_rank.unwrap_or(pe.index()) as u16, local_rank.is_none());
                let (buffer, pe) = (buffer.cast(), self.members.pe(TeamRank(pe.0))?.0 as u16);
                group.messages[group.count as usize] =
                    QueuedMessage { buffer, bytes, pe, peer, follows, sends, is_inter_node };
                group.count += 1;
            }
        }
        Ok(launches)
    }

    /// Gives an error if, since the last call, a stream has passed a message whose ends disagree.
    pub fn check(&self) -> Result<()> {
        let mut reported = lock(&self.reported);
        let mut records = vec![SizeMismatch::default(); reported.len()];
        let (dest, bytes) = (records.as_mut_ptr().cast(), size_of_val(&*records));
        // SAFETY: the block has as many records.
        unsafe {
            self.engine.runtime().transport().copy_local(
                dest,
                self.state.mismatches.cast(),
                bytes,
            )?
        };
        let (mut example, mut count) = (None, 0);
        for (index, (record, seen)) in records.iter().zip(reported.iter_mut()).enumerate() {
            let new = record.count - std::mem::replace(seen, record.count);
            example = example.or((new > 0).then_some((index, record)));
            count += new;
        }
        let Some((index, SizeMismatch { sent, expected, .. })) = example else { return Ok(()) };
        let (me, peer) = (self.engine.runtime().my_pe(), Pe(index as u32 / 2));
        let (from, to) = if index % 2 == 1 { (me, peer) } else { (peer, me) };
        let others = if count > 1 { format!(" (and {} more)", count - 1) } else { String::new() };
        bail!(
            Mismatch,
            "{from} sent {sent} bytes where {to} expected {expected}, so nothing of that message\
             {others} was written: give both ends the same size"
        )
    }
}

impl Drop for Channels {
    fn drop(&mut self) {
        if self.is_of_a_group() {
            return;
        }
        if let Err(unreported) = self.engine.name("a messenger's end", self.check()) {
            oxshmem_core::log!(Error, "{unreported}");
        }
        // It is refused only for a block that is not live, and this value owns a live one.
        _ = self.engine.runtime().abandon(self.state.intra_node.slots.cast());
    }
}
