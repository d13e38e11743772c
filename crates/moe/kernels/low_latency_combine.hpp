// The low-latency combine.
//
// Each row of the experts' answers is written to its token's rank, in the record that the dispatch has
// noted for it. That rank sums a token's rows in the order of its choices.
#pragma once

#include "exchange.hpp"
#include "rows.hpp"

namespace oxshmem::moe {

struct LowLatencyCombiner {
  const Exchange& exchange;
  const View& view;
  const LowLatencyCombine& args;
  const Slots& slots;
  const Handle& handle;
  const Origin origin;
  // Whether this rank's own rows are summed where they lie, since `x` lasts until then.
  bool sums_in_place;

  OXSHMEM_DEVICE uint8_t* slot() const { return slots.first + exchange.slot() * slots.stride; }
  OXSHMEM_DEVICE Term* terms() const { return reinterpret_cast<Term*>(slot() + slots.rest_at); }
  OXSHMEM_DEVICE uint8_t* record(int rank, int place) const {
    return slot() + rank * slots.area_bytes + size_t(place) * slots.record.stride;
  }
  OXSHMEM_DEVICE const uint8_t* answer(int row) const {
    return static_cast<const uint8_t*>(args.x) + size_t(row) * slots.record.value_bytes;
  }
  OXSHMEM_DEVICE bool is_its_shape() const {
    return origin.top_k == args.shape.top_k && origin.tokens >= args.shape.tokens;
  }

  // The first choice of the dispatch that is the same as `choice` of this call, or -1.
  OXSHMEM_DEVICE int as_dispatched(int choice, int64_t expert) const {
    const int top_k = args.shape.top_k, first = choice / top_k * top_k;
    int found = -1;
    OXSHMEM_UNROLL(8)
    for (int k = top_k - 1; k >= 0; --k) found = handle.sent[first + k].expert == expert ? first + k : found;
    return found;
  }

  // One workgroup says where each term of each sum will lie, and sends the headers.
  OXSHMEM_DEVICE void plan(int& bad_choice) const {
    if (thread() == 0) bad_choice = NOBODY;
    sync();
    MOE_BY_THREADS(choice, is_its_shape() ? args.shape.tokens * args.shape.top_k : 0) {
      const int64_t expert = args.topk_idx[choice];
      const float weight = args.topk_weights[choice];
      const int sent = as_dispatched(choice, expert), rank = int(expert) / exchange.call.local_experts;
      Term term{nullptr, 0};
      if (expert != -1 && sent < 0) {
        shared_min(bad_choice, choice);
      } else if (expert != -1) {
        const int place =
            view.mask ? int(expert) % exchange.call.local_experts * args.shape.max_tokens + choice / args.shape.top_k
                      : sent;
        term = {rank == view.rank && sums_in_place ? answer(handle.sent[sent].own_row) : record(rank, place), weight};
      }
      terms()[choice] = term;
    }
    sync();
    const Status status = !is_its_shape()        ? Status::BadHandle
                          : bad_choice == NOBODY ? Status::Fine
                                                 : Status::NotDispatched;
    MOE_BY_THREADS(rank, view.ranks) exchange.announce(rank, status, bad_choice / most(args.shape.top_k, 1));
  }

  OXSHMEM_DEVICE void send(int& bad_choice) const {
    // With few rows, the planner has none of them.
    const int planner = workgroups() - 1, rows = is_its_shape() ? origin.rows : 0;
    const int helpers = planner > 0 && rows < grid_waves() ? planner : workgroups(), step = waves() * helpers;
    if (workgroup() == planner) plan(bad_choice);
    const Cut cut(exchange.call, slots.record.value_bytes, rows, step);
    const int pieces = HAS_NETWORK ? 1 : cut.pieces;
    for (int item = wave() * helpers + workgroup(); workgroup() < helpers && item < rows * pieces; item += step) {
      const Return way = handle.returns[item / pieces];
      if ((way.rank == view.rank && sums_in_place) || is_masked(view, way.rank)) continue;
      uint8_t* const staged = slots.outgoing + size_t(way.row) * slots.record.value_bytes;
      uint8_t* const to = record(view.rank, way.place);
      const bool is_mapped = is_local(view, way.rank);
      if (is_mapped || staged != answer(way.row)) {
        copy(is_mapped ? on_rank(view, to, way.rank) : staged, answer(way.row),
             HAS_NETWORK ? cut.whole() : cut[item % pieces]);
      }
      if (!is_mapped) rocshmem_putmem_nbi_wave(to, staged, cut.bytes, view.peers[way.rank].pe);
    }
    exchange.finish_sending();
  }

  // An earlier kernel has waited, so a rank that it has masked adds nothing.
  OXSHMEM_DEVICE Term unless_masked(int choice) const {
    const Term term = terms()[choice];
    return term.row && is_masked(view, int(size_t(term.row - slot()) / slots.area_bytes)) ? Term{nullptr, 0} : term;
  }

  OXSHMEM_DEVICE void receive() const {
    const int tokens = args.shape.tokens, top_k = args.shape.top_k;
    const Cut cut(exchange.call, slots.record.value_bytes, tokens, grid_waves(), SUM_DEPTH);
    for (int item = grid_wave(); item < tokens * cut.pieces; item += grid_waves()) {
      const int token = item / cut.pieces;
      uint8_t* const to = static_cast<uint8_t*>(args.out) + size_t(token) * cut.bytes;
      const Piece piece = cut[item % cut.pieces];
      if (view.mask) {
        sum(to, piece, top_k, [&](int k) { return unless_masked(token * top_k + k); });
      } else {
        sum(to, piece, top_k, [&](int k) { return terms()[token * top_k + k]; });
      }
    }
    exchange.complete_puts();
  }
};

__global__ __launch_bounds__(MOE_THREADS, 1) void low_latency_combine(const Call call, const LowLatencyCombine args,
                                                                      const Slots slots, const Handle handle,
                                                                      int sums_in_place) {
  __shared__ int bad_choice;
  __shared__ Outcome outcome;
  device::await_predecessor(false);
  const Origin origin = *handle.origin;
  const Exchange exchange(call, origin.call);
  const LowLatencyCombiner combiner{exchange, call.view, args, slots, handle, origin, sums_in_place != 0};
  if (!exchange.is_skipped && call.phases & SEND) combiner.send(bad_choice);
  if (!exchange.is_skipped && call.phases == WAIT) exchange.await(outcome, args.wait_costs);
  if (!(call.phases & RECEIVE)) return;
  !exchange.is_skipped&& exchange.agrees(outcome, args.wait_costs) ? combiner.receive()
                                                                   : poison(call, args.out, args.shape);
}

}  // namespace oxshmem::moe
