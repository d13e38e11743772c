"""The functional collectives whose C++ looks for a backend, which a group written in Python cannot have."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import _register_work, _resolve_process_group

from ._founding import NAME


def _all_gather_into_tensor_out(group: Any, block: Tensor, size: int, *, out: Tensor) -> Tensor:
    _register_work(out, group._allgather_base(out, block))
    return out


def _batch_p2p_ops(
    group: Any, calls: list[str], peers: list[int], tags: list[int], tensors: list[Tensor]
) -> list[Tensor]:
    group._start_coalescing()
    try:
        for call, peer, tag, tensor in zip(calls, peers, tags, tensors, strict=True):
            {"isend": group.send, "irecv": group.recv}[call]([tensor], peer, tag)
    finally:
        work = group._end_coalescing()
    results = [it if call == "irecv" else it.new_empty(0) for call, it in zip(calls, tensors)]
    for result in results:
        _register_work(result, work)
    return results


def _kernel(ours: Callable[..., Any], torchs: Any, keys: Any, *arguments: Any, **named: Any) -> Any:
    *others, group = arguments
    if not isinstance(group, dist.ProcessGroup):
        group = _resolve_process_group(group)
    if group.name() == NAME:
        return ours(group, *others, **named)
    return torchs.call_boxed(keys, *arguments, **named)


@functools.cache
def serve_functional_collectives() -> torch.library.Library:
    """Other backends' groups still get torch's kernels. The cache keeps the library alive."""
    library = torch.library.Library("_c10d_functional", "IMPL")  # type: ignore[no-untyped-call]
    for ours in _all_gather_into_tensor_out, _batch_p2p_ops:
        if operator := getattr(torch.ops._c10d_functional, ours.__name__[1:], None):
            for key in "CPU", "CUDA":
                kernel = functools.partial(_kernel, ours, torch.library.get_kernel(operator.default, key))
                library.impl(operator.default, kernel, key, with_keyset=True)  # type: ignore[no-untyped-call]
    return library
