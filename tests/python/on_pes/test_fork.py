import os

import pytest
import torch
from peek import ON_GPU

import rocshmem4py as shmem
from rocshmem4py.interop import torch as interop


@pytest.mark.skipif(ON_GPU, reason="a forked child cannot use its parent's GPU")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_has_a_copy_of_a_tensor_and_is_no_pe():
    me, tensor = shmem.rocshmem_my_pe(), interop.create_tensor((4,), torch.int32)
    tensor.fill_(7)
    child = os.fork()
    if child == 0:
        status = 1
        try:
            assert tensor.tolist() == [7] * 4 and shmem.rocshmem_my_pe() == me
            tensor.fill_(8)
            with pytest.raises(RuntimeError, match="forked child"):
                shmem.rocshmem_barrier_all()
            del tensor
            shmem.rocshmem_finalize()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0 and tensor.tolist() == [7] * 4
    shmem.rocshmem_barrier_all()
