// The low-latency dispatch.
//
// A sender writes each token once, as a record in its own slot, and sends each rank a table of the tokens
// that its experts get. A receiver reads a record once, and writes it to each of those experts. Within a
// node it reads the sender's own record. From another node it is put a copy.
#pragma once

#include "exchange.hpp"
#include "fp8.hpp"
#include "tally.hpp"

namespace oxshmem::moe {

struct LowLatencyDispatcher {
  // More would spill registers, and spread rows with many experts less evenly.
  static constexpr int DEPTH = 8;

  const Exchange& exchange;
  const View& view;
  const LowLatencyDispatch& args;
  const Slots& slots;
  const Handle& handle;
  Scratch& scratch;
  int experts;  // Of one rank. A table has a column for each, and a last one for any.

  OXSHMEM_DEVICE uint8_t* slot() const { return slots.first + exchange.slot() * slots.stride; }
  OXSHMEM_DEVICE uint8_t* area(int rank) const { return slot() + rank * slots.area_bytes; }
  OXSHMEM_DEVICE Tally* table(int rank) const { return reinterpret_cast<Tally*>(area(rank)); }
  OXSHMEM_DEVICE int rows_of_expert() const { return view.ranks * args.shape.max_tokens; }

  OXSHMEM_DEVICE uint8_t* record(int rank, int token) const {
    return area(rank) + slots.table_bytes + size_t(token) * slots.record.stride;
  }

  OXSHMEM_DEVICE void send_table(int rank) const {
    const Message<Tally> message{table(view.rank),
                                 reinterpret_cast<Tally*>(slot() + slots.rest_at + rank * slots.table_bytes), rank};
    make_table(message.data(view), experts + 1, args.shape.tokens, scratch, [&](int first, int end, auto set) {
      for_each_choice(args.topk_idx, args.shape, first, end, scratch.bad_choice, [&](int token, int expert) {
        if (const unsigned local = expert - rank * experts; local < unsigned(experts))
          set(token, local), set(token, experts);
      });
    });
    if (thread() != 0) return;
    message.send(view, tallies_in(experts + 1, args.shape.tokens));
    const bool is_bad = scratch.bad_choice != NOBODY;
    exchange.announce(rank, is_bad ? Status::NoSuchExpert : Status::Fine,
                      is_bad ? args.topk_idx[scratch.bad_choice] : 0);
  }

  OXSHMEM_DEVICE void write_values(int token, Piece piece) const {
    const uint8_t* const from = static_cast<const uint8_t*>(args.x) + size_t(token) * piece.bytes;
    if (args.format == Format::Bf16) return copy<DEPTH>(record(view.rank, token), from, piece);
    cast(record(view.rank, token), slots.record, args.format, from, piece);
  }

  OXSHMEM_DEVICE void write_choices(int token) const {
    uint8_t* const to = record(view.rank, token);
    MOE_BY_LANES(k, args.shape.top_k) {
      const int choice = token * args.shape.top_k + k;
      handle.sent[choice].expert = reinterpret_cast<int*>(to + slots.record.choices_at)[k] = int(args.topk_idx[choice]);
    }
    // The last word of exponents may have bytes to spare.
    const int spare = divide_up(args.shape.hidden, SCALE_GROUP) + lane();
    if (args.format == Format::Fp8Ue8m0 && spare < 4 * slots.record.scale_words) to[slots.record.scales_at + spare] = 0;
  }

  // Puts a record once to each rank of another node that gets it.
  OXSHMEM_DEVICE void put_record(int token) const {
    const int64_t* const choices = args.topk_idx + token * args.shape.top_k;
    const auto rank_of = [&](int k) {
      return uint64_t(choices[k]) < uint64_t(args.shape.experts) ? int(choices[k]) / experts : -1;
    };
    const auto new_rank = [&](int k) {
      const int rank = rank_of(k);
      if (rank < 0 || is_local(view, rank) || is_masked(view, rank)) return -1;
      for (int earlier = 0; earlier < k; ++earlier) {
        if (rank_of(earlier) == rank) return -1;
      }
      return rank;
    };
    uint8_t* const at = record(view.rank, token);
    for_each_found(args.shape.top_k, new_rank,
                   [&](int rank) { rocshmem_putmem_nbi_wave(at, at, slots.record.bytes, view.peers[rank].pe); });
  }

  OXSHMEM_DEVICE void send() const {
    // The last workgroups make the tables, since the first have the most tokens.
    if (thread() == 0) scratch.bad_choice = NOBODY;
    for (int rank = workgroups() - 1 - workgroup(); rank < view.ranks; rank += workgroups()) {
      if (!is_masked(view, rank)) send_table(rank);
    }
    const int tokens = args.shape.tokens,
              helpers = workgroups() >= 2 * view.ranks && tokens < waves() ? workgroups() - view.ranks : workgroups();
    const int first = workgroup() < helpers ? wave() * helpers + workgroup() : NOBODY, step = waves() * helpers;
    const Cut cut(exchange.call, 2 * args.shape.hidden, 2 * tokens, step,
                  args.format == Format::Bf16 ? DEPTH : CAST_DEPTH);
    if (HAS_NETWORK) {
      for (int token = first; token < tokens; token += step)
        write_values(token, cut.whole()), write_choices(token), put_record(token);
    } else {
      for (int item = first; item < tokens * (cut.pieces + 1); item += step) {
        const int token = item / (cut.pieces + 1), piece = item % (cut.pieces + 1);
        piece < cut.pieces ? write_values(token, cut[piece]) : write_choices(token);
      }
    }
    if (exchange.call.phases == SEND && workgroup() == 0 && thread() == 0) *handle.origin = {0, 0, -1, 0};
    exchange.finish_sending();
  }

  // Where each rank's tokens for each expert end. It is in shared memory.
  OXSHMEM_DEVICE int& end_of(int rank, int expert) const { return scratch.words[rank * experts + expert]; }
  OXSHMEM_DEVICE int start_of(int rank, int expert) const { return rank == 0 ? 0 : end_of(rank - 1, expert); }

  OXSHMEM_DEVICE int rows_before(int expert) const {
    int rows = 0;
    OXSHMEM_UNROLL(8)
    for (int earlier = 0; earlier < expert; ++earlier) rows += end_of(view.ranks - 1, earlier);
    return rows;
  }

  // A token's row among those of one expert, or -1.
  OXSHMEM_DEVICE int row_of(int rank, int token, int expert) const {
    const int place = place_in(table(rank), experts + 1, expert, token);
    return place < 0 ? -1 : start_of(rank, expert) + place;
  }

  // The last workgroup's last threads, which have the fewest tokens, write what the caller and the combine read.
  OXSHMEM_DEVICE void write_counts(bool has_succeeded) const {
    if (workgroup() != workgroups() - 1) return;
    MOE_BY_LAST_THREADS(i, experts * view.ranks) {
      const int expert = i / view.ranks, rank = i % view.ranks, start = start_of(rank, expert),
                end = end_of(rank, expert);
      handle.ranges[i] = int64_t(start) << 32 | (end - start);
      if (rank != view.ranks - 1) continue;
      args.recv_count[expert] = end;
      if (args.cumulative_counts) args.cumulative_counts[expert] += end;
    }
    if (thread() == MOE_THREADS / 2) {
      *handle.origin = {int(exchange.number), args.shape.tokens, has_succeeded ? args.shape.top_k : -1,
                        rows_before(experts)};
    }
  }

  // Notes where a row of a token returns to, and gives that row.
  OXSHMEM_DEVICE int note_return(int rank, int token, int expert, int place) const {
    const int within = row_of(rank, token, expert), row = expert * rows_of_expert() + within;
    if (within >= 0) handle.tokens[row] = token, handle.returns[rows_before(expert) + within] = {row, rank, place, 0};
    return row;
  }

  // A row returns to the record of the first choice that asked for it. With a mask it returns to that of its
  // expert and token, and the choices are not read: a rank that has masked this one may be writing them anew.
  OXSHMEM_DEVICE void read_choices(const uint8_t* from, int rank, int token) const {
    if (view.mask) {
      MOE_BY_LANES(expert, experts) note_return(rank, token, expert, expert * args.shape.max_tokens + token);
      return;
    }
    const int* const choices = reinterpret_cast<const int*>(from + slots.record.choices_at);
    const int top_k = args.shape.top_k;
    MOE_BY_LANES(k, top_k) {
      const int expert = choices[k] - view.rank * experts;
      bool is_first = unsigned(expert) < unsigned(experts);
      OXSHMEM_UNROLL(8)
      for (int earlier = 0; earlier < top_k; ++earlier) is_first &= (earlier >= k) | (choices[earlier] != choices[k]);
      if (!is_first) continue;
      const int row = note_return(rank, token, expert, token * top_k + k);
      if (rank == view.rank) handle.sent[token * top_k + k].own_row = row;
    }
  }

  OXSHMEM_DEVICE void read_scales(const uint8_t* from, int rank, int token) const {
    const int words = slots.record.scale_words;
    const auto first_scale = [&](int expert) {
      const int within = row_of(rank, token, expert);
      return within < 0 ? -1 : expert * words * rows_of_expert() + within;
    };
    const int* const scales = reinterpret_cast<const int*>(from + slots.record.scales_at);
    OXSHMEM_UNROLL(1)
    for (int low = lane(), high = low + wave_width(); low - lane() < words;
         low += 2 * wave_width(), high += 2 * wave_width()) {
      const int lower = low < words ? scales[low] : 0, higher = high < words ? scales[high] : 0;
      for_each_found(experts, first_scale, [&](int first) {
        if (low < words) static_cast<int*>(args.recv_scales)[first + low * rows_of_expert()] = lower;
        if (high < words) static_cast<int*>(args.recv_scales)[first + high * rows_of_expert()] = higher;
      });
    }
  }

  OXSHMEM_DEVICE void read_values(const uint8_t* from, int rank, int token, Piece piece) const {
    const auto row = [&](int expert) {
      const int within = row_of(rank, token, expert);
      return within < 0 ? -1 : expert * rows_of_expert() + within;
    };
    fan_out<DEPTH>(from, piece, [&](auto store) {
      for_each_found(experts, row,
                     [&](int it) { store(static_cast<uint8_t*>(args.recv_x) + size_t(it) * piece.bytes); });
    });
  }

  OXSHMEM_DEVICE void receive_nothing() const {
    sync();
    MOE_BY_THREADS(i, view.ranks * experts) scratch.words[i] = 0;
    sync();
    write_counts(false);
  }

  OXSHMEM_DEVICE void receive(Outcome& outcome) const {
    // The last threads load the counts, while the first load the headers. The second row adds nothing,
    // but is then in the cache for the first tokens.
    MOE_BY_LAST_THREADS(i, view.ranks * experts) {
      const Tally* const column = table(i / experts) + i % experts;
      scratch.words[i] = is_masked(view, i / experts) ? 0 : column[0].before + column[experts + 1].before;
    }
    exchange.inspect(outcome);
    sync();
    if (exchange.has_failed(outcome)) return receive_nothing();
    MOE_BY_THREADS(expert, experts) {
      int total = 0;
      OXSHMEM_UNROLL(4)
      for (int rank = 0; rank < view.ranks; ++rank) end_of(rank, expert) = total += end_of(rank, expert);
    }
    sync();

    write_counts(true);

    // The ranks take turns, so that all links are busy.
    const int records = outcome.most_tokens * view.ranks;
    const Cut cut(exchange.call, slots.record.value_bytes, 2 * records, grid_waves(), DEPTH);
    const int parts = cut.pieces + 1 + (slots.record.scale_words > 0);
    for (int item = grid_wave(); item < records * parts; item += grid_waves()) {
      const int index = unsigned(item) / parts, piece = unsigned(item) % parts;
      const int rank = unsigned(index) % view.ranks, token = unsigned(index) / view.ranks;
      const uint8_t* const from = is_local(view, rank) ? on_rank(view, record(rank, token), rank) : record(rank, token);
      if (token >= exchange.tokens_of(rank) || place_in(table(rank), experts + 1, experts, token) < 0) continue;
      piece < cut.pieces    ? read_values(from, rank, token, cut[piece])
      : piece == cut.pieces ? read_choices(from, rank, token)
                            : read_scales(from, rank, token);
    }
    exchange.complete_puts();
  }
};

__global__ __launch_bounds__(MOE_THREADS, 1) void low_latency_dispatch(const Call call, const LowLatencyDispatch args,
                                                                       const Slots slots, const Handle handle) {
  __shared__ Scratch scratch;
  __shared__ Outcome outcome;
  device::await_predecessor(false);
  const Exchange exchange(call);
  const LowLatencyDispatcher dispatcher{exchange, call.view, args, slots, handle, scratch, call.local_experts};
  if (exchange.is_skipped) return dispatcher.receive_nothing();
  if (call.phases & SEND) dispatcher.send();
  if (call.phases == SEND) return;
  exchange.await(outcome, args.wait_costs);
  if (call.phases & RECEIVE) dispatcher.receive(outcome);
}

}  // namespace oxshmem::moe
