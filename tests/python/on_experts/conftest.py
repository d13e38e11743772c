"""Every rank of a Gloo group runs these tests in step. test_deep_ep.py starts them."""

import os

import pytest
import torch.distributed as dist

import _rocshmem4py


@pytest.fixture(scope="session", autouse=True)
def world(request):
    rank, size = _rocshmem4py._local_rank(), int(os.environ["TEST_RANKS"])
    if hosts := os.environ.get("TEST_HOSTS"):
        os.environ["ROCSHMEM_BOOTSTRAP_HOSTID"] = hosts.split(",")[rank]
    dist.init_process_group(
        "gloo", f"file://{os.environ['TEST_STORE']}", rank=rank, world_size=size
    )
    yield dist.group.WORLD
    # A rank that has failed is out of step, and its exit ends the others.
    if not request.session.testsfailed:
        dist.destroy_process_group()


@pytest.fixture(scope="session")
def buffer(request, world):
    """One for both modes. Its normal memory is so small that most calls take many steps."""
    import deep_ep

    made = deep_ep.Buffer(world, 1 << 20, 48 << 20, low_latency_mode=True, timeout=200)
    yield made
    if not request.session.testsfailed:
        made.destroy()


@pytest.fixture(scope="session")
def elastic(request, world, buffer):
    import deep_ep

    made = deep_ep.ElasticBuffer(world, 1 << 20, num_max_tokens_per_rank=128)
    yield made
    if not request.session.testsfailed:
        made.destroy()
