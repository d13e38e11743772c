"""Starts and ends a job in each way in turn, under any launcher. Its argument names that one."""

import sys

import torch
import torch.distributed as dist

import rocshmem4py as shmem


def work(way, pes):
    me, n = shmem.rocshmem_my_pe(), shmem.rocshmem_n_pes()
    assert (me, n) == (pes.index(launched_as), len(pes)), (way, me, n)
    total = shmem.rocshmem_calloc(1, 8)
    shmem.rocshmem_long_atomic_add(total, launched_as, 0)
    shmem.rocshmem_barrier_all()
    assert shmem.rocshmem_long_atomic_fetch(total, 0) == sum(pes)
    shmem.rocshmem_team_split_strided(shmem.ROCSHMEM_TEAM_WORLD, 0, 1, n)
    assert len(shmem._live_teams) == 1
    sys.stdout.write(f"{way} works\n")


shmem.set_hip_device_from_env()
shmem.rocshmem_init()
launched_as, everyone = shmem.rocshmem_my_pe(), list(range(shmem.rocshmem_n_pes()))
work("rocshmem_init", everyone)
shmem.rocshmem_finalize()

shmem.init_with_mpi()
work("init_with_mpi", everyone)
shmem.finalize_with_mpi()

if sys.argv[1] == "mpirun":
    from mpi4py import MPI

    shmem.init_with_mpi(MPI.COMM_WORLD.Split(launched_as % 2, -launched_as))
    work("a communicator", everyone[launched_as % 2 :: 2][::-1])
    shmem.finalize_with_mpi()

shmem.init_with_torch()
work("init_with_torch", everyone)
count = torch.ones(1)
dist.all_reduce(count)
assert (count.item(), dist.get_rank()) == (len(everyone), launched_as)
shmem.rocshmem_finalize()

group = dist.new_group(everyone[1:], backend="gloo")
if launched_as > 0:
    shmem.init_rocshmem_by_uniqueid(group)
    work("a group", everyone[1:])
    shmem.rocshmem_finalize()
dist.barrier(dist.new_group(backend="gloo"))
shmem.finalize_with_torch()
assert not dist.is_initialized() and not shmem._live_teams and shmem.rocshmem_n_pes() == -1
