//! The sizes of a PE's segments, and the library's own part of the heap segment.
//!
//! The program's heap comes first, then an area for each team, and then each team's staging buffer.
//! The control segment has an area for each team too, then the host's staging buffers, and then
//! memory for [groups](crate::group), whose pages other jobs never touch.

use std::ops::Range;

use crate::allocator::GRAIN;
use crate::collective::area::CONTROL_BYTES_PER_TEAM;
use crate::layout::{Flag, HeapRange, TeamArea};
use crate::settings::HeapSize;
use crate::{Offset, Segment, Settings};

/// The staging of a job on one node, unless it is set.
const STAGING_BYTES: usize = 12 << 20;
/// WORLD, SHARED and the first two teams that a program makes share two thirds of the staging.
const FIRST_SLOTS: usize = 4;
/// A kernel can reduce across nodes only through a staging buffer, so no team's is smaller.
const LEAST_TEAM_BYTES: usize = 4 << 10;
/// The host's staging is this many times smaller than the device's.
const HOST_DIVISOR: usize = 4;

/// The first groups that a program makes share two thirds of the groups' memory.
const FIRST_GROUPS: usize = 8;

/// How large the segments are, which follows from the settings alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentSizes {
    /// The program's part of the heap segment.
    pub heap_bytes: usize,
    /// How much of that can be allocated before the heap grows.
    pub first_bytes: usize,
    room_bytes: usize,
    alias_bytes: usize,
    /// How many teams have an area in each segment.
    pub team_slots: usize,
    /// The size of all teams' staging buffers.
    pub staging_bytes: usize,
    /// What follows the runtime's part of each segment.
    spare_bytes: usize,
}

impl SegmentSizes {
    /// The staging of a job on several nodes, unless it is set.
    pub const NETWORK_STAGING_BYTES: usize = 40 << 20;

    /// A GPU maps memory in multiples of this. So is a heap's reserve, and where it begins.
    pub const PIECE: usize = 2 << 20;

    /// The sizes that `settings` call for.
    pub fn new(settings: &Settings) -> Self {
        let HeapSize { bytes, room, aliases, .. } = settings.heap_size;
        let rounded_for = |next| bytes.next_multiple_of(if next > 0 { Self::PIECE } else { GRAIN });
        Self {
            heap_bytes: rounded_for(room + aliases) + room + aliases,
            first_bytes: rounded_for(room),
            room_bytes: room,
            alias_bytes: aliases,
            team_slots: settings.max_teams + 2,
            staging_bytes: settings.staging_size.unwrap_or(STAGING_BYTES).next_multiple_of(GRAIN),
            spare_bytes: 0,
        }
    }

    /// The same, with a cache line at the end of each segment that is the backend's own.
    pub fn with_spare(self) -> Self {
        Self { spare_bytes: size_of::<Flag>(), ..self }
    }

    /// Where that line lies, or would lie.
    pub fn spare(&self, segment: Segment) -> Offset {
        Offset::new(segment, self.of(segment) - self.spare_bytes)
    }

    /// The whole size of `segment`.
    pub fn of(&self, segment: Segment) -> usize {
        let runtimes = if segment == Segment::HEAP {
            self.staging(self.team_slots).start as usize
        } else {
            self.inboxes().end
        };
        runtimes + self.spare_bytes
    }

    /// The size to which the program's heap can grow.
    pub fn allocatable_bytes(&self) -> usize {
        self.first_bytes + self.room_bytes
    }

    /// The whole pages that have no memory at first: room to grow, and then [aliases](Self::aliases).
    pub fn reserve(&self) -> Range<usize> {
        let end = self.heap_bytes / Self::PIECE * Self::PIECE;
        end - self.alias_bytes - self.room_bytes..end
    }

    /// The offsets at which the program's own memory can be mapped.
    pub fn aliases(&self) -> Range<usize> {
        self.heap_bytes - self.alias_bytes..self.heap_bytes
    }

    /// The heap offset of a slot's [`TeamArea`].
    pub fn team_area(&self, slot: usize) -> usize {
        self.heap_bytes + slot * size_of::<TeamArea>()
    }

    /// The staging buffer of a slot's kernels and streams.
    pub fn staging(&self, slot: usize) -> HeapRange {
        let slots = (self.team_slots, FIRST_SLOTS);
        let (before, bytes) = share(self.staging_bytes, LEAST_TEAM_BYTES, slots, slot);
        HeapRange { start: (self.team_area(self.team_slots) + before) as u64, bytes: bytes as u64 }
    }

    /// The staging buffer of a slot's host calls, in the control segment.
    pub(crate) fn host_staging(&self, slot: usize) -> Range<usize> {
        let slots = (self.team_slots, FIRST_SLOTS);
        let (before, bytes) = share(self.staging_bytes / HOST_DIVISOR, 0, slots, slot);
        let start = self.team_slots * CONTROL_BYTES_PER_TEAM + before;
        start..start + bytes
    }

    /// The part of `all` bytes that belongs to a group in `slot`, which a program has made.
    pub fn group_share(&self, all: usize, slot: usize) -> Range<usize> {
        let (before, bytes) = share(all, 0, (self.team_slots - 2, FIRST_GROUPS), slot - 2);
        before..before + bytes
    }

    /// The host memory of the group in `slot`, in the control segment.
    pub(crate) fn group_memory(&self, slot: usize) -> Range<usize> {
        let start = self.host_staging(self.team_slots).start;
        let share = self.group_share(self.staging_bytes, slot);
        start + share.start..start + share.end
    }

    /// Where the host's messages arrive, in the control segment.
    pub fn inboxes(&self) -> Range<usize> {
        let start = self.host_staging(self.team_slots).start + self.staging_bytes;
        start..start + (self.staging_bytes / HOST_DIVISOR).next_multiple_of(GRAIN)
    }
}

/// Where the share of `all` begins that `slot` has among `slots`, and its size, which is an even number
/// of cache lines. The `first` slots share two thirds.
fn share(all: usize, least: usize, (slots, first): (usize, usize), slot: usize) -> (usize, usize) {
    let (first, grain) = (slots.min(first), 2 * size_of::<Flag>());
    let part = |bytes: usize, slots: usize| (bytes / slots.max(1) / grain * grain).max(least);
    let (large, small) = (part(all / 3 * 2, first), part(all / 3, slots - first));
    let before = slot.min(first) * large + slot.saturating_sub(first) * small;
    (before, if slot < first { large } else { small })
}
