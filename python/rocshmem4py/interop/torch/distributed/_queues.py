"""Where and when a group's calls run: at once, on its worker thread, or on a stream of its own."""

from __future__ import annotations

import threading
from collections.abc import Callable

import torch
from torch import Tensor

import _rocshmem4py as native

from ._collectives import dense, room_for, settle, span, stream_of
from ._gaps import length_of_batch
from ._work import HostMessage, HostWork, StreamWork, Work, Works, worker

# A tensor, the rank at the other end, and whether it is sent.
Message = tuple[Tensor, int, bool]


class Queues:
    def __init__(self, group: native._Group) -> None:
        self._group = group
        # What a call that is not asynchronous gives.
        self.done = Work([])
        self._last_on_host: HostWork | None = None
        self._on_host = threading.RLock()
        # That of the collectives, and one for each rank and direction of a lone message.
        self._streams: dict[tuple[int, bool] | None, torch.cuda.Stream] = {}
        # The calls of an open coalesced block.
        self._block: list[Work] | None = None
        # The messages on a GPU that are to go together, their work, and how many will have come by then.
        self._batch: tuple[list[Message], StreamWork, int | None] | None = None

    def _stream(self, device: torch.device, key: tuple[int, bool] | None) -> torch.cuda.Stream:
        if key not in self._streams:
            self._streams[key] = torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call]
        return self._streams[key]

    def _noted(self, work: Work) -> Work:
        if self._block is not None:
            self._block.append(work)
        return work

    def collective(
        self, run: Callable[[], None], results: list[Tensor], used: list[Tensor], is_async: bool
    ) -> Work:
        """Have `run` make a collective on the tensors that are `used`, behind the group's earlier ones."""
        if used and used[0].is_cuda:
            if not is_async:
                run()
                return self.done
            on_stream = StreamWork(results)
            on_stream.queue(self._stream(used[0].device, None), run, used)
            return self._noted(on_stream)
        # A future's callback runs on the worker, which cannot wait for itself.
        if worker.group is self._group:
            run()
            return Work(results)
        with self._on_host:
            if is_async:
                self._last_on_host = HostWork(results, run, self._group, lambda: self._last_on_host)
                return self._noted(self._last_on_host)
            self.drain_host()
            run()
        return self.done

    def drain_host(self) -> None:
        if last := self._last_on_host:
            last.drain()
            self._last_on_host = None

    def ends_of_streams(self, device: torch.device) -> list[torch.cuda.Event]:
        """Events for what the current stream and that of the collectives have now."""
        streams = torch.cuda.current_stream(device), self._streams.get(None)
        return [stream.record_event() for stream in streams if stream]

    def message(self, tensor: Tensor, rank: int | None, tag: int, sends: bool) -> Work:
        if not tensor.is_cuda:
            buffer = dense(tensor) if sends else room_for(tensor)
            posted = self._group.post(span(buffer), rank, tag, sends, buffer)
            result = tensor if sends else buffer
            return self._noted(
                HostMessage(tensor, self._group, posted, lambda: settle(tensor, result))
            )
        assert rank is not None
        if self._batch is None:
            length = length_of_batch() if self._block is None else None
            self._batch = [], StreamWork([]), length
        messages, work, length = self._batch
        messages.append((tensor, rank, sends))
        work.results.append(tensor)
        if len(messages) == length:
            self._queue_batch()
        return work

    def forget_batch(self) -> None:
        """Drop the messages of a batch that an error has cut short."""
        self._batch = None

    def _queue_batch(self) -> None:
        if self._batch is None:
            return
        (messages, work, _), self._batch = self._batch, None
        first, rank, sends = messages[0]

        def run() -> None:
            buffers = [dense(it) if sends else room_for(it) for it, _, sends in messages]
            ends = [(span(buffer), *it[1:]) for buffer, it in zip(buffers, messages)]
            self._group.queue_messages(ends, stream_of(first) or 0)
            for buffer, (tensor, _, sends) in zip(buffers, messages):
                settle(tensor, tensor if sends else buffer)

        stream = self._stream(first.device, (rank, sends) if len(messages) == 1 else None)
        work.queue(stream, run, list(work.results))
        self._noted(work)

    def begin_block(self) -> None:
        self._block = []

    def end_block(self) -> Work:
        try:
            self._queue_batch()
            return Works(self._block or [])
        finally:
            self._block = None
