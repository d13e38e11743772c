__device__ inline void cube_each(double* values, size_t count) {
  const size_t threads = size_t(gridDim.x) * blockDim.x;
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += threads) {
    values[i] = values[i] * values[i] * values[i];
  }
}

__global__ void cube(double* values, size_t count) { cube_each(values, count); }

// The same under another name, so that a trace tells the run on one stream apart.
__global__ void baseline(double* values, size_t count) { cube_each(values, count); }
