// Syncs and barriers. In each round every member leaves a word for the others, which they read as
// soon as the call returns: a put before a barrier, and a store of its own before a sync.
//
// Compile with: -DOXSHMEM_NO_INLINE -DOXSHMEM_NO_FLOAT16

#include "common.hpp"

#if !defined(OXSHMEM_KERNEL_SIDE)
#include <chrono>
#include <list>
#include <thread>
#endif

namespace verify {

EITHER_SIDE uint64_t token(unsigned round, int rank) { return uint64_t(round + 1) << 32 | rank; }

#if defined(OXSHMEM_KERNEL_SIDE)

// One round on one team. `ctx` numbers PEs as WORLD does, unless `in_team` is set.
struct Round {
  const Args& args;
  rocshmem_ctx_t ctx;
  rocshmem_team_t team;
  bool in_team;
  unsigned number;

  IN_KERNEL int size() const { return rocshmem_team_n_pes(team); }
  IN_KERNEL uint64_t* word(int rank) const {
    return args.words + (size_t(blockIdx.x) * args.loops + number) * size() + rank;
  }
  IN_KERNEL int target(int rank) const {
    return in_team ? rank : rocshmem_team_translate_pe(team, rank, ROCSHMEM_TEAM_WORLD);
  }

  IN_KERNEL void write_token() const {
    const int me = rocshmem_team_my_pe(team);
    if (args.form.op == Op::Sync) *word(me) = token(number, me);
    for (int rank = 0; rank < size() && args.form.op == Op::Barrier; ++rank) {
      rocshmem_ctx_uint64_p(ctx, word(me), token(number, me), target(rank));
    }
  }

  IN_KERNEL void check() const {
    for (int rank = 0; rank < size(); ++rank) {
      const uint64_t peers_word =
          args.form.op == Op::Sync ? rocshmem_ctx_uint64_g(ctx, word(rank), target(rank)) : *word(rank);
      EXPECT(peers_word, token(number, rank));
    }
  }
};

// The first group of each workgroup calls, on the workgroup's own team in `args.table`.
KERNEL rendezvous(Args args) {
  const Group group(args);
  const bool in_team = args.form.has(TEAM), barrier = args.form.op == Op::Barrier;
  const rocshmem_team_t team = reinterpret_cast<rocshmem_team_t*>(args.table)[blockIdx.x];
  const rocshmem_ctx_t ctx = open_context(args, team);
  for (unsigned number = 0; number < args.loops && group.place == 0; ++number) {
    const Round round{args, ctx, team, in_team, number};
    if (group.acts()) round.write_token();
    if (in_team) {
      barrier ? CALL(ctx_barrier, ctx, team) : CALL(ctx_sync, ctx, team);
    } else {
      barrier ? CALL(barrier_all, ) : CALL(sync_all, );
    }
    if (group.acts()) round.check();
  }
  close_context(args, ctx);
}

// The halves of a round around a stream's call. A graph's arguments are fixed, so the round's
// number is kept in `args.table`.
KERNEL half_round(Args args) {
  if (threadIdx.x != 0) return;
  const unsigned halves = unsigned((*args.table)++);
  const Round round{args, ROCSHMEM_CTX_DEFAULT, args.team, false, halves / 2};
  halves % 2 == 0 ? round.write_token() : round.check();
}

#else

constexpr unsigned ROUNDS = 6, REPLAYS = 100;

// Makes one PE late, so that a call which does not wait is caught in its first round.
inline void delay_last_pe(const Case& row) {
  if (row.me == row.n_pes - 1) std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

inline void kernel_syncs(const Case& row) {
  if (!row.form.has(TEAM)) row.require_one_workgroup();
  row.require_room();
  std::list<Team> teams(row.form.has(TEAM) ? row.workgroups : 0);
  std::vector<rocshmem_team_t> handles(teams.begin(), teams.end());
  handles.resize(row.workgroups, ROCSHMEM_TEAM_WORLD);
  const Symmetric<uint64_t> words(size_t(row.workgroups) * ROUNDS * row.n_pes), table(row.workgroups);
  write(table, handles);
  Args args = row.args();
  args.loops = ROUNDS;
  args.words = words;
  args.table = table;
  verify_load("rendezvous");
  rocshmem_barrier_all();
  delay_last_pe(row);
  row.run("rendezvous", args);
  rocshmem_barrier_all();
}

// With a team, PE 0 is no member. It makes one call with the invalid team, where members make many.
inline void stream_syncs(const Case& row) {
  row.require_one_workgroup();
  verify_load("half_round");
  const bool in_team = row.form.has(TEAM), barrier = row.form.op == Op::Barrier;
  const Team others(ROCSHMEM_TEAM_WORLD, row.n_pes - 1, -1, std::max(row.n_pes - 1, 1));
  const auto call = [&](void* stream) {
    if (in_team) {
      barrier ? rocshmem_barrier_on_stream(others, stream) : rocshmem_team_sync_on_stream(others, stream);
    } else {
      barrier ? rocshmem_barrier_all_on_stream(stream) : rocshmem_sync_all_on_stream(stream);
    }
  };
  BlockedStream blocked;
  for (const Way way : WAYS) {
    step = "syncing" + describe(way);
    Args args = row.args();
    args.loops = way == Way::Graph ? REPLAYS : ROUNDS;
    const Symmetric<uint64_t> words(args.loops * row.n_pes), halves(1);
    args.words = words;
    args.table = halves;
    args.team = in_team ? others : ROCSHMEM_TEAM_WORLD;
    if (args.team == ROCSHMEM_TEAM_INVALID) {
      blocked.run(row, way, call);
      continue;
    }
    delay_last_pe(row);
    const auto round = [&](void* stream) {
      row.launch("half_round", args, stream);
      call(stream);
      row.launch("half_round", args, stream);
    };
    blocked.run(row, way, round, args.loops);
    EXPECT(read<uint64_t>(halves, 1)[0], 2 * args.loops);
  }
}

// On the team of all PEs but the first, and then on that of all.
inline void host_syncs(const Case& row) {
  for (const int size : {std::max(row.n_pes - 1, 1), row.n_pes}) {
    const Team team(ROCSHMEM_TEAM_WORLD, row.n_pes - 1, -1, size);
    const Symmetric<uint64_t> words(ROUNDS * size);
    const int me = rocshmem_team_my_pe(team);
    rocshmem_barrier(team);
    rocshmem_team_sync(team);
    delay_last_pe(row);
    for (unsigned round = 0; round < ROUNDS && me >= 0; ++round) {
      uint64_t* const word = words + round * size;
      if (round % 2 == 0) {
        for (int rank = 0; rank < size; ++rank) {
          rocshmem_uint64_p(word + me, token(round, me), row.n_pes - 1 - rank);
        }
        rocshmem_barrier(team);
      } else {
        write(word + me, std::vector{token(round, me)});
        rocshmem_team_sync(team);
      }
      for (int rank = 0; rank < size; ++rank) {
        const int holder = round % 2 == 0 ? row.me : row.n_pes - 1 - rank;
        EXPECT(rocshmem_uint64_g(word + rank, holder), token(round, rank));
      }
    }
  }
}

#endif

}  // namespace verify
