"""The interface of torch's ProcessGroup. Each call checks its arguments, and queues its work."""

# Torch's methods are overloads, and each one here takes them all.
# mypy: disable-error-code="override, assignment"

from __future__ import annotations

import functools
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Store, _allow_inflight_collective_as_graph_input
from torch.autograd import profiler

from .._tensors import _heap_device
from ._arguments import Arguments, options
from ._collectives import Collectives
from ._founding import NAME, end_group, found_group
from ._gaps import serve_functional_collectives
from ._queues import Queues
from ._reductions import reduction
from ._work import Work, seconds_of

_TRACING = torch._C._TorchDispatchModeKey.PROXY
# A function, and its arguments.
Step = tuple[Any, ...]


def _take(steps: Sequence[Step]) -> None:
    for function, *arguments in steps:
        function(*arguments)


class ProcessGroupOxshmem(dist.ProcessGroup):
    """What `init_process_group("oxshmem")` and `new_group` make. It is its own backend too."""

    supports_coalescing = True
    supports_splitting = supports_shrinking = supports_time_estimate = False

    def __init__(self, store: Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg]
        self._store, self._rank, self._size = store, rank, size
        self._nothing: list[Tensor | None] = [None] * size
        self._name = self._description = ""
        self._group = found_group(store, rank, size, self.shutdown)
        self._device = _heap_device()
        self._check, self._queues = Arguments(rank, size, self._device), Queues(self._group)
        self._do = Collectives(self._group, rank, size)
        self.set_timeout(timeout)
        serve_functional_collectives()

    def _queue(
        self, call: str, opts: Any, results: list[Tensor], inputs: list[Tensor], *steps: Step
    ) -> Work:
        """Have the `steps`, each a function and its arguments, run as one collective."""
        if torch._C._get_dispatch_mode(_TRACING):
            self._check.refuse(call, "make_fx would leave it out: use the functional collectives")
        used = results + inputs
        if not (used and used[0].is_cuda) and (limit := seconds_of(opts.timeout)):
            steps = ((self._within, limit, steps),)
        run = functools.partial(_take, steps)
        if profiler._is_profiler_enabled:
            with profiler.record_function(f"{NAME}:{call}"):
                work = self._queues.collective(run, results, used, opts.asyncOp)
        else:
            work = self._queues.collective(run, results, used, opts.asyncOp)
        # A compiled graph may then wait for the tensor, and not for the work.
        if _allow_inflight_collective_as_graph_input():
            work.wait()
        return work

    def _within(self, limit: float, steps: Sequence[Step]) -> None:
        self._group.set_timeout(limit, False)
        try:
            _take(steps)
        finally:
            self._group.set_timeout(self._timeout.total_seconds(), False)

    def allreduce(self, tensors: Any, *given: Any, **named: Any) -> Work:
        call, opts = "all_reduce", options(*given, **named)
        tensor = self._check.one(call, tensors, True)
        how = reduction(opts.reduceOp, tensor.dtype, self._size)
        if tensor.is_sparse and opts.reduceOp != dist.ReduceOp.SUM:
            self._check.refuse(call, "sparse tensors can only be summed: give ReduceOp.SUM")
        # Inference makes this call in every layer, and is bound by the host.
        is_watched = profiler._is_profiler_enabled or torch._C._len_torch_dispatch_stack()
        if tensor.is_cuda and not (opts.asyncOp or is_watched):
            self._do.all_reduce(tensor, how)
            return self._queues.done
        return self._queue(call, opts, [tensor], [], (self._do.all_reduce, tensor, how))

    def allreduce_coalesced(self, tensors: Sequence[Tensor], *given: Any, **named: Any) -> Work:
        call, opts = "all_reduce", options(*given, **named)
        results = self._check.together(call, tensors)
        hows = [reduction(opts.reduceOp, it.dtype, self._size) for it in results]
        return self._queue(call, opts, results, [], (self._do.all_reduce_each, results, hows))

    def reduce(self, tensors: Any, *given: Any, **named: Any) -> Work:
        call, opts = "reduce", options(*given, **named)
        tensor, root = self._check.one(call, tensors), self._check.rank(call, opts.rootRank)
        how = reduction(opts.reduceOp, tensor.dtype, self._size)
        return self._queue(call, opts, [tensor], [], (self._do.reduce, tensor, how, root))

    def broadcast(self, tensors: Any, *given: Any, **named: Any) -> Work:
        call, opts = "broadcast", options(*given, **named)
        tensor, root = self._check.one(call, tensors), self._check.rank(call, opts.rootRank)
        return self._queue(call, opts, [tensor], [], (self._do.broadcast, tensor, root))

    def allgather(self, outputs: Any, inputs: Any, *given: Any, **named: Any) -> Work:
        call, lists = "all_gather", [outputs] if isinstance(inputs, Tensor) else outputs
        block, rows = self._check.one(call, inputs), [[it] for it in self._check.only(call, lists)]
        return self.allgather_coalesced(rows, [block], *given, **named)

    def allgather_coalesced(self, outputs: Any, inputs: Any, *given: Any, **named: Any) -> Work:
        """`outputs` has a list for each rank, with a tensor for each of the `inputs`."""
        call, opts = "all_gather", options(*given, **named)
        blocks, results, steps = self._check.together(call, inputs), [], []
        if any(len(row) != len(blocks) for row in outputs):
            self._check.refuse(
                call, f"give each rank's list {len(blocks)} tensors, as the input has"
            )
        for at, block in enumerate(blocks):
            column = self._check.for_each_rank(call, block, [row[at] for row in outputs])
            self._check.blocks(call, column[self._rank], block, 1)
            results += column
            steps.append((self._do.all_gather_list, column, block))
        return self._queue(call, opts, results, blocks, *steps)

    def allgather_into_tensor_coalesced(
        self, outputs: Any, inputs: Any, *given: Any, **named: Any
    ) -> Work:
        call, opts = "all_gather", options(*given, **named)
        results, blocks = self._check.wholes_and_blocks(call, outputs, inputs)
        steps = ((self._do.all_gather, *pair) for pair in zip(results, blocks))
        return self._queue(call, opts, results, blocks, *steps)

    def _allgather_base(self, output: Tensor, input: Tensor, *given: Any, **named: Any) -> Work:
        return self.allgather_into_tensor_coalesced([output], [input], *given, **named)

    def reduce_scatter_tensor_coalesced(
        self, outputs: Any, inputs: Any, *given: Any, **named: Any
    ) -> Work:
        call, opts = "reduce_scatter", options(*given, **named)
        wholes, results = self._check.wholes_and_blocks(call, inputs, outputs)
        hows = [reduction(opts.reduceOp, it.dtype, self._size) for it in results]
        steps = ((self._do.reduce_scatter, *it) for it in zip(results, wholes, hows))
        return self._queue(call, opts, results, wholes, *steps)

    def _reduce_scatter_base(
        self, output: Tensor, input: Tensor, *given: Any, **named: Any
    ) -> Work:
        return self.reduce_scatter_tensor_coalesced([output], [input], *given, **named)

    def reduce_scatter(self, outputs: Any, inputs: Any, *given: Any, **named: Any) -> Work:
        call, opts = "reduce_scatter", options(*given, **named)
        result, lists = (
            self._check.one(call, outputs),
            [inputs] if isinstance(outputs, Tensor) else inputs,
        )
        blocks = self._check.for_each_rank(call, result, self._check.only(call, lists))
        self._check.blocks(call, blocks[self._rank], result, 1)
        how = reduction(opts.reduceOp, result.dtype, self._size)
        return self._queue(
            call, opts, [result], blocks, (self._do.reduce_scatter_list, result, blocks, how)
        )

    def gather(self, outputs: Any, inputs: Any, *given: Any, **named: Any) -> Work:
        call, opts = "gather", options(*given, **named)
        block, results, sends = self._check.rooted(call, outputs, inputs, opts.rootRank)
        step = self._do.exchange, call, results or self._nothing, sends
        return self._queue(call, opts, results, [block], step)

    def scatter(self, outputs: Any, inputs: Any, *given: Any, **named: Any) -> Work:
        call, opts = "scatter", options(*given, **named)
        result, blocks, receives = self._check.rooted(call, inputs, outputs, opts.rootRank)
        step = self._do.exchange, call, receives, blocks or self._nothing
        return self._queue(call, opts, [result], blocks, step)

    def alltoall(self, outputs: Any, inputs: Any, *given: Any, **named: Any) -> Work:
        call, opts = "all_to_all", options(*given, **named)
        like = self._check.together(call, inputs)[0]
        results, blocks = (self._check.for_each_rank(call, like, it) for it in (outputs, inputs))
        return self._queue(call, opts, results, blocks, (self._do.exchange, call, results, blocks))

    def alltoall_base(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        *given: Any,
        **named: Any,
    ) -> Work:
        call, opts = "all_to_all", options(*given, **named)
        output, input = self._check.alike(call, output, input)
        received = self._check.splits(call, output, output_split_sizes)
        sent = self._check.splits(call, input, input_split_sizes)
        if len(output_split_sizes) or len(input_split_sizes):
            return self._queue(
                call,
                opts,
                [output],
                [input],
                (self._do.all_to_all_rows, output, input, received, sent),
            )
        self._check.blocks(call, output, input, 1)
        return self._queue(call, opts, [output], [input], (self._do.all_to_all, output, input))

    # The names that later versions of torch use.
    all_gather_single = _allgather_base
    all_gather_single_coalesced = allgather_into_tensor_coalesced
    reduce_scatter_single = _reduce_scatter_base
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced
    all_to_all_single = alltoall_base

    def barrier(self, *given: Any, **named: Any) -> Work:
        """It ends once every rank's current stream, and its earlier collectives, have come this far."""
        uses_gpu = self._device.type == "cuda" and torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
        ends = self._queues.ends_of_streams(self._device) if uses_gpu else []
        steps: list[Step] = [*((end.synchronize,) for end in ends), (self._group.barrier,)]
        return self._queue("barrier", options(*given, **named), [], [], *steps)

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        # No time at all would mean the group's timeout.
        self.barrier(
            timeout=None if timeout is None else max(timeout, timedelta(milliseconds=1))
        ).wait()

    def _message(self, call: str, tensors: Any, rank: int | None, tag: int) -> Work:
        try:
            tensor = self._check.one(call, tensors)
            if rank is not None:
                self._check.rank(call, rank)
            elif tensor.is_cuda:
                self._check.refuse(
                    call, "a GPU's tensor cannot come from any rank: name the source"
                )
        except ValueError:
            self._queues.forget_batch()
            raise
        return self._queues.message(tensor, rank, tag, call == "send")

    def send(self, tensors: Any, dstRank: int, tag: int = 0) -> Work:
        return self._message("send", tensors, dstRank, tag)

    def recv(self, tensors: Any, srcRank: int, tag: int = 0) -> Work:
        return self._message("recv", tensors, srcRank, tag)

    def recv_anysource(self, tensors: Any, tag: int = 0) -> Work:
        return self._message("recv", tensors, None, tag)

    def _start_coalescing(self, device: torch.device | None = None) -> None:
        self._queues.begin_block()

    def _end_coalescing(self, device: torch.device | None = None) -> Work:
        return self._queues.end_block()

    def split_group(self, *arguments: Any, **named: Any) -> NoReturn:
        """Torch's own would crash, for want of a backend."""
        raise NotImplementedError(f'an "{NAME}" group cannot be split or merged: use new_group')

    merge_remote_group = split_group

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout
        self._group.set_timeout(timeout.total_seconds(), True)

    def shutdown(self) -> None:
        self._queues.drain_host()
        end_group(self._group)

    def abort(self) -> None:
        self._group.abort()
        self.shutdown()

    def _get_backend(self, device: torch.device) -> Any:
        return self

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device(it) for it in dict.fromkeys(["cpu", self._device.type])]

    def get_group_store(self) -> Store:
        return self._store

    def supports_tensor_alloc(self, device: torch.device) -> bool:
        return False

    # Torch's C++ calls these.
    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description
