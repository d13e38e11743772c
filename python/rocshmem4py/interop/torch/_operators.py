"""The library's calls as the operators `torch.ops.oxshmem.*`, which `torch.compile` can trace.

The collectives take ordinary tensors and the name of a process group, where "" is the default one. They
give new tensors, and are differentiable. The other operators keep their order in a compiled graph.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import _resolve_process_group
from torch._library.effects import EffectType
from torch.library import custom_op

import _rocshmem4py as native

from . import _tensors

_OPERATORS = {"sum": "SUM", "avg": "AVG", "max": "MAX", "min": "MIN", "prod": "PRODUCT"}


def _group(name: str) -> Any:
    if name:
        return _resolve_process_group(name)  # type: ignore[arg-type]
    return dist.distributed_c10d._get_default_group()


def _operator(name: str) -> Any:
    if name.lower() not in _OPERATORS:
        raise ValueError(f"there is no operator {name!r}: give one of {', '.join(_OPERATORS)}")
    return getattr(dist.ReduceOp, _OPERATORS[name.lower()])


def _like(tensor: Tensor, *_: Any, **__: Any) -> Tensor:
    return tensor.new_empty(tensor.shape)


def _gathered(tensor: Tensor, group: str = "") -> Tensor:
    rows = tensor if tensor.dim() else tensor[None]
    return tensor.new_empty((rows.shape[0] * _group(group).size(), *rows.shape[1:]))


def _scattered(tensor: Tensor, op: str = "sum", group: str = "") -> Tensor:
    size = _group(group).size()
    if tensor.dim() == 0 or tensor.shape[0] % size != 0:
        raise ValueError(
            f"a tensor of shape {tuple(tensor.shape)} has no equal block for each of {size} ranks"
        )
    return tensor.new_empty((tensor.shape[0] // size, *tensor.shape[1:]))


def _single(name: str, older_name: str) -> Any:
    """Later versions of torch warn of the older name."""
    return getattr(dist, name, None) or getattr(dist, older_name)


@custom_op("oxshmem::all_reduce", mutates_args=())
def all_reduce(tensor: Tensor, op: str = "sum", group: str = "") -> Tensor:
    """The combination of all ranks' tensors."""
    result = _like(tensor).copy_(tensor)
    dist.all_reduce(result, _operator(op), _group(group))
    return result


@custom_op("oxshmem::all_gather", mutates_args=())
def all_gather(tensor: Tensor, group: str = "") -> Tensor:
    """All ranks' tensors, joined along the first dimension."""
    result = _gathered(tensor, group)
    _single("all_gather_single", "all_gather_into_tensor")(
        result, tensor.contiguous(), _group(group)
    )
    return result


@custom_op("oxshmem::reduce_scatter", mutates_args=())
def reduce_scatter(tensor: Tensor, op: str = "sum", group: str = "") -> Tensor:
    """This rank's block, along the first dimension, of the combination of all ranks' tensors."""
    result, call = (
        _scattered(tensor, op, group),
        _single("reduce_scatter_single", "reduce_scatter_tensor"),
    )
    call(result, tensor.contiguous(), _operator(op), _group(group))
    return result


@custom_op("oxshmem::all_to_all", mutates_args=())
def all_to_all(tensor: Tensor, group: str = "") -> Tensor:
    """Each rank's block for this one, along the first dimension."""
    result = _like(tensor)
    dist.all_to_all_single(result, tensor.contiguous(), group=_group(group))
    return result


@custom_op("oxshmem::broadcast", mutates_args=())
def broadcast(tensor: Tensor, root: int, group: str = "") -> Tensor:
    """The tensor of the group's rank `root`."""
    result = _like(tensor).copy_(tensor)
    dist.broadcast(result, group=_group(group), group_src=root)
    return result


def _linear(op: str) -> str:
    if op.lower() not in ("sum", "avg"):
        raise RuntimeError(f"a reduction by {op!r} has no gradient: use sum or avg")
    return op


def _of_all_gather(gradient: Tensor, shape: torch.Size, group: str) -> Tensor:
    total: Tensor = reduce_scatter(gradient, "sum", group)
    return total.reshape(shape)


def _of_reduce_scatter(gradient: Tensor, _: torch.Size, op: str, group: str) -> Tensor:
    joined: Tensor = all_gather(gradient, group)
    return joined / _group(group).size() if _linear(op).lower() == "avg" else joined


def _of_broadcast(gradient: Tensor, _: torch.Size, root: int, group: str) -> Tensor:
    total: Tensor = all_reduce(gradient, "sum", group)
    # Every rank's graph must keep the collective, though only the root uses its result.
    return total.masked_fill(total.new_full((), _group(group).rank() != root, dtype=torch.bool), 0)


def _register(operator: Any, fake: Callable[..., Tensor], backward: Callable[..., Tensor]) -> None:
    """`backward` takes the result's gradient, the input's shape, and the other arguments."""

    def remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.shape, ctx.others = inputs[0].shape, inputs[1:]

    def gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return backward(gradient, ctx.shape, *ctx.others), *[None] * len(ctx.others)

    operator.register_fake(fake)
    operator.register_autograd(gradients, setup_context=remember)


_register(
    all_reduce, _like, lambda gradient, _, op, group: all_reduce(gradient, _linear(op), group)
)
_register(all_gather, _gathered, _of_all_gather)
_register(reduce_scatter, _scattered, _of_reduce_scatter)
_register(all_to_all, _like, lambda gradient, _, group: all_to_all(gradient, group))
_register(broadcast, _like, _of_broadcast)


def _signal_address(signal: Tensor, pes: list[int]) -> int:
    if signal.numel() != 1 or signal.dtype not in (torch.int64, torch.uint64):
        raise ValueError("a signal is one int64 or uint64 of a symmetric tensor: pass such a view")
    _tensors._storage_address(signal, "signal", pes)
    return signal.data_ptr()


@custom_op("oxshmem::put", mutates_args=())
def put(dst: Tensor, src: Tensor, peer: int) -> None:
    """Write `src` to `peer`'s copy of the symmetric `dst`."""
    _tensors.put(dst, src.contiguous(), peer)


@custom_op("oxshmem::put_signal", mutates_args=())
def put_signal(dst: Tensor, src: Tensor, signal: Tensor, value: int, op: int, peer: int) -> None:
    """The same, and then update `peer`'s `signal` by ROCSHMEM_SIGNAL_SET or ROCSHMEM_SIGNAL_ADD."""
    src = src.contiguous()
    _tensors._check_pair(dst, src, dst=[peer])
    args = (
        dst.data_ptr(),
        src.data_ptr(),
        src.nbytes,
        _signal_address(signal, [peer]),
        value,
        op,
        peer,
    )
    _tensors._queue(
        dst.device, None, lambda on: native.rocshmem_putmem_signal_on_stream(*args, on), src
    )


@custom_op("oxshmem::signal_wait_until", mutates_args=())
def signal_wait_until(signal: Tensor, cmp: int, value: int) -> None:
    """Wait until this PE's `signal` compares with `value` as ROCSHMEM_CMP_EQ or its like says."""
    args = _signal_address(signal, []), cmp, value
    _tensors._queue(
        signal.device, None, lambda on: native.rocshmem_signal_wait_until_on_stream(*args, on)
    )


@custom_op("oxshmem::get", mutates_args=())
def get(src: Tensor, peer: int) -> Tensor:
    """A new tensor with what `peer`'s copy of the symmetric `src` holds. `peer` may be this PE."""
    result = _like(src)
    _tensors.get(result, src, peer)
    return result


@custom_op("oxshmem::barrier_all", mutates_args=())
def barrier_all(like: Tensor) -> None:
    """Complete the earlier puts, and wait for every PE. `like` is any tensor on the heap's device."""
    _tensors.barrier_all()


for _operation in put, put_signal, signal_wait_until, get, barrier_all:
    _operation.register_fake(_like if _operation is get else lambda *_: None)
    _operation.register_effect(EffectType.ORDERED)
