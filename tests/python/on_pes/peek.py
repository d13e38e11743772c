"""The host's access to words, which works wherever the heap is."""

import os
from ctypes import addressof, c_int64

import _rocshmem4py
import rocshmem4py as shmem

WORLD, INVALID = shmem.ROCSHMEM_TEAM_WORLD, shmem.ROCSHMEM_TEAM_INVALID
ON_GPU = _rocshmem4py._device_kind() != "cpu"
MAPPED = os.environ.get("ROCSHMEM_BACKEND", "ipc") == "ipc"


def read(word, pe=None):
    value = c_int64()
    shmem.rocshmem_getmem(addressof(value), word, 8, shmem.rocshmem_my_pe() if pe is None else pe)
    return value.value


def write(word, value, pe=None):
    value = c_int64(value)
    shmem.rocshmem_putmem(word, addressof(value), 8, shmem.rocshmem_my_pe() if pe is None else pe)
    shmem.rocshmem_quiet()
