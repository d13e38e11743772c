// What comes before the tokens in the normal mode: counting them, and telling each rank its share.
#pragma once

#include "exchange.hpp"
#include "tally.hpp"

namespace oxshmem::moe {

// The workgroup counts the tokens that choose any expert for which `is_wanted`, and tells `note(token, is_in)`.
template <class Wanted, class Note>
OXSHMEM_DEVICE int count_tokens(const Layout& args, Scratch& scratch, Wanted is_wanted, Note note) {
  constexpr int AT_ONCE = Scratch::WORDS - 1;
  int& total = scratch.words[AT_ONCE];
  sync();
  if (thread() == 0) total = 0;
  for (int first = 0; first < args.shape.tokens; first += AT_ONCE) {
    const int count = least(AT_ONCE, args.shape.tokens - first);
    MOE_BY_THREADS(i, count) scratch.words[i] = 0;
    sync();
    for_each_choice(args.topk_idx, args.shape, first, first + count, scratch.bad_choice, [&](int token, int expert) {
      if (is_wanted(expert)) scratch.words[token - first] = 1;
    });
    sync();
    int mine = 0;
    MOE_BY_THREADS(i, count) mine += scratch.words[i], note(first + i, scratch.words[i] != 0);
    shared_add(total, mine);
  }
  sync();
  return total;
}

// A workgroup takes the experts, one rank or one node at a time.
__global__ __launch_bounds__(MOE_THREADS, 1) void layout(const Call call, const Layout args) {
  __shared__ Scratch scratch;
  const View& view = call.view;
  const int experts = call.local_experts, tasks = 1 + view.ranks + (args.tokens_per_node ? view.node_count : 0);
  if (thread() == 0) scratch.bad_choice = NOBODY;
  for (int task = workgroup(); task < tasks; task += workgroups()) {
    const int rank = task - 1, node = rank - view.ranks;
    if (task == 0) {
      MOE_BY_THREADS(expert, args.shape.experts) scratch.words[expert] = 0;
      sync();
      for_each_choice(args.topk_idx, args.shape, 0, args.shape.tokens, scratch.bad_choice,
                      [&](int, int expert) { shared_add(scratch.words[expert], 1); });
      sync();
      MOE_BY_THREADS(expert, args.shape.experts) args.tokens_per_expert[expert] = scratch.words[expert];
      if (thread() != 0 || scratch.bad_choice == NOBODY) continue;
      Header header = call.header;
      header.status = Status::NoSuchExpert,
      header.value = view.counters->bad_expert = args.topk_idx[scratch.bad_choice];
      report(view, view.rank, header, header, true);
    } else if (node < 0) {
      const int count = count_tokens(
          args, scratch, [&](int expert) { return unsigned(expert - rank * experts) < unsigned(experts); },
          [&](int token, bool is_in) { args.is_token_in_rank[size_t(token) * view.ranks + rank] = is_in; });
      if (thread() == 0) args.tokens_per_rank[rank] = count;
    } else {
      const int count = count_tokens(
          args, scratch, [&](int expert) { return view.peers[expert / experts].node == node; }, [](int, bool) {});
      if (thread() == 0) args.tokens_per_node[node] = count;
    }
  }
}

struct Router {
  const Exchange& exchange;
  const View& view;
  const Routing& args;
  const Plan& plan;
  Scratch& scratch;
  int* choices;  // In shared memory: how often each expert of one rank is chosen.
  int experts;   // Of one rank.

  // What `rank` sends: the tokens for each expert, and then those for any.
  OXSHMEM_DEVICE int* counts(int rank) const {
    return view.counts + exchange.slot() * MAX_COUNTS + rank * (experts + 1);
  }

  OXSHMEM_DEVICE bool is_laid_out() const { return args.is_token_in_rank && args.tokens_per_expert; }

  // The layout says all that the counts need, so the choices are checked last. A bad one fails the next call.
  OXSHMEM_DEVICE void check_choices() const {
    const int share = divide_up(args.shape.tokens, workgroups()), first = workgroup() * share;
    for_each_choice(args.topk_idx, args.shape, first, least(first + share, args.shape.tokens), scratch.bad_choice,
                    [](int, int) {});
    sync();
    if (thread() != 0 || scratch.bad_choice == NOBODY) return;
    shim::store<shim::Order::Relaxed>(&view.counters->bad_expert, 8, args.topk_idx[scratch.bad_choice]);
  }

  OXSHMEM_DEVICE void send_counts(int rank) const {
    Tally* const table = plan.tables + rank * plan.table_tallies;
    const int any = plan.columns - 1;
    MOE_BY_THREADS(expert, experts) choices[expert] = 0;
    make_table(table, plan.columns, args.shape.tokens, scratch, [&](int first, int end, auto set) {
      OXSHMEM_UNROLL(8)
      for (int token = first + thread(); args.is_token_in_rank && token < end; token += MOE_THREADS) {
        if (args.is_token_in_rank[size_t(token) * view.ranks + rank]) set(token, any);
      }
      if (is_laid_out()) return;
      for_each_choice(args.topk_idx, args.shape, first, end, scratch.bad_choice, [&](int token, int expert) {
        const unsigned local = expert - rank * experts;
        if (local >= unsigned(experts)) return;
        if (args.expands) set(token, local);
        if (!args.is_token_in_rank) set(token, any);
        if (!args.tokens_per_expert) shared_add(choices[local], 1);
      });
    });
    const Message<int> message{counts(view.rank), counts(rank) + SLOTS * MAX_COUNTS, rank};
    MOE_BY_THREADS(local, experts + 1) {
      const int expert = rank * experts + local;
      message.data(view)[local] = local == experts              ? table[any].before
                                  : args.expands                ? table[local].before
                                  : !args.tokens_per_expert     ? choices[local]
                                  : expert < args.shape.experts ? args.tokens_per_expert[expert]
                                                                : 0;
    }
    sync();
    if (thread() != 0) return;
    message.send(view, experts + 1);
    const bool is_bad = scratch.bad_choice != NOBODY;
    exchange.announce(rank, is_bad ? Status::NoSuchExpert : Status::Fine,
                      is_bad ? args.topk_idx[scratch.bad_choice] : 0);
  }

  // The host is waiting for the counts.
  OXSHMEM_DEVICE void show_host(Counted& counted, uint64_t stamp) const {
    sync();
    MOE_BY_THREADS(expert, experts) counted.experts[expert] = args.expert_counts[expert];
    if (thread() == 0) counted.tokens = args.rank_ends[view.ranks - 1];
    sync();
    // Pairs with the host's acquire.
    if (thread() == 0) shim::store<shim::Order::Release>(&counted.stamp, 8, stamp);
  }

  // One workgroup adds up what the ranks have sent. After a failure that is nothing.
  OXSHMEM_DEVICE void add_up(bool has_counts) const {
    const auto count = [&](int rank, int column) { return has_counts ? counts(rank)[column] : 0; };
    int* const from_ranks = scratch.words + experts;
    MOE_BY_THREADS(rank, view.ranks) from_ranks[rank] = count(rank, experts);
    MOE_BY_THREADS(expert, experts) {
      int total = 0;
      OXSHMEM_UNROLL(8)
      for (int rank = 0; rank < view.ranks; ++rank) total += count(rank, expert);
      args.expert_counts[expert] = scratch.words[expert] = total;
      if (args.cumulative_counts) args.cumulative_counts[expert] += total;
    }
    sync();
    if (thread() == 0) {
      *plan.origin = has_counts ? int(exchange.number % (1u << 31)) : -1;
      for (int rank = 0, total = 0; rank < view.ranks; ++rank) args.rank_ends[rank] = total += from_ranks[rank];
      for (int expert = 0, start = 0; expert < experts; ++expert) {
        const int tokens = scratch.words[expert], aligned = divide_up(tokens, args.alignment) * args.alignment;
        args.expert_ends[expert] = start + (args.expands ? tokens : aligned);
        scratch.words[expert] = start, start += aligned;
      }
    }
    sync();
    MOE_BY_THREADS(expert, args.expands ? experts : 0) {
      for (int rank = 0, start = scratch.words[expert]; rank < view.ranks; ++rank) {
        plan.starts[rank * experts + expert] = start, start += count(rank, expert);
      }
    }
  }
};

__global__ __launch_bounds__(MOE_THREADS, 1) void route(const Call call, const Routing args, const Plan plan,
                                                        Counted* counted, uint64_t stamp) {
  __shared__ Scratch scratch;
  __shared__ int choices[MAX_EXPERTS];
  __shared__ Outcome outcome;
  const Exchange exchange(call);
  const Router router{exchange, call.view, args, plan, scratch, choices, call.local_experts};
  if (!exchange.is_skipped) {
    if (thread() == 0) scratch.bad_choice = NOBODY;
    for (int rank = workgroup(); rank < call.view.ranks; rank += workgroups()) router.send_counts(rank);
    exchange.finish_sending();
  }
  const bool agrees = !exchange.is_skipped && exchange.agrees(outcome);
  if (workgroup() == 0) {
    router.add_up(agrees);
    if (counted) router.show_host(*counted, stamp);
  }
  if (agrees && router.is_laid_out() && args.topk_idx) router.check_choices();
  exchange.complete_puts();
}

}  // namespace oxshmem::moe
