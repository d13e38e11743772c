// Teams and contexts: their numbering on the host and in a kernel, and their pools.
//
// Compile with: -DOXSHMEM_NO_INLINE -DOXSHMEM_NO_FLOAT16

#include "common.hpp"

namespace verify {

// The PEs that a team should have, worked out apart from the library.
struct Members {
  int start, stride, size;

  EITHER_SIDE int pe(int rank) const { return start + rank * stride; }
  EITHER_SIDE int rank_of(int wanted) const {
    for (int rank = 0; rank < size; ++rank) {
      if (pe(rank) == wanted) return rank;
    }
    return -1;
  }
};

EITHER_SIDE Members members_in(const Args& args) {
  return {args.numbers[0], args.numbers[1], args.numbers[2]};
}

// Each member tells the next its PE's number, through a context on the team.
EITHER_SIDE void check_team(const Args& args, rocshmem_ctx_t ctx, long* inbox) {
  const Members members = members_in(args);
  const rocshmem_team_t team = args.team, world = ROCSHMEM_TEAM_WORLD;
  const int me = members.rank_of(rocshmem_my_pe());
  EXPECT(team == ROCSHMEM_TEAM_INVALID, me < 0);
  EXPECT(ctx == ROCSHMEM_CTX_INVALID, me < 0);
  EXPECT(rocshmem_team_my_pe(team), me);
  EXPECT(rocshmem_team_n_pes(team), me < 0 ? -1 : members.size);
  for (int i = -1; i <= rocshmem_n_pes(); ++i) {
    const bool is_rank = me >= 0 && i >= 0 && i < members.size;
    EXPECT(rocshmem_team_translate_pe(team, i, world), is_rank ? members.pe(i) : -1);
    EXPECT(rocshmem_team_translate_pe(world, i, team), me < 0 ? -1 : members.rank_of(i));
  }
  if (me < 0) return rocshmem_team_sync(team);
  EXPECT(rocshmem_ctx_my_pe(ctx), me);
  EXPECT(rocshmem_ctx_n_pes(ctx), members.size);
  rocshmem_ctx_long_p(ctx, inbox, 1 + rocshmem_my_pe(), (me + 1) % members.size);
  rocshmem_ctx_barrier(ctx, team);
  EXPECT(rocshmem_long_g(inbox, rocshmem_my_pe()), 1 + members.pe((me + members.size - 1) % members.size));
}

#if defined(OXSHMEM_KERNEL_SIDE)

KERNEL use_team(Args args) {
  rocshmem_ctx_t ctx;
  EXPECT(rocshmem_wg_team_create_ctx(args.team, 0, &ctx) != 0, args.team == ROCSHMEM_TEAM_INVALID);
  if (threadIdx.x == 0) check_team(args, ctx, reinterpret_cast<long*>(args.words));
  rocshmem_wg_ctx_destroy(&ctx);
}

// Takes all `args.count` contexts, counts on the next PE through each, and gives them back.
KERNEL drain_contexts(Args args) {
  rocshmem_ctx_t* const held = reinterpret_cast<rocshmem_ctx_t*>(args.table);
  for (size_t i = 0; i <= args.count; ++i) {
    rocshmem_ctx_t ctx;
    EXPECT(rocshmem_wg_ctx_create(0, &ctx) != 0, i == args.count);
    EXPECT(ctx == ROCSHMEM_CTX_INVALID, i == args.count);
    if (threadIdx.x != 0) continue;
    held[i] = ctx;
    for (size_t earlier = 0; earlier < i; ++earlier) EXPECT(held[earlier] == ctx, false);
    if (ctx != ROCSHMEM_CTX_INVALID) rocshmem_ctx_uint64_atomic_inc(ctx, args.words, pe_after(1));
  }
  __syncthreads();
  for (size_t i = 0; i < args.count; ++i) rocshmem_wg_ctx_destroy(held + i);
}

#else

// All PEs call, members or not.
inline void check_team(const Case& row, rocshmem_team_t team, Members members) {
  row.require_one_workgroup();
  step = "on the " + to_string(members.size) + " PEs from " + to_string(members.start) +
         " with stride " + to_string(members.stride);
  const Symmetric<long> inboxes(2);
  Args args = row.args();
  args.team = team;
  args.words = reinterpret_cast<uint64_t*>(inboxes + 1);
  std::memcpy(args.numbers, &members, sizeof members);
  rocshmem_ctx_t ctx = ROCSHMEM_CTX_INVALID;
  if (team != ROCSHMEM_TEAM_INVALID) EXPECT(rocshmem_team_create_ctx(team, 0, &ctx), 0);
  check_team(args, ctx, inboxes);
  rocshmem_ctx_destroy(ctx);
  row.run("use_team", args);
}

inline void check_split(const Case& row, Members members) {
  check_team(row, Team(ROCSHMEM_TEAM_WORLD, members.start, members.stride, members.size), members);
}

// Twice, takes teams and then contexts until none is left, and gives them back.
inline void teams_to_the_limit(const Case& row) {
  row.require_one_workgroup();
  const Symmetric<uint64_t> count(1);
  const Symmetric<rocshmem_ctx_t> held(row.max_contexts + 1);
  for (unsigned pass = 1; pass <= 2; ++pass) {
    std::vector<rocshmem_team_t> teams(row.max_teams + 1);
    for (rocshmem_team_t& team : teams) {
      const bool spare = &team == &teams.back();
      EXPECT(rocshmem_team_split_strided(ROCSHMEM_TEAM_WORLD, 0, 1, row.n_pes, nullptr, 0, &team) != 0, spare);
      EXPECT(team == ROCSHMEM_TEAM_INVALID, spare);
    }
    check_team(row, teams[0], {0, 1, row.n_pes});
    check_team(row, teams[row.max_teams - 1], {0, 1, row.n_pes});
    for (const rocshmem_team_t team : teams) rocshmem_team_destroy(team);

    step = "with all contexts taken";
    Args args = row.args();
    args.count = row.max_contexts;
    args.words = count;
    args.table = reinterpret_cast<uint64_t*>(&held[0]);
    row.run("drain_contexts", args);
    rocshmem_barrier_all();
    EXPECT(read<uint64_t>(count, 1)[0], pass * row.max_contexts);
  }
}

inline void host_contexts_to_the_limit(const Case& row) {
  const Symmetric<uint64_t> count(1);
  for (unsigned pass = 1; pass <= 2; ++pass) {
    std::vector<rocshmem_ctx_t> held(row.max_host_contexts + 1);
    for (rocshmem_ctx_t& ctx : held) {
      const bool spare = &ctx == &held.back();
      EXPECT(rocshmem_ctx_create(0, &ctx) != 0, spare);
      EXPECT(ctx == ROCSHMEM_CTX_INVALID, spare);
      EXPECT(std::count(held.data(), &ctx, ctx), 0);
      if (!spare) rocshmem_ctx_uint64_atomic_inc(ctx, count, pe_after(1));
    }
    for (const rocshmem_ctx_t ctx : held) rocshmem_ctx_destroy(ctx);
    rocshmem_barrier_all();
    EXPECT(read<uint64_t>(count, 1)[0], pass * row.max_host_contexts);
    rocshmem_barrier_all();
  }
}

// In these three, one split makes several teams, each PE naming its own.
inline void single_teams(const Case& row) { check_split(row, {row.me, 1, 1}); }

inline void block_teams(const Case& row) {
  const int half = row.n_pes / 2;
  check_split(row, row.me < half ? Members{0, 1, half} : Members{half, 1, row.n_pes - half});
}

inline void odd_and_even_teams(const Case& row) {
  check_split(row, {row.me % 2, 2, (row.n_pes + 1 - row.me % 2) / 2});
}

// SHARED has the mapped PEs if they are evenly spaced, as a team's must be, and else this one.
inline void shared_team(const Case& row) {
  const Symmetric<char> block(1);
  std::vector<int> mapped;
  for (int pe = 0; pe < row.n_pes; ++pe) {
    if (rocshmem_ptr(block, pe)) mapped.push_back(pe);
  }
  EXPECT(std::count(mapped.begin(), mapped.end(), row.me), 1);
  const int size = int(mapped.size());
  const Members even{mapped[0], size > 1 ? mapped[1] - mapped[0] : 1, size};
  const bool spaced = std::all_of(mapped.begin(), mapped.end(), [&](int pe) { return even.rank_of(pe) >= 0; });
  check_team(row, ROCSHMEM_TEAM_SHARED, spaced ? even : Members{row.me, 1, 1});
}

// The parent lacks PE 0, and the child has every second PE of it, last first.
inline void child_of_a_subset(const Case& row) {
  if (row.n_pes < 2) throw Skip{"this kind needs two PEs"};
  const int size = row.n_pes - 1;
  const Team parent(ROCSHMEM_TEAM_WORLD, 1, 1, size);
  check_team(row, parent, {1, 1, size});
  rocshmem_team_t child;
  const int status = rocshmem_team_split_strided(parent, size - 1, -2, (size + 1) / 2, nullptr, 0, &child);
  EXPECT(status != 0, row.me == 0);
  check_team(row, child, {size, -2, (size + 1) / 2});
  rocshmem_team_destroy(child);
}

inline void grids_of_teams(const Case& row) {
  for (int xrange = 1; xrange <= row.n_pes + 1; ++xrange) {
    rocshmem_team_t across, down;
    EXPECT(rocshmem_team_split_2d(ROCSHMEM_TEAM_WORLD, xrange, nullptr, 0, &across, nullptr, 0, &down), 0);
    const int width = std::min(xrange, row.n_pes), x = row.me % width;
    check_team(row, across, {row.me - x, 1, std::min(width, row.n_pes - (row.me - x))});
    check_team(row, down, {x, width, (row.n_pes - x + width - 1) / width});
    rocshmem_team_destroy(across);
    rocshmem_team_destroy(down);
  }
}

#endif

}  // namespace verify
