"""The backend's state in one job: its arena, and the blocks that torch has from it."""

from __future__ import annotations

import ctypes
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch._C._distributed_c10d import _SymmetricMemory

import _rocshmem4py as native

from ...._buffer import SymmetricBuffer, rocshmem_get_heap_bases
from .._tensors import _heap_device
from ._arena import ALIGNMENT, Arena, Owner, aligned
from ._meeting import Meeting, Place, control_bytes, get, put
from ._signals import Signals


@dataclass(eq=False)
class Block(Owner):
    """A storage. Its first span has the control area of its first meeting, and then its data."""

    address: int = 0
    nbytes: int = 0
    meetings: list[Meeting] = field(default_factory=list)

    def sharings(self) -> list[Meeting]:
        return self.meetings


class Job:
    def __init__(self, size: int, timeout: float, collect: Callable[[], None]) -> None:
        """All PEs make it together. `collect` calls `drop` for each block that has died."""
        self.size, self.device, self._pe = size, _heap_device(), native.rocshmem_my_pe()
        self._signals = Signals(self.device)
        # Its first word names the job.
        whole = ALIGNMENT + aligned(size)
        self._buffer = SymmetricBuffer(whole, ptr=native.rocshmem_align(ALIGNMENT, whole))
        self._base = self._buffer.ptr
        self._name = self._agree_on_name()
        # Torch follows a handle's pointers unchecked, even once the job has ended.
        bases = rocshmem_get_heap_bases(self._base)
        self.is_mapped = all(bases)
        self._leases = [native._Lease(it).for_view() for it in bases if it]
        self._arena = Arena(self._base + ALIGNMENT, self._base + whole, timeout, self._release)
        self._collect = collect
        self._lock = threading.RLock()
        # Those that torch holds, by their data's addresses; and their meetings, by their pads'.
        self.blocks: dict[int, Block] = {}
        self._meetings: dict[int, Meeting] = {}
        self._dropped: list[Block] = []

    def is_live(self) -> bool:
        return self._buffer._is_live()

    def allocate(self, nbytes: int) -> int:
        block, control = Block(nbytes=nbytes), control_bytes(_SymmetricMemory.signal_pad_size)
        with self._lock:
            block.address = self._arena.take(control + max(nbytes, 1), block) + control
            self.blocks[block.address] = block
        return block.address

    def drop(self, address: int) -> None:
        if block := self.blocks.pop(address, None):
            self._dropped.append(block)

    def rendezvous(self, address: int, group_name: str) -> Meeting:
        if address not in self.blocks:
            raise RuntimeError("the tensor's job has ended: allocate another")
        self._refuse_capture("a tensor's first rendezvous with a group", "call rendezvous")
        block, pad_bytes = self.blocks[address], _SymmetricMemory.signal_pad_size
        with self._lock:
            # A peer may need their space before it can come to this rendezvous.
            self._release(if_shared=True)
            control = block.spans[0].start
            # Groups that shared a pad would take each other's signals.
            if block.meetings or control_bytes(pad_bytes) > address - control:
                control = self._arena.take(control_bytes(pad_bytes), block)
        base = self._base
        mine = Place(self._name, self._pe, address - base, block.nbytes, control - base, pad_bytes)
        meeting = self._meetings[control] = Meeting(group_name, base, mine)
        block.meetings.append(meeting)
        return meeting

    def signal(self, call: str, pad: int, rank: int, channel: int, timeout_ms: int) -> None:
        if pad not in self._meetings:
            raise RuntimeError("the handle's job has ended: allocate another tensor")
        self._signals.launch(call, self._meetings[pad], rank, channel, timeout_ms)

    def locate(self, address: int) -> dict[int, bool] | None:
        """The `Locator` of _placement.py."""
        if not self._arena.start <= address < self._arena.end or not self.is_live():
            return None
        with self._lock:
            block = self._arena.owner_at(address)
        if not isinstance(block, Block) or block.is_released:
            return {}
        is_data = block.address <= address < block.spans[0].end
        is_same_on: dict[int, bool] = {}
        for meeting in block.meetings:
            mine = meeting.mine
            if is_data or 0 <= address - meeting.pad < mine.pad_bytes:
                for it in meeting.places:
                    is_same = it.data == mine.data if is_data else it.control == mine.control
                    is_same_on[it.pe] = is_same and is_same_on.get(it.pe, True)
        return is_same_on

    def _agree_on_name(self) -> int:
        name = ctypes.c_uint64(secrets.randbits(64))
        put(self._base, name, self._pe)
        native.rocshmem_barrier_all()
        get(self._base, name, 0)
        return name.value

    def _release(self, if_shared: bool = False) -> None:
        """Finish all that this PE may do to the dropped blocks, and tell their other holders."""
        self._collect()
        dropped = self._dropped[:]
        if not any(it.meetings or not if_shared for it in dropped):
            return
        self._refuse_capture("reusing the space of dropped tensors", "allocate")
        native.hip_device_synchronize()
        # The end of a kernel does not complete its puts.
        native.rocshmem_quiet_on_stream(0)
        native._drain_stream(0)
        native.rocshmem_quiet()
        for block in dropped:
            for meeting in block.meetings:
                meeting.release()
                self._meetings.pop(meeting.pad, None)
            block.is_released = True
        del self._dropped[: len(dropped)]

    def _refuse_capture(self, what: str, cure: str) -> None:
        if self.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            raise RuntimeError(f"{what} cannot be captured: {cure} before the capture")
