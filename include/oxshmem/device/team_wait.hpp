// A wait for a team's flags. It ends only when they show this very call, so no member gets past calls
// that differ. Only a long wait looks for the cause.
#pragma once

#include <oxshmem/device/signature.hpp>
#include <oxshmem/device/wait.hpp>

namespace oxshmem::device {

// Tells the calling group from the others of its grid. It is not zero.
OXSHMEM_DEVICE uint64_t caller_id(Scope scope) {
  return uint64_t(workgroup_number()) << 32 | (lanes(Scope::Workgroup).rank - lanes(scope).rank + 1);
}

// Comes before a collective's first group sync. Of groups that begin at once, all but one then find
// that another has overwritten their claim.
OXSHMEM_DEVICE void claim(Scope scope, const Team& team) {
  if (is_leader(scope) && team.channel == 0) shim::store<shim::Order::Relaxed>(&team.area->caller, 8, caller_id(scope));
}

// Which of the group's earlier stores a flag shows to whoever sees it. It always follows the loads.
enum class Shows { None, OwnHeap, All };

// A GPU thread issues in order, and has had each value that it has used.
OXSHMEM_DEVICE void follow_loads() {
#if defined(OXSHMEM_CPU)
  shim::fence<shim::Order::Release>();
#endif
}

// Comes before this thread's flags. It passes on the stores that the group has learnt of too.
OXSHMEM_DEVICE void publish_stores(const Team& team, Shows shows) {
  if (!team.is_mapped()) {
    transport::fence(COLLECTIVE_CONTEXT, transport::ALL_PES);
  } else if (shows == Shows::All) {
    shim::fence<shim::Order::Release>();
  } else if (shows == Shows::OwnHeap) {
    shim::fence_within_gpu<shim::Order::Release>();
  } else {
    follow_loads();
  }
}

// A wait polls this often by itself, and then becomes a `TeamWait`.
#if defined(OXSHMEM_CPU)
constexpr unsigned QUICK_POLLS = 1;
#else
constexpr unsigned QUICK_POLLS = 64;
#endif

// Reads a flag of this PE's. An acquire fence follows the poll that succeeds.
OXSHMEM_DEVICE uint64_t peek(const uint64_t* flag) {
  return transport::waits_use_proxy() ? transport::load(flag, 8) : shim::load<shim::Order::Relaxed>(flag, 8);
}

// A wait that has failed its quick polls. It lives in local memory, and its work is out of line, so
// that it takes no registers from the code around it.
class TeamWait {
 public:
  OXSHMEM_DEVICE TeamWait(Scope scope, const Team& team, Signature signature = {})
      : call(team.call), area(team.area), channel(team.channel), signature(signature), caller_(caller_id(scope)) {}

  const char* call;
  TeamArea* area;
  unsigned channel;
  Signature signature;

  // Passes time after a poll that found `missing` flags wanting, one of them at `flag`. Now and
  // then, on the first channel, it says that it is time to `compare`.
  OXSHMEM_OUT_OF_LINE bool pause(const void* flag, unsigned missing) {
    transport::pause();
    const bool is_due = note_.is_due();
    // A team has one set of flags, so its collectives cannot overlap.
    require(note_.polls % 8 != 0 || channel != 0 || shim::load<shim::Order::Relaxed>(&area->caller, 8) == caller_, call,
            "another workgroup, wave or thread is in a collective of this team of", area->info.shape.size,
            " PEs: let one of them call, or give each a team of its own");
    if (is_due) note_.beat(call, flag, 1, NumberKind::U64, Compare::Eq, 0, missing);
    return is_due && channel == 0;
  }

  // Says in which call this PE waits, and fails if the member `suspect`, unless that is negative, has
  // said the same of a call that differs. `position` counts the team's syncs and shots, this one included.
  OXSHMEM_OUT_OF_LINE void compare(uint32_t position, int suspect) {
    noticed_ = uint64_t(digest(signature) | 1) << 32 | position;
    post_notice(call, area, signature, noticed_);
    if (suspect < 0) return;
    const int pe = pe_of(area->info.shape, area, suspect);
    const uint64_t theirs = transport::get_word({COLLECTIVE_CONTEXT, pe, &area->noticed}, 8);
    if (theirs == 0 || theirs == noticed_ || uint32_t(theirs) != uint32_t(noticed_)) return;
    // One lane reports, since the report is built in the team's scratch.
    if (shim::update<shim::Order::Relaxed>(&area->finishing.word, 8, AtomicOp::Swap, ~uint64_t(0)) == ~uint64_t(0)) return;
    fail_for_mismatch(call, area, pe);
  }

  // The value can then serve another wait.
  OXSHMEM_DEVICE void end() {
    // Pairs with the release before each flag, and brings in what its writer had seen.
    shim::fence<shim::Order::Acquire>();
    note_.retract();
    if (noticed_ != 0) shim::store<shim::Order::Relaxed>(&area->noticed, 8, 0);
    note_ = {}, noticed_ = 0;
    shim::progress();
  }

 private:
  uint64_t caller_, noticed_ = 0;
  Note note_;
};

}  // namespace oxshmem::device
