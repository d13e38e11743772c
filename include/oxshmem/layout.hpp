// Generated from crates/core/src/layout/mod.rs. Do not edit.

#pragma once

namespace oxshmem {

/// The id of the default context.
constexpr static const uint32_t DEFAULT_CONTEXT = 0;

/// The id of the collectives' own context.
constexpr static const uint32_t COLLECTIVE_CONTEXT = 1;

/// The id of the invalid context.
constexpr static const uint32_t INVALID_CONTEXT = 4294967295;

/// PEs whose peer offset is in constant memory. Those above it cost one more load.
constexpr static const size_t INLINE_PES = 128;

/// The peer offset of a PE whose heap is not mapped. Heaps are aligned, so no real one is odd.
constexpr static const int64_t UNMAPPED = 1;

/// The most items in a slot: one in its header, and the rest in its list.
constexpr static const size_t COPY_ITEMS = 64;

/// The slot's list follows its first item.
constexpr static const uint8_t COPY_FENCED = 1;

/// This slot, or one that was posted with it, has a copy that is worth many lanes.
constexpr static const uint8_t COPY_BULKY = 2;

/// The top bit of a header's first operand, whose place the lap bit takes.
constexpr static const uint8_t COPY_FIRST_TOP = 4;

/// The same for the second.
constexpr static const uint8_t COPY_SECOND_TOP = 8;

/// The item goes on with the copy of the one before it.
constexpr static const uint8_t COPY_CONTINUES = 16;

/// The pieces of messages that may be on their way through one channel.
constexpr static const size_t CHANNEL_SLOTS = 4;

/// The most messages of one launch, whose arguments may take 4 KiB.
constexpr static const size_t GROUP_MESSAGES = 128;

/// How many rounds of a two-level reduction are under way at once. Each has two counters.
constexpr static const size_t NETWORK_DEPTH = 3;

/// The most stages of a two-level broadcast or all-gather. Each has two counters.
constexpr static const size_t NETWORK_STAGES = 8;

/// How many counters of transfers a channel has, and the host.
constexpr static const size_t NETWORK_COUNTERS = 16;

/// A piece of this size hides the cost of its message.
constexpr static const size_t NETWORK_PIECE_BYTES = 131072;

/// How many words kernels can record waits on. It is prime, so no stride makes words collide.
constexpr static const size_t WAIT_NOTES = 127;

/// The most bytes that travel with one command of the ring.
constexpr static const size_t INLINE_PAYLOAD_BYTES = 256;

/// The bit of each of a command's words that changes with every lap of the ring.
constexpr static const uint64_t LAP_BIT = 9223372036854775808ull;

/// The bit that tells an answer's word, which carries 32 bits of value, from an empty one.
constexpr static const uint64_t ANSWERED_BIT = 4294967296;

/// The issuer waits for the command's answer, and then clears it.
constexpr static const uint8_t COMMAND_AWAITED = 1;

/// The command is for every PE, not for the one that it names.
constexpr static const uint8_t COMMAND_EVERY_PE = 2;

/// The top bit of the first operand, whose place the lap bit takes.
constexpr static const uint8_t COMMAND_FIRST_TOP = 4;

/// The same for the second.
constexpr static const uint8_t COMMAND_SECOND_TOP = 8;

/// How many low bits of a stamp name its issuer. No stamp is zero.
constexpr static const uint64_t ISSUER_BITS = 2;

/// A kernel, by the ring.
constexpr static const uint64_t ISSUER_RING = 1;

/// A kernel, by a send queue.
constexpr static const uint64_t ISSUER_NIC = 2;

/// The host.
constexpr static const uint64_t ISSUER_HOST = 3;

/// The team slot of WORLD.
constexpr static const uint32_t WORLD_SLOT = 0;

/// The team slot of SHARED.
constexpr static const uint32_t SHARED_SLOT = 1;

/// A team's handle holds its slot plus one in this many low bits, and a serial number above them.
constexpr static const uint32_t TEAM_SLOT_BITS = 16;

/// A sync round joins this many groups of PEs, so teams up to this size take one round.
constexpr static const size_t SYNC_RADIX = 8;

/// How many PEs a PE hears from in a full round.
constexpr static const size_t SYNC_PEERS = 7;

/// Rounds enough for the largest job, if a sync takes no account of nodes.
constexpr static const size_t SYNC_ROUNDS = 6;

/// The same if it does: up a tree within each node, among the nodes, and down again.
constexpr static const size_t SYNC_STEPS = 18;

/// Stands for no rank in a `SyncLink`.
constexpr static const uint32_t NOBODY = 4294967295;

/// The most workgroups of one collective that wait for their peers. Each is a channel.
constexpr static const size_t CHANNELS = 64;

/// How many kinds of collective have a choice of algorithm: those from `Broadcast` on.
constexpr static const size_t CHOICES = 5;

/// 8-byte words of scratch that each team has for the kernels' collectives.
constexpr static const size_t SCRATCH_WORDS = 1024;

/// The ticket of a stream's collective that no other stream waits for by a word. It is past all others.
constexpr static const uint64_t NO_TICKET = 4611686018427387904;

/// The element type of a collective that moves plain bytes. That of any other is its `NumberKind`
/// plus one, or a higher number for a type that is none.
constexpr static const uint32_t UNTYPED = 0;

/// A collective that only moves data has the element type this many bits up in its detail.
constexpr static const uint32_t TYPE_SHIFT = 16;

/// Marks the detail of a stream's collective that has data. A kernel's call divides its work
/// differently, so it cannot match one. The mark lies above the digest of a tile's shape.
constexpr static const uint64_t ON_STREAM = 72057594037927936;

/// The ways in which a collective moves its data.
enum class Algorithm : uint32_t {
  /// Each member pushes its data, with flags, into every other's staging buffer. It takes one hop.
  OneShot,
  /// An all-reduce made of two such hops: a reduce-scatter and an all-gather.
  TwoShot,
  /// Each member moves a share straight between the program's buffers, between two syncs.
  Direct,
  /// The whole of the data passes along a tree.
  Tree,
  /// Each node's members share its work on the network, which each byte crosses once for a node.
  TwoLevel,
};

/// A [`Number`] type as a value, for callers that are not generic.
enum class NumberKind : uint32_t {
  I8,
  I16,
  I32,
  I64,
  U8,
  U16,
  U32,
  U64,
  F16,
  Bf16,
  F32,
  F64,
};

/// How many of the `WatchedWords` must compare as asked.
enum class Quorum : uint32_t {
  /// Each.
  All,
  /// One, whose index is wanted.
  Any,
  /// One or more, whose indices are wanted.
  Some,
};

/// The kinds of call that statistics tell apart.
enum class Activity : uint32_t {
  Put,
  Get,
  Atomic,
  Signal,
  Wait,
  Fence,
  Quiet,
  Sync,
  Collective,
};

/// What a command asks for, and what its two operands are.
enum class Verb : uint8_t {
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
};

/// What an item asks for, and what its two operands are.
enum class CopyVerb : uint8_t {
  /// The value.
  Store,
  /// The source and the size. Both sides and the size are multiples of the width.
  Copy,
  /// The operand and the expected value. The old value goes to the item's result.
  Atomic,
};

/// The kinds of collective. All members of a team make the same one.
enum class CollectiveKind : uint32_t {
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
};

/// The updates that a word can take. They act on bits, so floats use them too.
enum class AtomicOp : uint32_t {
  /// Leaves the word as it is.
  Fetch,
  /// Replaces the word.
  Swap,
  /// Replaces the word if it equals the expected value.
  CompareSwap,
  /// Adds, and wraps.
  Add,
  /// Bitwise and.
  And,
  /// Bitwise or.
  Or,
  /// Bitwise exclusive or.
  Xor,
};

/// How a signal word is updated.
enum class SignalOp : uint32_t {
  /// The value replaces the word.
  Set,
  /// The value is added to the word.
  Add,
};

/// How long an operation may use its local buffer.
enum class Completion : uint32_t {
  /// Until the call returns.
  Blocking,
  /// Until the context's next quiet.
  NonBlocking,
};

/// How a waited-for word is compared with a value. The word stands on the left.
enum class Compare : uint32_t {
  Eq,
  Ne,
  Gt,
  Ge,
  Lt,
  Le,
};

/// How a reduction combines values. Integers wrap, and the bitwise operators take no floats. Any NaN
/// reaches a minimum or a maximum. 16-bit floats are combined as `f32`, and rounded once.
enum class ReduceOp : uint32_t {
  Sum,
  Max,
  Min,
  Prod,
  And,
  Or,
  Xor,
};

/// A team as this PE sees it. A size of zero marks a free slot.
struct TeamShape {
  /// The PE of rank 0.
  int32_t start;
  /// How many PEs lie from one rank to the next. It is zero if the team's area lists them instead.
  int32_t stride;
  /// How many ranks there are.
  int32_t size;
  /// This PE's rank.
  int32_t rank;
};

/// How a team's members lie on nodes. A node is a set of PEs that map each other's heaps.
struct Placement {
  /// How many nodes have members. They are numbered in the order of their lowest ranks.
  int32_t nodes;
  /// This PE's node.
  int32_t node;
  /// How many members that node has.
  int32_t local_size;
  /// This PE's place among those, in rank order.
  int32_t local_rank;
  /// The fewest members that any node has. A rail is the members that have one local rank.
  int32_t rails;
  /// How many steps a sync has.
  int32_t sync_steps;
};

/// A range of the heap segment.
struct HeapRange {
  /// Its offset.
  uint64_t start;
  /// Its size.
  uint64_t bytes;
};

/// The algorithms of one kind of collective on one team. Each of the first three is taken for
/// blocks that are shorter than its limit, unless an earlier one is.
struct Choice {
  /// The limit of `OneShot`, in bytes.
  uint32_t one_shot;
  /// That of `TwoShot`.
  uint32_t two_shot;
  /// That of `Tree`.
  uint32_t tree;
  /// The algorithm of all longer blocks.
  Algorithm large;
};

/// All that kernels are told of a team.
struct TeamInfo {
  /// Who is in it.
  TeamShape shape;
  /// Where they are.
  Placement placement;
  /// The two banks of `OneShot` and `TwoShot`, which hold nothing but words with flags.
  HeapRange banks;
  /// The staging buffer of the algorithms that cross nodes. It is zero when the team is made.
  HeapRange network;
  /// The selector's choices for a kernel's calls.
  Choice choices[CHOICES];
};

/// The members of a team that are not evenly spaced.
struct ListedMembers {
  /// For each of the first ranks, the bytes from an address of this PE's to the same place on it.
  int64_t peer_offsets[SYNC_RADIX];
  /// The PE of each rank.
  const int32_t *pes;
  /// It keeps the flags that follow on their own cache lines.
  uint64_t padding[7];
};

/// What a PE does with one of its slots, in one step of a sync.
struct SyncLink {
  /// The rank that it reports to, or `NOBODY`.
  uint32_t target;
  /// The slot of the target's that takes the report.
  uint32_t slot;
  /// The rank whose report it awaits, or `NOBODY`.
  uint32_t sender;
};

/// What all members of a collective must agree on. A digest of it travels in their reports.
struct Signature {
  /// A `CollectiveKind`.
  uint64_t kind;
  /// The size of one member's block.
  uint64_t bytes;
  /// What the kind says.
  uint64_t detail;
  /// Stands for the destination's heap offset, if that must be the same on all members.
  uint64_t dest;
  /// The same for the source.
  uint64_t source;
};

/// What a member publishes of its call, so that one whose call differs can name both.
struct Notice {
  /// What it gives.
  Signature signature;
  /// The name of the call, up to a zero.
  uint8_t call[64];
};

/// A word with a cache line to itself, on every device.
struct Flag {
  /// The value.
  uint64_t word;
  uint64_t padding[15];
};

/// One team's part of the heap segment. The host clears and fills it when the team is made.
struct TeamArea {
  /// The team.
  TeamInfo info;
  /// The members, if they are not evenly spaced.
  ListedMembers listed;
  /// This PE's part in each step of a sync.
  SyncLink schedule[SYNC_STEPS][SYNC_PEERS];
  /// Which call a kernel has waited long for the others to begin, or zero.
  uint64_t noticed;
  /// That kernel's call.
  Notice notice;
  /// How many shots this PE has begun, times `CHANNELS`, plus the workgroups that have joined the next.
  uint64_t shots;
  /// The group that has last begun a collective.
  uint64_t caller;
  /// For each channel, how many syncs this PE has begun.
  uint64_t syncs[CHANNELS];
  /// For each channel and step of a sync, two banks of slots. Each slot has one writer.
  uint64_t reports[CHANNELS][2][SYNC_RADIX];
  /// How many workgroups of a stream's collective have finished.
  Flag finishing;
  /// The ticket of the last collective that a stream has finished in one kernel.
  Flag finished;
  /// The flags of the streams' two barriers, by round and sender.
  uint64_t stream_barriers[2][SYNC_ROUNDS][SYNC_RADIX];
  /// Belongs to the collective that is running.
  uint64_t scratch[SCRATCH_WORDS];
};

/// A context, whole, so that a call through it reads no memory.
struct ContextHandle {
  /// The ordering domain.
  uint32_t id;
  /// The PE of rank 0.
  int32_t start;
  /// How many PEs lie from one rank to the next.
  int32_t stride;
  /// How many ranks there are. All ones stands for the whole job.
  uint32_t size;
};

/// How much of one `Activity` there has been.
struct CallCounter {
  /// How many calls.
  uint64_t calls;
  /// How many bytes they named.
  uint64_t bytes;
};

/// What a kernel's thread records of a long wait, for hang reports.
struct WaitNote {
  /// The address of the first word, or zero if the note is free.
  uint64_t word;
  /// How many waits have had this note.
  uint64_t serial;
  /// A recent count of the wait's polls.
  uint64_t polls;
  /// How many words would end the wait.
  uint64_t count;
  /// What the first is compared with.
  uint64_t wanted;
  /// A recent value of it.
  uint64_t seen;
  /// A `NumberKind`.
  uint32_t kind;
  /// A `Compare`.
  uint32_t compare;
  /// The workgroup's number in its grid.
  uint32_t workgroup;
  /// The thread's number in its workgroup.
  uint32_t thread;
  /// The name of the call, up to a zero.
  uint8_t call[64];
};

/// An operation on each of the ways to the network.
struct Stamps {
  /// One that the proxy can complete: the ring's, or the host's.
  uint64_t proxy;
  /// One that a kernel has posted to a send queue.
  uint64_t nic;
};

/// What kernels know of a context's work on the network. `device/outstanding.hpp` has the rules.
struct ContextStamps {
  /// The latest operations.
  Stamps issued;
  /// Those up to which no fence is needed.
  Stamps fenced;
  /// Those up to which all is complete.
  Stamps quieted;
  uint64_t padding[2];
};

/// What a command has beside its words. It is the issuer's until the command is published, and
/// again from the answer until that is cleared.
struct InlinePayload {
  /// The payload, which begins as far into a word as its place in the heap does.
  uint8_t bytes[INLINE_PAYLOAD_BYTES];
  /// The offset of the signal word.
  uint64_t signal_at;
  /// The value to set or add.
  uint64_t signal_value;
  uint64_t padding[2];
};

/// The part of the ring that lies in device memory, where the kernels' atomics work. The contexts'
/// stamps follow it.
struct RingCounters {
  /// The next ticket.
  Flag tickets;
  /// A recent value of the ring's `freed`.
  Flag freed;
};

/// The command ring. Each array has an entry for each slot, and lies in pinned host memory.
struct RingState {
  /// How many slots there are, a power of two. It is zero if every PE is mapped.
  uint32_t depth;
  /// Whether each call must reach the transport as it was made, reads of own words too.
  bool pass_through;
  /// Whether the network does the atomics on a program's words, even for a PE that is mapped.
  bool does_atomics;
  /// Bit `pe % 64` is set if it does those that both read and write, as it must where a link has none.
  uint64_t does_updates;
  /// How many contexts have stamps. None has in pass-through mode.
  uint32_t contexts;
  /// The stamps, in device memory.
  ContextStamps *stamps;
  /// The stamp of a recent operation of any kernel's, so it changes with each.
  uint64_t *announced;
  /// The largest transfer that goes as an inline payload though the proxy could address its buffer.
  uint64_t staged_bytes;
  /// The first two words of each command. Halves lie apart so that a wave's stores are dense.
  uint64_t *fronts;
  /// The last two.
  uint64_t *backs;
  /// Two words for each answer.
  uint64_t *answers;
  /// The inline payloads.
  InlinePayload *payloads;
  /// The first ticket whose slot is still in use.
  uint64_t *freed;
  /// The stamp of a recent fence of the program's, so it changes with each.
  uint64_t *fenced;
  /// The kernels' own counters.
  RingCounters *counters;
  /// The argument of `drain`.
  const void *proxy;
  /// On the CPU device, lets a lane do one step of the proxy's work. It says if there was any.
  bool (*drain)(const void *proxy);
  /// On the CPU device under `oxshmem check`, the probe's function.
  uint64_t (*probe)(uint32_t tag, const uint64_t *words, size_t count);
};

/// The calls of kernels that are built with `OXSHMEM_TRACE_KERNELS`. A ring of records follows it.
struct CallLog {
  /// How many calls have found room, or are asking for it.
  uint64_t claimed;
  /// The next ticket.
  uint64_t tickets;
  /// How many calls have found no room.
  uint64_t dropped;
  /// How many records the host has taken.
  uint64_t freed;
  /// How many records there are.
  uint64_t capacity;
};

/// An item's first word.
struct CopyHead {
  /// A `CopyVerb`.
  uint8_t verb;
  /// An `AtomicOp`.
  uint8_t op;
  /// The bytes of one access.
  uint8_t width;
  /// The `COPY_` bits. All but `COPY_CONTINUES` are for headers.
  uint8_t flags;
  /// In a header, how many items the slot has.
  uint16_t items;
  /// In a header, how many later slots were posted with this one.
  uint16_t more;
};

/// One store, copy or atomic.
struct CopyItem {
  /// What is to be done.
  CopyHead head;
  /// The address that is written.
  uint64_t at;
  /// The first operand.
  uint64_t first;
  /// The second.
  uint64_t second;
};

/// The part of the copy queue that lies in device memory, where the kernels' atomics work.
struct CopyCounters {
  /// In its lower half, the next ticket. While the host has set the upper half, no kernel claims.
  uint64_t claimed;
  /// All tickets before this one have been posted.
  uint64_t known;
  /// Whether a wave is polling the host's memory.
  uint64_t polling;
  /// How many waves of the service kernel are running.
  uint64_t servers;
  /// How often waits have left bulky work to the service kernel since one last ran.
  uint64_t passes;
  /// How many polls of the host's memory in a row have found nothing.
  uint64_t empty_polls;
};

/// The copy queue. Its arrays lie in pinned host memory.
struct CopyQueueState {
  /// How many slots there are, a power of two. It is zero in a job that has no copy queue.
  uint32_t depth;
  /// For each slot, `COPY_ITEMS` items. Each word of the first, the header, has a lap bit.
  CopyItem *items;
  /// A word for each item.
  uint64_t *results;
  /// For each slot, one more than the last ticket that was done in it.
  uint64_t *done;
  /// The kernels' own counters.
  CopyCounters *counters;
};

/// All that a kernel knows of the job. Each module has a copy in constant memory.
struct KernelState {
  /// This PE's number.
  int32_t my_pe;
  /// How many PEs the job has. It is zero in a module that was never initialised.
  int32_t n_pes;
  /// This PE's heap segment.
  uint8_t *heap;
  /// The size of the program's part of it.
  uint64_t heap_bytes;
  /// The size of all of it.
  uint64_t segment_bytes;
  /// The team areas, which follow the program's part.
  TeamArea *teams;
  /// How many team areas there are.
  uint32_t team_slots;
  /// How many contexts the pool and the array have, each.
  uint32_t contexts;
  /// The id of the pool's first context.
  uint32_t first_pooled_context;
  /// For each context of the pool, whether it is taken.
  uint32_t *context_taken;
  /// The contexts of `rocshmem_ctx_array`.
  ContextHandle *context_array;
  /// For each `Activity`, what kernels built with `OXSHMEM_STATS` have done.
  CallCounter *call_counters;
  /// `WAIT_NOTES` notes, or null.
  WaitNote *notes;
  /// For each PE, the bytes from an address in this PE's heap to the same place in that PE's.
  const int64_t *peer_offsets;
  /// The way to the PEs that are not mapped.
  RingState ring;
  /// The `NicState` of a job whose kernels may post to the NIC themselves, or null.
  const void *nic;
  /// The first of `peer_offsets` again.
  int64_t inline_peer_offsets[INLINE_PES];
  /// Null unless the job is traced.
  CallLog *calls;
  /// What the areas of WORLD and SHARED begin with, by slot, so that collectives need not load it.
  TeamInfo predefined_teams[2];
  /// The work that long waits do for the proxy.
  CopyQueueState copy_queue;
  /// How far the program's part of the heap reaches, with its aliases, or null if all of it has memory.
  const uint64_t *grown_bytes;
};

/// What a kernel's call did, and when by the device's own clock.
struct CallFacts {
  /// When it began.
  uint64_t begin;
  /// When it ended.
  uint64_t end;
  /// How many bytes it named.
  uint64_t bytes;
  /// Where in the heap its memory or its word is.
  uint64_t offset;
  /// What it set, added or waited for.
  uint64_t value;
  /// The other PE.
  uint32_t peer;
  /// An `Activity`.
  uint16_t activity;
  /// An `AtomicOp`.
  uint16_t op;
};

/// One call in a `CallLog`.
struct CallRecord {
  /// Its ticket plus one, which is stored last.
  uint64_t number;
  /// What it did.
  CallFacts facts;
  /// The workgroup's number in its grid.
  uint32_t workgroup;
  /// The thread's number in its workgroup.
  uint32_t thread;
  /// The call's name, up to a zero or the end.
  uint8_t name[64];
};

/// An array of this PE's words, and what a wait or test wants of them.
struct WatchedWords {
  /// The first word.
  const void *words;
  /// How many words there are, and entries in each of the arrays below.
  size_t count;
  /// A word whose entry is not zero is left out. It may be null.
  const int32_t *skip;
  /// A `Compare`, as the program gave it.
  int32_t compare;
  /// The words' type.
  NumberKind kind;
  /// What each word is compared with, if `values` is null.
  uint64_t value;
  /// A value for each word.
  const void *values;
  /// Where `Quorum::Some` lists the words that compare as asked.
  size_t *indices;
};

/// Where one side of an uneven all-to-all keeps each rank's block.
struct Blocks {
  /// The buffer.
  const void *base;
  /// For each rank, how many elements its block has.
  const size_t *counts;
  /// For each rank, how many elements into the buffer its block begins.
  const size_t *starts;
};

/// A command's first word. An offset in the heap and two operands follow it.
struct CommandHead {
  /// The ordering domain.
  uint16_t context;
  /// The target.
  uint16_t pe;
  /// A `Verb`.
  uint8_t verb;
  /// An `AtomicOp`.
  uint8_t op;
  /// A word's size in bytes.
  uint8_t width;
  /// The `COMMAND_` bits.
  uint8_t flags;
};

/// How a team's staging buffer is divided. It is all zero if the buffer has no room for the table.
struct NetworkHead {
  /// How many channels have counters.
  uint32_t channels;
  /// How many of those have room for a two-level reduction.
  uint32_t reducing_channels;
  /// The most members that any node has.
  uint32_t largest;
  /// Where the counters begin, from the start of the buffer.
  uint32_t counters_at;
  /// Where the slots begin.
  uint32_t slots_at;
};

/// One channel's counts of the transfers from other nodes. They never reset.
struct NetworkCounters {
  /// How many have landed. Only signals from the network write these.
  uint64_t arrived[NETWORK_COUNTERS];
  /// How many of those this PE has waited for.
  uint64_t taken[NETWORK_COUNTERS];
};

/// What one end of a message tells the other.
struct ChannelNote {
  /// The size of its buffer.
  uint64_t bytes;
  /// Where in the heap the other end may use that buffer, or all ones.
  uint64_t offset;
  /// The message's number on the channel, from 1. It is the signal of the words above.
  uint64_t number;
};

/// The sending or the receiving end of a channel between two PEs.
struct ChannelEnd {
  /// The other end's notes, which alternate.
  ChannelNote notes[2];
  /// The last message that the other end has moved to or from this PE's buffer itself.
  uint64_t moved;
  /// At a sender, how many pieces the receiver has ever taken out of its slots.
  uint64_t emptied;
  /// At a receiver, the number of the piece in each slot, from 1.
  uint64_t filled[CHANNEL_SLOTS];
  uint64_t padding[2];
  /// How many messages this end has begun. No other PE touches it.
  uint64_t messages;
  /// The same for pieces.
  uint64_t pieces;
};

/// The channels to and from this node's PEs, or those to and from the others.
struct ChannelSet {
  /// By workgroup and sender.
  void *slots;
  /// By workgroup and peer: the end that receives, and then the one that sends.
  ChannelEnd *ends;
  /// The size of a slot.
  uint32_t slot_bytes;
  /// The most that is sent before the receiver's note has come. It fits a slot.
  uint32_t small_bytes;
  /// How many of the kernel's workgroups share a message.
  uint32_t workgroups;
  /// How many peers each has room for.
  uint32_t peers;
  /// This PE's number among those.
  uint32_t me;
};

/// The messages of one end of a channel whose other ends had another size.
struct SizeMismatch {
  /// How many there have been.
  uint64_t count;
  /// The sender's size of the last.
  uint64_t sent;
  /// The receiver's.
  uint64_t expected;
};

/// A messenger's part of the heap.
struct MessengerState {
  /// Its peers are numbered within the node.
  ChannelSet intra_node;
  /// Its peers have their ranks.
  ChannelSet inter_node;
  /// By PE: those of the end that receives, and then those of the one that sends. With none, a
  /// mismatch ends the kernel.
  SizeMismatch *mismatches;
};

/// A send or a receive.
struct QueuedMessage {
  /// The source or the destination.
  void *buffer;
  /// Its size.
  size_t bytes;
  /// The peer.
  uint16_t pe;
  /// Its number in its `ChannelSet`.
  uint16_t peer;
  /// The index in its group of the message before it on its channel, or -1.
  int16_t follows;
  /// Whether it is a send.
  bool sends;
  /// Whether the peer is on another node.
  bool is_inter_node;
};

/// The messages of one launch.
struct MessageGroup {
  /// How many there are.
  uint32_t count;
  /// They come first here.
  QueuedMessage messages[GROUP_MESSAGES];
};

}  // namespace oxshmem
