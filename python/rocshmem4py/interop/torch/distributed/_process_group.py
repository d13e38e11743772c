"""The interface of torch's ProcessGroup. Each call checks its arguments, and queues its work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import _allow_inflight_collective_as_graph_input

from .._tensors import _heap_device
from ._arguments import Arguments
from ._collectives import Collectives, dense, room_for, settle
from ._founding import NAME, end_group, found_group
from ._functional import serve_functional_collectives
from ._queues import Queues
from ._reductions import reduction
from ._work import Work

_TRACING = torch._C._TorchDispatchModeKey.PROXY
_SUM, _NO_TIME = dist.ReduceOp.SUM, timedelta(0)


class ProcessGroupOxshmem(dist.ProcessGroup):
    """What `init_process_group("oxshmem")` and `new_group` make. It is its own backend too."""

    supports_coalescing = True
    supports_splitting = supports_shrinking = supports_time_estimate = False

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg, arg-type]
        self._store, self._rank, self._size = store, rank, size
        self._name = self._description = ""
        self._group = found_group(store, rank, size, self.shutdown)
        self._device = _heap_device()
        self._check, self._queues = Arguments(size, self._device), Queues(self._group)
        self._do = Collectives(self._group, rank, size)
        self.set_timeout(timeout)
        serve_functional_collectives()

    def _queue(self, opts: Any, results: list[Tensor], inputs: list[Tensor], run: Callable[[], None]) -> Work:
        if torch._C._get_dispatch_mode(_TRACING):
            self._check.refuse("a collective", "make_fx would leave it out: use the functional collectives")
        used, timeout = results + inputs, None
        if not (used and used[0].is_cuda):
            timeout = getattr(opts, "timeout", None)
        if timeout is not None and timeout > _NO_TIME:
            run = self._limited(run, timeout)
        work = self._queues.collective(run, results, used, getattr(opts, "asyncOp", True))
        # A compiled graph may then wait for the tensor, and not for the work.
        if _allow_inflight_collective_as_graph_input():
            work.wait()
        return work

    def _limited(self, run: Callable[[], None], timeout: timedelta) -> Callable[[], None]:
        def limited() -> None:
            self._group.set_timeout(timeout.total_seconds())
            try:
                run()
            finally:
                self._group.set_timeout(self._timeout.total_seconds())

        return limited

    def _reduction(self, opts: Any, tensor: Tensor) -> Any:
        """`opts` are a call's options, or just its operator, or None."""
        op = _SUM if opts is None else getattr(opts, "reduceOp", opts)
        return reduction(op, tensor.dtype, self._size)

    def _root(self, call: str, opts: Any) -> int:
        return self._check.rank(call, getattr(opts, "rootRank", opts or 0))

    def allreduce(self, tensors: Any, opts: Any = None) -> Work:  # type: ignore[override]
        tensor = self._check.one("all_reduce", tensors, may_be_sparse=True)
        how = self._reduction(opts, tensor)
        if tensor.is_sparse and how is not self._reduction(None, tensor):
            self._check.refuse("all_reduce", "sparse tensors can only be summed: give ReduceOp.SUM")
        # Inference makes this call in every layer, and is bound by the host.
        if tensor.is_cuda and not getattr(opts, "asyncOp", True):
            self._do.all_reduce(tensor, how)
            return self._queues.done
        return self._queue(opts, [tensor], [], lambda: self._do.all_reduce(tensor, how))

    def allreduce_coalesced(self, tensors: Sequence[Tensor], opts: Any = None) -> Work:  # type: ignore[override]
        results = self._check.together("all_reduce_coalesced", tensors)
        hows = [self._reduction(opts, it) for it in results]
        return self._queue(opts, results, [], lambda: self._do.all_reduce_each(results, hows))

    def _each(
        self, opts: Any, results: list[Tensor], inputs: list[Tensor], call: Callable[..., None], arguments: Sequence[Any]
    ) -> Work:
        def run() -> None:
            for these in arguments:
                call(*these)

        return self._queue(opts, results, inputs, run)

    def reduce(self, tensors: Any, opts: Any = None, op: Any = None) -> Work:  # type: ignore[override]
        tensor, root = self._check.one("reduce", tensors), self._root("reduce", opts)
        how = self._reduction(op if isinstance(opts, int) else opts, tensor)
        return self._queue(opts, [tensor], [], lambda: self._do.reduce(tensor, how, root))

    def broadcast(self, tensors: Any, opts: Any = None, root: int = 0) -> Work:  # type: ignore[override]
        tensor, root = self._check.one("broadcast", tensors), self._root("broadcast", opts or root)
        return self._queue(opts, [tensor], [], lambda: self._do.broadcast(tensor, root))

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:  # type: ignore[override]
        lists = [outputs] if isinstance(inputs, Tensor) else outputs
        block, outputs = self._check.one("all_gather", inputs), self._check.only("all_gather", lists)
        return self.allgather_coalesced([[it] for it in outputs], [block], opts)

    def allgather_coalesced(  # type: ignore[override]
        self, outputs: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor], opts: Any = None
    ) -> Work:
        """`outputs` has a list for each rank, with a tensor for each of the `inputs`."""
        call, blocks = "all_gather", self._check.together("all_gather", inputs)
        if any(len(row) != len(blocks) for row in outputs):
            self._check.refuse(call, f"give each rank's list {len(blocks)} tensors, as the input has")
        columns = [
            self._check.for_each_rank(call, block, [row[at] for row in outputs])
            for at, block in enumerate(blocks)
        ]
        for column, block in zip(columns, blocks):
            self._check.blocks(call, column[self._rank], block, 1)
        results = [it for column in columns for it in column]
        return self._each(opts, results, blocks, self._do.all_gather_list, [*zip(columns, blocks)])

    def _pairs(self, call: str, wholes: Sequence[Tensor], blocks: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Checks that each of `wholes` has a block for each rank."""
        if len(wholes) != len(blocks):
            self._check.refuse(call, "give as many outputs as inputs")
        pairs = [self._check.alike(call, *pair) for pair in zip(wholes, blocks)]
        for whole, block in pairs:
            self._check.blocks(call, whole, block, self._size)
        if len(pairs) != 1:
            self._check.together(call, blocks)
        return [it[0] for it in pairs], [it[1] for it in pairs]

    def allgather_into_tensor_coalesced(  # type: ignore[override]
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: Any = None
    ) -> Work:
        results, blocks = self._pairs("all_gather", outputs, inputs)
        return self._each(opts, results, blocks, self._do.all_gather, [*zip(results, blocks)])

    def _allgather_base(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:  # type: ignore[override]
        return self.allgather_into_tensor_coalesced([output], [input], opts)

    def reduce_scatter_tensor_coalesced(  # type: ignore[override]
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: Any = None
    ) -> Work:
        wholes, results = self._pairs("reduce_scatter", inputs, outputs)
        arguments = [(*pair, self._reduction(opts, pair[0])) for pair in zip(results, wholes)]
        return self._each(opts, results, wholes, self._do.reduce_scatter, arguments)

    def _reduce_scatter_base(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:  # type: ignore[override]
        return self.reduce_scatter_tensor_coalesced([output], [input], opts)

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:  # type: ignore[override]
        call, lists = "reduce_scatter", [inputs] if isinstance(outputs, Tensor) else inputs
        result = self._check.one(call, outputs)
        blocks = self._check.for_each_rank(call, result, self._check.only(call, lists))
        self._check.blocks(call, blocks[self._rank], result, 1)
        how = self._reduction(opts, result)
        return self._queue(opts, [result], blocks, lambda: self._do.reduce_scatter_list(result, blocks, how))

    def _rooted(self, call: str, lists: Any, own: Any, opts: Any) -> tuple[Tensor, list[Tensor], list[Tensor | None]]:
        """This rank's tensor, the root's list, and this rank's tensor in the root's place of a list."""
        lists = [lists] if isinstance(own, Tensor) else lists
        tensor, root, blocks = self._check.one(call, own), self._root(call, opts), []
        if root == self._rank:
            blocks = self._check.for_each_rank(call, tensor, self._check.only(call, lists))
            self._check.blocks(call, blocks[root], tensor, 1)
        elif any(len(it) for it in lists):
            self._check.refuse(call, f"only the root, rank {root}, gives a list: leave it out here")
        return tensor, blocks, [tensor if rank == root else None for rank in range(self._size)]

    def gather(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:  # type: ignore[override]
        block, results, sends = self._rooted("gather", outputs, inputs, opts)
        receives = results or [None] * self._size
        return self._queue(opts, results, [block], lambda: self._do.exchange("gather", receives, sends))

    def scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:  # type: ignore[override]
        result, blocks, receives = self._rooted("scatter", inputs, outputs, opts)
        sends = blocks or [None] * self._size
        return self._queue(opts, [result], blocks, lambda: self._do.exchange("scatter", receives, sends))

    def alltoall(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: Any = None) -> Work:  # type: ignore[override]
        call, like = "all_to_all", self._check.together("all_to_all", inputs)[0]
        results, blocks = (self._check.for_each_rank(call, like, it) for it in (outputs, inputs))
        return self._queue(opts, results, blocks, lambda: self._do.exchange(call, results, blocks))

    def alltoall_base(  # type: ignore[override]
        self, output: Tensor, input: Tensor, output_splits: Sequence[int], input_splits: Sequence[int], opts: Any = None
    ) -> Work:
        call = "all_to_all"
        output, input = self._check.alike(call, output, input)
        received, sent = self._check.splits(call, output, output_splits), self._check.splits(call, input, input_splits)
        if not (len(output_splits) or len(input_splits)):
            self._check.blocks(call, output, input, 1)
            return self._queue(opts, [output], [input], lambda: self._do.all_to_all(output, input))

        def run() -> None:
            result = room_for(output)
            with torch.inference_mode():
                self._do.exchange(call, result.split_with_sizes(received), dense(input).split_with_sizes(sent))
            settle(output, result)

        return self._queue(opts, [output], [input], run)

    # The names that later versions of torch use.
    all_gather_single = _allgather_base
    all_gather_single_coalesced = allgather_into_tensor_coalesced
    reduce_scatter_single = _reduce_scatter_base
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced
    all_to_all_single = alltoall_base

    def barrier(self, opts: Any = None) -> Work:  # type: ignore[override]
        """It ends once every rank's current stream, and its earlier collectives, have come this far."""
        uses_gpu = self._device.type == "cuda" and torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
        ends = self._queues.ends_of_streams(self._device) if uses_gpu else []

        def run() -> None:
            for end in ends:
                end.synchronize()
            self._group.barrier()

        return self._queue(opts, [], [], run)

    def monitored_barrier(self, timeout: timedelta, wait_all_ranks: bool = False) -> None:  # type: ignore[override]
        opts = dist.BarrierOptions()
        # In the options, 0 would mean the group's timeout.
        opts.timeout, opts.asyncOp = max(timeout, timedelta(milliseconds=1)), False
        self.barrier(opts)

    def _message(self, call: str, tensors: Any, rank: int | None, tag: int) -> Work:
        try:
            tensor = self._check.one(call, tensors)
            if rank is not None:
                self._check.rank(call, rank)
            elif tensor.is_cuda:
                self._check.refuse(call, "a GPU's tensor cannot come from any rank: name the source")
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
        self._group.set_timeout(timeout.total_seconds())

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

    def get_group_store(self) -> dist.Store:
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
