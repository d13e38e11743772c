"""Runs the tests of on_pes as jobs."""

import re

import pytest
from jobs import HERE, ON_GPU, launcher, require, run


@pytest.mark.parametrize("n", [4, 5])
@pytest.mark.parametrize("backend", ["ipc", "sim", "ro"])
def test_every_pe_passes(backend, n):
    require(backend)
    command = [*launcher("oxshmem", n), "-m", "pytest", "-xq", HERE / "on_pes"]
    # With ro, PEs on one machine would otherwise map each other.
    output = run(
        command, ROCSHMEM_BACKEND=backend, ROCSHMEM_DISABLE_MIXED_IPC=str(int(backend == "ro"))
    )
    summaries = re.findall(r"\d+ passed(?:, (\d+) skipped)?", output)
    # On a GPU only `fork` is skipped, and elsewhere the tests that need one.
    assert summaries == ["1" if ON_GPU and backend != "sim" else "2"] * n, output
    print(output)
