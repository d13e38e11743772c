"""Fixtures for the tests that run inside PEs."""

import pytest

import rocshmem4py as shmem


@pytest.fixture
def me():
    return shmem.rocshmem_my_pe()


@pytest.fixture
def n():
    return shmem.rocshmem_n_pes()
