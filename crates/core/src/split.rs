//! Making and destroying teams. In a split, the parent's members all succeed or all fail.

use std::mem::offset_of;

use crate::layout::{CollectiveKind, HeapRange, NetworkHead, TeamArea};
use crate::probe::Collective;
use crate::shim::lock;
use crate::{Members, Offset, ReduceOp, Result, Runtime, Segment, Team, TeamRank, Transport, bail};

impl<T: Transport> Runtime<T> {
    /// Makes a team of the parent's ranks `start`, `start + stride` and so on. PEs outside it get
    /// `None`. PEs may give different triplets if each team's members all give that team's.
    pub fn split_strided(
        &self,
        parent: &Team,
        start: i32,
        stride: i32,
        size: i32,
    ) -> Result<Option<Team>> {
        let _collective = Collective::new(parent, CollectiveKind::Split, 0, 0);
        let asked = parent.members().subset(start, stride, size);
        let mine = asked.filter(|members| members.rank_of(self.my_pe()).is_some());

        // A team is whole if each member's successor asks for the same team.
        let triplet = mine.map_or([0; 3], |it| [it.start(), it.stride(), it.size() as i32]);
        let successor = mine.map_or(Ok(parent.rank()), |it| self.successor(parent, it))?;
        let whole = self.peek(parent, triplet, successor)? == triplet;

        // A PE that joins no team needs no slot.
        let mut votes = lock(&self.slots.0).clone();
        if mine.is_none() {
            votes.fill(u64::MAX);
        }
        votes.extend([u64::from(asked.is_some()), u64::from(whole)]);
        self.agree(parent, (CollectiveKind::Split, 0), &mut votes, ReduceOp::And)?;
        let [free @ .., all_valid, all_whole] = &votes[..] else { unreachable!() };
        if asked.is_none() {
            bail!(
                BadArgument,
                "start {start}, stride {stride} and size {size} do not name different ranks from \
                 0 to {}",
                parent.members().size() - 1
            );
        }
        if *all_valid == 0 || *all_whole == 0 {
            bail!(Mismatch, "a team's members must all give the same start, stride and size");
        }
        let Some(word) = free.iter().position(|&bits| bits != 0) else {
            bail!(
                Exhausted,
                "none of the {} team slots is free on all members: destroy a team or raise \
                 ROCSHMEM_MAX_NUM_TEAMS",
                self.sizes().team_slots - 2
            );
        };
        let slot = word as u32 * 64 + free[word].trailing_zeros();

        let team = mine.map(|members| self.teams.in_slot(slot, members));
        let claimed = team.as_ref().filter(|_| self.slots.take(slot));
        claimed.map(|team| self.prepare(team)).transpose()?;
        // This is also the sync after which members may write to each other's fresh areas.
        let mut all_claimed = [u8::from(claimed.is_some() == team.is_some())];
        self.agree(parent, (CollectiveKind::Split, 0), &mut all_claimed, ReduceOp::And)?;
        if all_claimed == [1] {
            return Ok(team);
        }
        // Another thread's split took the slot on some PE, so all vote again.
        claimed.inspect(|_| self.slots.release(slot));
        self.split_strided(parent, start, stride, size)
    }

    /// Lays the parent out in rows of `width`, the last of which may be short, and gives this PE's
    /// row and column.
    pub fn split_2d(&self, parent: &Team, width: i32) -> Result<(Team, Team)> {
        let _collective = Collective::new(parent, CollectiveKind::Split, 0, width as u64);
        let (size, rank) = (parent.members().size() as i32, parent.rank().0 as i32);
        let mut widths = [width.min(size), !width.min(size)];
        self.agree(parent, (CollectiveKind::Split, 0), &mut widths, ReduceOp::Max)?;
        if width < 1 || widths[0] != !widths[1] {
            bail!(BadArgument, "rows of {width} PEs: all must give the same width, of 1 or more");
        }
        let width = widths[0];
        let (x, row_start) = (rank % width, rank - rank % width);
        let split = |start, stride, size| {
            let team = self.split_strided(parent, start, stride, size)?;
            Ok(team.expect("a PE is in its own row and column"))
        };
        let row = split(row_start, 1, width.min(size - row_start))?;
        match split(x, width, (size - x + width - 1) / width) {
            Ok(column) => Ok((row, column)),
            Err(error) => {
                self.destroy_team(row);
                Err(error)
            }
        }
    }

    /// Frees a team's slot. It waits for no PE: a collective awaits all that is sent to this PE,
    /// and a slot is used again only once all of the new team's members have freed it.
    pub fn destroy_team(&self, team: Team) {
        self.slots.release(team.slot());
    }

    /// The parent's rank of the member that follows this PE in `members`.
    fn successor(&self, parent: &Team, members: Members) -> Result<TeamRank> {
        let rank = members.rank_of(self.my_pe()).expect("this PE is a member");
        let next = members.pe(TeamRank((rank.0 + 1) % members.size() as u32))?;
        Ok(parent.members().rank_of(next).expect("a subset lies in its parent"))
    }

    /// Wipes what the slot's last team left, and describes the new one.
    pub(crate) fn prepare(&self, team: &Team) -> Result<()> {
        self.clear_control_area(team);
        let (area, mut used) = (self.address(self.kernel_area(team)), 0u64);
        let (staging, mut last) = (self.sizes().staging(team.slot() as usize), team.info());
        // SAFETY: the area and the staging buffer lie in this PE's heap segment. The area begins
        // with a `TeamInfo`, or with zeros, which are one too.
        unsafe {
            // Host memory that no kernel has used stays untouched.
            let caller = area.add(offset_of!(TeamArea, caller));
            self.transport.copy_local((&raw mut used).cast(), caller, size_of_val(&used))?;
            self.transport.copy_local((&raw mut last).cast(), area, size_of_val(&last))?;
            let (size, nodes) = (last.shape.size as usize, last.placement.nodes as usize);
            let table = NetworkHead::new(size, nodes, last.network.bytes as usize)
                .map(|head| HeapRange { bytes: head.counters_at.into(), ..last.network });
            if let Some(written) = if used != 0 { Some(staging) } else { table } {
                let start = self.address(Offset::new(Segment::HEAP, written.start as usize));
                self.transport.zero_local(start, written.bytes as usize)?;
            }
            self.transport.zero_local(area, offset_of!(TeamArea, scratch))?;
        }
        self.describe_to_kernels(team)
    }
}
