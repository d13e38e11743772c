// How the normal mode passes any number of tokens through a buffer of a fixed size.
//
// Workgroup n of each rank has the nth share of each rank's tokens, and deals only with the other ranks'
// workgroup n. In each step it writes one tile of tokens to slabs, and reads those that were written LAG
// steps before. It then raises a flag for each neighbour: the ranks of its node, and those with which it
// trades tokens on others. A flag says both that a slab is full and that an earlier one is empty, so a
// ring of 2 × LAG slabs needs no other acknowledgement, and ranks may be a step apart without waiting.
//
// The headers come first. They show that every rank has finished with the last call's slabs.
#pragma once

#include "exchange.hpp"
#include "rows.hpp"

namespace oxshmem::moe {

// Tokens that are forwarded take this many more steps.
constexpr int DETOUR = HAS_NETWORK ? LAG : 0;

struct Pipeline {
  const Exchange& exchange;
  const View& view;
  const Slabs& slabs;
  int tiles;

  OXSHMEM_DEVICE Pipeline(const Exchange& exchange, const Slabs& slabs, int most_tokens)
      : exchange(exchange),
        view(exchange.view),
        slabs(slabs),
        tiles(divide_up(divide_up(most_tokens, workgroups()), slabs.tile)) {}

  OXSHMEM_DEVICE int steps() const { return tiles == 0 ? 0 : tiles + LAG + DETOUR; }
  OXSHMEM_DEVICE bool exists(int tile) const { return unsigned(tile) < unsigned(tiles); }

  // Token `i` of a tile of `rank`'s, or -1.
  OXSHMEM_DEVICE int token_at(int rank, int tile, int i) const {
    const int all = exchange.headers()[rank].tokens, share = divide_up(all, workgroups()),
              within = tile * slabs.tile + i;
    return exists(tile) && within < share && workgroup() * share + within < all ? workgroup() * share + within : -1;
  }

  // The slab of a ring that is written in `step`. It begins with its index.
  OXSHMEM_DEVICE uint8_t* slab(int ring, int step) const {
    return slabs.first + workgroup() * slabs.workgroup_bytes +
           size_t(ring * slabs.depth + (step & (slabs.depth - 1))) * slabs.bytes;
  }
  static OXSHMEM_DEVICE int* index(uint8_t* slab) { return reinterpret_cast<int*>(slab); }
  OXSHMEM_DEVICE uint8_t* record(uint8_t* slab, int i) const {
    return slab + slabs.records_at + size_t(i) * slabs.record.stride;
  }

  OXSHMEM_DEVICE uint64_t flag_of(int step) const { return (exchange.number << 24) + step + 1; }

  // The workgroup waits for the slabs that it reads in `step`, and so for room for those that it writes.
  OXSHMEM_DEVICE void begin(int step) const {
    MOE_BY_THREADS(i, step >= LAG ? view.neighbour_count : 0) {
      rocshmem_uint64_wait_until(view.steps + workgroup() * view.ranks + view.neighbours[i], ROCSHMEM_CMP_GE,
                                 flag_of(step - LAG));
    }
    sync();
  }

  // `put()` sends the step's slabs to other nodes. The last step's puts have had this one to complete.
  template <class Put>
  OXSHMEM_DEVICE void end(int step, Put put) const {
    if (HAS_NETWORK) {
      if (thread() == MOE_THREADS - 1) rocshmem_quiet();
      sync();
      put();
    }
    sync();
    // The last threads do it, so the first can begin the next step's wait.
    MOE_BY_LAST_THREADS(i, step + LAG < steps() ? view.neighbour_count : 0) {
      raise(view.steps + workgroup() * view.ranks + view.rank, flag_of(step), view.peers[view.neighbours[i]].pe);
    }
  }

  OXSHMEM_DEVICE void finish() const {
    sync();
    if (HAS_NETWORK && thread() == 0) rocshmem_quiet();
  }
};

// The rows that a workgroup has in one step, in no particular order. It lies in shared memory.
struct RowList {
  int count;
  short rows[MAX_STEP_ROWS];

  OXSHMEM_DEVICE void add(int row) { rows[shared_add(count, 1)] = short(row); }
};

// Shares the pieces of rows among a workgroup's waves. Each list goes on where the last has ended.
struct Dealer {
  int next = wave();

  template <class Use>
  OXSHMEM_DEVICE void deal(int rows, const Cut& cut, Use use) {
    for (; next < rows * cut.pieces; next += waves()) use(next / cut.pieces, cut[next % cut.pieces]);
    next -= rows * cut.pieces;
  }
};

// The rows that a rank has of a routing's tokens. If it expands, they end with the last expert's.
OXSHMEM_DEVICE int rows_of(const Call& call, const Routing& routing) {
  return routing.expands ? routing.expert_ends[call.local_experts - 1] : routing.rank_ends[call.view.ranks - 1];
}

}  // namespace oxshmem::moe
