"""Makes the backend torch's, and routes torch's calls to the current job."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed._symmetric_memory as torch_symmetric
from torch._C._distributed_c10d import _SymmetricMemory

import _rocshmem4py as native

from .._placement import set_locator
from .._tensors import _heap_device, _require_usable_heap
from ._extension import Extension
from ._job import Job

NAME = "OXSHMEM"
_DEFAULT_SIZE = 256 << 20

# The last is the current one. An earlier one keeps its heap mapped while it has blocks.
_jobs: list[Job] = []


def _error(call: str, why: object) -> RuntimeError:
    pe = native.rocshmem_my_pe()
    return RuntimeError(f"symmetric_memory.{call}{f' on PE {pe}' if pe >= 0 else ''}: {why}")


def enable(size: int | None = None, *, timeout: float = 60) -> None:
    """Allocate an arena of `size` bytes on the heap, and have torch's symmetric memory use it.

    Every PE calls it, after the job has started. The default size is 256 MiB. A later call in the
    same job does nothing. An allocation waits up to `timeout` seconds for peers to release the
    space that it would reuse.
    """
    try:
        _enable(None if size is None else operator.index(size), float(timeout))
    except RuntimeError as error:
        raise _error("enable", error) from None


def _enable(size: int | None, timeout: float) -> None:
    if size is not None and size <= 0:
        raise ValueError(f"an arena cannot have {size} bytes")
    if native.rocshmem_n_pes() < 0:
        raise RuntimeError("there is no job: call init_with_torch or rocshmem_init first")
    if _jobs and _jobs[-1].is_live():
        if size and size > _jobs[-1].size:
            raise RuntimeError(f"the arena has {_jobs[-1].size} bytes: give {size} the first time")
        return
    _require_usable_heap()
    _extension().offer(_heap_device())
    try:
        _SymmetricMemory.set_backend(NAME)
    except RuntimeError as error:
        raise RuntimeError(
            f"torch keeps the backend that it has ({error}): call enable before any other use of "
            "symmetric memory"
        ) from None
    # Torch would hand out an earlier job's memory from these.
    for cache in "_group_name_to_workspace_tensor", "_symm_mem_pools":
        getattr(torch_symmetric, cache, {}).clear()
    job = Job(size or _DEFAULT_SIZE, timeout, _collect)
    _jobs.append(job)
    _collect()
    set_locator(job.locate)
    if not job.is_mapped:
        _guard_signal_pads()


@functools.cache
def _extension() -> Extension:
    return Extension(allocate=_allocate, rendezvous=_rendezvous, signal=_signal)


def _collect() -> None:
    for address in _extension().dropped():
        for job in _jobs:
            job.drop(address)
    _jobs[:-1] = [it for it in _jobs[:-1] if it.blocks]


def _in_job(call: str, work: Callable[[Job], Any]) -> Any:
    try:
        if not _jobs or not _jobs[-1].is_live():
            raise RuntimeError("this job has no arena: start a job, and call enable on every PE")
        return work(_jobs[-1])
    except RuntimeError as error:
        raise _error(call, error) from None


def _allocate(nbytes: int, on_gpu: bool, gpu: int, address: Any) -> None:
    def allocate(job: Job) -> int:
        asked = torch.device("cpu")
        if on_gpu:
            asked = torch.device("cuda", torch.cuda.current_device() if gpu < 0 else gpu)
        if asked != job.device:
            raise RuntimeError(f"the tensor is for {asked}: use the heap's device, {job.device}")
        return job.allocate(nbytes)

    address[0] = _in_job("empty", allocate)


def _rendezvous(address: int, group: bytes, members: Any) -> None:
    if not group:
        raise _error("rendezvous", "neither it nor the allocation names a group: give one")
    members[0] = _in_job("rendezvous", lambda job: job.rendezvous(address, group.decode())).members


def _signal(call: bytes, pad: int, rank: int, channel: int, timeout_ms: int) -> None:
    name = call.decode()
    _in_job(name, lambda job: job.signal(name, pad, rank, channel, timeout_ms))


@functools.cache
def _guard_signal_pads() -> None:
    """Torch refuses a null pointer to a buffer, but makes a tensor of one to a signal pad."""
    unguarded = _SymmetricMemory.get_signal_pad

    @functools.wraps(unguarded)
    def get_signal_pad(self: _SymmetricMemory, rank: int, *args: Any, **kwargs: Any) -> Any:
        if 0 <= rank < self.world_size and not self.signal_pad_ptrs[rank]:
            why = f"the heap of rank {rank} is not mapped on this backend: use put_signal"
            raise _error("get_signal_pad", why)
        return unguarded(self, rank, *args, **kwargs)

    _SymmetricMemory.get_signal_pad = get_signal_pad  # type: ignore[method-assign]
