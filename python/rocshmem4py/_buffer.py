"""A block of symmetric memory as an object, and the views that other libraries take of it."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex

import _rocshmem4py as native

if TYPE_CHECKING:
    from numpy.typing import NDArray

_DLPACK_CPU = 1


class SymmetricBuffer:
    """`size` bytes of symmetric memory, which all PEs allocate together.

    With `ptr`, it wraps existing memory. `dtype` is the default of `numpy()`.

    A buffer that owns its data gives it back when the last view of it dies, without waiting for
    other PEs. The space is used again once they all have. Views hold the space even past a free.
    """

    def __init__(
        self, size: int, *, ptr: int | None = None, dtype: Any = None, own_data: bool = True
    ) -> None:
        self.size = self.nbytes = operator.index(size)
        if self.size < 0:
            raise ValueError(f"a buffer cannot have {size} bytes")
        self.ptr = native.rocshmem_malloc(size) if ptr is None else operator.index(ptr)
        self.dtype = dtype
        self.own_data = own_data
        self._freed = False
        self._lease = native._Lease(self.ptr, own_data)
        # Held on behalf of views that keep only this object alive.
        self._view_lease: native._Lease | None = None

    def free(self) -> None:
        """Free the block on every PE, if it owns one that the job's end or a free has not taken."""
        if self.own_data and self._lease.is_live:
            native.rocshmem_free(self.ptr)
        self._freed = self.own_data

    def get_remote_ptr(self, pe: int) -> int:
        """Where `pe`'s copy lies in this process, or 0 if it is not mapped."""
        return native.rocshmem_ptr(self, pe)

    def put(self, source_ptr: SupportsIndex, nelems: int, pe: int) -> None:
        """Write `nelems` bytes from local `source_ptr` to `pe`'s copy of this buffer."""
        self._check_room(nelems)
        native.rocshmem_putmem(self, source_ptr, nelems, pe)

    def get(self, source_ptr: SupportsIndex, nelems: int, pe: int) -> None:
        """Read `nelems` bytes from `pe`'s copy of symmetric `source_ptr` into this buffer."""
        self._check_room(nelems)
        native.rocshmem_getmem(self, source_ptr, nelems, pe)

    def numpy(self, dtype: Any = None, shape: int | Sequence[int] = -1) -> NDArray[Any]:
        """A NumPy view, if the heap is in host memory."""
        import numpy

        dtype = self.dtype if dtype is None else dtype
        return numpy.asarray(self).view(numpy.int8 if dtype is None else dtype).reshape(shape)

    def __int__(self) -> int:
        return self.ptr

    def __index__(self) -> int:
        """The address, by which a live buffer can be passed wherever a pointer is."""
        if not self._is_live():
            raise RuntimeError(f"{self!r} is freed, or its job has ended: allocate another")
        return self.ptr

    def __repr__(self) -> str:
        return f"SymmetricBuffer({self.nbytes}, ptr={self.ptr:#x})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a SymmetricBuffer cannot be copied or pickled: copy a view of its bytes")

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        interface = self._interface((self.__index__(), False))
        self._view_lease = self._lease.for_view()
        return interface

    @property
    def __array_interface__(self) -> dict[str, Any]:
        if self._lease.device[0] != _DLPACK_CPU:
            raise RuntimeError(
                "NumPy cannot view a heap in a GPU's memory: use torch.from_dlpack or "
                "cupy.from_dlpack, or set OXSHMEM_DEVICE=cpu"
            )
        # NumPy keeps the object that it is given as data.
        data: Any = (ctypes.c_byte * self.nbytes).from_address(self.__index__())
        data.lease = self._lease.for_view()
        return self._interface(data)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._lease.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """The bytes as int8. A buffer has no stream of its own, so `stream` waits for nothing."""
        if copy or dl_device not in (None, self._lease.device):
            raise BufferError("a SymmetricBuffer gives only views, on its own device: copy one")
        versioned = max_version is not None and max_version[0] >= 1
        owner = self, self._lease.for_view()
        return native._dlpack(owner, self._lease.device, self.__index__(), self.nbytes, versioned)

    def _interface(self, data: object) -> dict[str, Any]:
        shape = (self.nbytes,)
        return {"version": 3, "shape": shape, "typestr": "<i1", "data": data, "strides": None}

    def _is_live(self) -> bool:
        return self._lease.is_live

    def _check_room(self, nelems: int) -> None:
        if nelems > self.nbytes:
            raise ValueError(f"{nelems} bytes do not fit in a buffer whose nbytes is {self.nbytes}")


def view_on_peer(ptr: SupportsIndex, nbytes: int, peer: int) -> SymmetricBuffer:
    """A view of `peer`'s copy of the `nbytes` at `ptr`."""
    there = native.rocshmem_ptr(ptr, peer)
    if there == 0:
        me, n_pes = native.rocshmem_my_pe(), native.rocshmem_n_pes()
        if not 0 <= peer < n_pes:
            why = f"there is no PE {peer}: give a number from 0 to {n_pes - 1}"
        elif native.rocshmem_ptr(ptr, me) == 0:
            why = f"{operator.index(ptr):#x} is not symmetric: pass this PE's own buffer"
        else:
            why = f"the heap of PE {peer} is not mapped on this backend: use puts and gets"
        raise RuntimeError(f"a peer's view on PE {me}: {why}")
    return SymmetricBuffer(nbytes, ptr=there, own_data=False)


def rocshmem_create_buffer(nbytes: int) -> SymmetricBuffer:
    """Allocate `nbytes` on every PE."""
    return SymmetricBuffer(nbytes)


def rocshmem_get_peer_buffer(buf: SymmetricBuffer, peer: int) -> SymmetricBuffer:
    """A view of `peer`'s copy of `buf`, for loads and stores."""
    view = view_on_peer(buf, buf.nbytes, peer)
    view.dtype = buf.dtype
    return view


def rocshmem_get_heap_bases(ptr: SupportsIndex) -> list[int]:
    """For each PE, where its copy of `ptr` lies in this process, or 0 if it is not mapped."""
    return [native.rocshmem_ptr(ptr, pe) for pe in range(native.rocshmem_n_pes())]
