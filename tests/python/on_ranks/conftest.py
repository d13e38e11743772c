"""Every rank of a job runs these tests in step: oxshmem run -n 4 python -m pytest -x on_ranks"""

from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import _rocshmem4py
import rocshmem4py.interop.torch  # noqa: F401

ON_GPU = _rocshmem4py._device_kind() != "cpu"


@pytest.fixture(scope="session", autouse=True)
def world(request):
    dist.init_process_group("oxshmem", timeout=timedelta(seconds=200))
    yield dist.group.WORLD
    # A rank that has failed is out of step, and its exit ends the others.
    if not request.session.testsfailed:
        dist.destroy_process_group()


@pytest.fixture(params=["cpu", "cuda"] if ON_GPU else ["cpu"])
def device(request):
    return torch.device(request.param)


@pytest.fixture
def gpu():
    if not ON_GPU:
        pytest.skip("it needs a GPU")
    return torch.device("cuda")


@pytest.fixture
def of(device):
    """`of(rank, shape)` is a tensor of small whole numbers, which any rank can work out."""

    def make(rank, shape, dtype=torch.float32):
        numbers = torch.randint(-3, 4, shape, generator=torch.Generator().manual_seed(rank))
        return (numbers if dtype.is_signed else numbers % 2).to(device=device, dtype=dtype)

    return make
