// Sync and barrier in kernels, by dissemination, on counters in the team's area.
//
// In each round a PE reports to up to seven others and waits for as many reports. Reports are added
// to a counter that never resets, since adds may land in any order and stores may not. A report from
// the next sync can stand in for a late one from this, which is sound: its sender has left this
// sync, so every member has entered it, and in the same call.
//
// The first sync of a collective adds the call's digest to each report, and does not end while the
// sum is wrong. So no member gets past calls that differ, and only a long wait looks for the cause.
#pragma once

#include <oxshmem/device/signature.hpp>
#include <oxshmem/device/wait.hpp>

namespace oxshmem::device {

// Which of a collective's syncs one is.
enum class Step { Only, First, Middle, Last };

// A report has a one in its lowest bit but one, so that sums count reports, and a digest above the
// count. The lowest bit of the sum of a PE's own says that it is within a collective.
constexpr uint64_t WITHIN = 1, ONE_REPORT = 2, DIGEST_BITS = ~uint64_t(0) << 17;

// Tells the calling thread from the others of its grid.
OXSHMEM_DEVICE uint64_t thread_in_grid() { return uint64_t(workgroup_number()) << 32 | lanes(Scope::Workgroup).rank; }

// Of groups that begin at the same moment, all but one find that another has overwritten `caller`.
OXSHMEM_DEVICE bool is_caller(const Team& team) {
  return shim::load<shim::Order::Relaxed>(&team.area->caller, 8) == thread_in_grid();
}

// How many reports a difference of two sums stands for.
OXSHMEM_DEVICE int count_of(uint64_t reports) { return int16_t(reports / ONE_REPORT); }

// Fails if one of the `peers` that report to this PE in a round has posted another call for this sync.
OXSHMEM_OUT_OF_LINE void compare_notices(Team team, uint64_t reports, int distance, int peers) {
  OXSHMEM_UNROLL(1)
  for (int peer = 1; peer <= peers; ++peer) {
    const transport::Remote sender = team.on(team.after(team.shape.size - peer * distance), &team.area->noticed);
    const uint64_t theirs = transport::get_word(sender, 8);
    if (theirs != 0 && theirs != reports && count_of((theirs & ~WITHIN) - (reports & ~WITHIN)) == 0) {
      fail_for_mismatch(team.call, team.area, sender.pe);
    }
  }
}

// Waits for a round's reports. `reports` is the sum of this PE's own.
OXSHMEM_DEVICE void await_round(const Team& team, Step step, Signature signature, uint64_t reports,
                                int round, int distance, int peers) {
  const bool compares = step == Step::Only || step == Step::First;
  const uint64_t* const counter = &team.area->arrivals[round].word;
  const uint64_t wanted = (reports & ~WITHIN) * uint64_t(peers);
  bool has_notice = false;
  OXSHMEM_BETWEEN(Waiting, Waited);
  for (Note note;; transport::pause()) {
    const uint64_t surplus = transport::load(counter, 8) - wanted;
    const int ahead = count_of(surplus);
    if (compares ? surplus == 0 || ahead > 0 : ahead >= 0) {
      note.retract();
      if (__builtin_expect(has_notice, 0)) shim::store<shim::Order::Relaxed>(&team.area->noticed, 8, 0);
      return shim::progress();
    }
    // The sync before this one is not over.
    require_exclusive(team, ahead >= -peers);
    const bool is_due = note.is_due();
    if (note.polls % 8 == 0) require_exclusive(team, is_caller(team));
    if (!is_due) continue;
    note.beat(team.call, counter, 1, NumberKind::U64, Compare::Ge, uint64_t(peers), uint64_t(peers + ahead));
    if (!compares) continue;
    if (!has_notice) post_notice(team.call, team.area, signature, reports);
    has_notice = true;
    if (ahead == 0) compare_notices(team, reports, distance, peers);
  }
}

// Completes the operations of the context `complete`, unless that is INVALID_CONTEXT, and then
// waits for all members. They see the group's earlier stores.
OXSHMEM_DEVICE void sync(Scope scope, const Team& team, Step step, uint32_t complete = INVALID_CONTEXT,
                         Signature signature = {}) {
  group_sync(scope);
  if (is_leader(scope)) {
    if (complete != INVALID_CONTEXT) {
      transport::quiet_and_fence(complete);
    } else {
      transport::fence(COLLECTIVE_CONTEXT, transport::ALL_PES);
    }
    const bool begins = step == Step::Only || step == Step::First;
    const uint64_t report = ONE_REPORT + (begins ? digest(signature) & DIGEST_BITS : 0);
    const int size = team.shape.size;
    uint64_t reports = 0;
    OXSHMEM_UNROLL(1)
    for (int round = 0, distance = 1; distance < size; ++round, distance *= int(SYNC_RADIX)) {
      // Passes on the stores that this thread learnt of in earlier rounds.
      if (round > 0) transport::fence(COLLECTIVE_CONTEXT, transport::ALL_PES);
      int peers = 0;
      OXSHMEM_UNROLL(1)
      for (int steps = distance; steps < size && peers < int(SYNC_RADIX) - 1; steps += distance, ++peers) {
        const uint64_t* const counter = &team.area->arrivals[round].word;
        transport::post_atomic(team.on(team.after(steps), counter), 8, AtomicOp::Add, report);
      }
      if (round == 0) {
        // Counted here, where the load overlaps the reports' flight. An atomic add would cost a tenth more.
        reports = shim::load<shim::Order::Relaxed>(&team.area->reports, 8);
        const bool is_exclusive = (begins || is_caller(team)) & ((reports & WITHIN) == !begins);
        reports += report + (step == Step::First) - (step == Step::Last);
        shim::store<shim::Order::Relaxed>(&team.area->reports, 8, reports);
        if (begins) shim::store<shim::Order::Relaxed>(&team.area->caller, 8, thread_in_grid());
        require_exclusive(team, is_exclusive);
      }
      await_round(team, step, signature, reports, round, distance, peers);
    }
  }
  group_sync(scope);
}

// Begins a collective. No member gets past it until all have made the same call.
OXSHMEM_DEVICE void begin(Scope scope, const Team& team, Signature signature) {
  sync(scope, team, Step::First, INVALID_CONTEXT, signature);
}

// Ends a collective: completes this PE's transfers, and waits until all members have completed theirs.
OXSHMEM_DEVICE void finish(Scope scope, const Team& team) { sync(scope, team, Step::Last, COLLECTIVE_CONTEXT); }

// A sync or a barrier that is a call of its own. With the invalid team it returns at once.
OXSHMEM_DEVICE void sync(const char* call, Scope scope, const void* handle, uint32_t complete) {
  if (!handle) return;
  OXSHMEM_RECORD(call, scope, Activity::Sync);
  const Team team = team_of(call, handle);
  const Signature signature =
      signature_of(complete == INVALID_CONTEXT ? CollectiveKind::Sync : CollectiveKind::Barrier);
  OXSHMEM_PROBE_COLLECTIVE(signature, complete);
  sync(scope, team, Step::Only, complete, signature);
}

}  // namespace oxshmem::device
