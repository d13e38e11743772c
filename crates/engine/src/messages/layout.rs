//! Where a team's channels lie in their memory, and how many workgroups share a message.

use std::ptr;

use oxshmem_core::layout::{CHANNEL_SLOTS, ChannelEnd, ChannelSet, MessengerState, SizeMismatch};
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Result, Team, bail};

/// What the slots of one workgroup may take, unless the job is so large that they would be tiny.
const SLOTS_BUDGET: usize = 2 << 20;
const SLOT_BYTES: (usize, usize) = (4 << 10, 256 << 10);
/// In memory of a fixed size, the slots of a large team may be as short as this.
const LEAST_SLOT_BYTES: usize = 128;
/// Up to this size, a copy through a slot takes less time than waiting for the receiver's note.
const SMALL_BYTES: usize = 32 << 10;

/// The workgroups within a node and between nodes, and their threads.
pub fn grid(device: DeviceKind, team: &Team) -> ([u32; 2], u32) {
    let has_neighbours = team.topology().is_one_node() || largest_node(team) > 1;
    match device {
        DeviceKind::Cpu => ([1, 1], 1),
        // One workgroup keeps up with a network. Copies between GPUs take more.
        _ => ([if has_neighbours { 16 } else { 1 }, 1], 512),
    }
}

fn largest_node(team: &Team) -> usize {
    let topology = team.topology();
    let nodes = 0..topology.placement.nodes as usize;
    nodes.map(|node| topology.on_node(node).len()).max().unwrap_or(1)
}

/// Its addresses are offsets. All members have the same, but for their own numbers.
pub struct Layout {
    sets: [ChannelSet; 2],
    pub bytes: usize,
}

impl Layout {
    /// Its slots take about `room`, unless that would make them short.
    pub fn of_job(team: &Team, workgroups: [u32; 2], room: usize) -> Self {
        Self::new(team, workgroups, room, SLOT_BYTES.0)
    }

    /// It takes at most `room`, with fewer workgroups if need be, and then with short slots.
    pub fn within(team: &Team, [most, across]: [u32; 2], room: usize) -> Result<Self> {
        let fewer = (0..=most.ilog2()).map(|halvings| (most >> halvings, room, SLOT_BYTES.0));
        let shorter =
            (0..room.max(1).ilog2()).map(|halvings| (1, room >> halvings, LEAST_SLOT_BYTES));
        let mut tries = fewer
            .chain(shorter)
            .map(|(within, room, least)| Self::new(team, [within, across], room / 16 * 15, least));
        match tries.find(|it| it.bytes <= room) {
            Some(layout) => Ok(layout),
            None => {
                bail!(OutOfMemory, "the group has no room for messages: raise ROCSHMEM_HEAP_SIZE")
            }
        }
    }

    fn new(team: &Team, workgroups: [u32; 2], room: usize, least_slot: usize) -> Self {
        let (topology, mut bytes) = (team.topology(), 0);
        let set_count = if topology.is_one_node() { 1 } else { 2 };
        let mut lay_out = |workgroups: u32, peers: usize, me: u32| {
            let room = room / set_count / workgroups as usize;
            let slot_bytes = SLOTS_BUDGET.min(room) / peers.max(1) / CHANNEL_SLOTS;
            let slot_bytes = slot_bytes.clamp(least_slot, SLOT_BYTES.1);
            let slot_bytes = slot_bytes
                - slot_bytes
                    % if slot_bytes < SLOT_BYTES.0 { LEAST_SLOT_BYTES } else { SLOT_BYTES.0 };
            let (channels, slots_at) = (peers * workgroups as usize, bytes);
            let ends_at = slots_at + channels * CHANNEL_SLOTS * slot_bytes;
            bytes = ends_at + 2 * channels * size_of::<ChannelEnd>();
            ChannelSet {
                slots: ptr::without_provenance_mut(slots_at),
                ends: ptr::without_provenance_mut(ends_at),
                slot_bytes: slot_bytes as u32,
                small_bytes: slot_bytes.min(SMALL_BYTES) as u32,
                workgroups,
                peers: peers as u32,
                me,
            }
        };
        let sets = [
            lay_out(workgroups[0], largest_node(team), topology.placement.local_rank as u32),
            lay_out(workgroups[1], (set_count - 1) * team.members().size(), team.rank().0),
        ];
        Self { sets, bytes }
    }

    /// The channels in the memory at `start`.
    pub fn at(&self, start: *mut u8, mismatches: *mut SizeMismatch) -> MessengerState {
        let [intra_node, inter_node] = self.sets.map(|set| ChannelSet {
            slots: start.wrapping_add(set.slots.addr()).cast(),
            ends: start.wrapping_add(set.ends.addr()).cast(),
            ..set
        });
        MessengerState { intra_node, inter_node, mismatches }
    }
}
