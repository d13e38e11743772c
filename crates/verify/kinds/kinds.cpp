// The one host unit: which code runs each kind, and the calls that src/pe.rs makes.
#include "atomic.hip"
#include "c_names.hip"
#include "collective.hip"
#include "job.hip"
#include "sync.hip"
#include "team.hip"
#include "tile.hip"
#include "transfer.hip"
#include "wait.hip"

namespace verify {
namespace {

struct Kind {
  const char* name;
  void (*run)(const Case&);
  Form form;
};

const Kind KINDS[] = {
    {"put", transfers, {Op::Put}},
    {"defaultctxput", transfers, {Op::Put, Caller::Thread, DEFAULT_CONTEXT}},
    {"teamctxput", transfers, {Op::Put, Caller::Thread, TEAM}},
    {"waveput", transfers, {Op::Put, Caller::Wave}},
    {"wgput", transfers, {Op::Put, Caller::Workgroup}},
    {"flood_put", transfers, {Op::Put, Caller::Thread, ALL_PES}},
    {"putnbi", transfers, {Op::Put, Caller::Thread, NBI}},
    {"defaultctxputnbi", transfers, {Op::Put, Caller::Thread, NBI | DEFAULT_CONTEXT}},
    {"teamctxputnbi", transfers, {Op::Put, Caller::Thread, NBI | TEAM}},
    {"waveputnbi", transfers, {Op::Put, Caller::Wave, NBI}},
    {"wgputnbi", transfers, {Op::Put, Caller::Workgroup, NBI}},
    {"flood_putnbi", transfers, {Op::Put, Caller::Thread, NBI | ALL_PES}},
    {"p", transfers, {Op::Put, Caller::Thread, ELEMENTS}},
    {"defaultctxp", transfers, {Op::Put, Caller::Thread, ELEMENTS | DEFAULT_CONTEXT}},
    {"flood_p", transfers, {Op::Put, Caller::Thread, ELEMENTS | ALL_PES}},
    {"host_putmem", transfers, {Op::Put, Caller::Host, DEFAULT_CONTEXT}},
    {"host_ctx_putmem", transfers, {Op::Put, Caller::Host, HOST_BUFFER}},
    {"putmem_on_stream", stream_transfers, {Op::Put, Caller::Stream}},
    {"get", transfers, {Op::Get}},
    {"defaultctxget", transfers, {Op::Get, Caller::Thread, DEFAULT_CONTEXT}},
    {"teamctxget", transfers, {Op::Get, Caller::Thread, TEAM}},
    {"waveget", transfers, {Op::Get, Caller::Wave}},
    {"wgget", transfers, {Op::Get, Caller::Workgroup}},
    {"flood_get", transfers, {Op::Get, Caller::Thread, ALL_PES}},
    {"getnbi", transfers, {Op::Get, Caller::Thread, NBI}},
    {"defaultctxgetnbi", transfers, {Op::Get, Caller::Thread, NBI | DEFAULT_CONTEXT}},
    {"teamctxgetnbi", transfers, {Op::Get, Caller::Thread, NBI | TEAM}},
    {"wavegetnbi", transfers, {Op::Get, Caller::Wave, NBI}},
    {"wggetnbi", transfers, {Op::Get, Caller::Workgroup, NBI}},
    {"flood_getnbi", transfers, {Op::Get, Caller::Thread, NBI | ALL_PES}},
    {"g", transfers, {Op::Get, Caller::Thread, ELEMENTS}},
    {"defaultctxg", transfers, {Op::Get, Caller::Thread, ELEMENTS | DEFAULT_CONTEXT}},
    {"flood_g", transfers, {Op::Get, Caller::Thread, ELEMENTS | ALL_PES}},
    {"host_getmem", transfers, {Op::Get, Caller::Host, DEFAULT_CONTEXT}},
    {"host_ctx_getmem", transfers, {Op::Get, Caller::Host, HOST_BUFFER}},
    {"getmem_on_stream", stream_transfers, {Op::Get, Caller::Stream}},
    {"putnbimr", transfers, {Op::Put, Caller::Thread, NBI | DEVICE_BUFFER}},
    {"shmemptr", transfers, {Op::Put, Caller::Thread, POINTER}},
    {"randomaccess", random_transfers, {Op::None, Caller::Thread, RANDOM}},

    {"putsignal", transfers, {Op::Put, Caller::Thread, SIGNAL}},
    {"putsignalnbi", transfers, {Op::Put, Caller::Thread, SIGNAL | NBI}},
    {"waveputsignal", transfers, {Op::Put, Caller::Wave, SIGNAL}},
    {"waveputsignalnbi", transfers, {Op::Put, Caller::Wave, SIGNAL | NBI}},
    {"wgputsignal", transfers, {Op::Put, Caller::Workgroup, SIGNAL}},
    {"wgputsignalnbi", transfers, {Op::Put, Caller::Workgroup, SIGNAL | NBI}},
    {"fence_putwavesignal", transfers, {Op::Put, Caller::Wave, FENCE}},
    {"fence_putlargesmall", transfers, {Op::Put, Caller::Wave, FENCE | SMALL_FLAG}},
    {"fence_fanout", transfers, {Op::Put, Caller::Wave, FENCE | NBI | ALL_PES}},
    {"fence_putwavenbichunks", transfers, {Op::Put, Caller::Wave, FENCE | NBI | CHUNKS}},
    {"putmem_signal_on_stream", stream_transfers, {Op::Put, Caller::Stream, SIGNAL}},
    {"quiet_on_stream", stream_transfers, {Op::Put, Caller::Stream, AWAIT}},

    {"amo_fetch", atomics, {Op::Fetch, Caller::Thread, FETCHING}},
    {"amo_set", atomics, {Op::Set}},
    {"amo_swap", atomics, {Op::Swap, Caller::Thread, FETCHING}},
    {"amo_cswap", atomics, {Op::CompareSwap, Caller::Thread, FETCHING | DEFAULT_CONTEXT}},
    {"amo_fcswap", atomics, {Op::CompareSwap, Caller::Thread, FETCHING}},
    {"amo_inc", atomics, {Op::Inc}},
    {"amo_finc", atomics, {Op::Inc, Caller::Thread, FETCHING}},
    {"amo_add", atomics, {Op::Add}},
    {"amo_fadd", atomics, {Op::Add, Caller::Thread, FETCHING}},
    {"amo_and", atomics, {Op::And}},
    {"amo_fetchand", atomics, {Op::And, Caller::Thread, FETCHING}},
    {"amo_or", atomics, {Op::Or}},
    {"amo_fetchor", atomics, {Op::Or, Caller::Thread, FETCHING}},
    {"amo_xor", atomics, {Op::Xor}},
    {"amo_fetchxor", atomics, {Op::Xor, Caller::Thread, FETCHING}},
    {"flood_add", atomics, {Op::Add, Caller::Thread, FLOOD | WIDE}},
    {"flood_fadd", atomics, {Op::Add, Caller::Thread, FLOOD | WIDE | FETCHING}},
    {"flood_waitadd", atomics, {Op::Add, Caller::Thread, FLOOD | WIDE | AWAIT}},
    {"host_amo_fadd", atomics, {Op::Add, Caller::Host, FETCHING | DEFAULT_CONTEXT | WIDE}},
    {"host_amo_fcswap", atomics, {Op::CompareSwap, Caller::Host, FETCHING | DEFAULT_CONTEXT | WIDE}},
    {"host_int_amo_fadd", atomics, {Op::Add, Caller::Host, FETCHING | DEFAULT_CONTEXT | NARROW}},
    {"host_int_amo_fcswap", atomics, {Op::CompareSwap, Caller::Host, FETCHING | DEFAULT_CONTEXT | NARROW}},
    {"host_amo_add", atomics, {Op::Add, Caller::Host}},
    {"host_amo_all_pes", atomics, {Op::Add, Caller::Host, FETCHING | DEFAULT_CONTEXT}},
    {"host_amo_self", atomics, {Op::Add, Caller::Host, FETCHING | DEFAULT_CONTEXT | SELF}},

    {"syncall", kernel_syncs, {Op::Sync, Caller::Thread, DEFAULT_CONTEXT}},
    {"teamsync", kernel_syncs, {Op::Sync, Caller::Thread, TEAM}},
    {"wavesyncall", kernel_syncs, {Op::Sync, Caller::Wave, DEFAULT_CONTEXT}},
    {"teamwavesync", kernel_syncs, {Op::Sync, Caller::Wave, TEAM}},
    {"wgsyncall", kernel_syncs, {Op::Sync, Caller::Workgroup, DEFAULT_CONTEXT}},
    {"teamwgsync", kernel_syncs, {Op::Sync, Caller::Workgroup, TEAM}},
    {"sync_all_on_stream", stream_syncs, {Op::Sync, Caller::Stream}},
    {"barrierall", kernel_syncs, {Op::Barrier, Caller::Thread, DEFAULT_CONTEXT}},
    {"teambarrier", kernel_syncs, {Op::Barrier, Caller::Thread, TEAM}},
    {"wavebarrierall", kernel_syncs, {Op::Barrier, Caller::Wave, DEFAULT_CONTEXT}},
    {"teamwavebarrier", kernel_syncs, {Op::Barrier, Caller::Wave, TEAM}},
    {"wgbarrierall", kernel_syncs, {Op::Barrier, Caller::Workgroup, DEFAULT_CONTEXT}},
    {"teamwgbarrier", kernel_syncs, {Op::Barrier, Caller::Workgroup, TEAM}},
    {"barrier_all_on_stream", stream_syncs, {Op::Barrier, Caller::Stream}},
    {"team_sync_on_stream", stream_syncs, {Op::Sync, Caller::Stream, TEAM}},
    {"barrier_on_stream", stream_syncs, {Op::Barrier, Caller::Stream, TEAM}},
    {"hostteamsyncbarrier", host_syncs, {}},

    {"host_wait_until", waits, {Op::One, Caller::Host}},
    {"host_test", waits, {Op::Test, Caller::Host}},
    {"host_wait_until_all", waits, {Op::All, Caller::Host}},
    {"host_wait_until_all_vector", waits, {Op::All, Caller::Host, VECTOR}},
    {"host_wait_until_all_status", waits, {Op::All, Caller::Host, STATUS}},
    {"host_wait_until_any", waits, {Op::Any, Caller::Host}},
    {"host_wait_until_any_vector", waits, {Op::Any, Caller::Host, VECTOR}},
    {"host_wait_until_any_status", waits, {Op::Any, Caller::Host, STATUS}},
    {"host_wait_until_some", waits, {Op::Some, Caller::Host}},
    {"host_wait_until_some_vector", waits, {Op::Some, Caller::Host, VECTOR}},
    {"host_wait_until_some_status", waits, {Op::Some, Caller::Host, STATUS}},
    {"kernel_waits", all_waits, {}},
    {"signal_wait_until_on_stream", stream_waits, {}},
    {"signalfetch", signal_fetches, {Op::None, Caller::Thread, DEFAULT_CONTEXT}},
    {"wavesignalfetch", signal_fetches, {Op::None, Caller::Wave, DEFAULT_CONTEXT}},
    {"wgsignalfetch", signal_fetches, {Op::None, Caller::Workgroup, DEFAULT_CONTEXT}},
    {"pingpong", pings, {}},
    {"pingall", pings, {Op::None, Caller::Thread, ALL_PES}},

    {"teambroadcast", collectives, {Op::Broadcast, Caller::Workgroup}},
    {"alltoall", collectives, {Op::AllToAll, Caller::Workgroup}},
    {"fcollect", collectives, {Op::Fcollect, Caller::Workgroup}},
    {"collect", collectives, {Op::Collect, Caller::Workgroup}},
    {"alltoallv", collectives, {Op::AllToAllV, Caller::Workgroup}},
    {"teamreduction", collectives, {Op::Reduce, Caller::Workgroup}},
    {"teamreducescatter", collectives, {Op::ReduceScatter, Caller::Workgroup}},
    {"broadcast_wave", collectives, {Op::Broadcast, Caller::Wave}},
    {"alltoall_wave", collectives, {Op::AllToAll, Caller::Wave}},
    {"fcollect_wave", collectives, {Op::Fcollect, Caller::Wave}},
    {"reduce_wave", collectives, {Op::Reduce, Caller::Wave}},
    {"teamreducescatterwave", collectives, {Op::ReduceScatter, Caller::Wave}},
    {"broadcastmem_on_stream", collectives, {Op::Broadcast, Caller::Stream}},
    {"alltoallmem_on_stream", collectives, {Op::AllToAll, Caller::Stream}},
    {"reduce_on_stream", collectives, {Op::Reduce, Caller::Stream}},
    {"host_large_collectives", collectives, {Op::None, Caller::Host}},
    {"host_collectives", collectives, {Op::None, Caller::Host, EVERY_COUNT}},
    {"stream_collectives", collectives, {Op::None, Caller::Stream, EVERY_COUNT}},
    {"thread_collectives", collectives, {Op::None, Caller::Thread, EVERY_COUNT}},
    {"wave_collectives", collectives, {Op::None, Caller::Wave, EVERY_COUNT}},
    {"wg_collectives", collectives, {Op::None, Caller::Workgroup, EVERY_COUNT}},

    {"tile_put_contiguous", tiles<Layout::Contiguous>, {Op::Put}},
    {"tile_put_rowmajor", tiles<Layout::RowMajor>, {Op::Put}},
    {"tile_put_colmajor", tiles<Layout::ColumnMajor>, {Op::Put}},
    {"tile_put_arbitrary", tiles<Layout::Arbitrary>, {Op::Put}},
    {"tile_put_1d", tiles<Layout::Line>, {Op::Put, Caller::Thread, VECTOR | DEFAULT_CONTEXT}},
    {"tile_put_wave_contiguous", tiles<Layout::Contiguous>, {Op::Put, Caller::Wave}},
    {"tile_put_wg_contiguous", tiles<Layout::Contiguous>, {Op::Put, Caller::Workgroup}},
    {"tile_get_contiguous", tiles<Layout::Contiguous>, {Op::Get}},
    {"tile_get_rowmajor", tiles<Layout::RowMajor>, {Op::Get}},
    {"tile_get_colmajor", tiles<Layout::ColumnMajor>, {Op::Get}},
    {"tile_get_arbitrary", tiles<Layout::Arbitrary>, {Op::Get}},
    {"tile_get_1d", tiles<Layout::Line>, {Op::Get, Caller::Thread, VECTOR | DEFAULT_CONTEXT}},
    {"tile_get_wave_contiguous", tiles<Layout::Contiguous>, {Op::Get, Caller::Wave}},
    {"tile_get_wg_contiguous", tiles<Layout::Contiguous>, {Op::Get, Caller::Workgroup}},
    {"tile_broadcast", collective_tiles, {Op::Broadcast, Caller::Thread, DEFAULT_CONTEXT}},
    {"tile_broadcast_wave", collective_tiles, {Op::Broadcast, Caller::Wave, DEFAULT_CONTEXT}},
    {"tile_broadcast_wg", collective_tiles, {Op::Broadcast, Caller::Workgroup, DEFAULT_CONTEXT}},
    {"tile_allgather", collective_tiles, {Op::Fcollect, Caller::Thread, DEFAULT_CONTEXT}},
    {"tile_allgather_wave", collective_tiles, {Op::Fcollect, Caller::Wave, DEFAULT_CONTEXT}},
    {"tile_allgather_wg", collective_tiles, {Op::Fcollect, Caller::Workgroup, DEFAULT_CONTEXT}},

    {"teamctxinfra", teams_to_the_limit, {}},
    {"teamctxsingleinfra", single_teams, {}},
    {"teamctxblockinfra", block_teams, {}},
    {"teamctxoddeveninfra", odd_and_even_teams, {}},
    {"teamctxsharedinfra", shared_team, {}},
    {"teamctxsubsetparentinfra", child_of_a_subset, {}},
    {"teamsplit2d", grids_of_teams, {}},
    {"host_ctx_create", host_contexts_to_the_limit, {}},
    {"init", start_up, {}},
    {"library_info", library_info, {}},
    {"hipmodule_init", module_init, {}},
    {"device_bitcode", calls_by_name, {}},
};

}  // namespace

const char* verify_run(const Row* row) try {
  step.clear();
  const auto named = [&](const Kind& kind) { return std::strcmp(kind.name, row->kind) == 0; };
  const Kind* const kind = std::find_if(std::begin(KINDS), std::end(KINDS), named);
  if (kind == std::end(KINDS)) fail("this kind has no code");
  Fault* const fault = static_cast<Fault*>(verify_allocate(sizeof(Fault), Local::Device));
  verify_zero(fault, sizeof(Fault));
  kind->run(Case(*row, kind->form, fault));
  return nullptr;
} catch (const Skip& skip) {
  return skip.why;
} catch (const std::exception& error) {
  fail(error.what());
}

void verify_make_unique_id(uint8_t* unique_id) {
  rocshmem_uniqueid_t id;
  EXPECT(rocshmem_get_uniqueid(&id), ROCSHMEM_SUCCESS);
  std::memcpy(unique_id, &id, sizeof id);
}

void verify_init(const uint8_t* unique_id, int rank, int n_pes) {
  EXPECT(rocshmem_my_pe(), -1);
  if (!unique_id) return rocshmem_init();
  rocshmem_uniqueid_t id;
  rocshmem_init_attr_t attributes;
  std::memcpy(&id, unique_id, sizeof id);
  EXPECT(rocshmem_set_attr_uniqueid_args(rank, n_pes, &id, &attributes), ROCSHMEM_SUCCESS);
  EXPECT(rocshmem_init_attr(ROCSHMEM_INIT_WITH_UNIQUEID, &attributes), ROCSHMEM_SUCCESS);
  EXPECT(rocshmem_my_pe(), rank);
}

void verify_finalize() { rocshmem_finalize(); }

void verify_barrier() { rocshmem_barrier_all(); }

}  // namespace verify
