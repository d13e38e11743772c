"""Symmetric tensors, and transfers between them, with no copy.

Tensors are on the heap's device. A call is queued on `stream`: a torch stream, a
rocshmem4py.Stream or a handle. By default that is torch's current stream. Torch's work on CPU
tensors is done when it returns, and so is a call on them that names no stream.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import SupportsIndex, TypeAlias

import torch
from torch.utils.dlpack import from_dlpack

import _rocshmem4py as native

from ..._buffer import SymmetricBuffer, rocshmem_get_heap_bases, view_on_peer
from ._freed import MARK, release_later
from ._placement import why_misplaced

_Stream: TypeAlias = torch.cuda.Stream | SupportsIndex | None

_OPERATORS = ("sum", "max", "min", "prod", "and", "or", "xor")

# The buffer under each storage that create_tensor made. The storage keeps it alive.
_buffers: weakref.WeakValueDictionary[int, SymmetricBuffer] = weakref.WeakValueDictionary()


def _heap_device() -> torch.device:
    kind, gpu = native._Lease().device
    return torch.device("cpu") if kind == 1 else torch.device("cuda", gpu)


def _require_usable_heap() -> None:
    if _heap_device().type == "cuda" and not torch.cuda.is_available():
        raise RuntimeError(
            "the heap is on a GPU that this torch cannot use: install torch for that GPU, or set "
            "OXSHMEM_DEVICE=cpu"
        )


def _as_bytes(buffer: SymmetricBuffer) -> torch.Tensor:
    _require_usable_heap()
    return from_dlpack(buffer)


def _storage_address(tensor: torch.Tensor, name: str, pes: Iterable[int] | None) -> int:
    """Where the storage of a tensor that is symmetric on `pes`, or of a view of one, begins."""
    address = tensor.untyped_storage().data_ptr() if getattr(tensor, MARK, True) else 0
    is_symmetric = native.rocshmem_ptr(address, native.rocshmem_my_pe()) != 0
    buffer = _buffers.get(address)
    if not is_symmetric or buffer is not None and not buffer._is_live():
        raise ValueError(f"{name} is not a symmetric tensor: pass a live one from create_tensor")
    if why := why_misplaced(address, pes):
        raise ValueError(f"{name} on PE {native.rocshmem_my_pe()} {why}")
    return address


def _members(team: int) -> Iterable[int]:
    """A team's PEs. Only a tensor of torch's symmetric memory has them looked up."""
    for rank in range(native.rocshmem_team_n_pes(team)):
        yield native.rocshmem_team_translate_pe(team, rank, native.ROCSHMEM_TEAM_WORLD)


def _check_pair(dst: torch.Tensor, src: torch.Tensor, /, **symmetric: Iterable[int]) -> None:
    """`symmetric` gives the PEs on which `dst`, `src` or each must be symmetric."""
    for name, tensor in ("dst", dst), ("src", src):
        if name in symmetric:
            _storage_address(tensor, name, symmetric[name])
    if dst.nbytes != src.nbytes:
        raise ValueError(
            f"dst.nbytes is {dst.nbytes} and src.nbytes is {src.nbytes}: make them equal"
        )
    for name, tensor in ("dst", dst), ("src", src):
        if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
            raise ValueError(f"{name} is not contiguous in memory: transfer a copy that is")
    if dst.device != src.device:
        raise ValueError(f"dst is on {dst.device} and src on {src.device}: use the heap's device")


def _queue(
    device: torch.device, stream: _Stream, call: Callable[[int], None], *used: torch.Tensor
) -> None:
    is_named = stream is not None
    if stream is None and device.type != "cpu":
        stream = torch.cuda.current_stream(device)
    if isinstance(stream, torch.cuda.Stream):
        handle = stream.cuda_stream
    else:
        handle = 0 if stream is None else operator.index(stream)
    call(handle)
    # Torch uses an ordinary tensor's memory again once Python drops it, whatever another stream has
    # yet to do. The heap waits for streams by itself.
    ordinary = [it for it in used if it.untyped_storage().data_ptr() not in _buffers]
    if isinstance(stream, torch.cuda.Stream):
        for tensor in ordinary if is_named else ():
            tensor.record_stream(stream)
    elif ordinary:
        native._keep_until_passed(handle, ordinary)
    if stream is None:
        native._drain_stream(handle)


def create_tensor(shape: int | Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """Allocate a tensor on every PE, as a barrier. Its contents are undefined."""
    nbytes = torch.empty(shape, dtype=dtype, device="meta").nbytes
    buffer = SymmetricBuffer(max(nbytes, dtype.itemsize))
    tensor = _as_bytes(buffer).view(dtype)[: nbytes // dtype.itemsize].view(shape).detach()
    _buffers[buffer.ptr] = buffer
    setattr(tensor, MARK, True)
    return tensor


def free_tensor(tensor: torch.Tensor) -> None:
    """Free a tensor from create_tensor on every PE, once all streams are done.

    After the next allocation any use of it raises, unless it has views. Those keep its memory.
    A second call does nothing, and one after the job's end waits for no PE.
    """
    mark = getattr(tensor, MARK, None)
    if mark is False:
        return
    buffer = _buffers.get(tensor.untyped_storage().data_ptr())
    if mark is None or buffer is None:
        raise ValueError("this is not a symmetric tensor: pass the one that create_tensor gave")
    if buffer._is_live():
        native.hip_device_synchronize()
    buffer.free()
    release_later(tensor)


def get_peer_tensor(tensor: torch.Tensor, peer: int) -> torch.Tensor:
    """A view of `peer`'s copy of a symmetric tensor, for loads and stores."""
    address, nbytes = _storage_address(tensor, "this", [peer]), tensor.untyped_storage().nbytes()
    storage = _as_bytes(view_on_peer(address, nbytes, peer)).untyped_storage()
    view = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return view.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def get_heap_bases(tensor: torch.Tensor) -> torch.Tensor:
    """For each PE, the address of its copy of `tensor`, or 0; as int64 on the heap's device."""
    _storage_address(tensor, "this", None)
    bases = rocshmem_get_heap_bases(tensor.data_ptr())
    return torch.tensor(bases, dtype=torch.int64, device=tensor.device)


def put(dst: torch.Tensor, src: torch.Tensor, peer: int, stream: _Stream = None) -> None:
    """Write `src` to `peer`'s copy of the symmetric `dst`."""
    _check_pair(dst, src, dst=[peer])
    args = dst.data_ptr(), src.data_ptr(), src.nbytes, peer
    _queue(dst.device, stream, lambda on: native.rocshmem_putmem_on_stream(*args, on), src)


def get(dst: torch.Tensor, src: torch.Tensor, peer: int, stream: _Stream = None) -> None:
    """Read `peer`'s copy of the symmetric `src` into `dst`."""
    _check_pair(dst, src, src=[peer])
    args = dst.data_ptr(), src.data_ptr(), src.nbytes, peer
    _queue(dst.device, stream, lambda on: native.rocshmem_getmem_on_stream(*args, on), dst)


def exchange(
    messenger: native.Messenger,
    sends: Sequence[tuple[torch.Tensor, int]] = (),
    receives: Sequence[tuple[torch.Tensor, int]] = (),
    stream: _Stream = None,
) -> None:
    """Send and receive ordinary tensors, each given with its peer, as one group.

    Sizes that differ raise from `messenger.synchronize`, or from here if the call waits.
    """
    device, tensors = _heap_device(), [tensor for tensor, _ in (*sends, *receives)]
    for tensor in tensors:
        if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
            raise ValueError("a tensor is not contiguous in memory: transfer a copy that is")
        if tensor.device != device:
            raise ValueError(f"a tensor is on {tensor.device}: use the heap's device, {device}")
    out, into = ([(it.data_ptr(), it.nbytes, pe) for it, pe in side] for side in (sends, receives))
    _queue(device, stream, lambda on: messenger.group(out, into, on), *tensors)
    if stream is None and device.type == "cpu":
        messenger.synchronize(0)


def barrier_all(stream: _Stream = None) -> None:
    """Complete the stream's transfers, and hold it until every PE's has come here."""
    _queue(_heap_device(), stream, native.rocshmem_barrier_all_on_stream)


def alltoall(team: int, dst: torch.Tensor, src: torch.Tensor, stream: _Stream = None) -> None:
    """Cut `src` into a block for each member, and send block j to block i of member j's `dst`."""
    _check_pair(dst, src, dst=_members(team), src=_members(team))
    members = max(native.rocshmem_team_n_pes(team), 1)
    if src.nbytes % members:
        raise ValueError(f"src.nbytes is {src.nbytes}: give a multiple of the team's {members} PEs")
    args = team, dst.data_ptr(), src.data_ptr(), src.nbytes // members
    _queue(dst.device, stream, lambda on: native.rocshmem_alltoallmem_on_stream(*args, on))


def broadcast(
    team: int, dst: torch.Tensor, src: torch.Tensor, pe_root: int, stream: _Stream = None
) -> None:
    """Copy the `src` of the team's rank `pe_root` to every member's `dst`."""
    _check_pair(dst, src, dst=_members(team), src=_members(team))
    args = team, dst.data_ptr(), src.data_ptr(), src.nbytes, pe_root
    _queue(dst.device, stream, lambda on: native.rocshmem_broadcastmem_on_stream(*args, on))


def all_reduce(
    team: int, dst: torch.Tensor, src: torch.Tensor, op: str = "sum", stream: _Stream = None
) -> None:
    """Combine the members' `src` into every member's `dst`, which may be `src` itself.

    `op` is sum, max, min or prod; for integers also and, or, or xor.
    """
    _check_pair(dst, src, dst=_members(team), src=_members(team))
    if dst.dtype != src.dtype:
        raise ValueError(f"dst is {dst.dtype} and src is {src.dtype}: give one dtype")
    if str(op).lower() not in _OPERATORS:
        raise ValueError(f"there is no operator {op!r}: give one of {', '.join(_OPERATORS)}")
    combine = getattr(native, f"ROCSHMEM_{str(op).upper()}")
    args = team, dst.data_ptr(), src.data_ptr(), src.numel(), src.dtype, combine
    _queue(dst.device, stream, lambda on: native.rocshmem_reduce_on_stream(*args, on))
