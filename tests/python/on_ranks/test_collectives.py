"""Each collective gives what its definition does, on tensors of any size, dtype and stride."""

import functools
import time

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp
from torch.distributed._functional_collectives import allow_inflight_collective_as_graph_input_ctx

from rocshmem4py.interop import torch as symmetric

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
# They lie on both sides of where the algorithms change, and the last takes several pieces.
COUNTS = [0, 1, 7, 1031, 70001, 300_000]
DTYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
]
OPERATORS = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def plain(tensor):
    return tensor.clone()


def strided(tensor):
    return tensor.new_zeros((*tensor.shape, 2))[..., 1].copy_(tensor)


def unaligned(tensor):
    return tensor.new_zeros(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


@pytest.fixture(params=[plain, strided, unaligned])
def laid(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["waits", "async"])
def call(request):
    def make(collective, *args, **options):
        work = collective(*args, **options, async_op=request.param)
        assert (work is not None) == request.param
        assert work is None or work.wait() is not False

    return make


@pytest.mark.parametrize("count", COUNTS)
def test_the_even_collectives(count, laid, call, of, me, n):
    def own(rank, blocks=1):
        return of(rank, (blocks * count,))

    total = sum(own(rank) for rank in range(n))
    call(dist.all_reduce, tensor := laid(own(me)))
    same(tensor, total)
    call(dist.reduce, tensor := laid(own(me)), dst=n - 1)
    same(tensor, total if me == n - 1 else own(me))
    call(dist.broadcast, tensor := laid(own(me)), src=1)
    same(tensor, own(1))

    blocks = [own(rank, n).view(n, count)[me] for rank in range(n)]
    call(dist.all_gather_into_tensor, tensor := laid(own(9, n)), laid(own(me)))
    same(tensor, torch.cat([own(rank) for rank in range(n)]))
    call(dist.all_to_all_single, tensor := laid(own(9, n)), laid(own(me, n)))
    same(tensor, torch.cat(blocks))
    call(dist.reduce_scatter_tensor, tensor := laid(own(9)), source := laid(own(me, n)))
    same((tensor, source), (sum(blocks), own(me, n)))


@pytest.mark.parametrize("count", [5, 70001, 300_000])
def test_in_place_and_overlapping(count, of, me, n):
    wholes = [of(rank, (n, count)) for rank in range(n)]
    for is_own in True, False:
        row = me if is_own else 0
        whole = wholes[me].clone()
        dist.all_gather_into_tensor(whole.flatten(), whole[row])
        same(whole, torch.stack([it[rank * is_own] for rank, it in enumerate(wholes)]))
        whole = wholes[me].clone()
        dist.reduce_scatter_tensor(whole[row], whole.flatten())
        same(whole[row], sum(wholes)[me])
    dist.all_to_all_single(whole := wholes[me].clone(), whole)
    same(whole, torch.stack([it[me] for it in wholes]))


@pytest.mark.parametrize("scale", [1, 20011])
def test_lists_and_uneven_sizes(scale, laid, call, of, me, n):
    def sent(source, dest):
        return of(source * n + dest, ((source + 2 * dest) % 3 * scale, 2))

    ranks = range(n)
    incoming, outgoing = [sent(rank, me) for rank in ranks], [sent(me, rank) for rank in ranks]
    call(dist.all_to_all, got := [laid(it * 0) for it in incoming], [laid(it) for it in outgoing])
    same(got, incoming)
    splits = [len(it) for it in incoming], [len(it) for it in outgoing]
    whole = laid(torch.cat(incoming) * 0)
    call(dist.all_to_all_single, whole, laid(torch.cat(outgoing)), *splits)
    same(whole, torch.cat(incoming))

    for each in [sent(rank, 1) for rank in ranks], [of(rank, (scale, 3)) for rank in ranks]:
        call(dist.all_gather, got := [laid(it * 0) for it in each], laid(each[me]))
        same(got, each)
        call(dist.reduce_scatter, own := laid(each[me] * 0), [laid(it * me) for it in each])
        same(own, each[me] * sum(ranks))
        got = [laid(it * 0) for it in each] if me == 1 else None
        call(dist.gather, laid(each[me]), got, dst=1)
        same(got or each, each)
        call(dist.scatter, own := laid(each[me] * 0), each if me == 0 else None, src=0)
        same(own, each[me])


@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize("count", [33, 100_003])
def test_every_operator(name, count, of, me, n):
    dtype = getattr(torch, name)
    terms = [of(rank, (count,), dtype) for rank in range(n)]
    for op, combine in OPERATORS.items():
        if dtype.is_floating_point and combine.__name__.startswith("bitwise"):
            with pytest.raises(ValueError, match=f"Cannot use ReduceOp.{op.name} with {dtype}"):
                dist.all_reduce(terms[me].clone(), op)
            continue
        dist.all_reduce(tensor := terms[me].clone(), op)
        same(tensor, functools.reduce(combine, terms))
    if dtype != torch.bool:
        dist.all_reduce(tensor := terms[me] * n, ReduceOp.AVG)
        torch.testing.assert_close(tensor, sum(terms))


def test_the_rarer_dtypes_and_operators(device, of, me, n):
    terms = [of(rank, (n, 6)) for rank in range(n)]
    dist.all_reduce(tensor := torch.complex(terms[me], -terms[me]))
    same(tensor, torch.complex(sum(terms), -sum(terms)))
    dist.all_reduce(tensor := terms[me].to(torch.float8_e4m3fn))
    same(tensor.float(), sum(terms).to(torch.float8_e4m3fn).float())
    for factor in 0.5, torch.tensor([2.0], device=device):
        dist.reduce_scatter_tensor(
            tensor := terms[me][0] * 0, terms[me], dist._make_nccl_premul_sum(factor)
        )
        same(tensor, sum(terms)[me] * factor)
    dist.all_reduce(
        tensor := torch.full((3,), 60000, dtype=torch.float16, device=device), ReduceOp.AVG
    )
    torch.testing.assert_close(tensor, torch.full_like(tensor, 60000))
    dist.all_reduce(tensor := (terms[me] * (terms[me] > me % 3)).to_sparse(1))
    same(tensor.to_dense(), sum(it * (it > rank % 3) for rank, it in enumerate(terms)))
    dist.broadcast(parameter := torch.nn.Parameter(terms[me].t()), 0)
    same(parameter.data, of(0, (n, 6)).t())


def test_coalesced_forms(device, call, of, me, n):
    def own(rank):
        return [of(rank, (n, 3)), of(rank, (n, 5000))]

    totals = [sum(parts) for parts in zip(*map(own, range(n)))]
    call(dist.all_reduce_coalesced, tensors := own(me))
    same(tensors, totals)
    call(dist.all_reduce_coalesced, twice := own(me)[:1] * 2)
    same(twice, totals[:1] * 2)
    call(dist.all_gather_coalesced, got := [own(9) for _ in range(n)], own(me))
    same(got, [own(rank) for rank in range(n)])
    for options in {}, {"device": device}:
        rows, sent = [it[0] * 0 for it in totals], own(me)[0]
        with dist._coalescing_manager(**options, async_ops=True) as manager:
            for row, whole in zip(rows, own(me)):
                dist.reduce_scatter_tensor(row, whole)
            dist.broadcast(sent, 0)
        manager.wait()
        same([*rows, sent], [*(it[me] for it in totals), own(0)[0]])


def test_the_short_forms_of_a_groups_methods_and_the_profiler(world, of, me, n):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        world.allreduce(largest := of(me, (5,)), op=ReduceOp.MAX).wait()
        world.reduce(least := of(me, (5,)), 1, ReduceOp.MIN).wait()
        world.broadcast(least, root=1).wait()
    terms = torch.stack([of(rank, (5,)) for rank in range(n)])
    same((largest, least), (terms.amax(0), terms.amin(0)))
    assert {"oxshmem:all_reduce", "oxshmem:broadcast"} < {event.name for event in profile.events()}


def test_the_functional_collectives_that_look_for_a_backend(world, of, me, n):
    functional, whole = torch.ops._c10d_functional, of(9, (n,))
    functional.all_gather_into_tensor_out(of(me, (1,)), n, world.group_name, out=whole)
    same(functional.wait_tensor(whole), torch.cat([of(rank, (1,)) for rank in range(n)]))
    with allow_inflight_collective_as_graph_input_ctx():
        dist.all_reduce(tensor := of(me, (9,)), async_op=True)
        same(functional.wait_tensor(tensor), sum(of(rank, (9,)) for rank in range(n)))


def test_objects(me, n):
    dist.all_gather_object(got := [None] * n, {"rank": me, "text": "x" * me})
    assert got == [{"rank": rank, "text": "x" * rank} for rank in range(n)]
    dist.broadcast_object_list(box := [me, (me, me)], src=1)
    assert box == [1, (1, 1)]
    dist.gather_object(me, got := [None] * n if me == 0 else None)
    assert got in (None, list(range(n)))
    dist.scatter_object_list(box := [None], [str(rank) for rank in range(n)])
    assert box == [str(me)]
    if me < 2:
        (dist.recv_object_list if me else dist.send_object_list)(box := [me, "from"], 1 - me)
        assert box == [0, "from"]


def test_a_future_has_the_result_and_its_callback_may_make_a_collective(of, me, n):
    def again(future):
        (tensor,) = future.value()
        return dist.all_reduce(tensor, async_op=True).get_future().wait()[0] + 1

    future = dist.all_reduce(of(me, (100,)), async_op=True).get_future().then(again)
    same(future.wait(), n * sum(of(rank, (100,)) for rank in range(n)) + 1)


def test_a_callbacks_collective_has_one_place_whichever_rank_is_late(me, n):
    first, second, third = (torch.full((4,), value) for value in (1, 10, 1000))
    time.sleep(0.05 * (me == 0))
    works = [dist.all_reduce(it, async_op=True) for it in (first, second)]
    time.sleep(0.05 * (me == 0))
    works[0].get_future().then(lambda _: works[1].wait() and dist.all_reduce(third)).wait()
    assert (second[0], third[0]) == (10 * n, 1000 * n)


@pytest.mark.parametrize("count", [16, 300_000])
@pytest.mark.parametrize("who", ["all", "some", "at other places"])
def test_tensors_on_the_heap(count, who, of, device, me, n):
    heap = symmetric.create_tensor((2, n * count + 4 * n), torch.float32)
    if heap.device.type != device.type:
        pytest.skip("the heap is on the other device")
    start = 4 * me if who == "at other places" else 0
    a, b = (heap.clone() if who == "some" and me % 2 else heap)[:, start : start + n * count]
    wholes = [of(rank, (n * count,)) for rank in range(n)]
    blocks = [it.view(n, count)[me] for it in wholes]
    dist.all_reduce(a.copy_(wholes[me]))
    same(a, sum(wholes))
    dist.broadcast(a.copy_(wholes[me]), 1)
    same(a, wholes[1])
    for dest in b, a:
        dist.all_to_all_single(dest, a.copy_(wholes[me]))
        same(dest, torch.cat(blocks))
        dist.reduce_scatter_tensor(dest.view(n, count)[me], a.copy_(wholes[me]))
        same(dest.view(n, count)[me], sum(blocks))
        dist.all_gather_into_tensor(dest, a.copy_(wholes[me]).view(n, count)[me])
        same(dest, torch.cat([it.view(n, count)[rank] for rank, it in enumerate(wholes)]))


def test_a_bad_argument_is_named_and_the_group_goes_on(of, me, n):
    tensor = of(me, (n,))
    for mistake, why in [
        (
            lambda: dist.all_gather_into_tensor(tensor, tensor),
            f"all_gather on PE {me}: .* {n} x {n}",
        ),
        (lambda: dist.all_gather([tensor], tensor), f"each of {n} ranks"),
        (lambda: dist.reduce_scatter_tensor(tensor[:1].long(), tensor), "make them alike"),
        (lambda: dist.all_to_all_single(tensor, tensor, [n] * n, [1] * n), "cannot be split"),
        (lambda: dist.all_reduce(tensor.to("meta")), "is on meta"),
        (lambda: dist.group.WORLD.broadcast(tensor, n), f"invalid rank {n}"),
    ]:
        with pytest.raises(ValueError, match=why):
            mistake()
    dist.barrier()


@pytest.mark.parametrize("is_async", [False, True])
def test_calls_that_differ_raise_on_every_rank_and_write_nothing(is_async, me, n):
    tensor = torch.ones(100_000 if me else 4)
    with pytest.raises(
        RuntimeError, match=r"all_reduce on PE \d: this PE calls .* but PE \d calls"
    ) as raised:
        work = dist.all_reduce(tensor, async_op=is_async)
        work.get_future().wait()
    assert "16 bytes of F32" in str(raised.value) and "400000 bytes" in str(raised.value)
    with pytest.raises(RuntimeError, match="barrier.*broadcast|broadcast.*barrier"):
        dist.broadcast(tensor[:4], 0) if me else dist.barrier()
    assert tensor.eq(1).all()

    expected = [2 if (me, rank) == (0, 1) else 1 for rank in range(n)]
    exchange = functools.partial(
        dist.all_to_all_single, torch.zeros(sum(expected)), torch.ones(n), expected, [1] * n
    )
    if me < 2:
        with pytest.raises(RuntimeError, match=f"rank {1 - me} (sends 4|expects 8)"):
            exchange()
    else:
        exchange()
    dist.all_reduce(tensor[:1])
    assert tensor[0] == n
