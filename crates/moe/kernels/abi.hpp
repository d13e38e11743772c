// Generated from crates/moe/src/abi.rs. Do not edit.

#pragma once

#include <oxshmem/moe/calls.hpp>

namespace oxshmem {
namespace moe {

/// A call's flags and headers lie in one of this many slots, by its number. `kernels/exchange.hpp` says why.
constexpr static const int32_t SLOTS = 4;

/// A normal-mode kernel reads a slab this many steps after its writing.
constexpr static const int32_t LAG = 2;

constexpr static const int32_t MAX_RANKS = 1024;

constexpr static const size_t MAX_EXPERTS = 4096;

constexpr static const int32_t MAX_WORKGROUPS = 256;

/// The most of R × (L + 1).
constexpr static const int32_t MAX_COUNTS = ((int32_t)MAX_EXPERTS + (2 * MAX_RANKS));

/// The most tokens that a workgroup looks at in one step, of all ranks together.
constexpr static const int32_t MAX_STEP_ROWS = 2048;

/// The values that share an FP8 scale.
constexpr static const int32_t SCALE_GROUP = 128;

constexpr static const size_t TERMS = 12;

/// The term that the kernel fills in: the number of the call that made the handle or the plan.
constexpr static const size_t ORIGIN_TERM = 11;

/// The phases of a call, which one kernel or several carry out.
constexpr static const int32_t SEND = 1;

constexpr static const int32_t WAIT = 2;

constexpr static const int32_t RECEIVE = 4;

/// What a rank has found wrong with its own call.
enum class Status : int32_t {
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
};

/// A rank's own counters. All zeros is their first state.
struct Counters {
  /// The number of the last call that it has sent.
  uint64_t sent;
  /// Whether a call has failed, so that all are skipped until a reset.
  uint64_t has_failed;
  /// The numbers of the two calls that may be waiting for their receives, and of a refusal.
  uint64_t pending[3];
  /// How many workgroups have finished sending.
  uint64_t arrived;
  uint64_t greetings;
  /// An expert out of range that an earlier kernel has found, which fails the next call.
  int64_t bad_expert;
};

/// How two ranks meet in a reset. Each word is a number from `Counters::greetings`.
struct Greeting {
  /// The other rank's number, when it has come.
  uint64_t hello;
  /// This rank's, when the other has seen it; and when the other has cleared this rank's flags.
  uint64_t echo;
  uint64_t done;
  /// The last `hello` that this rank has answered.
  uint64_t answered;
};

/// What each rank tells each other at every call.
struct Header {
  /// What all ranks must agree on.
  int32_t terms[TERMS];
  int32_t tokens;
  Status status;
  int64_t value;
};

/// A rank of the group, as this one sees it.
struct Peer {
  /// From an address of this rank's to the same place of that one's, if it is on this node.
  int64_t offset;
  int32_t pe;
  int32_t node;
  /// Its place among all ranks sorted by node.
  int32_t order;
  /// The rank of this node that stands in for it here. Within the node, that is itself.
  int32_t forwarder;
  /// Its index among the ranks for which that one stands in, where 0 is the forwarder itself.
  int32_t place;
  int32_t is_local;
};

/// A node that has ranks of the group.
struct Node {
  /// The `order` of its first rank.
  int32_t first;
  int32_t size;
  /// This rank's `forwarder` and `place` there.
  int32_t forwarder;
  int32_t place;
};

/// The first failure since the last reset, in memory that the host can read.
struct Fault {
  /// One more than the resets before it. It is stored last.
  uint64_t stamp;
  int32_t rank;
  /// Whether the other ranks have yet to hear of it.
  int32_t is_local;
  Header theirs;
  Header mine;
};

/// A buffer, as kernels see it.
struct View {
  Counters *counters;
  /// For each rank, the last call that it has sent.
  uint64_t *flags;
  /// One from each rank.
  Greeting *greetings;
  /// For each workgroup and rank, the last step that it has finished.
  uint64_t *steps;
  /// 2 × SLOTS × R: those received, and those on their way to other nodes.
  Header *headers;
  /// 2 × SLOTS × MAX_COUNTS, likewise: the tokens for each expert.
  int32_t *counts;
  const Peer *peers;
  const Node *nodes;
  /// The ranks for which this one stands in, by `place`.
  const int32_t *served;
  /// The ranks with which it keeps in step.
  const int32_t *neighbours;
  /// For each rank, whether it is masked; or null if none can be.
  int32_t *mask;
  uint64_t *resets;
  Fault *fault;
  /// The ticks after which a late rank is masked.
  uint64_t patience;
  int32_t rank;
  int32_t ranks;
  int32_t node;
  int32_t node_count;
  int32_t served_count;
  int32_t neighbour_count;
};

/// What every kernel gets.
struct Call {
  View view;
  Header header;
  int32_t phases;
  /// Which of `Counters::pending` is its own.
  int32_t lane;
  int32_t local_experts;
  /// Whether all of the caller's rows are aligned to 16 bytes.
  int32_t is_aligned;
};

/// What a low-latency handle says of its dispatch.
struct Origin {
  int32_t call;
  int32_t tokens;
  /// It is -1 until the dispatch has succeeded.
  int32_t top_k;
  /// How many `Return`s there are.
  int32_t rows;
};

/// Where a row of the experts' answers goes.
struct Return {
  int32_t row;
  int32_t rank;
  /// Its record there.
  int32_t place;
  int32_t unused;
};

/// One choice of one of this rank's tokens.
struct Sent {
  int32_t expert;
  /// Its row of `recv_x`, if the expert is this rank's.
  int32_t own_row;
};

/// The parts of a low-latency handle.
struct Handle {
  int64_t *ranges;
  int32_t *tokens;
  Origin *origin;
  Return *returns;
  Sent *sent;
};

/// A token as it lies in the buffer: its values, its scales and its choices.
struct Record {
  int32_t value_bytes;
  int32_t scales_at;
  int32_t scale_words;
  int32_t choices_at;
  int32_t bytes;
  int32_t stride;
};

/// The memory of a low-latency call. A slot has an area for each sender, and then its owner's rest.
struct Slots {
  uint8_t *first;
  size_t stride;
  /// It is 0 if the senders share one area.
  size_t area_bytes;
  size_t rest_at;
  /// In a dispatch, an area's records follow its table.
  size_t table_bytes;
  /// Where a combine keeps the rows that are on their way to other nodes.
  uint8_t *outgoing;
  Record record;
};

/// For 32 tokens and one column, such as an expert: which tokens it gets, and how many earlier ones.
struct Tally {
  uint32_t bits;
  int32_t before;
};

/// The parts of a routing's plan.
struct Plan {
  /// The number of the call that made it, or -1 after a failure.
  int32_t *origin;
  /// R × L: the row at which each rank's tokens for each expert start, if it expands.
  int32_t *starts;
  /// For each rank a table, whose last column is for the rank as a whole.
  Tally *tables;
  size_t table_tallies;
  int32_t columns;
};

/// The memory of a normal-mode call. Each workgroup has slabs of its own: an index, and `tile` records.
struct Slabs {
  uint8_t *first;
  size_t workgroup_bytes;
  size_t bytes;
  size_t records_at;
  int32_t tile;
  /// How many slabs a ring has.
  int32_t depth;
  /// The first ring of the sums that come from other nodes. Those that go there follow.
  int32_t inbound;
  Record record;
};

/// One term of a weighted sum.
struct Term {
  const uint8_t *row;
  float weight;
};

/// One choice of a token, in a record of the normal mode.
struct Choice {
  int32_t expert;
  /// How many of the sender's earlier tokens that expert gets, or -1 if the token has no row of its own.
  int32_t before;
  float weight;
};

/// What a rank will receive in the normal mode, in memory that the host can read.
struct Counted {
  /// The host's number of the call. It is stored last.
  uint64_t stamp;
  int32_t tokens;
  int32_t experts[MAX_EXPERTS];
};

}  // namespace moe
}  // namespace oxshmem
