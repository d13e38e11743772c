"""Takes the space back from tensors that are freed while a variable still names them.

Torch cannot check a tensor before it uses the memory. So the next allocation turns each freed tensor
into one that has no memory, and that refuses all use. One that still has views is left as it is,
and holds its space until they have died.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch

import _rocshmem4py as native

MARK = "__symm_tensor__"

# Their views of a GPU's tensor hold only its Python object, so torch does not count them.
_UNCOUNTED_VIEWERS = ("cupy", "numba.cuda")

_SIZE_AND_TYPE = [torch.Tensor.size, torch.Tensor.numel] + [
    getattr(torch.Tensor, name).__get__ for name in ("shape", "nbytes", "dtype")
]

_waiting: list[weakref.ref[torch.Tensor]] = []


class FreedTensor(torch.Tensor):
    """What a freed tensor has become. It keeps its shape and its dtype."""

    __symm_tensor__ = False

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func not in _SIZE_AND_TYPE:
            raise RuntimeError("the tensor has been freed: clone it before free_tensor to keep it")
        return super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"FreedTensor({tuple(self.shape)}, {self.dtype})"


def release_later(tensor: torch.Tensor) -> None:
    """Have the next allocation that can do so take the memory from `tensor`."""
    setattr(tensor, MARK, False)
    _waiting.append(weakref.ref(tensor))


def _release(tensor: torch.Tensor) -> bool:
    if tensor.is_cuda and any(name in sys.modules for name in _UNCOUNTED_VIEWERS):
        return False
    empty = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
    try:
        torch.utils.swap_tensors(tensor, empty)  # type: ignore[no-untyped-call]
    except RuntimeError:
        # Something else in torch refers to it.
        return False
    tensor.__class__ = FreedTensor
    return True


def _release_all() -> None:
    # Torch swaps no tensor that has a weak reference.
    tensors = [_waiting.pop()() for _ in range(len(_waiting))]
    _waiting.extend(weakref.ref(it) for it in tensors if it is not None and not _release(it))


native._before_allocating(_release_all)
