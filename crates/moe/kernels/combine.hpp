// The normal mode's combine.
//
// A rank writes its row for a token to the rank that stands in for the token's own on this node. That one
// sums the node's rows in the order of their ranks. If the token is another node's, it puts the sum there.
// Rows for this node's own tokens start a DETOUR later, and so come together with the other nodes' sums.
//
// A rank has a ring for each rank that it stands in for and each member of its node, then one for the sums
// from each node, and then one for those that it sends. An index has -1 for a token that has no row.
#pragma once

#include "pipeline.hpp"

namespace oxshmem::moe {

struct Combiner {
  struct Shared {
    // For each rank and each token of its tile, its row of `sources`.
    RowList list;
    int rows[MAX_STEP_ROWS];
    // For each ring and token, its index; and then each token's terms, with a count for each.
    int found[MAX_STEP_ROWS];
    const uint8_t* terms[MAX_STEP_ROWS];
    short counts[MAX_STEP_ROWS];
  };

  const Pipeline& pipeline;
  const View& view;
  const Combine& args;
  Shared& shared;
  const Record record;
  int tile, top_k, members, member;

  OXSHMEM_DEVICE const int* source(int row) const { return args.sources + size_t(row) * (2 + top_k); }
  OXSHMEM_DEVICE const uint8_t* answer(int row) const {
    return static_cast<const uint8_t*>(args.x) + size_t(row) * record.value_bytes;
  }
  OXSHMEM_DEVICE int tile_in(int step, int rank) const { return step - (is_local(view, rank) ? DETOUR : 0); }
  // This rank's own rows are summed where they lie, unless a token has several.
  OXSHMEM_DEVICE bool stays(int rank) const { return !args.routing.expands && view.peers[rank].forwarder == view.rank; }

  // A rank's rows are sorted by token.
  OXSHMEM_DEVICE int row_of(int rank, int token) const {
    const int start = rank == 0 ? 0 : args.routing.rank_ends[rank - 1], end = args.routing.rank_ends[rank];
    int low = most(start, end - (pipeline.exchange.headers()[rank].tokens - token)),
        high = least(end, start + token + 1);
    while (low < high) {
      const int middle = low + (high - low) / 2, found = source(middle)[1];
      if (found == token) return middle;
      found < token ? low = middle + 1 : high = middle;
    }
    return -1;
  }

  OXSHMEM_DEVICE uint8_t* slab_for(int rank, int step) const {
    const Peer peer = view.peers[rank];
    return on_rank(view, pipeline.slab(peer.place * members + member, step), peer.forwarder);
  }

  // It needs nothing of other ranks, so it runs during the wait for them.
  OXSHMEM_DEVICE void find_rows(int step) const {
    for (int entry = (thread() + MOE_THREADS - wave_width()) % MOE_THREADS; entry < view.ranks * tile;
         entry += MOE_THREADS) {
      const int rank = entry % view.ranks, token = pipeline.token_at(rank, tile_in(step, rank), entry / view.ranks);
      shared.rows[entry] = token < 0 ? -1 : row_of(rank, token);
    }
  }

  OXSHMEM_DEVICE void write_indices(int step) const {
    MOE_BY_THREADS(entry, view.ranks * tile) {
      const int rank = entry % view.ranks, i = entry / view.ranks, row = shared.rows[entry];
      if (!pipeline.exists(tile_in(step, rank))) continue;
      Pipeline::index(slab_for(rank, step))[i] = row;
      if (row >= 0 && !stays(rank)) shared.list.add(entry);
    }
  }

  OXSHMEM_DEVICE float* weights(uint8_t* at) const { return reinterpret_cast<float*>(at + record.choices_at); }

  OXSHMEM_DEVICE float weight_of(int row, int k) const {
    if (row < 0) return 0;
    if (!args.routing.expands) return args.topk_weights[size_t(row) * top_k + k];
    const int expanded = source(row)[2 + k];
    return expanded < 0 ? 0 : args.topk_weights[expanded];
  }

  OXSHMEM_DEVICE void write_weights(int step) const {
    const auto load = [&](int item) { return weight_of(shared.rows[item / top_k], item % top_k); };
    for_each_loaded(0, args.has_weights ? view.ranks * tile * top_k : 0, load, [&](int item, float weight) {
      const int entry = item / top_k;
      if (shared.rows[entry] < 0) return;
      weights(pipeline.record(slab_for(entry % view.ranks, step), entry / view.ranks))[item % top_k] = weight;
    });
  }

  OXSHMEM_DEVICE void write_row(int entry, int step, Piece piece) const {
    uint8_t* const to = pipeline.record(slab_for(entry % view.ranks, step), entry / view.ranks);
    int row = shared.rows[entry], count = 1;
    const int* const rows = source(row) + 2;
    if (args.routing.expands) {
      count = 0;
      for (int k = 0; k < top_k; ++k) {
        if (rows[k] >= 0) row = rows[k], ++count;
      }
    }
    if (count == 1) return copy(to, answer(row), piece);
    sum(to, piece, count, [&](int j) {
      int k = 0;
      while (rows[k] < 0 || j-- > 0) ++k;
      return Term{answer(rows[k]), 1};
    });
  }

  // The rings that are summed for the rank at `place`, which for this rank's own tokens include the nodes'.
  OXSHMEM_DEVICE int other_nodes() const { return HAS_NETWORK ? view.node_count : 0; }
  OXSHMEM_DEVICE int rings_of(int place) const { return members + (place == 0 ? other_nodes() : 0); }
  OXSHMEM_DEVICE int first_of(int place) const { return place == 0 ? 0 : place * members + other_nodes(); }
  OXSHMEM_DEVICE uint8_t* slab_of(int place, int j, int step) const {
    return pipeline.slab(j < members ? place * members + j : pipeline.slabs.inbound + j - members, step - LAG);
  }
  OXSHMEM_DEVICE int summed_in(int step, int place) const { return step - LAG - (place == 0 ? DETOUR : 0); }
  OXSHMEM_DEVICE uint8_t* outbound(int place, int step) const {
    return pipeline.slab(pipeline.slabs.inbound + view.node_count + place, step);
  }

  OXSHMEM_DEVICE void read_indices(int step) const {
    MOE_BY_THREADS(entry, first_of(view.served_count) * tile) {
      const int ring = entry / tile, place = ring < rings_of(0) ? 0 : (ring - other_nodes()) / members,
                j = ring - first_of(place);
      const bool exists = pipeline.exists(summed_in(step, place)) && j != members + view.node;
      shared.found[entry] = exists ? Pipeline::index(slab_of(place, j, step))[entry % tile] : -1;
    }
  }

  OXSHMEM_DEVICE const uint8_t** terms_of(int place, int i) const {
    return shared.terms + first_of(place) * tile + i * rings_of(place);
  }

  // A thread lists one token's terms.
  OXSHMEM_DEVICE void list_terms(int step) const {
    MOE_BY_THREADS(entry, view.served_count * tile) {
      const int place = entry / tile, i = entry % tile;
      const int* const found = shared.found + first_of(place) * tile + i;
      int count = 0;
      for (int j = 0; j < rings_of(place); ++j) {
        if (found[j * tile] < 0) continue;
        const bool has_stayed = j == member && !args.routing.expands;
        terms_of(place, i)[count++] =
            has_stayed ? answer(found[j * tile]) : pipeline.record(slab_of(place, j, step), i);
      }
      shared.counts[entry] = short(count);
      if (place > 0 && pipeline.exists(summed_in(step, place)))
        Pipeline::index(outbound(place, step))[i] = count > 0 ? 0 : -1;
    }
  }

  // The token of a sum, or -1 if there is none to make.
  OXSHMEM_DEVICE int token_of(int entry, int step) const {
    const int place = entry / tile;
    if (HAS_NETWORK && place > 0) return shared.counts[entry] > 0 ? 0 : -1;
    return pipeline.token_at(view.rank, summed_in(step, 0), entry);
  }

  OXSHMEM_DEVICE void sum_values(int entry, int step, Piece piece) const {
    const int place = HAS_NETWORK ? entry / tile : 0, i = entry - place * tile, token = token_of(entry, step),
              count = shared.counts[entry];
    if (token < 0) return;
    const size_t at = size_t(token) * piece.bytes;
    const uint8_t* const* const terms = terms_of(place, i);
    uint8_t* const to = place == 0 ? static_cast<uint8_t*>(args.out) + at : pipeline.record(outbound(place, step), i);
    const int biases = place > 0 ? 0 : (args.biases[0] != nullptr) + (args.biases[1] != nullptr);
    sum(to, piece, count + biases, [&](int j) {
      return Term{
          j < count ? terms[j]
                    : static_cast<const uint8_t*>(j == count && args.biases[0] ? args.biases[0] : args.biases[1]) + at,
          1};
    });
  }

  OXSHMEM_DEVICE void sum_weights(int sums, int step) const {
    MOE_BY_THREADS(item, args.has_weights ? sums * top_k : 0) {
      const int entry = item / top_k, k = item % top_k, place = entry / tile, i = entry % tile,
                token = token_of(entry, step);
      if (token < 0) continue;
      float total = 0;
      for (int j = 0; j < rings_of(place); ++j) {
        if (shared.found[(first_of(place) + j) * tile + i] >= 0)
          total += weights(pipeline.record(slab_of(place, j, step), i))[k];
      }
      (place == 0 ? args.out_weights + size_t(token) * top_k : weights(pipeline.record(outbound(place, step), i)))[k] =
          total;
    }
  }

  // A wave puts one sum, or an index.
  OXSHMEM_DEVICE void put_sums(int step) const {
    const int places = pipeline.exists(summed_in(step, 1)) ? view.served_count - 1 : 0;
    for (int item = wave(); item < places * (tile + 1); item += waves()) {
      const int place = 1 + item % places, i = item / places;
      if (i < tile && shared.counts[place * tile + i] == 0) continue;
      uint8_t *const here = outbound(place, step), *const there =
                                                       pipeline.slab(pipeline.slabs.inbound + view.node, step);
      const size_t at = i < tile ? pipeline.record(here, i) - here : 0;
      rocshmem_putmem_nbi_wave(there + at, here + at, i < tile ? record.bytes : tile * sizeof(int),
                               view.peers[view.served[place]].pe);
    }
  }

  OXSHMEM_DEVICE void run() const {
    const Call& call = pipeline.exchange.call;
    const int share = least(tile, divide_up(args.routing.shape.tokens, workgroups()));
    for (int step = 0; step < pipeline.steps(); ++step) {
      if (thread() == 0) shared.list.count = 0;
      find_rows(step);
      pipeline.begin(step);
      read_indices(step);
      write_indices(step);
      sync();
      list_terms(step);
      sync();
      Dealer dealer;
      const int rows = shared.list.count, sums = step < LAG ? 0 : HAS_NETWORK ? view.served_count * tile : share;
      write_weights(step);
      sum_weights(sums, step);
      dealer.deal(rows, Cut(call, record.value_bytes, rows, waves()),
                  [&](int i, Piece piece) { write_row(shared.list.rows[i], step, piece); });
      dealer.deal(sums, Cut(call, record.value_bytes, sums, waves(), SUM_DEPTH),
                  [&](int entry, Piece piece) { sum_values(entry, step, piece); });
      pipeline.end(step, [&] { put_sums(step); });
    }
    pipeline.finish();
  }
};

__global__ __launch_bounds__(MOE_THREADS, 1) void combine(const Call call, const Combine args, const Plan plan,
                                                          const Slabs slabs) {
  __shared__ Combiner::Shared shared;
  __shared__ Outcome outcome;
  const View& view = call.view;
  const Exchange exchange(call, *plan.origin);
  const int rows = rows_of(call, args.routing);
  const Status status = exchange.origin < 0 ? Status::BadHandle : rows > args.rows ? Status::TooFewRows : Status::Fine;
  if (!exchange.opens(outcome, status, rows)) return poison(call, args.out, args.routing.shape);
  const Pipeline pipeline(exchange, slabs, outcome.most_tokens);
  const Node node = view.nodes[view.node];
  Combiner{pipeline,
           view,
           args,
           shared,
           slabs.record,
           slabs.tile,
           args.routing.shape.top_k,
           node.size,
           view.peers[view.rank].order - node.first}
      .run();
}

}  // namespace oxshmem::moe
