"""Divides one block of the heap, on each PE alone, so that PEs which allocate alike agree.

Where a span goes must not depend on when Python frees a tensor, or on how far a peer has come. So
freed space counts only from a sweep, which happens when nothing fits, and which collects garbage
first. The place is then chosen as if the peers were done with that space, and waited for.
"""

from __future__ import annotations

import gc
import time
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Protocol

# That of torch's own CUDA allocator.
ALIGNMENT = 512
_POLL_SECONDS = 0.001

_start = attrgetter("start")


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


class Sharing(Protocol):
    """Peers that can reach a block."""

    def holders(self) -> list[int]:
        """The PEs that have not released their copies."""

    def waits_for_me(self, pe: int) -> bool:
        """Whether `pe` will release no more until this PE goes on."""


@dataclass(eq=False)
class Owner:
    """Spans that are freed together."""

    spans: list[Span] = field(default_factory=list)
    # Nothing on this PE refers to it, and no work that this PE has queued can touch it.
    is_released: bool = False
    is_swept: bool = False

    def sharings(self) -> Iterable[Sharing]:
        return ()


@dataclass(eq=False)
class Span:
    start: int
    end: int
    owner: Owner


class Arena:
    def __init__(self, start: int, end: int, timeout: float, release: Callable[[], None]) -> None:
        """`release` sets `is_released` in the owners that have died."""
        self.start, self.end = start, end
        self._timeout, self._release = timeout, release
        # In order. A swept span stays until its space is taken.
        self._spans: list[Span] = []
        self._gaps = [range(start, end)]

    def owner_at(self, address: int) -> Owner | None:
        spans = self._overlapping(address, address + 1)
        return spans[0].owner if spans else None

    def take(self, nbytes: int, owner: Owner) -> int:
        """Give `owner` a new span, and return its address."""
        nbytes, holders = aligned(nbytes), set[int]()
        deadline = time.monotonic() + self._timeout
        start = self._find(nbytes, deadline, holders)
        if start is None:
            self._sweep()
            start = self._find(nbytes, deadline, holders)
        if start is None:
            raise RuntimeError(self._why_full(nbytes, holders))
        owner.spans.append(Span(start, start + nbytes, owner))
        insort(self._spans, owner.spans[-1], key=_start)
        return start

    def _find(self, nbytes: int, deadline: float, holders: set[int]) -> int | None:
        while gap := next((it for it in self._gaps if len(it) >= nbytes), None):
            former = {it.owner for it in self._overlapping(gap.start, gap.start + nbytes)}
            for owner in former:
                late = [pe for it in owner.sharings() for pe in _wait_for_release(it, deadline)]
                holders.update(late)
                owner.is_swept = not late
            if all(it.is_swept for it in former):
                for span in (span for owner in former for span in owner.spans):
                    del self._spans[bisect_left(self._spans, span.start, key=_start)]
                self._gaps[self._gaps.index(gap)] = gap[nbytes:]
                return gap.start
            self._find_gaps()
        return None

    def _sweep(self) -> None:
        gc.collect()
        self._release()
        for span in self._spans:
            span.owner.is_swept = span.owner.is_released
        self._find_gaps()

    def _find_gaps(self) -> None:
        used = [it for it in self._spans if not it.owner.is_swept]
        starts, ends = [self.start, *(it.end for it in used)], [*map(_start, used), self.end]
        self._gaps = [gap for gap in map(range, starts, ends) if gap]

    def _overlapping(self, start: int, end: int) -> list[Span]:
        first = bisect_right(self._spans, start, key=attrgetter("end"))
        return self._spans[first : bisect_left(self._spans, end, key=_start)]

    def _why_full(self, nbytes: int, holders: set[int]) -> str:
        live = sum(it.end - it.start for it in self._spans if not it.owner.is_released)
        why = (
            f"there is no room for {nbytes} bytes in the arena of {self.end - self.start}, where "
            f"tensors and handles hold {live}: drop some, or give enable a larger size"
        )
        if holders:
            why += f"; PEs {sorted(holders)} still hold tensors that this PE has dropped"
        return why


def _wait_for_release(sharing: Sharing, deadline: float) -> set[int]:
    """Returns the PEs that it has given up on."""
    while holders := sharing.holders():
        stuck = {pe for pe in holders if time.monotonic() > deadline or sharing.waits_for_me(pe)}
        # One may have released its copy just before it began to wait.
        if late := stuck.intersection(sharing.holders()):
            return late
        time.sleep(_POLL_SECONDS)
    return set()
