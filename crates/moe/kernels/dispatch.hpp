// The normal mode's dispatch.
//
// A sender writes each token once, to a slab of its own, whose index has the token's place on each rank.
// The ranks of its node read that slab. Each other node is put one copy of the tokens that it gets, in a
// slab of the sender's forwarder there, and its ranks read that.
//
// Ring p of a rank has the tokens of the rank whose `place` is p. A forwarded slab is read a DETOUR later,
// and its sender hears of that as much later again, so such rings are twice as deep.
#pragma once

#include "pipeline.hpp"
#include "tally.hpp"

namespace oxshmem::moe {

struct Dispatcher {
  // For each rank and each token of its tile.
  struct Shared {
    RowList list;
    const uint8_t* records[MAX_STEP_ROWS];
    int rows[MAX_STEP_ROWS];
  };

  const Pipeline& pipeline;
  const View& view;
  const Dispatch& args;
  const Plan& plan;
  Shared& shared;
  const Record record;
  int tile, experts, top_k;

  OXSHMEM_DEVICE const Tally* table(int rank) const { return plan.tables + rank * plan.table_tallies; }
  OXSHMEM_DEVICE int written_in(int step, int rank) const { return step - LAG - (is_local(view, rank) ? 0 : DETOUR); }

  OXSHMEM_DEVICE void write_index(int step) const {
    MOE_BY_THREADS(entry, pipeline.exists(step) ? view.ranks * tile : 0) {
      const int rank = entry / tile, i = entry % tile, token = pipeline.token_at(view.rank, step, i);
      Pipeline::index(pipeline.slab(0, step))[view.peers[rank].order * tile + i] =
          token < 0 ? -1 : place_in(table(rank), plan.columns, plan.columns - 1, token);
    }
  }

  // Choices that repeat an expert share its row, which has the sum of their weights.
  OXSHMEM_DEVICE Choice expand(int token, int k, Choice choice) const {
    for (int other = 0; other < top_k; ++other) {
      if (other == k || args.routing.topk_idx[token * top_k + other] != choice.expert) continue;
      if (other < k) return choice;
      if (args.has_weights) choice.weight += args.topk_weights[token * top_k + other];
    }
    choice.before = place_in(table(choice.expert / experts), plan.columns, choice.expert % experts, token);
    return choice;
  }

  OXSHMEM_DEVICE Choice choice_of(int token, int k) const {
    const int64_t expert = args.routing.topk_idx[token * top_k + k];
    const Choice choice{uint64_t(expert) < uint64_t(args.routing.shape.experts) ? int(expert) : -1, -1,
                        args.has_weights ? args.topk_weights[token * top_k + k] : 0};
    return args.routing.expands && choice.expert >= 0 ? expand(token, k, choice) : choice;
  }

  OXSHMEM_DEVICE void write_tile(int step, Dealer& dealer) const {
    const int first = pipeline.token_at(view.rank, step, 0), all = args.routing.shape.tokens,
              share = divide_up(all, workgroups());
    const int count = first < 0 ? 0 : least(tile, least((workgroup() + 1) * share, all) - first);
    const unsigned words = record.scale_words;
    uint8_t* const slab = pipeline.slab(0, step);
    MOE_BY_LAST_THREADS(item, args.has_choices ? count * top_k : 0) {
      reinterpret_cast<Choice*>(pipeline.record(slab, item / top_k) + record.choices_at)[item % top_k] =
          choice_of(first + item / top_k, item % top_k);
    }
    for_each_loaded(
        0, count * words,
        [&](int item) {
          return static_cast<const int*>(
              args.scales)[(first + item / words) * args.scale_strides[0] + item % words * args.scale_strides[1]];
        },
        [&](int item, int scale) {
          reinterpret_cast<int*>(pipeline.record(slab, item / words) + record.scales_at)[item % words] = scale;
        });
    dealer.deal(count, Cut(pipeline.exchange.call, record.value_bytes, count, waves()), [&](int i, Piece piece) {
      copy(pipeline.record(slab, i), static_cast<const uint8_t*>(args.x) + size_t(first + i) * piece.bytes, piece);
    });
  }

  // A wave puts one record, or a node's part of the index.
  OXSHMEM_DEVICE void put_tile(int step) const {
    for (int item = wave(); pipeline.exists(step) && item < view.node_count * (tile + 1); item += waves()) {
      const int i = item / view.node_count;
      if (item % view.node_count == view.node) continue;
      const Node node = view.nodes[item % view.node_count];
      uint8_t *const here = pipeline.slab(0, step), *const there = pipeline.slab(node.place, step);
      size_t at = node.first * tile * sizeof(int), bytes = node.size * tile * sizeof(int);
      if (i < tile) {
        bool is_wanted = false;
        MOE_BY_LANES(member, node.size) is_wanted |= Pipeline::index(here)[(node.first + member) * tile + i] >= 0;
        if (ballot(is_wanted) == 0) continue;
        at = pipeline.record(here, i) - here, bytes = record.bytes;
      }
      rocshmem_putmem_nbi_wave(there + at, here + at, bytes, view.peers[node.forwarder].pe);
    }
  }

  // The ranks take turns in the list, so that all links are busy.
  OXSHMEM_DEVICE void list_arrivals(int step) const {
    const int me = view.peers[view.rank].order;
    MOE_BY_THREADS(entry, view.ranks * tile) {
      const int rank = entry % view.ranks, i = entry / view.ranks, written = written_in(step, rank);
      if (!pipeline.exists(written)) continue;
      const Peer peer = view.peers[rank];
      uint8_t* const slab = on_rank(view, pipeline.slab(peer.place, written), peer.forwarder);
      const int place = Pipeline::index(slab)[me * tile + i],
                row = (rank == 0 ? 0 : args.routing.rank_ends[rank - 1]) + place;
      if (place < 0 || row >= args.routing.rank_ends[rank]) continue;
      shared.records[entry] = pipeline.record(slab, i), shared.rows[entry] = row;
      shared.list.add(entry);
    }
  }

  // The row of an expanded choice, or -1.
  OXSHMEM_DEVICE int row_of(int rank, Choice choice) const {
    const unsigned expert = choice.expert - view.rank * experts;
    return expert < unsigned(experts) && choice.before >= 0 ? plan.starts[rank * experts + expert] + choice.before : -1;
  }

  OXSHMEM_DEVICE const Choice* choices_of(int entry) const {
    return reinterpret_cast<const Choice*>(shared.records[entry] + record.choices_at);
  }

  // The whole wave calls `use(row)` for each row of `recv_x` that an arrival has.
  template <class Use>
  OXSHMEM_DEVICE void for_each_row(int entry, Use use) const {
    if (!args.routing.expands) return use(shared.rows[entry]);
    for_each_found(top_k, [&](int k) { return row_of(entry % view.ranks, choices_of(entry)[k]); }, use);
  }

  OXSHMEM_DEVICE int& scale(int row, int word) const {
    return static_cast<int*>(args.recv_scales)[row * args.recv_scale_strides[0] + word * args.recv_scale_strides[1]];
  }

  OXSHMEM_DEVICE const int* scales_of(int entry) const {
    return reinterpret_cast<const int*>(shared.records[entry] + record.scales_at);
  }

  OXSHMEM_DEVICE void read_scales() const {
    const RowList& list = shared.list;
    const unsigned words = record.scale_words;
    if (!args.routing.expands) {
      return for_each_loaded(
          0, list.count * words, [&](int item) { return scales_of(list.rows[item / words])[item % words]; },
          [&](int item, int word) { scale(shared.rows[list.rows[item / words]], item % words) = word; });
    }
    for (int i = wave(); words > 0 && i < list.count; i += waves()) {
      for_each_row(list.rows[i], [&](int row) {
        MOE_BY_LANES(word, int(words)) scale(row, word) = scales_of(list.rows[i])[word];
      });
    }
  }

  // A thread takes one choice of one arrival, or the arrival's source.
  OXSHMEM_DEVICE void read_choices(int step) const {
    const int each = (args.has_choices ? top_k : 0) + 1;
    MOE_BY_THREADS(item, shared.list.count * each) {
      const int entry = shared.list.rows[item / each], k = item % each, rank = entry % view.ranks;
      const size_t row = shared.rows[entry];
      int* const source = args.sources + row * (2 + top_k);
      if (k == each - 1) {
        const int token = pipeline.token_at(rank, written_in(step, rank), entry / view.ranks);
        if (args.sources) source[0] = rank * args.routing.shape.max_tokens + token, source[1] = token;
        continue;
      }
      const Choice choice = choices_of(entry)[k];
      if (args.routing.expands) {
        const int expanded = row_of(rank, choice);
        if (args.sources) source[2 + k] = expanded;
        if (args.has_weights && expanded >= 0) args.recv_topk_weights[expanded] = choice.weight;
      } else {
        const int expert = choice.expert - view.rank * experts;
        const bool is_here = choice.expert >= 0 && unsigned(expert) < unsigned(experts);
        args.recv_topk_idx[row * top_k + k] = is_here ? expert : -1;
        if (args.has_weights) args.recv_topk_weights[row * top_k + k] = is_here ? choice.weight : 0;
      }
    }
  }

  OXSHMEM_DEVICE void read_arrivals(int step, Dealer& dealer) const {
    const RowList& list = shared.list;
    read_choices(step);
    read_scales();
    dealer.deal(
        list.count, Cut(pipeline.exchange.call, record.value_bytes, list.count, waves()), [&](int i, Piece piece) {
          fan_out(shared.records[list.rows[i]], piece, [&](auto store) {
            for_each_row(list.rows[i],
                         [&](int row) { store(static_cast<uint8_t*>(args.recv_x) + size_t(row) * piece.bytes); });
          });
        });
  }

  // The rows past the last token's have no experts.
  OXSHMEM_DEVICE void mark_unused(int received) const {
    if (!args.has_choices || args.routing.expands) return;
    const size_t step = size_t(workgroups()) * MOE_THREADS, end = size_t(args.max_received) * top_k;
    for (size_t at = size_t(received) * top_k + workgroup() * MOE_THREADS + thread(); at < end; at += step)
      args.recv_topk_idx[at] = -1;
  }

  OXSHMEM_DEVICE void zero_padding() const {
    const Routing& routing = args.routing;
    const Piece whole = Cut(pipeline.exchange.call, record.value_bytes, 1, 1).whole();
    for (int expert = workgroup(); expert < experts; expert += workgroups()) {
      const int end = routing.expert_ends[expert];
      for (int row = end + wave(); row < divide_up(end, routing.alignment) * routing.alignment; row += waves()) {
        fill(static_cast<uint8_t*>(args.recv_x) + size_t(row) * whole.bytes, 0, whole);
        MOE_BY_LANES(word, record.scale_words) scale(row, word) = 0;
        if (args.has_weights && lane() == 0) args.recv_topk_weights[row] = 0;
      }
    }
  }

  OXSHMEM_DEVICE void run() const {
    for (int step = 0; step < pipeline.steps(); ++step) {
      if (thread() == 0) shared.list.count = 0;
      pipeline.begin(step);
      list_arrivals(step);
      write_index(step);
      sync();
      Dealer dealer;
      write_tile(step, dealer);
      read_arrivals(step, dealer);
      pipeline.end(step, [&] { put_tile(step); });
    }
    pipeline.finish();
  }
};

__global__ __launch_bounds__(MOE_THREADS, 1) void dispatch(const Call call, const Dispatch args, const Plan plan,
                                                           const Slabs slabs) {
  __shared__ Dispatcher::Shared shared;
  __shared__ Outcome outcome;
  const Exchange exchange(call, *plan.origin);
  const int received = args.routing.rank_ends[call.view.ranks - 1];
  const int alignment = args.zeroes_padding ? args.routing.alignment : 1,
            rows = divide_up(rows_of(call, args.routing), alignment) * alignment;
  const bool fits = received <= args.max_received && (!args.routing.expands || rows <= args.max_rows);
  const Status status = exchange.origin < 0 ? Status::BadHandle : fits ? Status::Fine : Status::TooManyRows;
  const bool is_open = exchange.opens(outcome, status, rows);
  // No combine may follow sources that were never written.
  if (!is_open && args.sources && workgroup() == 0 && thread() == 0) *plan.origin = -1;
  const Pipeline pipeline(exchange, slabs, is_open ? outcome.most_tokens : 0);
  const Dispatcher dispatcher{
      pipeline, call.view, args, plan, shared, slabs.record, slabs.tile, call.local_experts, args.routing.shape.top_k};
  dispatcher.mark_unused(is_open ? received : 0);
  if (is_open && args.zeroes_padding) dispatcher.zero_padding();
  dispatcher.run();
}

}  // namespace oxshmem::moe
