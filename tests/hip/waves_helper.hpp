#pragma once

#include <hip/hip_runtime.h>

__device__ inline unsigned long long in_header(bool vote = true) { return __ballot(vote); }

__device__ unsigned long long in_other_file();
