"""Links the calls that a kernel makes into Triton's code for it.

Each call becomes a C function with its constant arguments built in. NVRTC compiles those to PTX,
which is inlined into Triton's. hiprtc compiles them to bitcode, which Triton links.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import json
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import triton
import triton.language as tl

import _rocshmem4py as native

from ... import get_include
from . import _ptx
from ._constants import CMP_GE, CMP_LE, CURES

_HERE = Path(__file__).parent


class _Compilation(threading.local):
    # The definition of each function that the kernel calls, by its symbol.
    functions: dict[str, str] | None = None


_compilation = _Compilation()


def is_compiling() -> bool:
    return _compilation.functions is not None


@functools.cache
def _sources_hash() -> str:
    files = [*Path(get_include()).rglob("*.h*"), *_HERE.glob("*.py"), *_HERE.glob("*.hpp")]
    return hashlib.sha256(b"".join(it.read_bytes() for it in sorted(files))).hexdigest()


def fingerprint() -> str:
    """All that decides the linked code, beside the kernel and Triton's options."""
    return " ".join([_sources_hash(), *native._kernel_macros()])


def emit(semantic: Any, call: str, function: str, words: Sequence[Any], is_pure: bool) -> tl.tensor:
    """Calls a function of calls.hpp. `call` is the name that its errors give."""
    passed = [word for word in words if not isinstance(word, int)]
    names = (f"word{index}" for index in range(len(passed)))
    arguments = [f"Word({it % 2**64}ull)" if isinstance(it, int) else next(names) for it in words]
    listed = ", ".join([f'"{call}"', *arguments])
    value = f"(assume_a_program(THREADS), {function}({listed}))"
    widths = [word.dtype.primitive_bitwidth for word in passed]
    symbol = f"oxshmem_{function}_{hashlib.sha256(f'{value} {widths}'.encode()).hexdigest()[:12]}"
    functions = _compilation.functions
    assert functions is not None
    if semantic.builder.options.backend_name == "cuda":
        functions[symbol] = _ptx.definition(symbol, widths, value)
        text, constraints = _ptx.placeholder(symbol, widths)
        return tl.inline_asm_elementwise(
            text, constraints, passed, tl.int32, is_pure, pack=1, _semantic=semantic
        )
    parameters = ", ".join(f"int{bits}_t word{index}" for index, bits in enumerate(widths))
    functions[symbol] = f'extern "C" __device__ int {symbol}({parameters}) {{ return {value}; }}'
    signature = {tuple(word.dtype for word in passed): (symbol, tl.int32)}
    return tl.core.extern_elementwise("", "", passed, signature, is_pure, _semantic=semantic)


def _compile(functions: dict[str, str], options: Any, target: str) -> bytes:
    macros = {
        **dict.fromkeys(native._kernel_macros(), 1),
        **{f"{what.upper()}_CURE": json.dumps(cure) for what, cure in CURES.items()},
        "CMP_GE": CMP_GE.value,
        "CMP_LE": CMP_LE.value,
        "THREADS": options.num_warps * options.warp_size,
    }
    lines = [f"#define {name} {value}" for name, value in macros.items()]
    lines += [(_HERE / "calls.hpp").read_text(), "namespace oxshmem::triton {"]
    return native._compile_linkable("\n".join([*lines, *sorted(functions.values()), "}"]), target)


def _add_to(stages: dict[str, Any], backend: Any, options: Any, functions: dict[str, str]) -> None:
    earlier = dict(stages)

    def with_ptx(source: Any, metadata: dict[str, Any]) -> Any:
        ptx = earlier["ptx"](source, metadata)
        if not functions:
            return ptx
        if metadata["num_warps"] != options.num_warps:
            cure = "turn warp specialization off"
            raise ValueError(f"requires_shmem: all of a program's warps make each call: {cure}")
        library = _compile(functions, options, f"compute_{backend.target.arch}")
        return _ptx.join(ptx, library.decode(), options.debug)

    def with_bitcode(source: Any, metadata: dict[str, Any]) -> Any:
        if not functions:
            return earlier["llir"](source, metadata)
        with tempfile.NamedTemporaryFile(suffix=".bc") as file:
            file.write(_compile(functions, options, options.arch))
            file.flush()
            # Triton links a library if the name of a function that it lacks has the library's in it.
            # Ours comes last, or its private copy of printf would hide the kernel's need of one.
            libraries = (*options.extern_libs, ("oxshmem", file.name))
            linking = dataclasses.replace(options, extern_libs=libraries)
            return backend.make_llir(source, metadata, linking)

    if "ptx" in stages:
        stages["ptx"] = with_ptx
    else:
        stages["llir"] = with_bitcode


@dataclasses.dataclass
class _StagesHook:
    """Triton has one slot for this hook, so it calls the one that was there."""

    earlier: Callable[..., Any] | None

    def __call__(self, *args: Any) -> Any:
        # A later hook may call this one, and be called by another of these.
        if args and _compilation.functions is not None and self is _hook():
            backend, stages, options = args[:3]
            _add_to(stages, backend, options, _compilation.functions)
        return self.earlier(*args) if self.earlier else None


def _hook() -> Any:
    return triton.knobs.runtime.add_stages_inspection_hook


@contextlib.contextmanager
def linking() -> Iterator[None]:
    """Within it, the one kernel that this thread compiles may make calls."""
    if not isinstance(_hook(), _StagesHook):
        triton.knobs.runtime.add_stages_inspection_hook = _StagesHook(_hook())
    _compilation.functions = {}
    try:
        yield
    finally:
        _compilation.functions = None
