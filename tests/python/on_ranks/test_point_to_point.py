"""Sends and receives."""

import pytest
import torch
import torch.distributed as dist

LONG = 1_000_003


@pytest.mark.parametrize("count", [0, 3, LONG])
def test_a_batch_passes_between_all_pairs(count, of, me, n):
    peers = [rank for rank in range(n) if rank != me]
    got = {rank: of(99, (count, 2))[:, 0] for rank in peers}
    batch = [dist.P2POp(dist.isend, of(me * n + rank, (count,)), rank) for rank in peers]
    batch += [dist.P2POp(dist.irecv, got[rank], rank) for rank in peers]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    assert all(torch.equal(got[rank], of(rank * n + me, (count,))) for rank in peers)


def test_a_pipeline_keeps_its_order(of, me, n):
    for count in 5, LONG, 0, 70:
        tensor = of(me, (count,))
        if me > 0:
            assert dist.recv(tensor, me - 1) == me - 1
        if me < n - 1:
            dist.send(tensor, me + 1)
        assert torch.equal(tensor, of(0, (count,)))


# On a GPU a receive that waits holds up the streams that share its hardware queue, as NCCL's does.
@pytest.mark.parametrize("device", [torch.device("cpu")])
def test_groups_and_collectives_do_not_take_each_others_messages(of, me, n):
    other = dist.new_group(list(range(n)))
    first, second, whole = of(me, (9,)), of(me + n, (9,)), of(me, (n,))
    works = []
    if me == 1:
        works = [dist.irecv(second, 0, other), dist.irecv(first, 0)]
    dist.all_to_all_single(whole, whole.clone(), [1] * n, [1] * n)
    if me == 0:
        works = [dist.isend(first, 1), dist.isend(second, 1, other)]
    for work in works:
        work.get_future().wait()
    assert me > 1 or torch.equal(first, of(0, (9,))) and torch.equal(second, of(n, (9,)))
    assert torch.equal(whole, torch.stack([of(rank, (n,))[me] for rank in range(n)]))
    dist.destroy_process_group(other)


def test_a_message_has_a_future(of, me):
    if me < 2:
        work = (dist.irecv if me else dist.isend)(of(me, (9,)), 1 - me)
        assert torch.equal(work.get_future().wait()[0], of(0, (9,)))


def test_tags_match_in_any_order_and_any_rank_may_be_the_source(me, n):
    if me > 0:
        works = [
            dist.isend(torch.full((size,), me * tag), 0, tag=tag)
            for tag, size in [(1, LONG), (2, 1)]
        ]
        assert all(work.wait() for work in works)
        return
    for tag, size in (2, 1), (1, LONG):
        sources = []
        for _ in range(1, n):
            sources.append(dist.recv(tensor := torch.zeros(size, dtype=torch.int64), tag=tag))
            assert tensor.eq(sources[-1] * tag).all()
        assert sorted(sources) == list(range(1, n))


def test_a_message_moves_while_its_rank_waits_for_something_else(me):
    tensor = torch.full((LONG,), me)
    work = dist.isend(tensor, 1) if me == 0 else None
    if me == 1:
        dist.recv(tensor, 0)
        assert tensor.eq(0).all()
    dist.barrier()
    assert work is None or work.wait() and work.is_completed()


def test_a_message_of_another_size_is_refused_and_later_ones_arrive(me):
    tensor = torch.full((2 + me,), me)
    if me == 0:
        dist.send(torch.zeros(LONG), 1)
        dist.barrier()
        dist.send(tensor, 1)
        return
    if me == 1:
        with pytest.raises(
            RuntimeError, match="recv on PE 1: PE 0 sent 4000012 bytes where this PE expects 24"
        ):
            dist.recv(tensor, 0)
        assert tensor.tolist() == [1, 1, 1]
    dist.barrier()
    if me == 1:
        dist.recv(tensor[:2], 0)
        assert tensor.tolist() == [0, 0, 1]
