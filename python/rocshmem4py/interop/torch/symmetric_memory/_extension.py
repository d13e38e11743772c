"""Compiles backend.cpp against the torch in use, loads it, and lets it call Python."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import torch

import _rocshmem4py as native

_SOURCE = Path(__file__).with_name("backend.cpp")
_HEADER = "torch/csrc/distributed/c10d/symm_mem/SymmetricMemory.hpp"

_errors = threading.local()


class Members(ctypes.Structure):
    _fields_ = (
        ("rank", c_int),
        ("size", c_int),
        ("buffers", POINTER(c_void_p)),
        ("pads", POINTER(c_void_p)),
        ("pes", POINTER(c_int)),
        ("buffers_on_device", c_void_p),
        ("pads_on_device", c_void_p),
        ("pes_on_device", c_void_p),
    )


_Error = POINTER(c_void_p)
_CALLBACKS = {
    "allocate": CFUNCTYPE(None, _Error, c_size_t, c_bool, c_int, POINTER(c_void_p)),
    "rendezvous": CFUNCTYPE(None, _Error, c_void_p, c_char_p, POINTER(Members)),
    "signal": CFUNCTYPE(None, _Error, c_char_p, c_void_p, c_int, c_int, c_size_t),
}


class _Callbacks(ctypes.Structure):
    _fields_ = tuple(_CALLBACKS.items())


def _giving_errors(function: Callable[..., None]) -> Callable[..., None]:
    """No exception can pass through ctypes, so C++ gets its message, and throws that."""

    def call(message: Any, *args: Any) -> None:
        try:
            function(*args)
        except BaseException as error:  # noqa: BLE001
            text = str(error) if isinstance(error, RuntimeError) else repr(error)
            _errors.last = ctypes.create_string_buffer(text.encode(errors="replace"))
            message[0] = ctypes.addressof(_errors.last)
        else:
            message[0] = None

    return call


class Extension:
    """The loaded library. It must last as long as the process, since torch calls it."""

    def __init__(self, **callbacks: Callable[..., None]) -> None:
        path = _build()
        try:
            self._library = ctypes.CDLL(str(path))
        except OSError as error:
            raise RuntimeError(
                f"the backend does not load ({error}): delete {path}, and set CXX to a compiler "
                "like the one that built this torch"
            ) from None
        self._library.oxshmem_torch_offer.restype = None
        self._library.oxshmem_torch_next_dropped.restype = c_void_p
        self._callbacks = _Callbacks(
            *(kind(_giving_errors(callbacks[name])) for name, kind in _CALLBACKS.items())
        )

    def offer(self, device: torch.device) -> None:
        gpu = -1 if device.type == "cpu" else device.index
        self._library.oxshmem_torch_offer(ctypes.byref(self._callbacks), gpu)

    def dropped(self) -> list[int]:
        """The blocks that have died since the last call."""
        return list(iter(self._library.oxshmem_torch_next_dropped, None))


def _command() -> list[str]:
    """The compiler's command, but for its output."""
    package = Path(torch.__file__).parent
    libraries = (package / "lib/libtorch_cpu.so").resolve().parent
    # Conda's torch links to libraries in the environment's prefix, and its headers are there too.
    folders = list(dict.fromkeys([package / "include", libraries.parent / "include"]))
    headers = next((it for it in folders if (it / _HEADER).exists()), None)
    if headers is None:
        raise RuntimeError(
            f"torch {torch.__version__} has no {_HEADER} in {' or '.join(map(str, folders))}: "
            "install torch 2.11 or later with its headers, which PyPI's wheels have"
        )
    return [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *("-std=c++20", "-O1", "-shared", "-fPIC"),
        *("-Wall", "-Wextra", "-Wno-inconsistent-missing-override"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *("-isystem", str(headers), str(_SOURCE)),
        *(f"-L{libraries}", "-ltorch_cpu", "-lc10"),
    ]


def _build() -> Path:
    """Of all the processes that ask at once, one compiles. The library appears by a rename."""
    command = _command()
    inputs = torch.__version__, torch.version.git_version, command, _SOURCE.read_text()
    folder = native._cache_folder()
    path = folder / f"torch-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:32]}.so"
    if path.exists():
        return path
    if shutil.which(command[0]) is None:
        raise RuntimeError(
            f"the backend is compiled against your torch, and there is no compiler {command[0]!r}: "
            "install g++ 10 or later, or set CXX to a C++20 compiler"
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".lock").open("w") as lock:
            # The lock dies with its process. Where the file system has none, each process builds.
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                _compile(command, path)
    except OSError as error:
        raise RuntimeError(
            f"the backend cannot be built in {folder} ({error}): set OXSHMEM_CACHE_DIR to a "
            "folder that you can write"
        ) from None
    return path


def _compile(command: list[str], path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        made = Path(folder) / path.name
        done = subprocess.run(
            [*command, "-o", made], capture_output=True, text=True, errors="replace", check=False
        )
        if done.returncode != 0:
            raise RuntimeError(
                f"the backend does not compile against torch {torch.__version__}: use torch 2.11 "
                f"or later, and set CXX to a C++20 compiler\n{shlex.join(command)}\n"
                f"{done.stderr[:4000]}"
            )
        made.replace(path)
