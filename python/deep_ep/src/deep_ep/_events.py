"""Events that order a call with the caller's streams. Without a GPU there is nothing to wait for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from typing import Self


# Orders events and calls as the host has queued them.
clock = count()


class EventHandle:
    """A point in a stream, by default the current one."""

    def __init__(self, stream: torch.cuda.Stream | None = None) -> None:
        if stream is None and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            stream = torch.cuda.current_stream()
        self._event = None if stream is None else stream.record_event()
        self._stream, self._time = stream, next(clock)

    def _follows(self, stream: torch.cuda.Stream, time: int) -> bool:
        return self._stream == stream and self._time > time

    def current_stream_wait(self) -> None:
        if self._event is not None:
            self._event.wait()


class EventOverlap:
    """The end of a call, if that is asynchronous. Leaving its `with` block waits for it."""

    def __init__(
        self, event: EventHandle | None = None, extra_tensors: Sequence[torch.Tensor] | None = None
    ) -> None:
        self.event = event
        # What the call may still be using.
        self.extra_tensors = extra_tensors
        self._hooks: list[Callable[[], object]] = []
        self._releases = False

    def current_stream_wait(self, release_handle: bool = False) -> None:
        if self.event is not None:
            self.event.current_stream_wait()
        while self._hooks:
            self._hooks.pop(0)()
        if release_handle:
            self.event = self.extra_tensors = None

    def register_hook_after_wait(self, hook_after_wait: Callable[[], object]) -> None:
        self._hooks.append(hook_after_wait)

    def __call__(self, release_handle: bool = False) -> Self:
        self._releases = release_handle
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.current_stream_wait(self._releases)
        self._releases = False
