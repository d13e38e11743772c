"""Buffers of `deep_ep` in jobs of all shapes. The first argument names the case."""

import os
import re
import sys
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import deep_ep
import rocshmem4py
import rocshmem4py.interop.torch

sys.path.append(str(Path(__file__).parent.parent / "on_experts"))
from reference import (
    batch,
    close,
    dispatch,
    low_latency_layer,
    normal_layer,
    run_batched_experts,
    run_experts,
)


def buffer_of(group, **options):
    return deep_ep.Buffer(group, 1 << 20, 4 << 20, low_latency_mode=True, **options)


def run_layers(buffer, seed=0):
    it = batch(7, seed=seed, ranks=buffer.group_size)
    it.me = buffer.rank
    close(low_latency_layer(buffer, it), it.layer())
    close(normal_layer(buffer, it), it.layer())


def start_gloo():
    """Without a job of oxshmem's, as in a serving engine."""
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group(
        "gloo", f"file://{os.environ['TEST_STORE']}", rank=rank, world_size=size
    )
    return rank


def parts_of_a_job():
    """Two pairs, and three ranks that overlap both, beside a buffer of all four."""
    dist.init_process_group("oxshmem")
    groups = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3], [0, 1, 3])]
    buffers = [
        buffer_of(it) for it in (dist.group.WORLD, *groups) if isinstance(it, dist.ProcessGroup)
    ]
    for seed, buffer in enumerate(buffers * 2):
        run_layers(buffer, seed // len(buffers))
    assert rocshmem4py.rocshmem_n_pes() == 4
    for buffer in buffers:
        buffer.destroy()
    dist.destroy_process_group()


def no_destroy():
    start_gloo()
    for _ in range(3):
        run_layers(buffer := buffer_of(dist.group.WORLD))
    assert rocshmem4py.rocshmem_n_pes() < 0
    return buffer


def after_destroy():
    start_gloo()
    for _ in range(2):
        buffer = buffer_of(dist.group.WORLD)
        run_layers(buffer)
        view = buffer.get_local_buffer_tensor(torch.int32, (2, 3), offset=5)
        buffer.destroy()
        buffer.destroy()
        assert view.fill_(7).sum() == 42
        with pytest.raises(deep_ep.Error, match="destroyed"):
            run_layers(buffer)


def by_mpi():
    from mpi4py import MPI

    run_layers(buffer_of(None, comm=MPI.COMM_WORLD))


def masked_layer(buffer, masked, seed):
    it = batch(7, seed=seed)
    close(low_latency_layer(buffer, it), it.layer(without=masked))
    status = torch.full((it.ranks,), 9, dtype=torch.int32, device=buffer.device)
    buffer.low_latency_query_mask_buffer(status)
    assert status.nonzero()[:, 0].tolist() == masked


def masks():
    """Rank 1 is left out on purpose, then rank 2 is late, and both come back."""
    rank = start_gloo()
    buffer = buffer_of(dist.group.WORLD, enable_shrink=True, timeout=3)
    dist.barrier()
    masked_layer(buffer, [], 0)
    dist.barrier()
    if rank != 1:
        buffer.low_latency_update_mask_buffer(1, True)
        masked_layer(buffer, [1], 1)
        buffer.clean_low_latency_buffer(7, 64, 16)
    if rank not in (1, 2):
        masked_layer(buffer, [1, 2], 2)
        buffer.clean_low_latency_buffer(7, 64, 16)
        masked_layer(buffer, [1, 2], 3)
    dist.barrier()
    buffer.low_latency_clean_mask_buffer()
    buffer.clean_low_latency_buffer(7, 64, 16)
    masked_layer(buffer, [], 4)
    buffer.destroy()


def late_writes():
    """Rank 1 sends its answers long after rank 0 has masked it, into a slot that is in use again."""
    rank = start_gloo()
    buffer = buffer_of(dist.group.WORLD, enable_shrink=True, timeout=30)
    it = batch(7, route="one expert")
    x, topk_idx, weights = it.mine()
    recv_x, _, handle, *_ = buffer.low_latency_dispatch(x, topk_idx, 7, it.experts, use_fp8=False)
    if rank == 1:
        dist.barrier()
        buffer.low_latency_combine(
            recv_x.fill_(77), topk_idx, weights, handle, return_recv_hook=True
        )
        buffer.check()
        dist.barrier()
    else:
        buffer.low_latency_update_mask_buffer(1, True)
        buffer.low_latency_combine(recv_x, topk_idx, weights, handle)
        masked_layer(buffer, [1], 1)
        it = batch(7, seed=2)
        x, topk_idx, weights = it.mine()
        recv_x, count, handle, *_ = buffer.low_latency_dispatch(
            x, topk_idx, 7, it.experts, use_fp8=False
        )
        answers = run_batched_experts(it, recv_x, count)
        out, _, hook = buffer.low_latency_combine(
            answers, topk_idx, weights, handle, return_recv_hook=True
        )
        buffer.check()
        dist.barrier()
        dist.barrier()
        hook()
        close(out, it.layer(without=[1]))
    buffer.destroy()


def death():
    rank = start_gloo()
    buffer = buffer_of(dist.group.WORLD, enable_shrink=True, timeout=3)
    dist.barrier()
    masked_layer(buffer, [], 0)
    dist.barrier()
    if rank == 1:
        os._exit(3)
    for seed in 1, 2:
        masked_layer(buffer, [1], seed)
    buffer.destroy()


def late():
    rank = start_gloo()
    buffer = buffer_of(dist.group.WORLD, timeout=1)
    time.sleep(20 * rank)
    run_layers(buffer)
    sys.exit("the wait has not ended the job")


def every_call():
    """Enough rounds that every slot and slab is used again."""
    rocshmem4py.init_with_torch(backend="gloo")
    buffer = deep_ep.Buffer(dist.group.WORLD, 48 << 10, 1 << 20, low_latency_mode=True)
    for seed in range(3):
        its = [batch(3, 16, seed=seed + 9 * it) for it in range(2)]
        sent = [
            buffer.low_latency_dispatch(
                *it.mine()[:2], 3, it.experts, use_fp8=False, return_recv_hook=True
            )
            for it in its
        ]
        hooks = []
        for it, (recv_x, counts, handle, _, hook) in zip(its, sent):
            hook()
            answers = run_batched_experts(it, recv_x, counts)
            hooks.append(
                buffer.low_latency_combine(answers, *it.mine()[1:], handle, return_recv_hook=True)
            )
        for it, (out, _, hook) in zip(its, hooks):
            hook()
            close(out, it.layer())
        close(low_latency_layer(buffer, it), it.layer())
    it = batch(60, 64)
    for _ in range(2):
        *received, _, handle, _ = dispatch(buffer, it)
        close(buffer.combine(run_experts(it, *received), handle, received[2])[0], it.layer())
    recv_x, *_, handle, _ = dispatch(buffer, batch(0))
    for _ in range(5):
        buffer.combine(recv_x, handle)
    buffer.clean_low_latency_buffer(3, 16, it.experts)
    with pytest.raises(deep_ep.Error):
        buffer.combine(None if buffer.rank == 1 else recv_x, handle)
    with pytest.raises(deep_ep.Error, match="topk_idx has"):
        buffer.low_latency_dispatch(*its[0].mine()[:2], 3, 2)
    run_layers(buffer)
    buffer.destroy()
    rocshmem4py.finalize_with_torch()


def network_bytes():
    """The simulator logs each put. Rank 0 prints their bytes, and the least that could cross."""
    rocshmem4py.init_with_torch(backend="gloo")
    nodes = torch.tensor([int(it) for it in os.environ["OXSHMEM_SIM_NODES"].split(",")])
    size = deep_ep.Config(2).get_nvl_buffer_size_hint(2 * 7168, len(nodes))
    buffer, it = deep_ep.Buffer(dist.group.WORLD, size), batch(int(sys.argv[2]), 7168, 8, 128)
    log, marks = Path(os.environ["OXSHMEM_SIM_LOG"]), []

    def mark():
        rocshmem4py.rocshmem_barrier_all()
        marks.append(log.stat().st_size)
        rocshmem4py.rocshmem_barrier_all()

    mark()
    *received, _, handle, _ = dispatch(buffer, it)
    mark()
    close(buffer.combine(run_experts(it, *received), handle)[0], it.layer())
    mark()
    crossings = sum(
        int((nodes[choices // it.local] == node).any(1).sum())
        for own, choices in zip(nodes, it.topk_idx)
        for node in nodes.unique()
        if node != own
    )
    for name, start, end in zip(["dispatch", "combine"], marks, marks[1:]) if it.me == 0 else ():
        # A put of one word is logged with no size.
        pattern = r"PE (\d+) issues put(?:_nbi)? #\d+: heap\S+ (?:\((\d+) bytes\) )?on PE (\d+)"
        puts = re.findall(pattern, log.read_text()[start:end])
        sent = sum(
            int(size or 8) for source, size, to in puts if nodes[int(source)] != nodes[int(to)]
        )
        print(f"{name}: {sent} bytes cross, of at least {crossings * 2 * it.hidden}")
    buffer.destroy()
    rocshmem4py.finalize_with_torch()


if __name__ == "__main__":
    kept = globals()[sys.argv[1]]()
    print("is right")
