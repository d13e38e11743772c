"""What both kinds of buffer share: the native buffer, its streams, and the frame of a call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from types import TracebackType
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.dlpack import from_dlpack

import _rocshmem4py as native

from ._arguments import Dtypes, Error, Sizes, tensor
from ._events import EventHandle, EventOverlap, clock
from ._founding import Ranks

if TYPE_CHECKING:
    from typing import Self

_DLPACK_CPU = 1


def _is_capturing(stream: torch.cuda.Stream) -> bool:
    with torch.cuda.stream(stream):
        return torch.cuda.is_current_stream_capturing()


def _share_of_gpu(ranks: Ranks, index: int, has_network: bool) -> int:
    """The SMs of each rank. A job counts only its own PEs on a GPU, and only those of one host name."""
    gpu = torch.cuda.get_device_properties(index)
    uuids, sms = zip(*ranks.gather((str(gpu.uuid), gpu.multi_processor_count)))
    if (users := max(Counter(uuids).values())) == 1:
        return int(min(sms))
    # If the group's ranks share a GPU, the launch's other processes are taken to do so too.
    share = int(min(sms)) * ranks.size // (users * ranks.world_size)
    # The proxy's kernel needs some.
    return max(share * 7 // 8 if has_network else share, 1)


class Channel:
    def __init__(self, ranks: Ranks, buffer: native._Moe) -> None:
        self.rank, self.size, self.native = ranks.rank, ranks.size, buffer
        self.nodes, self.most_sms = buffer.nodes, buffer.most_workgroups
        kind, index = buffer.device
        self.device = torch.device("cpu") if kind == _DLPACK_CPU else torch.device("cuda", index)
        self.comm_stream: torch.cuda.Stream | None = None
        # Each stream has one object here, by its handle.
        self._known: dict[int, torch.cuda.Stream] = {}
        if kind != _DLPACK_CPU:
            self.comm_stream = torch.cuda.Stream(self.device, -1)  # type: ignore[no-untyped-call]
            self._known[self.comm_stream.cuda_stream] = self.comm_stream
            self.most_sms = min(self.most_sms, _share_of_gpu(ranks, index, self.nodes > 1))
        self._last: tuple[torch.cuda.Stream | None, int] = None, 0
        # The tensors of calls that were interrupted, whose kernels may still be running.
        self.abandoned: list[list[torch.Tensor]] = []

    def local_experts(self, experts: int) -> int:
        return -(-experts // self.size)

    def workgroups(self, sms: int) -> int:
        """Those of a call that may use so many SMs, or all if that is 0."""
        return sms if 0 < sms < self.most_sms else self.most_sms

    def current_stream(self) -> torch.cuda.Stream:
        """Torch's own call takes as long as a launch."""
        handle = torch._C._cuda_getCurrentRawStream(self.device.index)
        if handle not in self._known:
            self._known[handle] = torch.cuda.current_stream(self.device)
        return self._known[handle]

    def take_turn(self, stream: torch.cuda.Stream, events: list[EventHandle]) -> None:
        """Put `stream`, which waits for `events`, behind the last call."""
        (last, time), self._last = self._last, (stream, next(clock))
        if last is None or last is stream or any(it._follows(last, time) for it in events):
            return
        # A capture cannot wait for what is outside it.
        if _is_capturing(last) == _is_capturing(stream):
            stream.wait_stream(last)

    def stream(self) -> Any:
        return torch.cpu.current_stream() if self.comm_stream is None else self.comm_stream

    def memory(self, is_low_latency: bool) -> torch.Tensor:
        owner, start, nbytes = self.native.memory(is_low_latency)
        return from_dlpack(native._dlpack(owner, self.native.device, start, nbytes, False))

    def check(self) -> None:
        with Call(self, "check", is_shared=False) as call:
            call.wait()

    def destroy(self) -> None:
        try:
            self.native.destroy()
        except native._MoeError as error:
            raise Error(f"destroy on rank {self.rank}: {error}") from None


class Call:
    """One call's stream and tensors. If it `is_shared`, the other ranks hear of its failure.

    It runs on the current stream, unless it is asynchronous or follows an event. One that `is_brief` has
    its event hold its tensors, since a graph could never use their memory again if a stream did.
    """

    def __init__(
        self,
        channel: Channel,
        name: str,
        after: Sequence[EventOverlap | EventHandle | None] = (),
        is_async: bool = False,
        allocates_on_comm_stream: bool = False,
        is_brief: bool = False,
        is_shared: bool = True,
    ) -> None:
        self.channel, self.native, self.event = channel, channel.native, EventOverlap()
        self._name, self._is_async = name, is_async
        self._is_brief, self._is_shared = is_brief, is_shared
        self._inputs: list[torch.Tensor] = []
        self._outputs: list[torch.Tensor] = []
        self._streams: tuple[torch.cuda.Stream, torch.cuda.Stream] | None = None
        self.stream, self._has_own_pool = 0, False
        awaited, follows = list[EventHandle](), False
        for given in after:
            event = given.event if isinstance(given, EventOverlap) else given
            if isinstance(event, EventHandle):
                awaited.append(event)
                follows |= given is after[0]
            elif event is not None:
                with Call(channel, name):
                    raise ValueError(f"previous_event is {event!r}: give one from capture()")
        if channel.comm_stream is None:
            return
        caller = channel.current_stream()
        own = channel.comm_stream if is_async or follows else caller
        self._streams, self.stream = (caller, own), own.cuda_stream
        # Memory from the caller's pool may be in use by work that came after the event. And in its
        # deterministic mode, torch fills new memory on the stream that allocates it.
        self._has_own_pool = own is not caller and (
            follows or allocates_on_comm_stream or torch.are_deterministic_algorithms_enabled()
        )
        if own is not caller and not follows:
            own.wait_stream(caller)
        for event in awaited:
            with self.on_own_stream():
                event.current_stream_wait()
        channel.take_turn(own, awaited)

    def on_own_stream(self) -> AbstractContextManager[Any]:
        if self._streams is None or self._streams[0] is self._streams[1]:
            return nullcontext()
        return torch.cuda.stream(self._streams[1])

    def input(
        self, name: str, value: Any, dtypes: Dtypes, sizes: Sizes, dense: bool = True
    ) -> torch.Tensor:
        self._inputs.append(tensor(name, value, self.channel.device, dtypes, sizes, dense))
        return self._inputs[-1]

    def optional(self, name: str, value: Any, dtypes: Dtypes, sizes: Sizes) -> torch.Tensor | None:
        return None if value is None else self.input(name, value, dtypes, sizes)

    def uses(self, *tensors: torch.Tensor | None) -> None:
        self._inputs += [it for it in tensors if it is not None]

    def output(self, dtype: torch.dtype, *sizes: int) -> torch.Tensor:
        if self._has_own_pool:
            with self.on_own_stream():
                made = torch.empty(sizes, dtype=dtype, device=self.channel.device)
        else:
            made = torch.empty(sizes, dtype=dtype, device=self.channel.device)
        self._outputs.append(made)
        return made

    def tensors(self) -> list[torch.Tensor]:
        return self._inputs + self._outputs

    def wait(self) -> None:
        """Wait on the host for what has been queued, and raise its failure."""
        if self._streams is not None:
            self._streams[1].synchronize()
        self.native.check(self.stream)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            return self._join(self._is_async)
        if not isinstance(error, Exception):
            self.channel.abandoned.append(self.tensors())
        elif self._is_shared and not isinstance(error, native._MoeError):
            # Whatever keeps this rank from telling the others, they have failed already.
            with suppress(native._MoeError):
                self.native.refuse(self.stream)
        self._join(False)
        if isinstance(error, ValueError | native._MoeError):
            raise Error(f"{self._name} on rank {self.channel.rank}: {error}") from None

    def _join(self, is_async: bool) -> None:
        if self._streams is None:
            self.event = EventOverlap(EventHandle() if is_async else None)
            return
        caller, own = self._streams
        for output in self._outputs if self._has_own_pool else ():
            output.record_stream(caller)
        if not is_async:
            if own is not caller:
                caller.wait_stream(own)
        elif self._is_brief or torch.cuda.is_current_stream_capturing():
            self.event = EventOverlap(EventHandle(own), self.tensors())
        else:
            self.event = EventOverlap(EventHandle(own))
            for used in self.tensors():
                used.record_stream(own)
