// out = left * right + scale * addend, where `right` is square and the others have `rows` rows.
__global__ void multiply_add(double* out, const double* left, const double* right, double scale,
                             const double* addend, size_t rows, size_t size) {
  for (size_t row = blockIdx.x; row < rows; row += gridDim.x) {
    for (size_t column = threadIdx.x; column < size; column += blockDim.x) {
      double sum = scale * addend[row * size + column];
      for (size_t k = 0; k < size; ++k) sum += left[row * size + k] * right[k * size + column];
      out[row * size + column] = sum;
    }
  }
}
