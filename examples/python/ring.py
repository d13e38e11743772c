"""Each PE writes its number into the next one's memory: oxshmem run -n 4 python ring.py"""

from ctypes import addressof, c_int64

import rocshmem4py as shmem

shmem.rocshmem_init()
me, n_pes = shmem.rocshmem_my_pe(), shmem.rocshmem_n_pes()

inbox = shmem.SymmetricBuffer(8)  # On a GPU, if there is one.
number = c_int64(me)
inbox.put(addressof(number), 8, (me + 1) % n_pes)
shmem.rocshmem_barrier_all()

shmem.rocshmem_getmem(addressof(number), inbox.ptr, 8, me)
print(f"PE {me} heard from PE {number.value}")
shmem.rocshmem_finalize()
