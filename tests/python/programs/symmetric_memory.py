"""Every PE of a job runs these tests in step: oxshmem run -n 3 python -m pytest -x THIS_FILE"""

import gc
import time

import pytest
import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem
from torch._C._distributed_c10d import _SymmetricMemory

import _rocshmem4py
import rocshmem4py as shmem
from rocshmem4py.interop import torch as symmetric
from rocshmem4py.interop.torch import symmetric_memory

MIB = 1 << 20
ARENA = 32 * MIB
DEVICE = "cpu" if _rocshmem4py._device_kind() == "cpu" else "cuda"
on_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="torch has this only on a GPU")


def start(timeout=20):
    shmem.init_with_torch(backend="gloo")
    symmetric_memory.enable(ARENA, timeout=timeout)


@pytest.fixture(scope="session", autouse=True)
def job(request):
    start()
    yield
    # A PE that has failed is out of step, and its exit ends the others.
    if not request.session.testsfailed:
        shmem.finalize_with_torch()


@pytest.fixture
def mapped():
    if not is_mapped():
        pytest.skip("some peers are not mapped")


def is_mapped():
    return all(symmetric.get_heap_bases(symmetric.create_tensor(1, torch.int8)).tolist())


def empty(count, dtype=torch.float32):
    return symm_mem.empty(count, dtype=dtype, device=DEVICE)


def shared(count, value=0, dtype=torch.float32, group=None):
    tensor = empty(count, dtype).fill_(value)
    return tensor, symm_mem.rendezvous(tensor, group or dist.group.WORLD)


def holds(tensor, value):
    return bool((tensor == value).all())


def pass_on(tensor, handle, me, n):
    """Each PE puts its number in the next one's tensor, with our own call."""
    handle.barrier()
    symmetric.put(tensor[:4], torch.full_like(tensor[:4], me + 1), (me + 1) % n)
    handle.barrier()
    assert holds(tensor[:4], (me - 1) % n + 1)


def start_afresh():
    """Has every PE sweep its arena, which is then empty."""
    with pytest.raises(RuntimeError, match="no room"):
        empty(2 * ARENA, torch.int8)
    dist.barrier()


def test_torch_allocates_on_the_heap(me, n):
    tensor, handle = shared(100)
    assert symm_mem.get_backend(DEVICE) == "OXSHMEM"
    assert shmem.rocshmem_ptr(tensor.data_ptr(), me) == tensor.data_ptr()
    assert (handle.rank, handle.world_size, handle.buffer_size) == (me, n, 400)
    assert (handle.device, handle.multicast_ptr) == (tensor.device, 0)
    assert handle.buffer_ptrs == shmem.rocshmem_get_heap_bases(tensor.data_ptr())
    assert symm_mem.rendezvous(tensor[10:], dist.group.WORLD) is handle
    assert symm_mem.rendezvous(torch.ones(4, device=DEVICE), dist.group.WORLD) is None
    if hasattr(symm_mem, "is_symm_mem_tensor"):
        assert symm_mem.is_symm_mem_tensor(tensor)
        assert not symm_mem.is_symm_mem_tensor(tensor.clone())
    assert shared(0)[1].buffer_size == 0
    pass_on(tensor, handle, me, n)


def test_a_peers_buffer_can_be_read_and_written(me, n, mapped):
    tensor, handle = shared(64, me)
    after = (me + 1) % n
    handle.barrier()
    assert holds(handle.get_remote_tensor(after, (8, 8), torch.float32), after)
    handle.barrier()
    handle.get_buffer(after, (4,), torch.float32, 60).fill_(100 + me)
    handle.barrier()
    assert holds(tensor[:60], me) and holds(tensor[60:], 100 + (me - 1) % n)


def test_a_peer_that_is_not_mapped_has_no_pointers(me):
    if is_mapped():
        pytest.skip("every peer is mapped")
    _, handle = shared(4)
    far = handle.buffer_ptrs.index(0)
    with pytest.raises(RuntimeError, match="across nodes"):
        handle.get_buffer(far, (4,), torch.float32)
    with pytest.raises(RuntimeError, match=f"get_signal_pad on PE {me}: .* {far} is not mapped"):
        handle.get_signal_pad(far)
    for table in "buffer_ptrs_dev", "signal_pad_ptrs_dev":
        with pytest.raises(RuntimeError, match=f"on PE {me}: the heap of PE {far} is not mapped"):
            getattr(handle, table)


def test_a_signal_is_a_word_of_the_pad_in_torchs_layout(me, n):
    _, handle = shared(4)
    pad, before = handle.get_signal_pad(me, dtype=torch.int32), (me - 1) % n
    handle.put_signal((me + 1) % n, channel=5)
    handle.put_signal((me + 1) % n, channel=7, timeout_ms=60_000)
    symmetric.barrier_all()
    assert pad.nonzero().flatten().tolist() == [5 * n + before, 7 * n + before]
    assert pad.sum() == 2
    handle.wait_signal(before, channel=7)
    handle.wait_signal(before, channel=5, timeout_ms=60_000)
    assert holds(pad, 0)


def test_signals_are_not_lost_and_follow_their_data(me):
    tensor, handle = shared(8)
    handle.barrier()
    for turn in range(1, 9):
        if me == 0:
            symmetric.put(tensor[turn - 1 : turn], torch.full_like(tensor[:1], turn), 1)
            handle.put_signal(1)
        elif me == 1:
            time.sleep(0.01)
            handle.wait_signal(0)
            assert tensor[turn - 1] == turn


def test_mistakes_are_named(me, n):
    tensor, handle = shared(4)
    channels = symm_mem.get_signal_pad_size() // (4 * n)
    handle.barrier(channel=channels - 1)
    for channel in -1, channels:
        with pytest.raises(RuntimeError, match=f"barrier on PE {me}: there is no channel"):
            handle.barrier(channel=channel)
    with pytest.raises(RuntimeError, match=f"put_signal on PE {me}: there is no rank {n}"):
        handle.put_signal(n)
    with pytest.raises(RuntimeError, match="names a group"):
        _SymmetricMemory.rendezvous(tensor)
    with pytest.raises(RuntimeError, match=f"empty on PE {me}: .* give enable a larger size"):
        empty(ARENA, torch.int8)
    with pytest.raises(RuntimeError, match=f"enable on PE {me}: the arena has {ARENA} bytes"):
        symmetric_memory.enable(2 * ARENA)
    symmetric_memory.enable()
    with pytest.raises(RuntimeError, match=r"tensors have \[4, 8.*\] bytes"):
        shared(me + 1)
    with pytest.raises(ValueError, match=f"dst on PE {me} has had no rendezvous with PE"):
        symmetric.put(empty(4), tensor, (me + 1) % n)


def test_offsets_agree_whenever_the_collector_runs(me, n):
    gc.disable()
    try:
        for turn in range(12):
            tensor, handle = shared((3 + turn % 4) * MIB, dtype=torch.int8)
            pass_on(tensor, handle, me, n)
            cycle = [tensor, handle]
            cycle.append(cycle)
            del tensor, handle, cycle
            if turn % n == me:
                gc.collect(0)
    finally:
        gc.enable()


def test_space_is_not_reused_while_a_peer_may_write_to_it(me, n):
    tensor, handle = shared(ARENA * 3 // 4, dtype=torch.int8)
    address = tensor.data_ptr()
    if me == 0:
        time.sleep(1)
        symmetric.put(tensor[:8], torch.ones_like(tensor[:8]), 1)
    del tensor, handle
    tensor, handle = shared(ARENA * 3 // 4, 7, torch.int8)
    assert tensor.data_ptr() == address and holds(tensor[:8], 7)
    pass_on(tensor, handle, me, n)


def test_a_handle_keeps_its_block(me):
    handle = shared(ARENA * 3 // 4, 5, torch.int8)[1]
    with pytest.raises(RuntimeError, match="no room"):
        empty(ARENA // 2, torch.int8)
    assert holds(handle.get_buffer(me, (8,), torch.int8), 5)


def test_a_block_that_one_peer_keeps_is_passed_over(me, n):
    start_afresh()
    kept = shared(ARENA // 3, 5, torch.int8)
    shared(ARENA // 2, dtype=torch.int8)
    if me != 0:
        del kept
    began = time.monotonic()
    pass_on(*shared(ARENA // 4, dtype=torch.int8), me, n)
    assert time.monotonic() - began < 15
    assert me != 0 or holds(kept[0], 5)


def test_a_subgroup_allocates_alone_and_later_offsets_differ(me, n):
    start_afresh()
    members = [n - 1, 0] if n > 2 else [0]
    group = dist.new_group(members)
    if me in members:
        tensor, handle = shared(1000, me, group=group)
        assert (handle.rank, handle.world_size) == (dist.get_rank(group), len(members))
        handle.barrier()
        symmetric.get(got := torch.empty_like(tensor), tensor, members[0])
        assert holds(got, members[0])
        with pytest.raises(ValueError, match="no rendezvous with PE 1"):
            symmetric.put(tensor, got, 1)
    tensor, handle = shared(16, me)
    handle.barrier()
    other = 1 if me in members else 0
    if handle.buffer_ptrs[other]:
        assert holds(handle.get_buffer(other, (16,), torch.float32), other)
    for refused in (
        lambda: symmetric.put(tensor[4:], tensor[4:], other),
        lambda: symmetric.get_peer_tensor(tensor, other),
        lambda: symmetric.all_reduce(shmem.ROCSHMEM_TEAM_WORLD, tensor, tensor),
    ):
        with pytest.raises(ValueError, match=f"on PE {me} is at another offset"):
            refused()


def test_each_group_has_its_own_pad(me, n):
    start_afresh()
    tensor, first = shared(4)
    second = symm_mem.rendezvous(tensor, dist.new_group())
    second.put_signal((me + 1) % n)
    symmetric.barrier_all()
    assert holds(first.get_signal_pad(me, dtype=torch.int32), 0)
    assert second.get_signal_pad(me, dtype=torch.int32).sum() == 1
    dist.barrier()
    pass_on(tensor, first, me, n)


def test_a_pad_takes_our_own_puts_and_can_grow(me, n):
    tensor, usual = empty(4).fill_(3), symm_mem.get_signal_pad_size()
    symm_mem.set_signal_pad_size(4 * usual)
    handle = symm_mem.rendezvous(tensor, dist.group.WORLD)
    pad = handle.get_signal_pad(me, dtype=torch.int32)
    symm_mem.set_signal_pad_size(usual)
    symmetric.put(pad, torch.full_like(pad, me + 1), (me + 1) % n)
    symmetric.barrier_all()
    assert pad.nbytes == 4 * usual and holds(pad, (me - 1) % n + 1) and holds(tensor, 3)


def test_a_group_written_in_python_needs_only_a_name(me, n):
    class Group(dist.ProcessGroup):
        def getBackendName(self):
            return "bare"

    dist.Backend.register_backend(
        "bare", lambda _, rank, size, __: Group(rank, size), devices=["cpu"]
    )
    group = dist.new_group(backend="bare")
    tensor = empty(4)
    pass_on(
        tensor, symm_mem.rendezvous(tensor, dist.distributed_c10d._world.pg_names[group]), me, n
    )


@on_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_torchs_reductions_are_right(me, n, mapped, dtype):
    ops, group = torch.ops.symm_mem, dist.group.WORLD.group_name
    terms = [(torch.arange(4096 * n, device=DEVICE) % 13 + it).to(dtype) for it in range(n)]
    whole, handle = shared(4096 * n + 64, dtype=dtype)
    view, total = whole[64:], sum(terms)
    assert torch.equal(ops.one_shot_all_reduce(view.copy_(terms[me]), "sum", group), total)
    handle.barrier()
    part = ops.reduce_scatter_out(view, group, False, view.new_empty(4096))
    assert torch.equal(part, total.chunk(n)[me])
    assert torch.equal(ops.two_shot_all_reduce_(view.copy_(terms[me]), "sum", group), total)
    assert holds(whole[:64], 0)


@on_gpu
def test_a_graph_replays_our_signals_and_torchs_kernel(me, n, mapped):
    tensor, handle = shared(1024)
    graph, fresh = torch.cuda.CUDAGraph(), empty(4)
    with torch.cuda.graph(graph):
        tensor += me + 1
        handle.barrier()
        handle.put_signal((me + 1) % n, channel=40)
        handle.wait_signal((me - 1) % n, channel=40)
        total = torch.ops.symm_mem.one_shot_all_reduce(tensor, "sum", dist.group.WORLD.group_name)
        with pytest.raises(RuntimeError, match="cannot be captured"):
            symm_mem.rendezvous(fresh, dist.group.WORLD)
    for turn in range(1, 20):
        graph.replay()
        assert holds(total, turn * n * (n + 1) // 2)


@on_gpu
def test_space_is_not_reused_while_a_stream_may_write_to_it():
    tensor = empty(ARENA * 3 // 4, torch.int8)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(1 << 30)
        tensor.fill_(1)
    del tensor
    tensor = empty(ARENA * 3 // 4, torch.int8).fill_(2)
    torch.cuda.synchronize()
    assert holds(tensor, 2)


@on_gpu
def test_torchs_fused_operations_are_right_through_the_workspace(me, n, mapped):
    ops, group = torch.ops.symm_mem, dist.group.WORLD.group_name
    torch.manual_seed(0)
    a, b = (torch.randint(4, (64 * n, 64 * n), device=DEVICE).float() for _ in range(2))
    mine = a.chunk(n)[me].clone()
    whole, (product,) = ops.fused_all_gather_matmul(mine, [b], 0, group)
    assert torch.equal(whole, a) and torch.equal(product, a @ b)
    summed = ops.fused_matmul_reduce_scatter(a * (me + 1), b, "sum", 0, group)
    assert torch.equal(summed, (a @ b).chunk(n)[me] * (n * (n + 1) // 2))
    for shard in mine, empty(mine.shape).copy_(mine):
        whole = ops._low_contention_all_gather(shard, group)
        assert torch.equal(torch.ops._c10d_functional.wait_tensor(whole), a)
    workspace = symm_mem.get_symm_mem_workspace(group, MIB)
    assert shmem.rocshmem_ptr(workspace.buffer_ptrs[me], me) and workspace.buffer_size == MIB


@on_gpu
def test_a_mempool_puts_an_operations_result_on_the_heap(me, n, mapped):
    # Dropped tensors fill the arena, so the pool's allocation has to sweep.
    start_afresh()
    for _ in range(ARENA // MIB - 3):
        device = empty(MIB, torch.int8).device
    with torch.cuda.use_mem_pool(symm_mem.get_mem_pool(device)):
        tensor = torch.full((1024,), me + 1.0, device=DEVICE)
    assert shmem.rocshmem_ptr(tensor.data_ptr(), me)
    total = torch.ops.symm_mem.one_shot_all_reduce(tensor, "sum", dist.group.WORLD.group_name)
    assert holds(total, n * (n + 1) // 2)


def test_a_persistent_allocation_keeps_its_address_and_its_handle(me, n):
    def persistent():
        where, group = torch.device(DEVICE), dist.group.WORLD.group_name
        return _SymmetricMemory.empty_strided_p2p((8,), (1,), torch.int32, where, group, 42)

    tensor = persistent()
    address, handle = tensor.data_ptr(), _SymmetricMemory.rendezvous(tensor)
    del tensor
    start_afresh()
    tensor = persistent()
    assert tensor.data_ptr() == address and _SymmetricMemory.rendezvous(tensor) is handle
    pass_on(tensor, handle, me, n)


def test_a_second_job_has_its_own_arena(me, n):
    old, old_handle = shared(4, 9)
    shmem.finalize_with_torch()
    with pytest.raises(RuntimeError, match="no arena"):
        empty(4)
    start(timeout=0.2)
    pass_on(*shared(4), me, n)
    if DEVICE == "cuda":
        symm_mem.get_symm_mem_workspace(dist.group.WORLD.group_name, 4).barrier()
    assert holds(old, 9)
    with pytest.raises(RuntimeError, match="job has ended"):
        symm_mem.rendezvous(old, dist.group.WORLD)
    with pytest.raises(RuntimeError, match="job has ended"):
        old_handle.barrier()


def test_an_allocation_gives_up_on_a_peer_that_keeps_the_space(me):
    kept = [shared(ARENA * 3 // 4, dtype=torch.int8)]
    if me == 1:
        kept.clear()
        with pytest.raises(RuntimeError, match=r"no room .* PEs \[0.*\] still hold"):
            empty(ARENA // 2, torch.int8)
    dist.barrier()
    kept.clear()
    start_afresh()


def test_tensors_and_handles_may_live_until_the_exit(me, n):
    globals()["survivors"] = survivors = shared(4)
    pass_on(*survivors, me, n)
