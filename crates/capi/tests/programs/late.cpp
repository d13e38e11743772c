// A library that the host program loads after init.
#include <rocshmem/rocshmem.hpp>

extern "C" int pes_that_kernels_see() { return oxshmem_state.n_pes; }
