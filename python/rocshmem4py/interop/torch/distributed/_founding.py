"""How a process group's ranks come to a job and to a group, through torch's store, and leave them."""

from __future__ import annotations

import atexit
import importlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import parse_qsl, urlparse

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FileStore, Store

import _rocshmem4py as native

from ...._start import shared_file

NAME = "oxshmem"
# A rank that leaves during an exception waits this many seconds for the others, and then fails the job.
_PATIENCE = 2.0

# What ends each group of this process.
_enders: dict[native._Group, Callable[[], None]] = {}
# The process that has made one init on behalf of all those groups.
_holder: int | None = None


def _hold_job(place: tuple[int, int, bytes] | None = None) -> None:
    global _holder
    if _holder is None or native.rocshmem_n_pes() < 0:
        native._start(torch.cuda.is_available(), place)
        _holder = os.getpid()


def _release_job() -> None:
    global _holder
    if _holder == os.getpid() and not _enders:
        _holder = None
        native._leave_job(None if sys.exc_info()[1] is None else _PATIENCE)


@atexit.register
def _end_all() -> None:
    global _holder
    # After an uncaught exception this rank just ends, and the others' waits then raise.
    if _holder == os.getpid() and not hasattr(sys, "last_value"):
        _holder = None
        for end in list(_enders.values()):
            end()
        native._leave_job_at_exit()


class _Rounds:
    """All-gathers through a store, which may hold the keys of earlier groups of the same name."""

    def __init__(self, store: Store, rank: int, size: int) -> None:
        self._store, self._rank, self._size = store, rank, size
        self._prefix = f"{NAME}/{size}/{store.add(f'{NAME}/{size}/made/{rank}', 1)}"
        self._round = 0

    def gather(self, make: Callable[[], Any]) -> list[Any]:
        """Each rank's result of `make`. If that raises on one rank, this does on all."""
        self._round += 1
        keys = [f"{self._prefix}/{self._round}/{rank}" for rank in range(self._size)]
        try:
            mine = {"result": make()}
        except RuntimeError as error:
            mine = {"error": str(error)}
        self._store.set(keys[self._rank], json.dumps(mine))
        if native.rocshmem_n_pes() > 0 and native._is_simulated():
            deadline = time.monotonic() + self._store.timeout.total_seconds()  # type: ignore[attr-defined]
            while not self._store.check(keys) and time.monotonic() < deadline:
                native._pause()
        everyones = [json.loads(self._store.get(key)) for key in keys]
        for said in [mine, *everyones]:
            if "error" in said:
                raise dist.DistBackendError(said["error"])
        return [said["result"] for said in everyones]


def found_group(store: Store, rank: int, size: int, end: Callable[[], None]) -> native._Group:
    """Make a group with the other ranks, and first a job if they have none. `end` is called at exit."""
    rounds, made = _Rounds(store, rank, size), list[native._Group]()

    def state() -> dict[str, Any]:
        if (n_pes := native.rocshmem_n_pes()) > 0:
            return {"n_pes": n_pes, "has_room": native._group_offer() is not None}
        return {"n_pes": 0, "uid": native.rocshmem_get_uniqueid().hex() if rank == 0 else None}

    try:
        states = rounds.gather(state)
        have_room = [it.get("has_room") for it in states]
        if all(have_room):
            _hold_job()
        elif {it["n_pes"] for it in states} in ({0}, {size}) and not any(have_room):
            uid = states[0].get("uid")
            _hold_job(None if uid is None else (rank, size, bytes.fromhex(uid)))
            native._prepare_groups()
        else:
            raise dist.DistBackendError(
                f"a group of {size} ranks cannot be made on rank {rank}, since they are not all in one "
                f'job that has had a group: first make an "{NAME}" group of all the ranks'
            )
        # All have closed their earlier groups by now, so the offers count those slots as free.
        offers = rounds.gather(native._group_offer)
        rounds.gather(lambda: made.append(native._Group(offers)))
    except BaseException:
        for group in made:
            group.close()
        _release_job()
        raise
    _enders[made[0]] = end
    return made[0]


def end_group(group: native._Group) -> None:
    """Close a group. The last one ends the job, unless the program has made an init of its own."""
    if _enders.pop(group, None):
        group.close()
        _release_job()


def rendezvous_under_any_launcher() -> None:
    """Have env:// take from the job what `oshrun`, `mpirun` and `srun` leave out of the environment."""
    handlers = importlib.import_module("torch.distributed.rendezvous")._rendezvous_handlers
    torchs = handlers["env"]

    def rendezvous(url: str, **options: Any) -> Iterator[tuple[Store, int, int]]:
        given = dict(parse_qsl(urlparse(url).query))
        has_rank, has_address = "rank" in given or "RANK" in os.environ, "MASTER_ADDR" in os.environ
        if has_rank and has_address or native._local_rank() is None:
            yield from torchs(url, **options)
            return
        _hold_job()
        rank = int(given.get("rank", os.environ.get("RANK", native.rocshmem_my_pe())))
        size = native.rocshmem_n_pes()
        if has_address:
            yield from torchs(f"env://?rank={rank}&world_size={size}", **options)
        else:
            yield FileStore(shared_file(), size), rank, size

    handlers["env"] = rendezvous
