//! What the host writes and kernels read. `include/oxshmem/layout.hpp` is generated from this file.

use std::ffi::c_void;

use bytemuck::{Pod, Zeroable};

use crate::NumberKind;

/// The id of the default context.
pub const DEFAULT_CONTEXT: u32 = 0;
/// The id of the collectives' own context.
pub const COLLECTIVE_CONTEXT: u32 = 1;
/// The id of the invalid context.
pub const INVALID_CONTEXT: u32 = 0xffff_ffff;

/// The team slot of WORLD.
pub const WORLD_SLOT: u32 = 0;
/// The team slot of SHARED.
pub const SHARED_SLOT: u32 = 1;
/// A team's handle holds its slot plus one in this many low bits, and a serial number above them.
pub const TEAM_SLOT_BITS: u32 = 16;

/// A sync round joins this many groups of PEs, so teams up to this size take one round.
pub const SYNC_RADIX: usize = 8;
/// Rounds enough for the largest job.
pub const SYNC_ROUNDS: usize = 6;

/// PEs whose peer offset is in constant memory. Those above it cost one more load.
pub const INLINE_PES: usize = 128;
/// The peer offset of a PE whose heap is not mapped. Heaps are aligned, so no real one is odd.
pub const UNMAPPED: i64 = 1;
/// 8-byte words of scratch that each team has for the kernels' collectives.
pub const SCRATCH_WORDS: usize = 1024;

/// The ticket of a stream's collective that no other stream waits for by a word. It is past all others.
pub const NO_TICKET: u64 = 0x4000_0000_0000_0000;

/// A context, whole, so that a call through it reads no memory.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ContextHandle {
    /// The ordering domain.
    pub id: u32,
    /// The PE of rank 0.
    pub start: i32,
    /// How many PEs lie from one rank to the next.
    pub stride: i32,
    /// How many ranks there are. All ones stands for the whole job.
    pub size: u32,
}

/// A word with a cache line to itself, on every device.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Flag {
    /// The value.
    pub word: u64,
    padding: [u64; 15],
}

/// A team as this PE sees it. A size of zero marks a free slot.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TeamShape {
    /// The PE of rank 0.
    pub start: i32,
    /// How many PEs lie from one rank to the next.
    pub stride: i32,
    /// How many ranks there are.
    pub size: i32,
    /// This PE's rank.
    pub rank: i32,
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
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TeamArea {
    /// Who is in the team.
    pub shape: TeamShape,
    /// Its `reports` while a kernel has waited long for the others to begin a collective, or zero.
    pub noticed: u64,
    /// That kernel's call.
    pub notice: Notice,
    /// The sum of one report of each sync of this PE's kernels, plus one within a collective.
    pub reports: u64,
    /// The thread that has last begun a collective.
    pub caller: u64,
    padding: [u64; 14],
    /// For each round of the kernels' sync, the sum of all reports that peers have ever sent.
    pub arrivals: [Flag; SYNC_ROUNDS],
    /// The ticket of the last collective that a stream has finished in one kernel.
    pub finished: Flag,
    /// The flags of the streams' two barriers, by round and sender.
    pub stream_barriers: [[[u64; SYNC_RADIX]; SYNC_ROUNDS]; 2],
    /// Belongs to the collective that is running.
    pub scratch: [u64; SCRATCH_WORDS],
}

/// An array of this PE's words, and what a wait or test wants of them.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct WatchedWords {
    /// The first word.
    pub words: *const c_void,
    /// How many words there are, and entries in each of the arrays below.
    pub count: usize,
    /// A word whose entry is not zero is left out. It may be null.
    pub skip: *const i32,
    /// A `Compare`, as the program gave it.
    pub compare: i32,
    /// The words' type.
    pub kind: NumberKind,
    /// What each word is compared with, if `values` is null.
    pub value: u64,
    /// A value for each word.
    pub values: *const c_void,
    /// Where `Quorum::Some` lists the words that compare as asked.
    pub indices: *mut usize,
}

/// How many of the `WatchedWords` must compare as asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Quorum {
    /// Each.
    All,
    /// One, whose index is wanted.
    Any,
    /// One or more, whose indices are wanted.
    Some,
}

/// Where one side of an uneven all-to-all keeps each rank's block.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Blocks {
    /// The buffer.
    pub base: *const c_void,
    /// For each rank, how many elements its block has.
    pub counts: *const usize,
    /// For each rank, how many elements into the buffer its block begins.
    pub starts: *const usize,
}

/// The kinds of call that statistics tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
#[repr(u32)]
#[allow(missing_docs)]
pub enum Activity {
    Put,
    Get,
    Atomic,
    Signal,
    Wait,
    Fence,
    Quiet,
    Sync,
    Collective,
}

/// How much of one `Activity` there has been.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct CallCounter {
    /// How many calls.
    pub calls: u64,
    /// How many bytes they named.
    pub bytes: u64,
}

/// How many words kernels can record waits on. It is prime, so no stride makes words collide.
pub const WAIT_NOTES: usize = 127;

/// What a kernel's thread records of a long wait, for hang reports.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct WaitNote {
    /// The address of the first word, or zero if the note is free.
    pub word: u64,
    /// How many waits have had this note.
    pub serial: u64,
    /// A recent count of the wait's polls.
    pub polls: u64,
    /// How many words would end the wait.
    pub count: u64,
    /// What the first is compared with.
    pub wanted: u64,
    /// A recent value of it.
    pub seen: u64,
    /// A `NumberKind`.
    pub kind: u32,
    /// A `Compare`.
    pub compare: u32,
    /// The workgroup's number in its grid.
    pub workgroup: u32,
    /// The thread's number in its workgroup.
    pub thread: u32,
    /// The name of the call, up to a zero.
    pub call: [u8; 64],
}

/// What a kernel's call did, and when by the device's own clock.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CallFacts {
    /// When it began.
    pub begin: u64,
    /// When it ended.
    pub end: u64,
    /// How many bytes it named.
    pub bytes: u64,
    /// Where in the heap its memory or its word is.
    pub offset: u64,
    /// What it set, added or waited for.
    pub value: u64,
    /// The other PE.
    pub peer: u32,
    /// An `Activity`.
    pub activity: u16,
    /// An `AtomicOp`.
    pub op: u16,
}

/// One call in a `CallLog`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CallRecord {
    /// Its ticket plus one, which is stored last.
    pub number: u64,
    /// What it did.
    pub facts: CallFacts,
    /// The workgroup's number in its grid.
    pub workgroup: u32,
    /// The thread's number in its workgroup.
    pub thread: u32,
    /// The call's name, up to a zero or the end.
    pub name: [u8; 64],
}

/// The calls of kernels that are built with `OXSHMEM_TRACE_KERNELS`. A ring of records follows it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CallLog {
    /// How many calls have found room, or are asking for it.
    pub claimed: u64,
    /// The next ticket.
    pub tickets: u64,
    /// How many calls have found no room.
    pub dropped: u64,
    /// How many records the host has taken.
    pub freed: u64,
    /// How many records there are.
    pub capacity: u64,
}

/// The most bytes that travel with one command of the ring.
pub const INLINE_PAYLOAD_BYTES: usize = 256;
/// The bit of each of a command's words that changes with every lap of the ring.
pub const LAP_BIT: u64 = 0x8000_0000_0000_0000;
/// The bit that tells an answer's word, which carries 32 bits of value, from an empty one.
pub const ANSWERED_BIT: u64 = 0x1_0000_0000;

/// The issuer waits for the command's answer, and then clears it.
pub const COMMAND_AWAITED: u8 = 1;
/// The command is for every PE, not for the one that it names.
pub const COMMAND_EVERY_PE: u8 = 2;
/// The top bit of the first operand, whose place the lap bit takes.
pub const COMMAND_FIRST_TOP: u8 = 4;
/// The same for the second.
pub const COMMAND_SECOND_TOP: u8 = 8;

/// What a command asks for, and what its two operands are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Verb {
    /// The value.
    PutWord,
    /// The source, or null for the inline payload, and the size.
    Put,
    /// The same. The inline payload names the signal.
    PutSignal,
    /// None.
    GetWord,
    /// The destination, or null for the inline payload, and the size.
    Get,
    /// The operand and the expected value.
    Atomic,
    /// None. It reads a word of this PE's.
    Load,
    /// None. A poll has failed.
    Pause,
    /// None.
    Fence,
    /// None.
    Quiet,
    /// The sources' offset and size. It reduces one share for the team in the inline payload.
    Combine,
}

/// A command's first word. An offset in the heap and two operands follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct CommandHead {
    /// The ordering domain.
    pub context: u16,
    /// The target.
    pub pe: u16,
    /// A `Verb`.
    pub verb: u8,
    /// An `AtomicOp`, or a `ReduceOp`.
    pub op: u8,
    /// A word's size in bytes, or a `NumberKind`.
    pub width: u8,
    /// The `COMMAND_` bits.
    pub flags: u8,
}

/// What a command has beside its words. It is the issuer's until the command is published, and
/// again from the answer until that is cleared.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct InlinePayload {
    /// The payload, which begins as far into a word as its place in the heap does.
    pub bytes: [u8; INLINE_PAYLOAD_BYTES],
    /// The offset of the signal word.
    pub signal_at: u64,
    /// The value to set or add.
    pub signal_value: u64,
    padding: [u64; 2],
}

/// The part of the ring that lies in device memory, where the kernels' atomics work.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RingCounters {
    /// The next ticket.
    pub tickets: Flag,
    /// A recent value of the ring's `freed`.
    pub freed: Flag,
}

/// The command ring. Each array has an entry for each slot, and lies in pinned host memory.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RingState {
    /// How many slots there are, a power of two. It is zero if every PE is mapped.
    pub depth: u32,
    /// Whether each call must reach the transport as it was made, reads of own words too.
    pub pass_through: bool,
    /// The largest transfer that goes as an inline payload though the proxy could address its buffer.
    pub staged_bytes: u64,
    /// The first two words of each command. Halves lie apart so that a wave's stores are dense.
    pub fronts: *mut u64,
    /// The last two.
    pub backs: *mut u64,
    /// Two words for each answer.
    pub answers: *mut u64,
    /// The inline payloads.
    pub payloads: *mut InlinePayload,
    /// The first ticket whose slot is still in use.
    pub freed: *mut u64,
    /// The ticket of a recent fence of the program's, so it changes with each.
    pub fenced: *mut u64,
    /// The kernels' own counters.
    pub counters: *mut RingCounters,
    /// The argument of `drain`.
    pub proxy: *const c_void,
    /// On the CPU device, lets a lane do one step of the proxy's work. It says if there was any.
    pub drain: Option<unsafe extern "C-unwind" fn(proxy: *const c_void) -> bool>,
    /// On the CPU device under `oxshmem check`, the probe's function.
    pub probe: Option<unsafe extern "C" fn(tag: u32, words: *const u64, count: usize) -> u64>,
}

/// All that a kernel knows of the job. Each module has a copy in constant memory.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct KernelState {
    /// This PE's number.
    pub my_pe: i32,
    /// How many PEs the job has. It is zero in a module that was never initialised.
    pub n_pes: i32,
    /// This PE's heap segment.
    pub heap: *mut u8,
    /// The size of the program's part of it.
    pub heap_bytes: u64,
    /// The team areas, which follow that part.
    pub teams: *mut TeamArea,
    /// How many team areas there are.
    pub team_slots: u32,
    /// How many contexts the pool and the array have, each.
    pub contexts: u32,
    /// The id of the pool's first context.
    pub first_pooled_context: u32,
    /// For each context of the pool, whether it is taken.
    pub context_taken: *mut u32,
    /// The contexts of `rocshmem_ctx_array`.
    pub context_array: *mut ContextHandle,
    /// For each `Activity`, what kernels built with `OXSHMEM_STATS` have done.
    pub call_counters: *mut CallCounter,
    /// `WAIT_NOTES` notes, or null.
    pub notes: *mut WaitNote,
    /// For each PE, the bytes from an address in this PE's heap to the same place in that PE's.
    pub peer_offsets: *const i64,
    /// The way to the PEs that are not mapped.
    pub ring: RingState,
    /// The `NicState` of a job whose kernels may post to the NIC themselves, or null.
    pub nic: *const c_void,
    /// The first of `peer_offsets` again.
    pub inline_peer_offsets: [i64; INLINE_PES],
    /// Null unless the job is traced.
    pub calls: *mut CallLog,
}

/// The pieces of messages that may be on their way through one channel.
pub const CHANNEL_SLOTS: usize = 4;
/// The most messages of one launch, whose arguments may take 4 KiB.
pub const GROUP_MESSAGES: usize = 128;

/// What one end of a message tells the other.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ChannelNote {
    /// The size of its buffer.
    pub bytes: u64,
    /// Where in the heap the other end may use that buffer, or all ones.
    pub offset: u64,
    /// The message's number on the channel, from 1. It is the signal of the words above.
    pub number: u64,
}

/// The sending or the receiving end of a channel between two PEs.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ChannelEnd {
    /// The other end's notes, which alternate.
    pub notes: [ChannelNote; 2],
    /// The last message that the other end has moved to or from this PE's buffer itself.
    pub moved: u64,
    /// At a sender, how many pieces the receiver has ever taken out of its slots.
    pub emptied: u64,
    /// At a receiver, the number of the piece in each slot, from 1.
    pub filled: [u64; CHANNEL_SLOTS],
    padding: [u64; 2],
    /// How many messages this end has begun. No other PE touches it.
    pub messages: u64,
    /// The same for pieces.
    pub pieces: u64,
}

/// The messages of one end of a channel whose other ends had another size.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct SizeMismatch {
    /// How many there have been.
    pub count: u64,
    /// The sender's size of the last.
    pub sent: u64,
    /// The receiver's.
    pub expected: u64,
}

/// A messenger's part of the heap.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MessengerState {
    /// By workgroup and sender.
    pub slots: *mut c_void,
    /// By workgroup and peer: the end that receives, and then the one that sends.
    pub ends: *mut ChannelEnd,
    /// As the first workgroup's ends.
    pub mismatches: *mut SizeMismatch,
    /// The size of a slot.
    pub slot_bytes: usize,
    /// The most that is sent before the receiver's note has come. It fits a slot.
    pub small_bytes: usize,
}

/// A send or a receive.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct QueuedMessage {
    /// The source or the destination.
    pub buffer: *mut c_void,
    /// Its size.
    pub bytes: usize,
    /// The peer.
    pub pe: i32,
    /// The index in its group of the message before it on its channel, or -1.
    pub follows: i16,
    /// Whether it is a send.
    pub sends: bool,
}

/// The messages of one launch.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MessageGroup {
    /// How many there are.
    pub count: u32,
    /// They come first here.
    pub messages: [QueuedMessage; GROUP_MESSAGES],
}

const _: () = assert!(SYNC_RADIX.pow(SYNC_ROUNDS as u32) >= crate::MAX_PES);
const _: () = assert!(size_of::<TeamArea>().is_multiple_of(size_of::<Flag>()));
