"""Subgroups, and their ends."""

from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import rocshmem4py as shmem


@pytest.mark.parametrize("count", [4, 200_000])
def test_any_ranks_make_a_group_and_several_work_at_once(count, of, me, n):
    lists = [[0, 1, n - 1], [1, 2], [n - 1], list(range(1, n))]
    groups = [(dist.new_group(ranks), ranks) for ranks in lists]
    mine = [(group, ranks, of(me, (count,))) for group, ranks in groups if me in ranks]
    # On a GPU all ranks keep one order.
    order = mine[::-1] if me % 2 and not mine[0][2].is_cuda else mine
    for work in [dist.all_reduce(tensor, group=group, async_op=True) for group, _, tensor in order]:
        work.wait()
    for group, ranks, tensor in mine:
        assert torch.equal(tensor, sum(of(rank, (count,)) for rank in ranks))
        dist.broadcast(tensor := of(me, (count,)), ranks[-1], group)
        assert torch.equal(tensor, of(ranks[-1], (count,)))
        dist.all_to_all(got := [tensor * 0 for _ in ranks], [tensor + me] * len(ranks), group)
        assert all(torch.equal(it, tensor + rank) for it, rank in zip(got, ranks))
        dist.barrier(group)
        dist.destroy_process_group(group)


def test_groups_come_and_go_beside_teams_without_running_out(device, me, n):
    for turn in range(50):
        ranks = [rank for rank in range(n) if rank != turn % n]
        group = dist.new_group(ranks)
        if me in ranks:
            dist.all_reduce(
                tensor := torch.full((1 + turn * 2000,), me, device=device), group=group
            )
            assert tensor.eq(sum(ranks)).all()
            dist.destroy_process_group(group)
            with pytest.raises(RuntimeError, match="has been destroyed"):
                group.barrier()
        if turn % 10 == 0:
            status, team = shmem.rocshmem_team_split_strided(shmem.ROCSHMEM_TEAM_WORLD, 0, 1, n)
            assert status == 0
            shmem.rocshmem_barrier(team)
            shmem.rocshmem_team_destroy(team)


def test_too_many_groups_are_refused_on_every_member(n):
    groups = []
    with pytest.raises(dist.DistBackendError, match="raise ROCSHMEM_MAX_NUM_TEAMS"):
        while len(groups) < 100:
            groups.append(dist.new_group(list(range(n))))
    dist.all_reduce(tensor := torch.ones(30_000), group=groups[-1])
    assert tensor.eq(n).all()
    for group in groups:
        dist.destroy_process_group(group)
    dist.barrier()


def test_a_wait_for_a_slow_rank_can_be_limited_and_taken_up_again(me):
    tensor, go = torch.ones(1), dist.new_group([0, 1])
    if me == 0:
        work = dist.all_reduce(tensor, group=go, async_op=True)
        with pytest.raises(RuntimeError, match="timed out"):
            work.wait(timedelta(milliseconds=20))
        assert not work.is_completed()
    dist.barrier()
    if me < 2:
        dist.all_reduce(tensor, group=go) if me else work.wait()
        assert tensor.item() == 2
        dist.destroy_process_group(go)
