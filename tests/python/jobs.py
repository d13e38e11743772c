"""Runs Python programs as jobs, which keep to this machine's loopback."""

import functools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import _rocshmem4py

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
OXSHMEM = shutil.which("oxshmem", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
ON_GPU = _rocshmem4py._device_kind() != "cpu"
ENVIRONMENT = {
    "ROCSHMEM_HEAP_SIZE": "64MiB",
    "ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_pml": "ob1",
    "OMP_NUM_THREADS": "1",
    "NO_COLOR": "1",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
}
TIME_LIMIT = 240

# A shell's background job ignores Ctrl-C, and the jobs that it starts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def launcher(name, n):
    """The words that come before a script's name."""
    if name == "torchrun":
        rendezvous = [
            "--rdzv-backend=c10d",
            "--rdzv-endpoint=127.0.0.1:0",
            "--local-addr=127.0.0.1",
        ]
        return [sys.executable, "-m", "torch.distributed.run", *rendezvous, f"--nproc-per-node={n}"]
    if name == "mpirun":
        flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
        return ["mpirun", *flags, "-n", str(n), sys.executable]
    return [OXSHMEM, "run", "-n", str(n), sys.executable]


def start(command, cwd=None, **settings):
    return subprocess.Popen(
        [str(word) for word in command],
        cwd=cwd,
        env=os.environ | ENVIRONMENT | settings,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, status=0, limit=TIME_LIMIT):
    """Gives the output of a process, which must end with `status`, or with one of a tuple."""
    try:
        output, _ = process.communicate(timeout=limit)
    except subprocess.TimeoutExpired:
        process.terminate()
        pytest.fail(f"it did not end in {limit} s:\n{process.communicate(timeout=30)[0]}")
    if process.returncode not in (status if isinstance(status, tuple) else (status,)):
        pytest.fail(f"it ended with status {process.returncode}:\n{output}")
    return output


def run(command, status=0, cwd=None, **settings):
    return finish(start(command, cwd, **settings), status)


def run_script(source, n=2, status=0, **settings):
    return run([*launcher("oxshmem", n), "-c", source], status, **settings)


@functools.cache
def _info(**settings):
    return run([OXSHMEM, "info"], **settings).splitlines()


def require(backend, **settings):
    lines = _info(**settings)
    state = next(line.split(None, 1)[1] for line in lines if line.split()[:1] == [backend])
    if not state.startswith("ready"):
        pytest.skip(f"{backend} is {state}")


def assert_ring(output, n):
    for pe in range(n):
        assert f"PE {pe} heard from PE {(pe - 1) % n}" in output, output
