"""Torch's rules for streams, and graphs."""

import torch
import torch.distributed as dist

COUNTS = [64, 3_000_001]
CYCLES = 200_000_000


def calls(tensor, me, n):
    """Makes a call of each kind, and gives what they write."""
    whole, shares, passed = tensor.new_empty((n, len(tensor))), torch.empty_like(tensor), tensor * 0
    dist.all_gather_into_tensor(whole, tensor)
    work = dist.reduce_scatter_tensor(shares, whole, dist.ReduceOp.AVG, async_op=True)
    dist.all_reduce(total := tensor.clone())
    ring = [
        dist.P2POp(dist.isend, tensor, (me + 1) % n),
        dist.P2POp(dist.irecv, passed, (me - 1) % n),
    ]
    for it in [work, *dist.batch_isend_irecv(ring)]:
        it.wait()
    return shares, total, passed


def check(results, first, me, n):
    expected = first + me, n * first + sum(range(n)), first + (me - 1) % n
    assert all(it.eq(value).all() for it, value in zip(results, expected))


def test_calls_follow_the_current_stream_and_the_host_waits_for_none(gpu, me, n):
    for count in COUNTS:
        with torch.cuda.stream(torch.cuda.Stream()):
            check(calls(torch.full((count,), 1.0 + me, device=gpu), me, n), 1, me, n)
            torch.cuda._sleep(CYCLES)
            slept = torch.cuda.current_stream().record_event()
            results = calls(torch.full((count,), 5.0 + me, device=gpu), me, n)
            assert not slept.query()
            check(results, 5, me, n)


def test_a_graph_replays_them(gpu, me, n):
    for count in COUNTS:
        tensor, graph = torch.zeros(count, device=gpu), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            results = calls(tensor, me, n)
        for first in 2, 3, 7:
            tensor.fill_(first + me)
            graph.replay()
            check(results, first, me, n)
            check(calls(tensor + 1, me, n), first + 1, me, n)


def test_a_tensor_that_is_dropped_is_not_used_again_before_its_call_ends(gpu, me, n):
    if me == 0:
        torch.cuda._sleep(CYCLES)
    whole = torch.empty(n * COUNTS[1], device=gpu)
    dist.all_reduce(torch.ones(1, device=gpu), async_op=True)
    dist.all_gather_into_tensor(whole, torch.ones(COUNTS[1], device=gpu), async_op=True)
    others = [torch.zeros(COUNTS[1], device=gpu) for _ in range(4)]
    dist.barrier()
    assert whole.eq(1).all() and not any(it.any() for it in others)
