"""Starting a job beside torch.distributed or MPI. Neither is imported until it is asked for."""

from __future__ import annotations

import importlib.util
import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import _rocshmem4py as native

from ._teams import rocshmem_finalize

_TORCH_BACKEND = "cpu:gloo,cuda:nccl"
# Set by launchers whose processes are not the ranks of an MPI job.
_OTHER_LAUNCHERS = ("OXSHMEM_LAUNCH_JOB", "TORCHELASTIC_RUN_ID")

# For each init_with_torch that is not yet matched, whether it made torch's default group.
_made_group: list[bool] = []


def set_hip_device_from_env() -> None:
    """Select the GPU for this process's local rank, modulo the number of GPUs."""
    local_rank, torch = native._local_rank(), sys.modules.get("torch")
    on_gpu = native._device_kind() != "cpu"
    if on_gpu and local_rank is not None and torch and torch.cuda.is_available():
        torch.cuda.set_device(local_rank % torch.cuda.device_count())
    native._open_device()


def _init_by_broadcast(rank: int, size: int, broadcast: Callable[[Any], Any]) -> None:
    # Rank 0 sends its failure too, so that the others do not wait for an id.
    made: bytes | RuntimeError | None = None
    if rank == 0:
        try:
            made = native.rocshmem_get_uniqueid()
        except RuntimeError as error:
            made = error
    uid = broadcast(made)
    if isinstance(uid, RuntimeError):
        raise uid
    native.rocshmem_init_attr(rank, size, uid)


def init_rocshmem_by_uniqueid(group: Any) -> None:
    """Make a job of the ranks of a torch process group, which all call. None is the default one."""
    import torch.distributed as dist

    rank = dist.get_rank(group)
    if rank < 0:
        raise RuntimeError("this process is not in the group: only its members can start a job")

    def broadcast(value: Any) -> Any:
        box = [value]
        root = 0 if group is None else dist.get_global_rank(group, 0)
        dist.broadcast_object_list(box, src=root, group=group)
        return box[0]

    _init_by_broadcast(rank, dist.get_world_size(group), broadcast)


def init_with_torch(
    group: Any = None, backend: str = _TORCH_BACKEND, init_method: str | None = None
) -> None:
    """Make a job of a torch process group. If torch has none, make its default group first."""
    import torch
    import torch.distributed as dist

    makes_group = not dist.is_initialized()
    # PyPI's torch has NCCL on every machine, and cannot start it on one with no GPU.
    if backend == _TORCH_BACKEND and not (dist.is_nccl_available() and torch.cuda.is_available()):
        backend = "gloo"
    if makes_group:
        set_hip_device_from_env()
    if makes_group and "RANK" not in os.environ:
        # Only oxshmem knows this launcher, so the job comes first, and torch takes its ranks.
        native.rocshmem_init()
        if init_method is None and "MASTER_ADDR" not in os.environ:
            init_method = "file://" + shared_file()
        rank, size = native.rocshmem_my_pe(), native.rocshmem_n_pes()
        dist.init_process_group(backend, init_method, rank=rank, world_size=size)
    else:
        if makes_group:
            rank, size = int(os.environ["RANK"]), int(os.environ.get("WORLD_SIZE", "-1"))
            dist.init_process_group(backend, init_method, rank=rank, world_size=size)
        init_rocshmem_by_uniqueid(group)
    _made_group.append(makes_group)


def shared_file() -> str:
    """The path of a new file for this node's PEs to rendezvous at. Torch removes it."""
    path = ""
    if native.rocshmem_my_pe() == 0:
        descriptor, path = tempfile.mkstemp(prefix="oxshmem-torch-")
        os.close(descriptor)
    return os.fsdecode(native._gather_locally(os.fsencode(path))[0])


def finalize_with_torch() -> None:
    """End the job, and torch's default group if init_with_torch made that."""
    import torch.distributed as dist

    rocshmem_finalize()
    if _made_group and _made_group.pop() and dist.is_initialized():
        dist.destroy_process_group()


def init_with_mpi(mpi_comm: Any = None) -> None:
    """Make a job of the ranks of an mpi4py communicator; with none, of all that were launched."""
    if mpi_comm is None:
        # There each process would find itself alone in COMM_WORLD.
        launched_otherwise = any(name in os.environ for name in _OTHER_LAUNCHERS)
        if launched_otherwise or importlib.util.find_spec("mpi4py") is None:
            return native.rocshmem_init()
        from mpi4py import MPI

        mpi_comm = MPI.COMM_WORLD
        # The same happens under any launcher that its MPI does not know.
        if mpi_comm.Get_size() == 1:
            return native.rocshmem_init()
    # A communicator's ranks need not be the launcher's local ranks, which pick the GPUs.
    native._open_device()
    _init_by_broadcast(mpi_comm.Get_rank(), mpi_comm.Get_size(), mpi_comm.bcast)


def finalize_with_mpi() -> None:
    """End the job. MPI goes on."""
    rocshmem_finalize()
