"""What a call gives back: something to wait for, and a future."""

from __future__ import annotations

import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

import _rocshmem4py as native

_NO_TIMEOUT = timedelta(0)


class _Worker(threading.local):
    # The group whose asynchronous call this thread is running, or the callbacks of that.
    group: native._Group | None = None


worker = _Worker()


def seconds_of(timeout: timedelta | None) -> float | None:
    """None if torch's `timeout` sets no limit."""
    return timeout.total_seconds() if timeout and timeout > _NO_TIMEOUT else None


class Work(dist.Work):
    """A call that is complete, or that is in the order of the stream on which it was made."""

    def __init__(self, results: list[Tensor]) -> None:
        super().__init__()
        self.results = results

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def exception(self) -> Exception | None:
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def synchronize(self) -> None:
        self.wait()

    def result(self) -> list[Tensor]:
        return self.results

    def get_future(self) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(self.results)
        return future


class HostWork(Work):
    """A collective on CPU tensors, which the group's worker thread runs."""

    def __init__(
        self,
        results: list[Tensor],
        run: Callable[[], None],
        group: native._Group,
        last: Callable[[], HostWork | None],
    ) -> None:
        super().__init__(results)
        self._last = last
        self._error: Exception | None = None
        self._group, self._has_run, self._is_waited_for = group, False, False
        self._future: Future[Any] = Future()
        self._run: Callable[[], None] | None = run
        self._end = group.submit(self._work)

    def _work(self) -> None:
        run, self._run, worker.group = self._run, None, self._group
        try:
            assert run
            run()
        except Exception as error:  # noqa: BLE001 - It is raised again by whoever waits.
            self._error = error
        self._has_run = True
        try:
            self._future.set_result(None)
        finally:
            worker.group = None

    def _outcome(self, _: object = None) -> list[Tensor]:
        if self._error:
            raise self._error
        return self.results

    def drain(self, seconds: float | None = None) -> bool:
        """Wait until it has run, and its future's callbacks too, unless this thread is in one."""
        if worker.group is not self._group:
            return self._end.wait(seconds)
        if not self._has_run:
            raise RuntimeError(
                "a future's callback cannot wait for a later collective of its group: make that one in the callback"
            )
        return True

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not self.drain(seconds_of(timeout)):
            raise dist.DistBackendError(
                f"a collective on PE {native.rocshmem_my_pe()} timed out after {timeout}"
            )
        self._is_waited_for = True
        self._outcome()
        return True

    def is_completed(self) -> bool:
        return self._has_run if worker.group is self._group else self.drain(0)

    def exception(self) -> Exception | None:
        return self._error

    def get_future(self) -> Future[Any]:
        """Before a `wait`, it ends with the group's last call so far. A collective that a callback makes
        then has the same place in the order on all ranks, whichever thread runs the callback."""
        is_past = self._is_waited_for or worker.group is self._group
        last = self if is_past else self._last() or self
        # The simulator cannot run the worker while this thread waits for a future.
        if not last._has_run and native._is_simulated():
            last.drain()
        return last._future.then(self._outcome)


class HostMessage(Work):
    """A send or a receive of a CPU tensor. `settle` is what is left to do once it has ended."""

    def __init__(
        self,
        tensor: Tensor,
        group: native._Group,
        message: native._Posted,
        settle: Callable[[], None],
    ) -> None:
        super().__init__([tensor])
        self._group, self._message, self._settle = group, message, settle
        self._peer: int | None = None

    def _ended(self, peer: int | None) -> bool:
        if peer is not None:
            self._settle()
            self._peer = peer
        return peer is not None

    def wait(self, timeout: timedelta | None = None) -> bool:
        return self._peer is not None or self._ended(
            self._group.wait(self._message, seconds_of(timeout))
        )

    def is_completed(self) -> bool:
        return self._peer is not None or self._ended(self._group.test(self._message))

    def _source_rank(self) -> int:
        self.wait()
        assert self._peer is not None
        return self._peer

    source_rank = _source_rank

    def get_future(self) -> Future[Any]:
        return _in_a_thread(self)


class StreamWork(Work):
    """Work on a stream of the group's. It keeps its tensors' memory from other uses until that ends."""

    def __init__(self, results: list[Tensor]) -> None:
        super().__init__(results)
        self._queued: tuple[torch.cuda.Stream, torch.cuda.Event] | None = None
        self._used: list[Tensor] = []

    def queue(self, stream: torch.cuda.Stream, run: Callable[[], None], used: list[Tensor]) -> None:
        """Have `run` queue its work on `stream`, behind what the current stream has now."""
        stream.wait_stream(torch.cuda.current_stream(stream.device))
        with torch.cuda.stream(stream):
            run()
        self._queued, self._used = (stream, stream.record_event()), used

    def _place(self) -> tuple[torch.cuda.Stream, torch.cuda.Event]:
        if self._queued is None:
            raise RuntimeError(
                "this work is part of a batch that has not ended: wait after its end"
            )
        return self._queued

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Have the current stream wait. The host does not."""
        stream, end = self._place()
        torch.cuda.current_stream(stream.device).wait_event(end)
        self._used = []
        return True

    def block_current_stream(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        return bool(self._place()[1].query())  # type: ignore[no-untyped-call]

    def get_future(self) -> Future[Any]:
        stream, _ = self._place()
        future: Future[Any] = Future(devices=[stream.device])
        # The future holds the results, and records the streams that wait for it in their storage.
        with torch.cuda.stream(stream):
            future.set_result(self.results)
        return future

    def __del__(self) -> None:
        for tensor in self._used:
            if not tensor.is_sparse:
                tensor.record_stream(self._place()[0])


class Works(Work):
    """All the calls of a coalesced block."""

    def __init__(self, parts: list[Work]) -> None:
        super().__init__([tensor for part in parts for tensor in part.results])
        self._parts = parts

    def wait(self, timeout: timedelta | None = None) -> bool:
        return all([part.wait(timeout) for part in self._parts])  # noqa: C419 - Each must be waited for.

    def is_completed(self) -> bool:
        return all(part.is_completed() for part in self._parts)

    def get_future(self) -> Future[Any]:
        if not any(isinstance(part, StreamWork) for part in self._parts):
            return _in_a_thread(self)
        device = self.results[0].device
        future: Future[Any] = Future(devices=[device])
        with torch.cuda.stream(torch.cuda.Stream(device)):  # type: ignore[no-untyped-call]
            self.wait()
            future.set_result(self.results)
        return future


def _in_a_thread(work: Work) -> Future[Any]:
    start: Future[Any] = Future()
    future = start.then(lambda _: work.wait() and work.results)
    if work.is_completed():
        start.set_result(None)
    else:
        threading.Thread(target=start.set_result, args=(None,), daemon=True).start()
    return future
