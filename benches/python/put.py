"""What an 8-byte put costs from Python, beyond its cost from C: oxshmem run -n 2 python put.py

Both loops run in one process, on one library and one heap, alternately. Python's time includes its
own loop. The status is 1 if the difference of the medians passes the limit.
"""

import ctypes
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import _rocshmem4py
import rocshmem4py as shmem

LIMIT_NS = 300
PUTS, ROUNDS = 5_000, 201


def load_c_loop() -> Callable[[int, int, int, int, int], None]:
    """Builds put.cpp against the extension module, which has the C library inside it."""
    (extension,) = Path(_rocshmem4py.__file__).parent.glob("*.so")
    with tempfile.TemporaryDirectory() as folder:
        built, source = Path(folder, "put.so"), Path(__file__).with_suffix(".cpp")
        flags = ["-std=c++17", "-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
        include = f"-I{shmem.get_include()}"
        subprocess.run(["c++", *flags, include, source, extension, "-o", built], check=True)
        loop = ctypes.CDLL(str(built)).put_many
    loop.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_size_t
    loop.restype = None
    return loop


def python_loop(dest: int, source: int, nbytes: int, pe: int, times: int) -> None:
    for _ in itertools.repeat(None, times):
        shmem.rocshmem_putmem(dest, source, nbytes, pe)


def measure(dest: int, source: int) -> float:
    loops, pe = (load_c_loop(), python_loop), 1 % shmem.rocshmem_n_pes()
    samples: tuple[list[float], list[float]] = [], []
    for _ in range(ROUNDS):
        for loop, its_samples in zip(loops, samples):
            start = time.perf_counter_ns()
            loop(dest, source, 8, pe, PUTS)
            shmem.rocshmem_quiet()
            its_samples.append((time.perf_counter_ns() - start) / PUTS)
    c, python = map(statistics.median, samples)
    print(f"C {c:.0f} ns, Python {python:.0f} ns: {python - c:.0f} ns more (limit {LIMIT_NS})")
    return python - c


def main() -> int:
    shmem.rocshmem_init()
    dest, source = shmem.rocshmem_calloc(1, 8), shmem.rocshmem_calloc(1, 8)
    extra = measure(dest, source) if shmem.rocshmem_my_pe() == 0 else 0
    shmem.rocshmem_finalize()
    return int(extra > LIMIT_NS)


if __name__ == "__main__":
    sys.exit(main())
