"""Refuses the tensors that a collective cannot take, before any rank has been told of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

import _rocshmem4py as native


class Arguments:
    def __init__(self, size: int, device: torch.device) -> None:
        self._size, self._device = size, device
        self._gpu = -2 if device.index is None else device.index

    def refuse(self, call: str, why: str) -> NoReturn:
        raise ValueError(f"{call} on PE {native.rocshmem_my_pe()}: {why}")

    def tensor(self, call: str, tensor: Tensor, may_be_sparse: bool = False) -> Tensor:
        """The plain tensor whose memory the call uses."""
        if type(tensor) is not Tensor and hasattr(tensor, "trigger_wait"):
            tensor = tensor.trigger_wait()
        if not (tensor.is_cuda and tensor.get_device() == self._gpu or tensor.is_cpu):
            cure = "call torch.cuda.set_device before init_process_group, and use that GPU or the CPU"
            self.refuse(call, f"a tensor is on {tensor.device} and the heap on {self._device}: {cure}")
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
            self.refuse(call, f"a list has {len(given)} tensors: give one for each of {self._size} ranks")
        return self.alike(call, like, *given)[1:]

    def blocks(self, call: str, whole: Tensor, block: Tensor, count: int) -> None:
        if whole.numel() != count * block.numel():
            self.refuse(
                call,
                f"a tensor has {whole.numel()} elements where {count} x {block.numel()} are needed: "
                "make the sizes agree",
            )

    def rank(self, call: str, rank: int) -> int:
        if not 0 <= rank < self._size:
            self.refuse(call, f"invalid rank {rank}: give a number from 0 to {self._size - 1}")
        return rank

    def splits(self, call: str, tensor: Tensor, splits: Sequence[int]) -> list[int]:
        """How many rows of `tensor` belong to each rank."""
        rows = len(tensor) if tensor.dim() else -1
        sizes = [int(it) for it in splits] or [rows // self._size] * self._size
        if len(sizes) != self._size or sum(sizes) != rows or min(sizes) < 0:
            self.refuse(
                call,
                f"a tensor of shape {tuple(tensor.shape)} cannot be split as {list(splits) or 'equal parts'}"
                f" among {self._size} ranks: give a size for each, which add up to its first dimension",
            )
        return sizes
