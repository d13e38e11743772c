#include "waves_helper.hpp"

__device__ unsigned long long in_other_file() { return in_header(); }
