// Sync and barrier in kernels.
//
// In each step of a sync a PE's lanes report to up to seven others at once, and wait for as many
// reports. A report is a plain store to a slot that no other PE writes, so it needs no atomic, and
// a PE polls only its own memory. Syncs alternate between two banks of slots. A sender comes back
// to a bank only after the next sync, which this PE enters once it has read that bank.
//
// A team of few takes one step, in which a slot is its sender's rank. Any other follows its schedule.
#pragma once

#include <oxshmem/device/team_wait.hpp>

namespace oxshmem::device {

// Which of a collective's syncs one is. The first compares the members' calls.
enum class Step { First, Later };

// One sync of a team.
struct Report {
  uint32_t number;
  Step step;
  Signature signature;

  OXSHMEM_DEVICE uint64_t word() const { return uint64_t(step == Step::First ? digest(signature) : 0) << 32 | number; }
};

// The number of the channel's last sync. A thread stalls where it first uses it, even to add one.
OXSHMEM_DEVICE uint32_t last_sync(TeamArea* area, unsigned channel) {
  return uint32_t(shim::load<shim::Order::Relaxed>(&area->syncs[channel], 8));
}

OXSHMEM_DEVICE uint32_t next_sync(TeamArea* area, unsigned channel) { return last_sync(area, channel) + 1; }

// Comes once every lane has read the sync's number.
OXSHMEM_DEVICE void count_sync(TeamArea* area, unsigned channel, uint32_t number) {
  shim::store<shim::Order::Relaxed>(&area->syncs[channel], 8, number);
}

// It gives the word that came, which may differ in the `spare` bits.
OXSHMEM_OUT_OF_LINE uint64_t await_report_slowly(TeamWait& wait, const uint64_t* slot, int sender, uint64_t report, Step step,
                                                 uint64_t spare = 0) {
  OXSHMEM_BETWEEN(Waiting, Waited);
  uint64_t seen;
  while (((seen = peek(slot)) ^ report) & ~spare) {
    const int suspect = uint32_t(seen) == uint32_t(report) ? sender : -1;
    if (!wait.pause(slot, 1) || step != Step::First) continue;
    wait.compare(uint32_t(report + shim::load<shim::Order::Relaxed>(&wait.area->shots, 8) / CHANNELS), suspect);
  }
  wait.end();
  return seen;
}

// Its acquire pairs with the sender's `publish_stores`.
OXSHMEM_DEVICE uint64_t await_report(Scope scope, const Team& team, const uint64_t* slot, int sender, Report report,
                                     uint64_t spare = 0) {
  OXSHMEM_UNROLL(1)
  for (unsigned polls = 0; polls < QUICK_POLLS; ++polls) {
    const uint64_t seen = transport::load(slot, 8);
    if (((seen ^ report.word()) & ~spare) == 0) return shim::progress(), seen;
  }
  TeamWait wait(scope, team, report.signature);
  return await_report_slowly(wait, slot, sender, report.word(), report.step, spare);
}

// This lane's reports to a team of few. `publish` makes the fence before them, and gives the report.
template <class Publish>
OXSHMEM_DEVICE void report_to_few(Lanes lane, const Team& team, Publish publish) {
  int rank = int(lane.rank);
  if (rank >= team.shape.size) return;
  // A fence awaits earlier loads, so this one goes beside those of `publish`.
  int64_t offset = team.offset_of(rank);
  const Report report = publish();
  const uint64_t* const slot = &team.area->reports[0][report.number % 2][team.shape.rank];
  for (;; offset = team.offset_of(rank)) {
    if (rank != team.shape.rank) transport::put_word_directly(transport::peer_address(slot, offset), 8, report.word());
    if ((rank += int(lane.size)) >= team.shape.size) return;
  }
}

OXSHMEM_DEVICE void await_few(Scope scope, const Team& team, Report report) {
  OXSHMEM_UNROLL(1)
  for (int rank = int(lanes(scope).rank); rank < team.shape.size; rank += int(lanes(scope).size)) {
    if (rank != team.shape.rank) await_report(scope, team, &team.area->reports[0][report.number % 2][rank], rank, report);
  }
}

// The steps of a sync on the group's channel, between two group syncs.
OXSHMEM_OUT_OF_LINE void follow_schedule(TeamWait& wait, Scope scope, uint32_t complete, Step which) {
  uint64_t report = Report{0, which, wait.signature}.word();
  if (lanes(scope).rank < SYNC_PEERS) report |= next_sync(wait.area, wait.channel);
  if (is_leader(scope) && complete != INVALID_CONTEXT) transport::quiet(complete, transport::ALL_PES);
  OXSHMEM_UNROLL(1)
  for (int step = 0; step < wait.area->info.placement.sync_steps; ++step) {
    group_sync(scope);
    if (is_leader(scope) && step == 0) count_sync(wait.area, wait.channel, uint32_t(report));
    const auto slots = [&] {
      return wait.area->reports[wait.channel * unsigned(wait.area->info.placement.sync_steps) + unsigned(step)][report % 2];
    };
    // A step's targets have its first links, and so have its senders.
    OXSHMEM_UNROLL(1)
    for (unsigned index = lanes(scope).rank; index < SYNC_PEERS; index += lanes(scope).size) {
      if (wait.area->schedule[step][index].target == NOBODY) break;
      if (index == lanes(scope).rank) publish_stores(team_in(wait.call, wait.area), Shows::All);
      const SyncLink link = wait.area->schedule[step][index];
      transport::put_word(team_in(wait.call, wait.area).on(int(link.target), slots() + link.slot), 8, report);
    }
    OXSHMEM_UNROLL(1)
    for (unsigned index = lanes(scope).rank; index < SYNC_PEERS; index += lanes(scope).size) {
      const uint32_t sender = wait.area->schedule[step][index].sender;
      if (sender == NOBODY) break;
      await_report_slowly(wait, slots() + index, int(sender), report, which);
    }
  }
}

// Completes the operations of the context `complete`, unless that is INVALID_CONTEXT, and then
// waits for all members. They see the group's earlier stores, or as many as it `shows`.
OXSHMEM_DEVICE void sync(Scope scope, const Team& team, Step step, uint32_t complete = INVALID_CONTEXT,
                         Signature signature = {}, Shows shows = Shows::All) {
  if (step == Step::First) claim(scope, team);
  group_sync(scope);
  if (team.is_few()) {
    Report report{0, step, signature};
    report_to_few(lanes(scope), team, [&] {
      const uint32_t last = last_sync(team.area, 0);
      // On mapped memory a quiet is one instruction for a whole wave.
      complete == INVALID_CONTEXT ? publish_stores(team, shows) : transport::quiet_inline(complete, transport::ALL_PES);
      report.number = last + 1;
      return report;
    });
    group_sync(scope);
    if (is_leader(scope)) count_sync(team.area, 0, report.number);
    await_few(scope, team, report);
  } else {
    TeamWait wait(scope, team, signature);
    follow_schedule(wait, scope, complete, step);
  }
  group_sync(scope);
}

// Begins a collective. No member gets past it until all have made the same call.
OXSHMEM_DEVICE void begin(Scope scope, const Team& team, Signature signature) {
  sync(scope, team, Step::First, INVALID_CONTEXT, signature, Shows::OwnHeap);
}

// Completes this PE's transfers, and waits until all members have completed theirs.
OXSHMEM_DEVICE void finish(Scope scope, const Team& team, Shows shows = Shows::All) {
  sync(scope, team, Step::Later, team.is_mapped() ? INVALID_CONTEXT : COLLECTIVE_CONTEXT, {}, shows);
}

// A sync or a barrier that is a call of its own. With the invalid team it returns at once.
OXSHMEM_DEVICE void sync(const char* call, Scope scope, const void* handle, uint32_t complete) {
  if (!handle) return;
  OXSHMEM_RECORD(call, scope, Activity::Sync);
  const Team team = team_of(call, handle);
  const Signature signature =
      signature_of(complete == INVALID_CONTEXT ? CollectiveKind::Sync : CollectiveKind::Barrier);
  OXSHMEM_PROBE_COLLECTIVE(signature, complete);
  sync(scope, team, Step::First, complete, signature);
}

}  // namespace oxshmem::device
