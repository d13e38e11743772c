"""A process group's start and end. The first argument names what happens."""

import os
import signal
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.multiprocessing

import rocshmem4py as shmem
import rocshmem4py.interop.torch


def summed(device="cpu"):
    dist.all_reduce(tensor := torch.ones(1, device=device))
    return int(tensor)


def twice():
    for size in 1, 2:
        dist.init_process_group("oxshmem")
        print(f"rank {dist.get_rank()} counts {summed()}", flush=True)
        # Torch gives a group of another size the same name each time.
        dist.new_group(list(range(size)))
        dist.destroy_process_group()
        assert shmem.rocshmem_n_pes() == -1
    # The end of the process does as well.
    dist.init_process_group("oxshmem")


def exits(how):
    """Rank 1 fails while rank 0 is busy."""
    dist.init_process_group("oxshmem")
    if dist.get_rank() == 0:
        time.sleep(100)
    try:
        sys.exit(3)
    finally:
        if how == "finally":
            dist.destroy_process_group()


def beside_gloo():
    dist.init_process_group("gloo")
    pair = dist.new_group([0, 2], backend="oxshmem")
    if dist.get_rank() != 1:
        dist.all_reduce(tensor := torch.ones(1), group=pair)
        print(f"rank {dist.get_rank()} counts {int(tensor)}", flush=True)
    try:
        dist.new_group(backend="oxshmem")
    except dist.DistBackendError as error:
        print(error, flush=True)
    dist.destroy_process_group()


def failing(rank, folder):
    """Rank 1 fails in one way after another. The others say what they are told, and go on."""

    def join(name, size=3, seconds=60):
        store = dist.FileStore(f"{folder}/{name}", size)
        dist.init_process_group(
            "oxshmem",
            store=store,
            rank=min(rank, size - 1),
            world_size=size,
            timeout=timedelta(seconds=seconds),
        )

    def report(name, call):
        try:
            call()
        except RuntimeError as error:
            print(f"{name}: {error}", flush=True)

    join("leaves")
    if rank != 1:
        report("leaves", summed if rank == 0 else lambda: dist.recv(torch.ones(1), 1))
    dist.destroy_process_group()

    join("late")
    if rank == 0:
        report("late", lambda: dist.monitored_barrier(timeout=timedelta(seconds=0.3)))
        report("late again", summed)
        dist.FileStore(f"{folder}/told", -1).set("told", "")
    dist.FileStore(f"{folder}/told", -1).wait(["told"])
    dist.destroy_process_group()

    join("dies")
    dist.barrier()
    if rank == 1:
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGKILL)
    report("dies", summed if rank == 0 else dist.all_reduce(torch.ones(1), async_op=True).wait)
    dist.destroy_process_group()

    join("after", size=2)
    print(f"the rest count {summed()}", flush=True)
    dist.destroy_process_group()


def with_a_store(folder):
    context = torch.multiprocessing.get_context("fork")
    ranks = [context.Process(target=failing, args=(rank, folder)) for rank in range(3)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    print("statuses", [process.exitcode for process in ranks])


def on_a_gpu(how):
    dist.init_process_group("oxshmem", timeout=timedelta(seconds=2 if how == "late" else 60))
    summed("cuda")
    if dist.get_rank() == 1 and how != "differs":
        os.kill(os.getpid(), signal.SIGKILL) if how == "dies" else time.sleep(60)
    dist.all_reduce(torch.ones(1 + dist.get_rank(), device="cuda"))
    torch.cuda.synchronize()


globals()[sys.argv[1]](*sys.argv[2:])
