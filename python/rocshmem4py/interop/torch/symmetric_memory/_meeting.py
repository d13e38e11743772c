"""What the ranks of one group know of one tensor, from their rendezvous.

Each rank gives the meeting a control area in its arena. It holds the signal pad; then a word for
each rank, which that rank sets when it has released its copy; and then the tables for kernels.
"""

from __future__ import annotations

import ctypes
import json
import weakref
from ctypes import c_int, c_uint64, c_void_p
from typing import Any, NamedTuple

from torch._C._distributed_c10d import Store, _resolve_process_group
from torch.distributed import DistError
from torch.distributed import distributed_c10d as c10d

import _rocshmem4py as native

from ._arena import aligned
from ._extension import Members

_KEYS = "oxshmem/symmetric_memory/"
_WORD = 8
_RELEASED, _BUFFERS, _PADS, _PADS_FOR_CALLS, _PES, _TABLES = range(6)


class Place(NamedTuple):
    """What a rank publishes. Its addresses count from the arena's start."""

    job: int
    pe: int
    data: int
    nbytes: int
    control: int
    pad_bytes: int


def control_bytes(pad_bytes: int) -> int:
    return aligned(pad_bytes) + aligned(_TABLES * _WORD * native.rocshmem_n_pes())


def put(address: int, value: Any, pe: int) -> None:
    """Write a ctypes value, and complete the write."""
    native.rocshmem_putmem(address, ctypes.addressof(value), ctypes.sizeof(value), pe)
    native.rocshmem_quiet()


def get(address: int, value: Any, pe: int) -> None:
    native.rocshmem_getmem(ctypes.addressof(value), address, ctypes.sizeof(value), pe)


def _count(store: Store, rank: int, more: int = 0) -> int:
    """How many rendezvous a rank has begun. The store counts them, since it can outlive a job."""
    return store.add(f"{_KEYS}{rank}", more)


class Meeting:
    def __init__(self, group_name: str, base: int, mine: Place) -> None:
        """Meet the group's other ranks. `base` is the arena's start."""
        group = _resolve_process_group(c10d.GroupName(group_name))
        store = c10d._get_process_group_store(group)
        # A store that outlived its group would give a later group its old keys.
        self._store = weakref.ref(store)
        self.rank, self.size = group.rank(), group.size()
        self._base, self.mine, self.pad = base, mine, base + mine.control
        # A peer may signal as soon as it has heard from this rank.
        put(self.pad, ctypes.create_string_buffer(control_bytes(mine.pad_bytes)), mine.pe)
        self.places = self._exchange(store)
        self._check_agreement()
        self.members = self._write_tables()
        self.is_mapped = all(self.members.buffers[: self.size])
        self.tables_for_calls = self._table(_PADS_FOR_CALLS), self._table(_PES)

    def release(self) -> None:
        """Tell the peers that this PE will not touch their copies again."""
        for it in self.places:
            put(self._table(_RELEASED, it) + _WORD * self.rank, c_uint64(1), it.pe)

    def holders(self) -> list[int]:
        released = (c_uint64 * self.size)()
        get(self._table(_RELEASED), released, self.mine.pe)
        return [it.pe for it, is_released in zip(self.places, released) if not is_released]

    def waits_for_me(self, pe: int) -> bool:
        rank, store = [it.pe for it in self.places].index(pe), self._store()
        try:
            return store is not None and _count(store, rank) > _count(store, self.rank)
        except DistError:
            # The store's server has ended.
            return False

    def _exchange(self, store: Store) -> list[Place]:
        prefix = f"{_KEYS}{_count(store, self.rank, 1)}/"
        store.set(f"{prefix}{self.rank}", json.dumps(self.mine))
        return [Place(*json.loads(store.get(f"{prefix}{it}"))) for it in range(self.size)]

    def _check_agreement(self) -> None:
        if any(it.job != self.mine.job for it in self.places):
            raise RuntimeError("the group's ranks are in different jobs: start one job for all")
        for what, sizes, cure in (
            ("tensors", [it.nbytes for it in self.places], "allocate one size on every rank"),
            ("signal pads", [it.pad_bytes for it in self.places], "set one size on every rank"),
        ):
            if len(set(sizes)) > 1:
                raise RuntimeError(f"the ranks' {what} have {sizes} bytes: {cure}")

    def _table(self, table: int, place: Place | None = None) -> int:
        place = place or self.mine
        return self._base + place.control + aligned(place.pad_bytes) + table * _WORD * self.size

    def _write_tables(self) -> Members:
        pointers, base = c_void_p * self.size, self._base
        buffers = pointers(*(native.rocshmem_ptr(base + it.data, it.pe) for it in self.places))
        pads = pointers(*(native.rocshmem_ptr(base + it.control, it.pe) for it in self.places))
        # A call names a peer's memory by the address that it would have on this PE.
        for_calls = pointers(*(base + it.control for it in self.places))
        pes = (c_int * self.size)(*(it.pe for it in self.places))
        tables = bytes(buffers) + bytes(pads) + bytes(for_calls) + bytes(pes)
        put(self._table(_BUFFERS), ctypes.create_string_buffer(tables, len(tables)), self.mine.pe)
        on_device = map(self._table, (_BUFFERS, _PADS, _PES))
        return Members(self.rank, self.size, buffers, pads, pes, *on_device)
