"""A group's collectives on tensors of any stride, whose arguments are checked.

On the CPU each is complete when it returns. On a GPU it is queued on torch's current stream.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

import _rocshmem4py as native

from ._reductions import Reduction

# A tensor for each rank, or none if nothing passes.
Blocks = Sequence[Tensor | None]


def stream_of(tensor: Tensor) -> int | None:
    return torch._C._cuda_getCurrentRawStream(tensor.get_device()) if tensor.is_cuda else None


def is_dense(tensor: Tensor) -> bool:
    """Whether its memory holds its values, in order and with no gaps."""
    return tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def dense(tensor: Tensor) -> Tensor:
    return tensor if is_dense(tensor) else tensor.detach().resolve_conj().resolve_neg().contiguous()


def room_for(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Where a result for `tensor` is first written, which is the tensor itself if possible."""
    if dtype is None and is_dense(tensor):
        return tensor
    return torch.empty(tensor.shape, dtype=dtype or tensor.dtype, device=tensor.device)


def settle(tensor: Tensor, result: Tensor) -> None:
    if result is not tensor:
        with torch.inference_mode():
            tensor.copy_(result.view(tensor.shape))


def span(tensor: Tensor) -> tuple[int, int]:
    return tensor.data_ptr(), tensor.nbytes


def _apart(source: Tensor, dest: Tensor, may_lie_at: int) -> Tensor:
    """`source`, or a copy if it overlaps `dest` other than by beginning `may_lie_at` bytes into it."""
    distance = source.data_ptr() - dest.data_ptr()
    overlaps = -source.nbytes < distance < dest.nbytes and distance != may_lie_at
    return source.detach().clone() if overlaps else source


class Collectives:
    def __init__(self, group: native._Group, rank: int, size: int) -> None:
        self.group, self.rank, self.size = group, rank, size

    def all_reduce(self, tensor: Tensor, how: Reduction) -> None:
        if how.is_plain and is_dense(tensor):
            at = tensor.data_ptr()
            self.group.run("all_reduce", at, at, tensor.nbytes, stream_of(tensor), how.how)
        elif tensor.is_sparse:
            self._sum_sparse(tensor)
        else:
            self.reduce(tensor, how, None)

    def all_reduce_each(self, tensors: list[Tensor], hows: list[Reduction]) -> None:
        """A tensor that is listed again takes part as a copy, since the peers may have two there."""
        first = {id(it): at for at, it in reversed([*enumerate(tensors)])}
        distinct = [
            it if first[id(it)] == at else it.detach().clone() for at, it in enumerate(tensors)
        ]
        for tensor, how in zip(distinct, hows):
            self.all_reduce(tensor, how)

    def reduce(self, tensor: Tensor, how: Reduction, root: int | None) -> None:
        """With no `root`, every rank gets the result."""
        with torch.inference_mode():
            terms, is_mine = dense(how.terms(tensor)), root in (None, self.rank)
            result = terms if is_mine or not tensor.is_cuda else torch.empty_like(terms)
            buffers = result.data_ptr(), terms.data_ptr(), terms.nbytes
            name = "all_reduce" if root is None else "reduce"
            self.group.run(name, *buffers, stream_of(tensor), how.how, root or 0)
            if is_mine:
                how.finish(result)
                settle(tensor, result)

    def reduce_scatter(self, output: Tensor, blocks: Tensor, how: Reduction) -> None:
        with torch.inference_mode():
            result = room_for(output, how.widened)
            terms = _apart(dense(how.terms(blocks)), result, -self.rank * result.nbytes)
            buffers = result.data_ptr(), terms.data_ptr(), result.nbytes
            self.group.run("reduce_scatter", *buffers, stream_of(output), how.how)
            how.finish(result)
            settle(output, result)

    def reduce_scatter_list(self, output: Tensor, blocks: list[Tensor], how: Reduction) -> None:
        with torch.inference_mode():
            if all(block.numel() == output.numel() for block in blocks):
                return self.reduce_scatter(output, torch.cat([it.flatten() for it in blocks]), how)
            settle(output, dense(blocks[self.rank]))
            for root, block in enumerate(blocks):
                self.reduce(output if root == self.rank else block, how, root)

    def broadcast(self, tensor: Tensor, root: int) -> None:
        buffer = dense(tensor) if root == self.rank else room_for(tensor)
        at = buffer.data_ptr()
        self.group.run("broadcast", at, at, buffer.nbytes, stream_of(tensor), root=root)
        if root != self.rank:
            settle(tensor, buffer)

    def all_gather(self, output: Tensor, block: Tensor) -> None:
        result = room_for(output)
        source = _apart(dense(block), result, self.rank * block.nbytes)
        buffers = result.data_ptr(), source.data_ptr(), source.nbytes
        self.group.run("all_gather", *buffers, stream_of(output))
        settle(output, result)

    def all_gather_list(self, outputs: list[Tensor], block: Tensor) -> None:
        if not block.is_cuda or any(it.nbytes != block.nbytes for it in outputs):
            return self.exchange("all_gather", outputs, [dense(block)] * self.size)
        rows = block.new_empty((self.size, block.numel()))
        self.all_gather(rows, block)
        with torch.inference_mode():
            torch._foreach_copy_(outputs, [row.view(it.shape) for row, it in zip(rows, outputs)])

    def all_to_all(self, output: Tensor, blocks: Tensor) -> None:
        result = room_for(output)
        source = _apart(dense(blocks), result, 0)
        buffers = result.data_ptr(), source.data_ptr(), source.nbytes // self.size
        self.group.run("all_to_all", *buffers, stream_of(output))
        settle(output, result)

    def all_to_all_rows(
        self, output: Tensor, rows: Tensor, received: list[int], sent: list[int]
    ) -> None:
        result = room_for(output)
        parts = (
            result.detach().split_with_sizes(received),
            dense(rows).detach().split_with_sizes(sent),
        )
        self.exchange("all_to_all", *parts)
        settle(output, result)

    def exchange(self, name: str, outputs: Blocks, inputs: Blocks) -> None:
        """Send each rank its input, and fill each output from its rank."""
        results = [None if it is None else room_for(it) for it in outputs]
        written = {it.untyped_storage().data_ptr() for it in results if it is not None}

        def source(tensor: Tensor) -> Tensor:
            is_written = tensor.untyped_storage().data_ptr() in written
            return dense(tensor).detach().clone() if is_written else dense(tensor)

        distinct = {id(it): it for it in inputs if it is not None}
        sources = {key: source(tensor) for key, tensor in distinct.items()}
        sends = [None if it is None else span(sources[id(it)]) for it in inputs]
        receives = [None if it is None else span(it) for it in results]
        any_tensor = next(it for it in (*results, *inputs) if it is not None)
        self.group.exchange(name, sends, receives, stream_of(any_tensor))
        for output, result in zip(outputs, results):
            if output is not None and result is not None:
                settle(output, result)

    def _sum_sparse(self, tensor: Tensor) -> None:
        own = tensor.detach().coalesce()
        indices, values = own.indices().t(), own.values()
        counts = indices.new_empty(self.size)
        self.all_gather(counts, indices.new_tensor([len(values)]))
        joined = []
        for part in indices, values:
            joined.append(part.new_empty((int(counts.sum()), *part.shape[1:])))
            self.all_gather_list(list(joined[-1].split(counts.tolist())), part)  # type: ignore[no-untyped-call]
        total = torch.sparse_coo_tensor(
            joined[0].t(), joined[1], tensor.shape, check_invariants=False
        )
        with torch.no_grad():
            tensor.copy_(total.coalesce())
