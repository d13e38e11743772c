"""The decorator. It keeps a kernel what Triton made it, so that autotune and heuristics take it."""

from __future__ import annotations

import functools
import hashlib
from typing import Any, TypeVar

import triton
from triton.compiler import CompiledKernel
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction, KernelInterface

import _rocshmem4py as native

from ._interpreter import interpret
from ._linking import fingerprint, linking

_Kernel = TypeVar("_Kernel")


def _job(kernel: str) -> int:
    if not (number := native._job_number()):
        raise RuntimeError(f"{kernel}: there is no job: call rocshmem_init before the launch")
    return number


@functools.lru_cache(maxsize=1)
def _is_on_cpu(job: int) -> bool:
    return native._device_kind() == "cpu"


class _Binary(CompiledKernel):  # type: ignore[misc]
    """A compiled kernel whose module learns of each job before its first launch there."""

    _job = 0

    @property
    def run(self) -> Any:
        launcher = super().run
        if (job := _job(self.name)) != self._job:
            if native.rocshmem_hipmodule_init(self.module) != 0:
                raise RuntimeError(
                    f"{self.name} on PE {native.rocshmem_my_pe()}: its module cannot learn of the "
                    "job, as standard error says: launch it on the heap's GPU"
                )
            self._job = job
        return launcher


class _Jitted(JITFunction):  # type: ignore[misc]
    @property
    def cache_key(self) -> str:
        return hashlib.sha256(f"{super().cache_key} {fingerprint()}".encode()).hexdigest()

    def compile(self, *args: Any, **kwargs: Any) -> CompiledKernel:
        """`triton.compile`, with the calls linked in. It needs no GPU."""
        with linking():
            binary = triton.compile(*args, **kwargs)
        # A kernel may make no call, or only one whose result it never uses.
        if b"oxshmem_state" in binary.kernel:
            binary.__class__ = _Binary
        return binary

    def create_binder(self) -> Any:
        binder = super().create_binder()
        # Triton has just hidden the method above behind its own function.
        del self.compile
        return binder

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if warmup and not native._job_number() or not _is_on_cpu(_job(self.__name__)):
            return super().run(*args, grid=grid, warmup=warmup, **kwargs)
        return None if warmup else interpret(self, grid, args, kwargs)


class _Interpreted(InterpretedFunction):  # type: ignore[misc]
    """What `triton.jit` makes under TRITON_INTERPRET=1."""

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
        if warmup:
            return
        if not _is_on_cpu(_job(self.__name__)):
            raise RuntimeError(
                f"{self.__name__} on PE {native.rocshmem_my_pe()}: Triton's interpreter cannot "
                "reach a heap on a GPU: set OXSHMEM_DEVICE=cpu, or unset TRITON_INTERPRET"
            )
        interpret(self, grid, args, kwargs)


def requires_shmem(kernel: _Kernel) -> _Kernel:
    """Let a kernel, and the functions that it calls, make this module's calls.

    It goes above `@triton.jit`, on either side of `@triton.autotune` and `@triton.heuristics`.
    """
    inner: Any = kernel
    while isinstance(getattr(inner, "fn", None), KernelInterface):
        inner = inner.fn
    if type(inner) is JITFunction:
        inner.__class__ = _Jitted
        inner.device_caches.clear()
        inner.device_caches.default_factory = inner.create_binder
    elif type(inner) is InterpretedFunction:
        inner.__class__ = _Interpreted
    elif not isinstance(inner, (_Jitted, _Interpreted)):
        raise TypeError(f"requires_shmem: {kernel!r} is no Triton kernel: put it above @triton.jit")
    return kernel
