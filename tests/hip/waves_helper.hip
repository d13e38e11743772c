// Not for GPUs by itself: it is the second unit of waves.hip.
#include "waves_helper.hpp"

__device__ unsigned long long in_other_file() { return in_header(); }
