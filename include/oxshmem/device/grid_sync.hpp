// The two syncs of a collective that a whole grid makes, on a team of few.
//
// A PE sends one report in each, whatever its workgroups, which spares the links and all
// but one fence at system scope. The first workgroup reports that the grid has begun, and all of them read the members'
// reports. The last to finish reports for all, and only it waits.
#pragma once

#include <oxshmem/device/sync.hpp>

namespace oxshmem::device::grid {

// What a kernel's first report must show. On an NVIDIA GPU, earlier kernels' stores have reached the L2
// cache by then, which is all that a fence within the GPU would bring about.
#if defined(OXSHMEM_CUDA)
constexpr Shows EARLIER_KERNELS = Shows::None;
#else
constexpr Shows EARLIER_KERNELS = Shows::OwnHeap;
#endif

OXSHMEM_DEVICE void send_report(Scope scope, const Team& team, Report report, Shows shows) {
  report_to_few(lanes(scope), team, [&] {
    publish_stores(team, shows);
    return report;
  });
}

// `number` is that of the sync, which stays uncounted, since other workgroups may be yet to start.
OXSHMEM_DEVICE void begin(Scope scope, const Team& team, uint32_t number, Signature signature) {
  claim(scope, team);
  group_sync(scope);
  const Report report{number, Step::First, signature};
  if (team.channel == 0) send_report(scope, team, report, EARLIER_KERNELS);
  await_few(scope, team, report);
  group_sync(scope);
}

// Whether all other workgroups have come here before. If so, their loads count as this one's, and
// with `stores` their stores too.
OXSHMEM_DEVICE bool is_last(Scope scope, const Team& team, bool stores = true) {
  group_sync(scope);
  if (team.channels == 1) return true;
  uint64_t* const finishing = &team.area->finishing.word;
  bool is_last = false;
  if (is_leader(scope)) {
    stores ? shim::fence_within_gpu<shim::Order::Release>() : follow_loads();
    is_last = shim::update<shim::Order::Acquire>(finishing, 8, AtomicOp::Add, 1) + 1 == team.channels;
    if (is_last) shim::store<shim::Order::Relaxed>(finishing, 8, 0);
  }
  return from_leader(scope, is_last);
}

// The last workgroup's wait for all members.
OXSHMEM_DEVICE void finish(Scope scope, const Team& team, uint32_t number, Shows shows) {
  const Report report{number, Step::Later, {}};
  send_report(scope, team, report, shows);
  if (is_leader(scope)) count_sync(team.area, 0, number);
  await_few(scope, team, report);
}

}  // namespace oxshmem::device::grid
