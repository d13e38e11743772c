"""A CuPy kernel calls rocSHMEM to put, signal and wait: oxshmem run -n 2 python cupy_put.py

It needs a GPU, and runs on any backend that the GPU does.
"""

import cupy

import rocshmem4py as shmem

COUNT = 100_000
SOURCE = r"""
#include <rocshmem/rocshmem.hpp>
using namespace rocshmem;

extern "C" __global__ void pass_on(float* inbox, const float* message, int count, uint64_t* arrived) {
  const int after = (rocshmem_my_pe() + 1) % rocshmem_n_pes();
  rocshmem_float_put_signal_wg(inbox, message, count, arrived, 1, ROCSHMEM_SIGNAL_SET, after);
  if (threadIdx.x == 0) rocshmem_signal_wait_until(arrived, ROCSHMEM_CMP_EQ, 1);
}
"""


def message(pe: int) -> cupy.ndarray:
    return cupy.arange(COUNT, dtype=cupy.float32) + pe


shmem.rocshmem_init()
me, n_pes = shmem.rocshmem_my_pe(), shmem.rocshmem_n_pes()
before = (me - 1) % n_pes

options = ("-std=c++17", "-DOXSHMEM_NO_FLOAT16", f"-I{shmem.get_include()}")
module = cupy.RawModule(code=SOURCE, options=options)
pass_on = module.get_function("pass_on")
if shmem.rocshmem_hipmodule_init(module.module.ptr) != shmem.ROCSHMEM_SUCCESS:
    raise SystemExit(1)

inbox = cupy.from_dlpack(shmem.SymmetricBuffer(4 * COUNT)).view(cupy.float32)
arrived = shmem.rocshmem_calloc(1, 8)

pass_on((1,), (256,), (inbox, message(me), cupy.int32(COUNT), cupy.uintp(arrived)))
assert cupy.array_equal(inbox, message(before))
print(f"PE {me} heard from PE {before}")
shmem.rocshmem_finalize()
