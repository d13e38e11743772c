"""Runs the programs of an interpreted grid, one at a time.

A program runs until it ends or has to wait, and then another does, so programs may wait for each
other as on a GPU. Each has a thread, but only to keep its stack. The launching thread makes all the
library's calls, because a call from a second thread would end the simulator's time-slicing.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import queue
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import triton.language as tl
from triton.runtime.interpreter import interpreter_builder, interpreter_semantic

import _rocshmem4py as native

# At most this many programs have begun and not ended, as if no more fitted on the GPU.
RESIDENT = 1024

# A program's number, what it calls, and the file and line at which it does.
Site: TypeAlias = tuple[int, str, str, int]


@dataclasses.dataclass
class _Waits:
    site: Site
    words: Sequence[int]


@dataclasses.dataclass
class _Ends:
    error: BaseException | None


class _Cancelled(BaseException):
    """Unwinds a program whose launch has failed."""


class Program(threading.Thread):
    """Its methods are for the kernel's code, apart from `resume` and `cancel`."""

    def __init__(
        self, grid: native._Grid, number: int, index: Sequence[int], body: Callable[[], object]
    ) -> None:
        super().__init__(name=f"program {number}", daemon=True)
        self.grid, self.number, self._index, self._body = grid, number, index, body
        # Work for the launching thread, a wait, the program's end, or None to give way.
        self._requests = queue.SimpleQueue[Callable[[], object] | _Waits | _Ends | None]()
        self._replies = queue.SimpleQueue[Any]()
        self._polled: set[bytes] = set()

    def run(self) -> None:
        try:
            self._body()
        except BaseException as error:  # noqa: BLE001 - the launching thread raises it.
            self._requests.put(_Ends(error))
        else:
            self._requests.put(_Ends(None))

    def _ask(self, request: Callable[[], object] | _Waits | None) -> Any:
        self._requests.put(request)
        if isinstance(reply := self._replies.get(), BaseException):
            raise reply
        return reply

    def site(self, name: str) -> Site:
        frame = sys._getframe()
        ours = ("rocshmem4py", "triton")
        while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ours:
            frame = frame.f_back
        return self.number, name, frame.f_code.co_filename, frame.f_lineno

    def call(self, name: str, words: Sequence[int]) -> None:
        self._ask(functools.partial(self.grid.call, self.site(name), words))

    def wait(self, name: str, words: Sequence[int]) -> None:
        site = self.site(name)
        if self._ask(lambda: self.grid.wait([(site, words)], False)) is None:
            self._ask(_Waits(site, words))

    def give_way(self) -> None:
        self._ask(None)

    def polled(self, addresses_and_values: bytes) -> None:
        """A program that reads what it has read before may be spinning, so others get a turn."""
        if addresses_and_values in self._polled:
            self._polled.clear()
            self._ask(lambda: self.grid.wait([], False))
            self.give_way()
        self._polled.add(addresses_and_values)

    def resume(self) -> _Waits | _Ends | None:
        interpreter_builder.set_grid_idx(*self._index)
        if self.ident is None:
            self.grid.begin(self.number)
            self.start()
        else:
            self._replies.put(None)
        while callable(request := self._requests.get()):
            try:
                self._replies.put(request())
            except RuntimeError as refusal:
                # Raised in the program, it shows the kernel's line.
                self._replies.put(refusal)
        return request

    def cancel(self) -> None:
        self._replies.put(_Cancelled())


def is_running() -> bool:
    return isinstance(threading.current_thread(), Program)


def current() -> Program:
    program = threading.current_thread()
    assert isinstance(program, Program)
    return program


def scalar(value: float) -> tl.tensor:
    return interpreter_semantic.to_tensor(value)


def run(grid: native._Grid, shape: Sequence[int], body: Callable[[], object]) -> None:
    interpreter_builder.set_grid_dim(*shape)
    # As on a GPU, the first axis varies fastest.
    indices = enumerate(it[::-1] for it in itertools.product(*map(range, reversed(shape))))
    upcoming = next(indices, None)
    live: set[Program] = set()
    waiting: list[tuple[Program, _Waits]] = []
    ready = collections.deque[Program]()
    try:
        while upcoming or live:
            may_begin = upcoming is not None and len(live) < RESIDENT
            waits = [(it.site, it.words) for _, it in waiting]
            if waits and (over := grid.wait(waits, not (may_begin or ready))) is not None:
                program = waiting.pop(over)[0]
            elif upcoming and may_begin:
                program, upcoming = Program(grid, *upcoming, body), next(indices, None)
                live.add(program)
            else:
                program = ready.popleft()
            match program.resume():
                case _Waits() as wait:
                    waiting.append((program, wait))
                case _Ends(error):
                    live.remove(program)
                    program.join()
                    grid.end(program.number)
                    if error is not None:
                        raise error
                case None:
                    ready.append(program)
    finally:
        for program in live:
            program.cancel()
            grid.end(program.number)
        grid.finish()
