"""Makes up for what torch does only for a process group that is written in C++."""

from __future__ import annotations

import functools
import inspect
import sys
import weakref
from collections.abc import Callable
from datetime import timedelta
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Reducer, _register_work, _resolve_process_group
from torch._C._dynamo import eval_frame

from ._founding import NAME

_BATCH = inspect.unwrap(dist.batch_isend_irecv).__code__


def length_of_batch() -> int:
    """How many messages the calling `batch_isend_irecv` has, or 1 outside one.

    Torch tells this group of neither end of a batch. Its messages must
    be one kernel, or each could wait in a GPU's queue behind another that waits for a peer.
    """
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("rocshmem4py.", "torch.")):
        if frame.f_code is _BATCH:
            return len(frame.f_locals["p2p_op_list"])
        frame = frame.f_back
    return 1


def hide_from_compiler(*classes: type) -> None:
    """Keep torch.compile out of their methods and all that those call, at no cost for a call.

    It would otherwise compile each one that runs below a compiled function, even if C++ calls it.
    """
    skip = eval_frame._FrameAction.SKIP
    for owner in classes:
        for method in filter(inspect.isfunction, vars(owner).values()):
            eval_frame.set_code_exec_strategy(
                method.__code__, eval_frame._FrameExecStrategy(skip, skip)
            )


def allow_monitored_barrier() -> None:
    """Torch's function refuses every backend but Gloo, by name."""
    torchs = dist.monitored_barrier

    @functools.wraps(torchs)
    def monitored_barrier(
        group: Any = None, timeout: Any = None, wait_all_ranks: bool = False
    ) -> None:
        chosen = group or dist.group.WORLD
        if not (isinstance(chosen, dist.ProcessGroup) and chosen.name() == NAME):
            torchs(group, timeout, wait_all_ranks)
        else:
            chosen.monitored_barrier(  # type: ignore[attr-defined]
                timedelta(seconds=timeout) if isinstance(timeout, float) else timeout
            )

    dist.monitored_barrier = monitored_barrier


def keep_work_for_ddp() -> None:
    """Under `join`, DDP keeps only the C++ half of a Work, whose wait never ends without the other."""
    torchs = Reducer._set_forward_pass_work_handle
    kept = weakref.WeakKeyDictionary[Reducer, dist.Work]()

    def set_handle(reducer: Reducer, work: dist.Work, *others: Any, **named: Any) -> None:
        torchs(reducer, work, *others, **named)
        kept[reducer] = work

    Reducer._set_forward_pass_work_handle = set_handle  # type: ignore[method-assign, assignment]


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
    """Carry out the operators whose C++ looks for a backend. Other groups still get torch's kernels.

    The cache keeps the library alive.
    """
    library = torch.library.Library("_c10d_functional", "IMPL")  # type: ignore[no-untyped-call]
    for ours in _all_gather_into_tensor_out, _batch_p2p_ops:
        if operator := getattr(torch.ops._c10d_functional, ours.__name__[1:], None):
            for key in "CPU", "CUDA":
                kernel = functools.partial(
                    _kernel, ours, torch.library.get_kernel(operator.default, key)
                )
                library.impl(operator.default, kernel, key, with_keyset=True)  # type: ignore[no-untyped-call]
    return library
