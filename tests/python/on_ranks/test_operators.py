"""`torch.ops.oxshmem`, and `torch.compile`."""

import os

import pytest
import torch
import torch.distributed as dist
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.parallel import DistributedDataParallel

import rocshmem4py as shmem
from rocshmem4py.interop import torch as symmetric

ops = torch.ops.oxshmem
# Inductor takes far longer, and test_process_group.py asks for it once.
COMPILER = os.environ.get("TEST_COMPILER", "aot_eager")


def compiled(function):
    return torch.compile(function, fullgraph=True, backend=COMPILER)


def test_the_collectives_and_their_gradients_are_those_of_one_process(of, me, n):
    def ours(x, group):
        return [
            ops.all_reduce(x * 2),
            ops.all_reduce(x, "avg", group),
            ops.all_gather(x.t(), group),
            ops.reduce_scatter(x, "avg"),
            ops.all_to_all(x),
            ops.broadcast(x, 1),
        ]

    def on_rank(rank, xs):
        blocks = [it.chunk(n)[rank] for it in xs]
        return [
            2 * sum(xs),
            sum(xs) / n,
            torch.cat([it.t() for it in xs]),
            sum(blocks) / n,
            torch.cat(blocks),
            xs[1],
        ]

    def loss(rank, results):
        return sum((it * of(rank + at, it.shape)).sum() for at, it in enumerate(results))

    xs = [of(rank, (2 * n, 3)).requires_grad_() for rank in range(n)]
    sum(loss(rank, on_rank(rank, xs)) for rank in range(n)).backward()
    for function in ours, compiled(ours):
        results = function(x := xs[me].detach().requires_grad_(), dist.group.WORLD.group_name)
        loss(me, results).backward()
        torch.testing.assert_close((results, x.grad), (on_rank(me, xs), xs[me].grad))


def test_a_compiled_graph_keeps_the_order_of_puts_signals_and_waits(me, n):
    inbox, signal = (
        symmetric.create_tensor(5, torch.float32),
        symmetric.create_tensor(1, torch.int64),
    )
    signal.zero_()
    symmetric.barrier_all()

    @compiled
    def pass_on(x, inbox, signal, turn):
        ops.put_signal(inbox, x + 1, signal, 1, shmem.ROCSHMEM_SIGNAL_ADD, (me + 1) % n)
        ops.signal_wait_until(signal, shmem.ROCSHMEM_CMP_EQ, turn)
        first = ops.get(inbox, me)
        ops.barrier_all(x)
        ops.put(inbox, first * 2, (me + 1) % n)
        ops.barrier_all(x)
        second = ops.get(inbox, me)
        ops.barrier_all(x)
        return first, second

    for turn in 1, 2:
        first, second = pass_on(torch.full_like(inbox, me * turn), inbox, signal, turn)
        assert (
            first.eq((me - 1) % n * turn + 1).all()
            and second.eq(2 * ((me - 2) % n * turn + 1)).all()
        )


def test_torchs_own_collectives_compile_on_the_group(world, of, me, n):
    @compiled
    def step(x, group):
        y, whole = x * 2, x.new_empty((n * len(x),))
        dist.all_reduce(y)
        dist.all_gather_into_tensor(whole, y + me, group=group)
        return whole

    total = 2 * sum(of(rank, (6,)) for rank in range(n))
    assert torch.equal(step(of(me, (6,)), world), torch.cat([total + rank for rank in range(n)]))


def test_ddp_compiles_and_a_tracer_that_would_miss_a_collective_is_refused(device, me, n):
    model = DistributedDataParallel(torch.nn.Linear(1, 1, bias=False, device=device))
    torch.compile(model, backend=COMPILER)(torch.full((1,), float(me), device=device)).backward()
    assert model.module.weight.grad.item() == pytest.approx((n - 1) / 2)
    with pytest.raises(ValueError, match="make_fx would leave it out"):
        make_fx(lambda it: dist.all_reduce(it))(torch.ones(1, device=device))


def test_a_mistake_is_named(of, me):
    with pytest.raises(RuntimeError, match="'max' has no gradient"):
        ops.all_reduce(of(me, (2,)).requires_grad_(), "max").sum().backward()
    with pytest.raises(ValueError, match="no operator 'mean'"):
        ops.all_reduce(of(me, (2,)), "mean")
    with pytest.raises(ValueError, match="dst is not a symmetric tensor"):
        ops.put(of(me, (2,)), of(me, (2,)), 0)
