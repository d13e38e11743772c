//! Making and ending groups.
//!
//! A slot, with its share of the memory, is used again only once every member of its last group has
//! closed that. Until then a member may still read this PE's staging buffer, or its record.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use oxshmem_core::group::{Charter, Inboxes};
use oxshmem_core::layout::{Flag, HeapRange};
use oxshmem_core::mutex::lock;
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{
    Contents, ContextId, Error, ErrorKind, Members, Offset, Pe, Result, Segment, bail, probe,
};

use super::state::{Group, Shared};
use crate::stream::Staging;
use crate::{Channels, Engine};

/// The most of the heap that groups take.
const POOL_BYTES: usize = 384 << 20;
/// A group's share is divided in these parts, of which the rest are its staging buffer.
const PARTS: usize = 16;
const CHANNEL_PARTS: usize = 7;
/// Of the channels' parts, those that uneven collectives take if they are made of messages.
const EXCHANGE_PARTS: usize = 4;

/// What a job sets aside for its groups.
pub struct Groups {
    pool: (Offset, usize),
    made: AtomicU64,
    /// The groups that this PE has closed, and some member may not have.
    closing: Mutex<Vec<Arc<Group>>>,
    shared: Arc<Shared>,
}

impl Groups {
    /// All PEs call it, and it is a barrier. From then on this PE outlives the others.
    pub(crate) fn new(engine: &Arc<Engine>) -> Result<Self> {
        let (runtime, on_cpu) = (engine.runtime(), engine.device().kind() == DeviceKind::Cpu);
        let pool_bytes = POOL_BYTES.min(runtime.sizes().first_bytes / 8 * 3);
        let allocate = |bytes, contents| {
            runtime.offset(runtime.allocate(bytes, size_of::<Flag>(), contents)?, bytes)
        };
        let pool = (allocate(pool_bytes, Contents::Any)?, pool_bytes);
        let room = runtime.sizes().inboxes();
        // A check follows the order that messages bring only through the heap.
        let (start, bytes) = match room.len().min(pool_bytes / 8) {
            bytes if probe::is_on() => (allocate(bytes, Contents::Zeroed)?, bytes),
            _ => (Offset::new(Segment::CONTROL, room.start), room.len()),
        };
        let shared = Shared {
            inboxes: Inboxes::new(start, bytes, runtime.n_pes()),
            has_courier: false.into(),
            is_out_of_step: false.into(),
            kernel: Arc::default(),
            engine: engine.clone(),
        };
        if !on_cpu {
            // Loading code later could wait for a kernel that waits for a peer.
            shared.kernel.get_or_init(|| Channels::kernel(engine));
        }
        runtime.barrier(ContextId::DEFAULT, runtime.world())?;
        engine.job().outlive_peers();
        let (made, closing) = Default::default();
        Ok(Self { pool, made, closing, shared: Arc::new(shared) })
    }

    /// Whether this PE can count on its peers to finalize: no wait of its has been cut short, and with a
    /// `limit`, all members have closed its groups within that time.
    pub fn may_finish(&self, limit: Option<Duration>) -> Result<bool> {
        let (runtime, start) = (self.shared.engine.runtime(), Instant::now());
        if self.shared.is_out_of_step.load(Relaxed) {
            return Ok(false);
        }
        let Some(limit) = limit else { return Ok(true) };
        lock(&self.closing).iter().try_fold(true, |so_far, group| {
            let look = || {
                let is_closed = runtime.is_closed_by_all(&group.team)?;
                Ok((is_closed || start.elapsed() > limit).then_some(is_closed))
            };
            Ok(so_far && runtime.poll(look)?)
        })
    }

    /// Ends the job if a kernel or a stream waits for longer than any `limit` given, in a collective or in
    /// a group's message.
    pub fn limit_device_waits(&self, limit: Duration) {
        let (start, bytes) = (self.pool.0.bytes(), self.pool.1);
        self.shared.engine.job().limit_device_waits(limit, start..start + bytes);
    }

    /// What this PE must tell the other members of a new group.
    pub fn offer(&self) -> Result<Vec<u64>> {
        let (engine, mut closing) = (&self.shared.engine, lock(&self.closing));
        engine.job().require_peers()?;
        for group in std::mem::take(&mut *closing) {
            match engine.runtime().is_closed_by_all(&group.team)? {
                true => match Arc::try_unwrap(group) {
                    Ok(group) => engine.runtime().destroy_team(group.team),
                    Err(group) => closing.push(group),
                },
                false => closing.push(group),
            }
        }
        let me = u64::from(engine.runtime().my_pe().0);
        let id = me << 40 | (self.made.fetch_add(1, Relaxed) + 1);
        Ok([&[engine.job_id(), me, id], &engine.runtime().free_slots()[..]].concat())
    }

    /// Makes the group of the PEs that have made the `offers`, in that order. No member may use it
    /// until all have returned from this.
    pub fn join(&self, offers: &[Vec<u64>]) -> Result<Group> {
        let (engine, shared) = (&self.shared.engine, self.shared.clone());
        let (runtime, words) = (engine.runtime(), 3 + engine.runtime().free_slots().len());
        if let Some(rank) =
            offers.iter().position(|it| it.len() != words || it[0] != engine.job_id())
        {
            bail!(Mismatch, "rank {rank} is in another job: first make a group of all the ranks");
        }
        let pes = Vec::from_iter(offers.iter().map(|it| Pe(it[1] as u32)));
        let different = BTreeSet::from_iter(pes.iter().filter(|it| it.index() < runtime.n_pes()));
        if different.len() != pes.len() || !different.contains(&runtime.my_pe()) {
            bail!(BadArgument, "a group's members must be different PEs, and include this one");
        }
        let is_free = |slot: &u32| {
            offers.iter().all(|it| it[3 + *slot as usize / 64] >> (slot % 64) & 1 == 1)
        };
        let mut free = (0..runtime.sizes().team_slots as u32).filter(is_free);
        // The first slots have the most memory, which a group of one does not need.
        let Some(slot) = (if pes.len() == 1 { free.next_back() } else { free.next() }) else {
            bail!(
                Exhausted,
                "none of the {} team slots is free on all members: destroy a group or raise \
                 ROCSHMEM_MAX_NUM_TEAMS",
                runtime.sizes().team_slots - 2
            );
        };

        let share = runtime.sizes().group_share(self.pool.1, slot as usize);
        let grain = 2 * size_of::<Flag>();
        let (part, mut next) = (share.len() / PARTS / grain * grain, self.pool.0 + share.start);
        let mut take = |parts: usize| {
            let start = next;
            next = next + parts * part;
            (start, parts * part)
        };
        let in_heap = |(start, bytes)| (runtime.address(start), bytes);
        let is_one_node = pes.iter().all(|pe| engine.pairs().node().contains(pe));
        let team_parts = if is_one_node { 1 } else { 3 };
        let (start, bytes) = take(team_parts);
        let staging = HeapRange { start: start.bytes() as u64, bytes: bytes as u64 };
        // On the simulator a look at some moment of real time would change the schedule.
        let is_watchful = !engine.backend().capabilities.is_simulated;
        let (id, members) = (offers[0][2], Members::listed(&pes));
        let team = runtime.open_group(&Charter { id, slot, members, staging, is_watchful })?;
        let staging = Staging::new(in_heap(take(PARTS - team_parts - CHANNEL_PARTS)));
        let mut channels =
            |parts| Channels::of_group(engine, &team, in_heap(take(parts)), &shared.kernel);
        let pulls = engine.on(&engine.device().default_stream()).can_pull(&team, &staging);
        let exchanges = (!pulls).then(|| channels(EXCHANGE_PARTS));
        let messages = channels(CHANNEL_PARTS - if pulls { 0 } else { EXCHANGE_PARTS });
        Ok(Group { id, team, staging, messages, exchanges, failure: Default::default(), shared })
    }

    /// Ends this PE's part in `group`, once its streams are done with it. It waits for no other PE.
    pub fn close(&self, group: Arc<Group>) -> Result<()> {
        let engine = &self.shared.engine;
        self.shared.inboxes.forget_group(group.id);
        engine.job().require_peers()?;
        // A group that has failed may yet be written to, so its slot stays taken on all members.
        let is_whole =
            group.failure.set(Error::new(ErrorKind::BadArgument, "it was destroyed")).is_ok();
        if is_whole {
            let has_messages =
                group.exchanges.iter().chain([&group.messages]).flatten().any(Channels::is_used);
            has_messages.then(|| engine.device().drain());
            engine.streams().forget(&group.team, engine.device());
        }
        engine.runtime().close_group(&group.team, is_whole)?;
        lock(&self.closing).extend(is_whole.then_some(group));
        Ok(())
    }
}
