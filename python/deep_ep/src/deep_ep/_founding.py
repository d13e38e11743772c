"""How a group's ranks agree on a buffer, and on the job that it lives in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

import _rocshmem4py as native

from ._arguments import Error

# The sizes of the two modes' memory, and the seconds after which a rank is masked.
Options = tuple[int, int, float]
# Those, and the seconds after which a late rank ends the job.
Settings = tuple[Options, float]
# For each job of a rank's: its PE there, how many there are, and how much it has used of any pool.
Jobs = dict[int, list[Any]]


@dataclass(frozen=True)
class Ranks:
    rank: int
    size: int
    gather: Callable[[Any], list[Any]]
    # How many processes the launch has.
    world_size: int

    @staticmethod
    def of(group: dist.ProcessGroup | None, comm: Any = None) -> Ranks:
        if group is None and comm is not None:
            from mpi4py import MPI

            world_size = MPI.COMM_WORLD.Get_size()
            return Ranks(comm.Get_rank(), comm.Get_size(), comm.allgather, world_size)
        if not isinstance(group, dist.ProcessGroup):
            raise Error(f"group is {group!r}: give a process group that has this rank, or comm")

        def gather(mine: Any) -> list[Any]:
            everyones: list[Any] = [None] * group.size()
            dist.all_gather_object(everyones, mine, group)
            return everyones

        return Ranks(group.rank(), group.size(), gather, dist.get_world_size())

    def agree(self, make: Callable[[], Any]) -> list[Any]:
        """Each rank's result of `make`. If that raises on one rank, this does on all."""
        mine: tuple[Any, str | None]
        try:
            mine = make(), None
        except (ValueError, RuntimeError) as error:
            mine = None, f"making a buffer on rank {self.rank}: {error}"
        everyones = self.gather(mine)
        for _, message in mine, *everyones:
            if message:
                raise Error(message)
        return [result for result, _ in everyones]


def found(ranks: Ranks, named: dict[str, Any], settle: Callable[[], Settings]) -> native._Moe:
    """All ranks must give the same `named` arguments, which `settle` checks."""

    def offer() -> Any:
        native._moe_heap_bytes(settle()[0], ranks.size)
        return named, {job: rest for job, *rest in native._moe_jobs()}

    offers = ranks.agree(offer)
    for rank, (theirs, _) in enumerate(offers):
        for name, value in named.items():
            if theirs.get(name) != value:
                raise Error(
                    f"the ranks disagree on {name}: rank {ranks.rank} has {value}, and rank {rank} "
                    f"has {theirs.get(name)}; give all the same"
                )
    options, timeout = settle()
    has_gpu = torch.cuda.is_available()
    if has_gpu and native._device_kind() != "cpu":
        # A job takes the GPU whose context is current, and torch makes its own so only on first use.
        torch.cuda.synchronize()
    try:
        return _place(ranks, [jobs for _, jobs in offers], has_gpu, options, timeout)
    except native._MoeError as error:
        raise Error(f"making a buffer on rank {ranks.rank}: {error}") from None


def _place(
    ranks: Ranks, jobs: list[Jobs], has_gpu: bool, options: Options, timeout: float
) -> native._Moe:
    for job in (it for it in jobs[0] if all(it in theirs for theirs in jobs)):
        pes, sizes, used = zip(*(theirs[job] for theirs in jobs))
        if sizes[0] == ranks.size and (buffer := native._Moe.in_job(job, pes, options, timeout)):
            return buffer
        if used[0] is not None:
            buffer = native._Moe.in_pool(max(used), pes, options, timeout)
            ranks.gather(None)
            return buffer
    uid = ranks.agree(lambda: None if ranks.rank else native.rocshmem_get_uniqueid())[0]
    kind = has_gpu, ranks.size == ranks.world_size and not any(jobs)
    return native._Moe.in_new_job((ranks.rank, ranks.size, uid), kind, options, timeout)
