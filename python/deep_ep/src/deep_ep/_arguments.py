"""Checks of arguments, whose errors name them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch

topk_idx_t = torch.int64
MOST_BYTES = 1 << 40

# A size that is None may be any.
Sizes = Sequence[int | None]
Dtypes = torch.dtype | tuple[torch.dtype, ...]


class Error(ValueError, RuntimeError):
    """A call has failed, on this rank or on another. The buffer can be used again."""


def number(name: str, value: Any, least: int = 0, most: int = 2**31 - 1) -> int:
    if hasattr(value, "__index__") and least <= (whole := operator.index(value)) <= most:
        return whole
    raise ValueError(f"{name} is {value!r}: give an integer from {least} to {most}")


def seconds(name: str, value: Any) -> float:
    if not isinstance(value, int | float) or not 0 < value <= 1e6:
        raise ValueError(f"{name} is {value!r}: give up to a million seconds")
    return float(value)


def tensor(
    name: str, value: Any, device: torch.device, dtypes: Dtypes, sizes: Sizes, dense: bool = True
) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        raise ValueError(f"{name} is {type(value).__name__}: give a tensor")  # noqa: TRY004
    allowed = dtypes if isinstance(dtypes, tuple) else (dtypes,)
    if value.dtype not in allowed:
        raise ValueError(f"{name} is {value.dtype}: give {' or '.join(map(str, allowed))}")
    if value.device != device:
        raise ValueError(f"{name} is on {value.device}: give a tensor on {device}")
    shape = value.shape
    fits = len(shape) == len(sizes)
    for wanted_size, size in zip(sizes, shape):
        fits = fits and (wanted_size is None or wanted_size == size)
    if not fits:
        wanted = ", ".join("any" if it is None else str(it) for it in sizes)
        raise ValueError(f"{name} has the shape {list(shape)}: give [{wanted}]")
    if dense and not value.is_contiguous():
        raise ValueError(f"{name} is not contiguous: give a copy that is")
    return value


def address(value: torch.Tensor | None) -> int:
    return 0 if value is None else value.data_ptr()
