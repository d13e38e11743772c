"""Torch's reduction operators and dtypes, in terms of the library's."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch
from torch.distributed import ReduceOp

import _rocshmem4py as native

_OPERATORS = {
    "SUM": native.ROCSHMEM_SUM,
    "AVG": native.ROCSHMEM_SUM,
    "PREMUL_SUM": native.ROCSHMEM_SUM,
    "PRODUCT": native.ROCSHMEM_PROD,
    "MIN": native.ROCSHMEM_MIN,
    "MAX": native.ROCSHMEM_MAX,
    "BAND": native.ROCSHMEM_AND,
    "BOR": native.ROCSHMEM_OR,
    "BXOR": native.ROCSHMEM_XOR,
}
# A sum of bools is their "or", as in torch's own arithmetic.
_ON_BOOLS = {"SUM": "MAX", "PRODUCT": "MIN"}


class Reduction(NamedTuple):
    """How tensors of one dtype are combined."""

    # What the library is told.
    how: tuple[int, int]
    # The dtype in which it combines them, if that is not their own.
    widened: torch.dtype | None = None
    # What the terms are multiplied by before, and what the result is divided by after.
    factor: float | torch.Tensor | None = None
    divisor: int | None = None
    is_plain: bool = True

    def terms(self, tensor: torch.Tensor) -> torch.Tensor:
        """What this rank contributes. It is a new tensor if it differs."""
        tensor = tensor if self.widened is None else tensor.to(self.widened)
        return tensor if self.factor is None else (tensor * self.factor).to(tensor.dtype)

    def finish(self, result: torch.Tensor) -> None:
        if self.divisor is not None:
            is_whole = not (result.is_floating_point() or result.is_complex())
            result.div_(self.divisor, rounding_mode="trunc" if is_whole else None)


def reduction(op: Any, dtype: torch.dtype, size: int) -> Reduction:
    """`op` is a ReduceOp, or one of its constants, and `size` the group's."""
    known = _known(int(getattr(op, "op", op)), dtype, size)
    return known or _premultiplied(op, dtype, size)


def _premultiplied(op: Any, dtype: torch.dtype, size: int) -> Reduction:
    if not (dtype.is_floating_point or dtype.is_complex):
        raise TypeError(f"ReduceOp.PREMUL_SUM cannot combine {dtype}: use a floating-point dtype")
    _, factor = op.__getstate__()
    return reduction(ReduceOp.SUM, dtype, size)._replace(factor=factor, is_plain=False)


@functools.cache
def _known(number: int, dtype: torch.dtype, size: int) -> Reduction | None:
    name = ReduceOp.RedOpType(number).name
    if name == "PREMUL_SUM":
        return None
    is_float = dtype.is_floating_point or dtype.is_complex
    if (
        name not in _OPERATORS
        or (is_float and name.startswith("B"))
        or (dtype.is_complex and name not in ("SUM", "AVG"))
        or (dtype == torch.bool and name == "AVG")
    ):
        raise ValueError(f"Cannot use ReduceOp.{name} with {dtype}: give another operator or dtype")
    widened = torch.float32 if dtype.is_floating_point and dtype.itemsize == 1 else None
    numbers = torch.uint8 if dtype == torch.bool else widened or dtype.to_real()
    operator = _OPERATORS[_ON_BOOLS.get(name, name) if dtype == torch.bool else name]
    how = native._reduction(str(numbers), operator)
    if name != "AVG" or size == 1:
        return Reduction(how, widened, is_plain=widened is None)
    # The sum of a mean that float16 can hold may be too large for it.
    if numbers == torch.float16:
        return Reduction(how, factor=1 / size, is_plain=False)
    return Reduction(how, widened, divisor=size, is_plain=False)
