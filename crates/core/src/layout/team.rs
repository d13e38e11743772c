//! Teams and their collectives.

use bytemuck::{Pod, Zeroable};
use strum::{Display, EnumString, VariantArray};

use super::flag::Flag;

/// The team slot of WORLD.
pub const WORLD_SLOT: u32 = 0;
/// The team slot of SHARED.
pub const SHARED_SLOT: u32 = 1;
/// A team's handle holds its slot plus one in this many low bits, and a serial number above them.
pub const TEAM_SLOT_BITS: u32 = 16;

/// A sync round joins this many groups of PEs, so teams up to this size take one round.
pub const SYNC_RADIX: usize = 8;
/// How many PEs a PE hears from in a full round.
pub const SYNC_PEERS: usize = 7;
/// Rounds enough for the largest job, if a sync takes no account of nodes.
pub const SYNC_ROUNDS: usize = 6;
/// The same if it does: up a tree within each node, among the nodes, and down again.
pub const SYNC_STEPS: usize = 18;
/// Stands for no rank in a `SyncLink`.
pub const NOBODY: u32 = 0xffff_ffff;
/// The most workgroups of one collective that wait for their peers. Each is a channel.
pub const CHANNELS: usize = 64;
/// How many kinds of collective have a choice of algorithm: those from `Broadcast` on.
pub const CHOICES: usize = 5;

/// 8-byte words of scratch that each team has for the kernels' collectives.
pub const SCRATCH_WORDS: usize = 1024;

/// The ticket of a stream's collective that no other stream waits for by a word. It is past all others.
pub const NO_TICKET: u64 = 0x4000_0000_0000_0000;

/// A team as this PE sees it. A size of zero marks a free slot.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TeamShape {
    /// The PE of rank 0.
    pub start: i32,
    /// How many PEs lie from one rank to the next. It is zero if the team's area lists them instead.
    pub stride: i32,
    /// How many ranks there are.
    pub size: i32,
    /// This PE's rank.
    pub rank: i32,
}

/// How a team's members lie on nodes. A node is a set of PEs that map each other's heaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Placement {
    /// How many nodes have members. They are numbered in the order of their lowest ranks.
    pub nodes: i32,
    /// This PE's node.
    pub node: i32,
    /// How many members that node has.
    pub local_size: i32,
    /// This PE's place among those, in rank order.
    pub local_rank: i32,
    /// The fewest members that any node has. A rail is the members that have one local rank.
    pub rails: i32,
    /// How many steps a sync has.
    pub sync_steps: i32,
}

/// What a PE does with one of its slots, in one step of a sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SyncLink {
    /// The rank that it reports to, or `NOBODY`.
    pub target: u32,
    /// The slot of the target's that takes the report.
    pub slot: u32,
    /// The rank whose report it awaits, or `NOBODY`.
    pub sender: u32,
}

/// The ways in which a collective moves its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantArray)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
#[repr(u32)]
pub enum Algorithm {
    /// Each member pushes its data, with flags, into every other's staging buffer. It takes one hop.
    #[strum(to_string = "one-shot", serialize = "one_shot", serialize = "oneshot")]
    OneShot,
    /// An all-reduce made of two such hops: a reduce-scatter and an all-gather.
    #[strum(to_string = "two-shot", serialize = "two_shot", serialize = "twoshot")]
    TwoShot,
    /// Each member moves a share straight between the program's buffers, between two syncs.
    Direct,
    /// The whole of the data passes along a tree.
    Tree,
    /// Each node's members share its work on the network, which each byte crosses once for a node.
    #[strum(to_string = "two-level", serialize = "two_level", serialize = "twolevel")]
    TwoLevel,
}

/// The algorithms of one kind of collective on one team. Each of the first three is taken for
/// blocks that are shorter than its limit, unless an earlier one is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Choice {
    /// The limit of `OneShot`, in bytes.
    pub one_shot: u32,
    /// That of `TwoShot`.
    pub two_shot: u32,
    /// That of `Tree`.
    pub tree: u32,
    /// The algorithm of all longer blocks.
    pub large: Algorithm,
}

/// A range of the heap segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct HeapRange {
    /// Its offset.
    pub start: u64,
    /// Its size.
    pub bytes: u64,
}

/// All that kernels are told of a team.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct TeamInfo {
    /// Who is in it.
    pub shape: TeamShape,
    /// Where they are.
    pub placement: Placement,
    /// The two banks of `OneShot` and `TwoShot`, which hold nothing but words with flags.
    pub banks: HeapRange,
    /// The staging buffer of the algorithms that cross nodes. It is zero when the team is made.
    pub network: HeapRange,
    /// The selector's choices for a kernel's calls.
    pub choices: [Choice; CHOICES],
}

/// The members of a team that are not evenly spaced.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ListedMembers {
    /// For each of the first ranks, the bytes from an address of this PE's to the same place on it.
    pub peer_offsets: [i64; SYNC_RADIX],
    /// The PE of each rank.
    pub pes: *const i32,
    /// It keeps the flags that follow on their own cache lines.
    pub padding: [u64; 7],
}

/// The kinds of collective. All members of a team make the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::FromRepr)]
#[repr(u32)]
pub enum CollectiveKind {
    /// It completes nothing.
    Sync,
    /// A sync that completes a context first.
    Barrier,
    /// The detail has the root in its lowest bits.
    Broadcast,
    /// Blocks of one size are joined.
    Gather,
    /// Each member sends each a block.
    AllToAll,
    /// The members' numbers are combined. The detail names the operator and the type.
    Reduce,
    /// The same, and each member gets a block.
    ReduceScatter,
    /// The same, over the ranks up to a member's own.
    InclusiveScan,
    /// The same, over the ranks below it.
    ExclusiveScan,
    /// Blocks of any size are joined.
    Collect,
    /// An all-to-all. The detail is the bytes from one element of `dest` to the next.
    Strided,
    /// Each member sends each a block of any size.
    Uneven,
    /// Teams are made.
    Split,
    /// A block is allocated.
    Allocate,
    /// A block is freed.
    Free,
    /// The job ends.
    Finalize,
}

/// The element type of a collective that moves plain bytes. That of any other is its `NumberKind`
/// plus one, or a higher number for a type that is none.
pub const UNTYPED: u32 = 0;
/// A collective that only moves data has the element type this many bits up in its detail.
pub const TYPE_SHIFT: u32 = 16;
/// Marks the detail of a stream's collective that has data. A kernel's call divides its work
/// differently, so it cannot match one. The mark lies above the digest of a tile's shape.
pub const ON_STREAM: u64 = 0x100_0000_0000_0000;

/// What all members of a collective must agree on. A digest of it travels in their reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Signature {
    /// A `CollectiveKind`.
    pub kind: u64,
    /// The size of one member's block.
    pub bytes: u64,
    /// What the kind says.
    pub detail: u64,
    /// Stands for the destination's heap offset, if that must be the same on all members.
    pub dest: u64,
    /// The same for the source.
    pub source: u64,
}

/// What a member publishes of its call, so that one whose call differs can name both.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Notice {
    /// What it gives.
    pub signature: Signature,
    /// The name of the call, up to a zero.
    pub call: [u8; 64],
}

/// One team's part of the heap segment. The host clears and fills it when the team is made.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct TeamArea {
    /// The team.
    pub info: TeamInfo,
    /// The members, if they are not evenly spaced.
    pub listed: ListedMembers,
    /// This PE's part in each step of a sync.
    pub schedule: [[SyncLink; SYNC_PEERS]; SYNC_STEPS],
    /// Which call a kernel has waited long for the others to begin, or zero.
    pub noticed: u64,
    /// That kernel's call.
    pub notice: Notice,
    /// How many shots this PE has begun, times `CHANNELS`, plus the workgroups that have joined the next.
    pub shots: u64,
    /// The group that has last begun a collective.
    pub caller: u64,
    /// For each channel, how many syncs this PE has begun.
    pub syncs: [u64; CHANNELS],
    /// For each channel and step of a sync, two banks of slots. Each slot has one writer.
    pub reports: [[[u64; SYNC_RADIX]; 2]; CHANNELS],
    /// How many workgroups of a stream's collective have finished.
    pub finishing: Flag,
    /// The ticket of the last collective that a stream has finished in one kernel.
    pub finished: Flag,
    /// The flags of the streams' two barriers, by round and sender.
    pub stream_barriers: [[[u64; SYNC_RADIX]; SYNC_ROUNDS]; 2],
    /// Belongs to the collective that is running.
    pub scratch: [u64; SCRATCH_WORDS],
}

const _: () = assert!(SYNC_PEERS == SYNC_RADIX - 1 && SYNC_STEPS == 3 * SYNC_ROUNDS);
const _: () = assert!(SYNC_STEPS <= CHANNELS);
const _: () = assert!(SYNC_RADIX.pow(SYNC_ROUNDS as u32) >= crate::MAX_PES);
const _: () = assert!(size_of::<TeamArea>().is_multiple_of(size_of::<Flag>()));
