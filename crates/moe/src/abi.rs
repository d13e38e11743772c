//! What the host and the kernels share beside the calls' arguments. `kernels/abi.hpp` is generated from it.

/// A call's flags and headers lie in one of this many slots, by its number. `kernels/exchange.hpp` says why.
pub const SLOTS: i32 = 4;
/// A normal-mode kernel reads a slab this many steps after its writing.
pub const LAG: i32 = 2;
pub const MAX_RANKS: i32 = 1024;
pub const MAX_EXPERTS: usize = 4096;
pub const MAX_WORKGROUPS: i32 = 256;
/// The most of R × (L + 1).
pub const MAX_COUNTS: i32 = MAX_EXPERTS as i32 + 2 * MAX_RANKS;
/// The most tokens that a workgroup looks at in one step, of all ranks together.
pub const MAX_STEP_ROWS: i32 = 2048;
/// The values that share an FP8 scale.
pub const SCALE_GROUP: i32 = 128;
pub const TERMS: usize = 12;
/// The term that the kernel fills in: the number of the call that made the handle or the plan.
pub const ORIGIN_TERM: usize = 11;

/// The phases of a call, which one kernel or several carry out.
pub const SEND: i32 = 1;
pub const WAIT: i32 = 2;
pub const RECEIVE: i32 = 4;

/// What a rank has found wrong with its own call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(i32)]
#[allow(dead_code, reason = "kernels make them")]
pub enum Status {
    #[default]
    Fine,
    /// Its host has refused the arguments.
    Refused,
    /// The value is the expert.
    NoSuchExpert,
    /// Its handle is of a failed dispatch, or of another shape.
    BadHandle,
    /// The value is the token.
    NotDispatched,
    /// The value is the rows that it would receive.
    TooManyRows,
    /// The value is the rows that it has received.
    TooFewRows,
}

/// What each rank tells each other at every call.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Header {
    /// What all ranks must agree on.
    pub terms: [i32; TERMS],
    pub tokens: i32,
    pub status: Status,
    pub value: i64,
}

/// The first failure since the last reset, in memory that the host can read.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Fault {
    /// One more than the resets before it. It is stored last.
    pub stamp: u64,
    pub rank: i32,
    /// Whether the other ranks have yet to hear of it.
    pub is_local: i32,
    pub theirs: Header,
    pub mine: Header,
}

/// What a rank will receive in the normal mode, in memory that the host can read.
#[repr(C)]
pub struct Counted {
    /// The host's number of the call. It is stored last.
    pub stamp: u64,
    pub tokens: i32,
    pub experts: [i32; MAX_EXPERTS],
}

/// A rank's own counters. All zeros is their first state.
#[repr(C)]
pub struct Counters {
    /// The number of the last call that it has sent.
    pub sent: u64,
    /// Whether a call has failed, so that all are skipped until a reset.
    pub has_failed: u64,
    /// The numbers of the two calls that may be waiting for their receives, and of a refusal.
    pub pending: [u64; 3],
    /// How many workgroups have finished sending.
    pub arrived: u64,
    pub greetings: u64,
    /// An expert out of range that an earlier kernel has found, which fails the next call.
    pub bad_expert: i64,
}

/// How two ranks meet in a reset. Each word is a number from `Counters::greetings`.
#[repr(C)]
pub struct Greeting {
    /// The other rank's number, when it has come.
    pub hello: u64,
    /// This rank's, when the other has seen it; and when the other has cleared this rank's flags.
    pub echo: u64,
    pub done: u64,
    /// The last `hello` that this rank has answered.
    pub answered: u64,
}

/// A rank of the group, as this one sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Peer {
    /// From an address of this rank's to the same place of that one's, if it is on this node.
    pub offset: i64,
    pub pe: i32,
    pub node: i32,
    /// Its place among all ranks sorted by node.
    pub order: i32,
    /// The rank of this node that stands in for it here. Within the node, that is itself.
    pub forwarder: i32,
    /// Its index among the ranks for which that one stands in, where 0 is the forwarder itself.
    pub place: i32,
    pub is_local: i32,
}

/// A node that has ranks of the group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Node {
    /// The `order` of its first rank.
    pub first: i32,
    pub size: i32,
    /// This rank's `forwarder` and `place` there.
    pub forwarder: i32,
    pub place: i32,
}

/// A buffer, as kernels see it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct View {
    pub counters: *mut Counters,
    /// For each rank, the last call that it has sent.
    pub flags: *mut u64,
    /// One from each rank.
    pub greetings: *mut Greeting,
    /// For each workgroup and rank, the last step that it has finished.
    pub steps: *mut u64,
    /// 2 × SLOTS × R: those received, and those on their way to other nodes.
    pub headers: *mut Header,
    /// 2 × SLOTS × MAX_COUNTS, likewise: the tokens for each expert.
    pub counts: *mut i32,
    pub peers: *const Peer,
    pub nodes: *const Node,
    /// The ranks for which this one stands in, by `place`.
    pub served: *const i32,
    /// The ranks with which it keeps in step.
    pub neighbours: *const i32,
    /// For each rank, whether it is masked; or null if none can be.
    pub mask: *mut i32,
    pub resets: *mut u64,
    pub fault: *mut Fault,
    /// The ticks after which a late rank is masked.
    pub patience: u64,
    pub rank: i32,
    pub ranks: i32,
    pub node: i32,
    pub node_count: i32,
    pub served_count: i32,
    pub neighbour_count: i32,
}

/// What every kernel gets.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Call {
    pub view: View,
    pub header: Header,
    pub phases: i32,
    /// Which of `Counters::pending` is its own.
    pub lane: i32,
    pub local_experts: i32,
    /// Whether all of the caller's rows are aligned to 16 bytes.
    pub is_aligned: i32,
}

/// A token as it lies in the buffer: its values, its scales and its choices.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Record {
    pub value_bytes: i32,
    pub scales_at: i32,
    pub scale_words: i32,
    pub choices_at: i32,
    pub bytes: i32,
    pub stride: i32,
}

/// For 32 tokens and one column, such as an expert: which tokens it gets, and how many earlier ones.
#[repr(C)]
pub struct Tally {
    pub bits: u32,
    pub before: i32,
}

/// What a low-latency handle says of its dispatch.
#[repr(C)]
pub struct Origin {
    pub call: i32,
    pub tokens: i32,
    /// It is -1 until the dispatch has succeeded.
    pub top_k: i32,
    /// How many `Return`s there are.
    pub rows: i32,
}

/// Where a row of the experts' answers goes.
#[repr(C)]
pub struct Return {
    pub row: i32,
    pub rank: i32,
    /// Its record there.
    pub place: i32,
    pub unused: i32,
}

/// One choice of one of this rank's tokens.
#[repr(C)]
pub struct Sent {
    pub expert: i32,
    /// Its row of `recv_x`, if the expert is this rank's.
    pub own_row: i32,
}

/// One term of a weighted sum.
#[repr(C)]
pub struct Term {
    pub row: *const u8,
    pub weight: f32,
}

/// The parts of a low-latency handle.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Handle {
    pub ranges: *mut i64,
    pub tokens: *mut i32,
    pub origin: *mut Origin,
    pub returns: *mut Return,
    pub sent: *mut Sent,
}

/// The memory of a low-latency call. A slot has an area for each sender, and then its owner's rest.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Slots {
    pub first: *mut u8,
    pub stride: usize,
    /// It is 0 if the senders share one area.
    pub area_bytes: usize,
    pub rest_at: usize,
    /// In a dispatch, an area's records follow its table.
    pub table_bytes: usize,
    /// Where a combine keeps the rows that are on their way to other nodes.
    pub outgoing: *mut u8,
    pub record: Record,
}

/// One choice of a token, in a record of the normal mode.
#[repr(C)]
pub struct Choice {
    pub expert: i32,
    /// How many of the sender's earlier tokens that expert gets, or -1 if the token has no row of its own.
    pub before: i32,
    pub weight: f32,
}

/// The parts of a routing's plan.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Plan {
    /// The number of the call that made it, or -1 after a failure.
    pub origin: *mut i32,
    /// R × L: the row at which each rank's tokens for each expert start, if it expands.
    pub starts: *mut i32,
    /// For each rank a table, whose last column is for the rank as a whole.
    pub tables: *mut Tally,
    pub table_tallies: usize,
    pub columns: i32,
}

/// The memory of a normal-mode call. Each workgroup has slabs of its own: an index, and `tile` records.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Slabs {
    pub first: *mut u8,
    pub workgroup_bytes: usize,
    pub bytes: usize,
    pub records_at: usize,
    pub tile: i32,
    /// How many slabs a ring has.
    pub depth: i32,
    /// The first ring of the sums that come from other nodes. Those that go there follow.
    pub inbound: i32,
    pub record: Record,
}
