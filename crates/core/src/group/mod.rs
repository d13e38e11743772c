//! Groups: teams of any PEs, which only their members make, and whose buffers need not be symmetric.
//!
//! The members agree on a slot by some means of their own. The slot gives the group a share of
//! memory that the job has set aside, so making one allocates nothing.

mod inboxes;
pub(crate) mod roster;

use std::mem::offset_of;
use std::time::Duration;

pub use inboxes::{Envelope, Inboxes, Request};
pub use roster::Patience;
use roster::Roster;

use crate::collective::area::LEAST_SLOT;
use crate::layout::{Flag, HeapRange, ListedMembers, SYNC_RADIX, TeamArea, UNMAPPED};
use crate::probe::{self, Tag, Until};
use crate::shim::lock;
use crate::{Members, Offset, Result, Runtime, Segment, Team, TeamRank, Transport, bail};

/// What the members of a new group have agreed on.
pub struct Charter {
    /// No other group of the job has this number, which is not zero.
    pub id: u64,
    /// The team slot.
    pub slot: u32,
    /// Who they are.
    pub members: Members,
    /// Memory for its kernels and streams.
    pub staging: HeapRange,
    /// Whether a wait looks now and then for members that have left.
    pub is_watchful: bool,
}

impl<T: Transport> Runtime<T> {
    /// Which team slots are free on this PE, a bit each.
    pub fn free_slots(&self) -> Vec<u64> {
        lock(&self.slots.0).clone()
    }

    /// Makes this PE's part of a group. No member may use it until all have done so.
    pub fn open_group(&self, charter: &Charter) -> Result<Team> {
        let &Charter { id, slot, members, staging, is_watchful } = charter;
        let pes: Vec<u32> = members.list().unwrap_or_default().iter().map(|pe| pe.0).collect();
        let table = size_of_val(&pes[..]).next_multiple_of(2 * size_of::<Flag>()) as u64;
        let memory = self.sizes().group_memory(slot as usize);
        let roster = Roster::new(id, self.my_pe(), memory, is_watchful);
        if roster.banks.len() < 2 * LEAST_SLOT * members.size() {
            bail!(
                OutOfMemory,
                "a group of this size needs more staging: raise OXSHMEM_STAGING_SIZE"
            );
        }
        let Some(bytes) = staging.bytes.checked_sub(table).filter(|&bytes| bytes > 0) else {
            bail!(OutOfMemory, "the heap has no room for a group: raise ROCSHMEM_HEAP_SIZE");
        };
        if !self.slots.take(slot) {
            bail!(Exhausted, "another thread has taken the team slot: make one group at a time");
        }
        let rest = HeapRange { start: staging.start + table, bytes };
        let mut team = self.teams.with_staging(slot, members, rest);
        if members.list().is_some() {
            probe::tell(Tag::Member, [members.start() as u64, team.rank().0.into()]);
        }

        let _hidden = Until::new(Tag::Hide, [], Tag::Show);
        let start = self.address(Offset::new(Segment::HEAP, staging.start as usize));
        let listed = ListedMembers {
            peer_offsets: self.peer_offsets(&team),
            pes: start.cast(),
            padding: [0; _],
        };
        // SAFETY: the caller gives the staging, and the slot's area is this team's now.
        unsafe {
            self.transport.zero_local(start, staging.bytes as usize)?;
            self.prepare(&team)?;
            self.transport.copy_local(start, pes.as_ptr().cast(), size_of_val(&pes[..]))?;
            let to = self.address(self.kernel_area(&team) + offset_of!(TeamArea, listed));
            self.transport.copy_local(to, (&raw const listed).cast(), size_of_val(&listed))?;
        }
        roster.open(&self.transport);
        team.roster = Some(roster);
        Ok(team)
    }

    /// For each of a team's first ranks, the bytes from an address of this PE's heap to the same place
    /// on it.
    pub fn peer_offsets(&self, team: &Team) -> [i64; SYNC_RADIX] {
        let place = self.kernel_area(team);
        let distance = |theirs: *mut u8| theirs.addr().wrapping_sub(self.address(place).addr());
        let mut offsets = [0; SYNC_RADIX];
        for (rank, offset) in team.members().ranks().zip(&mut offsets) {
            let theirs = team.members().pe(rank).ok().and_then(|pe| self.peer_address(place, pe));
            *offset = theirs.map_or(UNMAPPED, |it| distance(it) as i64);
        }
        offsets
    }

    /// Tells the members that this PE has made its last call on the group. If that `is_whole`, it has made its
    /// last use of their memory too.
    pub fn close_group(&self, team: &Team, is_whole: bool) -> Result<()> {
        let _hidden = Until::new(Tag::Hide, [], Tag::Show);
        team.roster().close(&self.transport, is_whole)
    }

    /// Whether every member has closed the group, so that its slot can be used again.
    pub fn is_closed_by_all(&self, team: &Team) -> Result<bool> {
        let _hidden = Until::new(Tag::Hide, [], Tag::Show);
        team.members().ranks().try_fold(true, |so_far, rank| {
            Ok(so_far && team.roster().is_done_with(&self.transport, team.members().pe(rank)?)?)
        })
    }

    /// Ends a wait for a message to or from `peer`, or from any member, that will not end otherwise.
    /// `is_done` tries once more.
    pub fn watch_message(
        &self,
        team: &Team,
        peer: Option<TeamRank>,
        patience: &mut Patience,
        is_done: impl FnOnce() -> Result<bool>,
    ) -> Result<()> {
        team.roster().watch_message(&self.transport, (team.members(), peer), patience, is_done)
    }
}

impl Team {
    /// How long a wait of the host's in this group may last.
    pub fn set_timeout(&self, timeout: Duration) {
        self.roster().set_timeout(timeout);
    }
}
