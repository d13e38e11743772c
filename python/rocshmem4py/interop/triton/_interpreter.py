"""Launches a kernel under Triton's interpreter, whether or not TRITON_INTERPRET is set.

Triton's own launch copies its arguments in and out, and runs each program to its end. Here tensors
stay where they are, since peers write to them, and `_programs` decides who runs.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
import types
from collections.abc import Iterator
from typing import Any

import triton.language as tl
from triton.language import core  # noqa: F401 - `_patch_lang` patches the modules here.
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction, _normalize_ty

import _rocshmem4py as native

from . import _accesses, _programs

# The interpreter's state is the process's.
_launching = threading.Lock()


@functools.cache
def _rewritten(function: Any) -> Any:
    return interpreter.InterpretedFunction(function).rewrite()


def _call(jitted: Any, *args: Any, **kwargs: Any) -> Any:
    return _rewritten(jitted.fn)(*args, **kwargs)


def _bind(jitted: Any, tensor: Any, _owner: Any) -> Any:
    """Lets `x.sum()` find `x`."""
    return types.MethodType(jitted, tensor) if isinstance(tensor, tl.tensor) else jitted


@contextlib.contextmanager
def _interpreting(reports_accesses: bool) -> Iterator[None]:
    patches = interpreter._patch_lang(_call)
    try:
        # Without TRITON_INTERPRET, functions such as tl.sum were made to be compiled.
        patches.set_attr(JITFunction, "__call__", _call)
        patches.set_attr(JITFunction, "__get__", _bind)
        patches.set_attr(interpreter.InterpretedFunction, "__call__", _call)
        # Triton's own fails under NumPy 2.4 and later, and with it every loop to a run-time bound.
        patches.set_attr(tl.tensor, "__index__", lambda it: int(it.handle.data.item()))
        _accesses.follow(patches, reports_accesses)
        yield
    finally:
        patches.restore()


def _require_host_memory(kernel: str, name: str, value: Any) -> None:
    for part in value if isinstance(value, tuple) else ():
        _require_host_memory(kernel, name, part)
    if (device := getattr(value, "device", None)) and getattr(device, "type", "cpu") != "cpu":
        raise ValueError(
            f"{kernel} on PE {native.rocshmem_my_pe()}: {name} is on {device}, and the heap is in "
            "host memory: pass a tensor on the CPU"
        )


def interpret(kernel: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    function, signature = _rewritten(kernel.fn), inspect.signature(kernel.fn)
    # The others are options of the compiler's, such as num_warps.
    kwargs = {name: value for name, value in kwargs.items() if name in signature.parameters}
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    for name, value in bound.arguments.items():
        _require_host_memory(kernel.__name__, name, value)
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    shape = (*(grid(bound.arguments) if callable(grid) else grid), 1, 1)[:3]

    def converted(name: str, value: Any) -> Any:
        if _normalize_ty(signature.parameters[name].annotation) == "constexpr":
            return value
        return _programs.scalar(value) if type(value) is float else interpreter._implicit_cvt(value)

    with _launching:
        launch = native._Grid()
        with _interpreting(launch.watches_accesses):
            values = {name: converted(name, value) for name, value in bound.arguments.items()}
            _programs.run(launch, shape, lambda: function(**values))
