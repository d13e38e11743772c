"""Refuses the tensors that a collective cannot take, before any rank has been told of it."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.distributed import ReduceOp

import _rocshmem4py as native


def options(*given: Any, **named: Any) -> Any:
    """A call's options. Its short form has a root, an operator and a timeout in their place."""
    if given and hasattr(given[0], "asyncOp"):
        return given[0]
    if "opts" in named:
        return named["opts"]
    for value in given:
        named[{int: "root", timedelta: "timeout"}.get(type(value), "op")] = value
    found = SimpleNamespace(
        reduceOp=named.pop("op", ReduceOp.SUM),
        rootRank=named.pop("root", 0),
        timeout=named.pop("timeout", None),
        asyncOp=True,
    )
    if named:
        raise TypeError(f"a collective takes no argument {next(iter(named))!r}")
    return found


class Arguments:
    def __init__(self, rank: int, size: int, device: torch.device) -> None:
        self._rank, self._size, self._device = rank, size, device
        self._gpu = -2 if device.index is None else device.index

    def refuse(self, call: str, why: str) -> NoReturn:
        raise ValueError(f"{call} on PE {native.rocshmem_my_pe()}: {why}")

    def tensor(self, call: str, tensor: Tensor, may_be_sparse: bool = False) -> Tensor:
        """The plain tensor whose memory the call uses."""
        if type(tensor) is not Tensor and hasattr(tensor, "trigger_wait"):
            tensor = tensor.trigger_wait()
        if not (tensor.is_cuda and tensor.get_device() == self._gpu or tensor.is_cpu):
            cure = (
                "call torch.cuda.set_device before init_process_group, and use that GPU or the CPU"
            )
            self.refuse(
                call, f"a tensor is on {tensor.device} and the heap on {self._device}: {cure}"
            )
        if tensor.layout is not torch.strided:
            if not (may_be_sparse and tensor.is_sparse):
                self.refuse(call, f"a tensor's layout is {tensor.layout}: make it dense")
        elif not tensor.data_ptr() and tensor.numel():
            self.refuse(call, f"a {type(tensor).__name__} has no memory: pass a plain tensor")
        return tensor

    def only(self, call: str, given: Any) -> Any:
        """The one entry of a list. Torch's interface has such lists for several GPUs in a process."""
        if isinstance(given, Tensor):
            return given
        if len(given) != 1:
            self.refuse(call, f"it requires a single-element tensor list, and got {len(given)}")
        return given[0]

    def one(self, call: str, given: Any, may_be_sparse: bool = False) -> Tensor:
        return self.tensor(call, self.only(call, given), may_be_sparse)

    def alike(self, call: str, *given: Tensor) -> list[Tensor]:
        """Tensors of one dtype, on one device."""
        tensors = [self.tensor(call, it) for it in given]
        for it in tensors[1:]:
            if it.dtype != tensors[0].dtype or it.is_cuda != tensors[0].is_cuda:
                first, other = (f"{it.dtype} on {it.device}" for it in (tensors[0], it))
                self.refuse(call, f"one tensor is {first} and another {other}: make them alike")
        return tensors

    def together(self, call: str, given: Sequence[Tensor]) -> list[Tensor]:
        """One or more tensors on one device."""
        tensors = [self.tensor(call, it) for it in given]
        if len({it.is_cuda for it in tensors}) != 1:
            self.refuse(call, "it requires a non-empty list of tensors on one device")
        return tensors

    def for_each_rank(self, call: str, like: Tensor, given: Sequence[Tensor]) -> list[Tensor]:
        if len(given) != self._size:
            self.refuse(
                call, f"a list has {len(given)} tensors: give one for each of {self._size} ranks"
            )
        return self.alike(call, like, *given)[1:]

    def blocks(self, call: str, whole: Tensor, block: Tensor, count: int) -> None:
        if whole.numel() != count * block.numel():
            self.refuse(
                call,
                f"a tensor has {whole.numel()} elements where {count} x {block.numel()} are needed: "
                "make the sizes agree",
            )

    def wholes_and_blocks(
        self, call: str, wholes: Sequence[Tensor], blocks: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Each of `wholes` has the size of its block for each rank."""
        if len(wholes) != len(blocks):
            self.refuse(call, "give as many outputs as inputs")
        pairs = [self.alike(call, *pair) for pair in zip(wholes, blocks)]
        for whole, block in pairs:
            self.blocks(call, whole, block, self._size)
        if len(pairs) != 1:
            self.together(call, blocks)
        return [it[0] for it in pairs], [it[1] for it in pairs]

    def rooted(
        self, call: str, lists: Any, own: Any, root: int
    ) -> tuple[Tensor, list[Tensor], list[Tensor | None]]:
        """This rank's tensor, the root's list, and this rank's tensor in the root's place of a list."""
        tensor, blocks = self.one(call, own), []
        lists = [lists] if isinstance(own, Tensor) else lists
        if self.rank(call, root) == self._rank:
            blocks = self.for_each_rank(call, tensor, self.only(call, lists))
            self.blocks(call, blocks[root], tensor, 1)
        elif any(len(it) for it in lists):
            self.refuse(call, f"only the root, rank {root}, gives a list: leave it out here")
        return tensor, blocks, [tensor if rank == root else None for rank in range(self._size)]

    def rank(self, call: str, rank: int) -> int:
        if not 0 <= rank < self._size:
            self.refuse(call, f"invalid rank {rank}: give a number from 0 to {self._size - 1}")
        return rank

    def splits(self, call: str, tensor: Tensor, splits: Sequence[int]) -> list[int]:
        """How many rows of `tensor` belong to each rank."""
        rows = tensor.shape[0] if tensor.dim() else -1
        sizes = [int(it) for it in splits] or [rows // self._size] * self._size
        if len(sizes) != self._size or sum(sizes) != rows or min(sizes) < 0:
            self.refuse(
                call,
                f"a tensor of shape {tuple(tensor.shape)} cannot be split as {list(splits) or 'equal parts'}"
                f" among {self._size} ranks: give a size for each, which add up to its first dimension",
            )
        return sizes
