"""Follows an interpreted kernel's own loads, stores and atomics, for a check and for spin loops."""

from __future__ import annotations

from typing import Any

import numpy as np
import triton.language as tl
from numpy.typing import NDArray
from triton.runtime.interpreter import TensorHandle
from triton.runtime.interpreter import interpreter_builder as builder

from ._programs import current


def _size(pointers: Any) -> int:
    return max(int(pointers.get_element_ty().primitive_bitwidth) // 8, 1)


def _selected(values: NDArray[Any], mask: Any) -> NDArray[Any]:
    values, chosen = np.broadcast_arrays(values, mask.data)
    return np.extract(chosen, values)


def _report(name: str, pointers: Any, mask: Any, writes: bool) -> None:
    addresses, size = np.unique(_selected(pointers.data, mask)), _size(pointers)
    runs = np.split(addresses, np.flatnonzero(np.diff(addresses) != size) + 1)
    extents = [(int(run[0]), len(run) * size) for run in runs if len(run)]
    current().grid.accessed(current().site(name), extents, writes)


def _report_atomic(pointers: Any, mask: Any, old: Any, new: Any) -> None:
    def bits(values: Any) -> list[int]:
        return list(map(int, _selected(values.data, mask).view(f"u{_size(pointers)}")))

    words = zip(_selected(pointers.data, mask).tolist(), bits(old), bits(new))
    updates = [(address, before, before != after) for address, before, after in words]
    current().grid.updated(current().site("tl.atomic"), _size(pointers), updates)


def follow(patches: Any, reports: bool) -> None:
    """Every load and store of the interpreter's ends in one of its two masked forms."""
    load, store = builder.create_masked_load, builder.create_masked_store
    swap, update = builder.create_atomic_cas, builder.create_atomic_rmw

    def polled(pointers: Any, values: Any) -> None:
        current().polled(pointers.data.tobytes() + values.data.tobytes())

    def followed_load(
        ptrs: Any,
        mask: Any,
        other: Any,
        cache_modifier: Any,
        eviction_policy: Any,
        is_volatile: bool,
    ) -> Any:
        if reports:
            _report("tl.load", ptrs, mask, writes=False)
        values = load(ptrs, mask, other, cache_modifier, eviction_policy, is_volatile)
        if is_volatile:
            polled(ptrs, values)
        return values

    def followed_store(pointers: Any, values: Any, mask: Any, *options: Any) -> Any:
        if reports:
            _report("tl.store", pointers, mask, writes=True)
        return store(pointers, values, mask, *options)

    def after_atomic(pointers: Any, mask: Any, old: Any) -> Any:
        if reports:
            _report_atomic(pointers, mask, old, load(pointers, mask, None, None, None, False))
        polled(pointers, old)
        return old

    def followed_swap(pointers: Any, *rest: Any) -> Any:
        every = TensorHandle(np.ones_like(pointers.data, dtype=bool), tl.int1)
        return after_atomic(pointers, every, swap(pointers, *rest))

    def followed_update(op: Any, pointers: Any, values: Any, mask: Any, *rest: Any) -> Any:
        return after_atomic(pointers, mask, update(op, pointers, values, mask, *rest))

    patches.set_attr(builder, "create_masked_load", followed_load)
    patches.set_attr(builder, "create_masked_store", followed_store)
    patches.set_attr(builder, "create_atomic_cas", followed_swap)
    patches.set_attr(builder, "create_atomic_rmw", followed_update)
