"""Timing for `triton.autotune`, in which all PEs take part."""

import statistics
import time
from collections.abc import Callable, Sequence
from ctypes import addressof, c_double

import triton

import _rocshmem4py as native

from ..._buffer import SymmetricBuffer

_LAUNCHES_ON_A_GPU = 25


def _milliseconds(launch: Callable[[], object]) -> float:
    if native._device_kind() == "cpu":
        start = time.perf_counter()
        launch()
        return (time.perf_counter() - start) * 1e3
    driver = triton.runtime.driver.active
    gpu, cache = driver.get_device_interface(), driver.get_empty_cache_for_benchmark()
    pairs = [[gpu.Event(enable_timing=True) for _ in range(2)] for _ in range(_LAUNCHES_ON_A_GPU)]
    for before, after in pairs:
        # It also keeps the GPU busy while the host launches.
        driver.clear_cache(cache)
        before.record()
        launch()
        after.record()
    gpu.synchronize()
    return float(statistics.median(before.elapsed_time(after) for before, after in pairs))


def do_bench(launch: Callable[[], object], quantiles: Sequence[float]) -> list[float]:
    """Give it to `triton.autotune` as `do_bench`, for a kernel that waits for other PEs.

    Triton's own launches a kernel a different number of times on each PE, and lets each choose its
    own configuration. This one gives every PE the slowest PE's median, for each of `quantiles`.
    """
    taken, word = c_double(_milliseconds(launch)), SymmetricBuffer(8)
    me, world = native.rocshmem_my_pe(), native.ROCSHMEM_TEAM_WORLD
    native.rocshmem_putmem(word.ptr, addressof(taken), 8, me)
    native.rocshmem_quiet()
    native.rocshmem_reduce_on_stream(
        world, word.ptr, word.ptr, 1, "float64", native.ROCSHMEM_MAX, 0
    )
    native._drain_stream(0)
    native.rocshmem_getmem(addressof(taken), word.ptr, 8, me)
    word.free()
    return [taken.value for _ in quantiles]
