// Jacobi iteration on this PE's part of the grid. The kernels send their own halos, so the host
// only queues launches.
//
// Iterations write two grids in turn. A neighbour's signal says that its edge has come, and also
// that it has read the halo which the next iteration overwrites. Each grid has signals of its own,
// because those of two iterations may land in either order.
#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;

// This PE's cells, inside a halo.
struct Grid {
  double* cells;
  struct Signals {
    uint64_t above, below;  // The number of the iteration whose row is in that halo.
    uint64_t left, right;   // How many cells have ever come to that halo.
  }* from;
};

struct Neighbour {
  int pe;    // -1 at the boundary.
  int halo;  // The row or column of its grid that mirrors this PE's outermost one.
};

struct Part {
  int rows, columns, pitch;
  Neighbour above, below, left, right;
};

// A column of cells and a place in it, as tile calls take them.
struct Column {
  using element_type = double;
  static constexpr int ndim = 1;
  double* top;
  int pitch;

  __device__ double* data_handle() const { return top; }
  __device__ int stride(int) const { return pitch; }
};

struct Row {
  int row;

  __device__ int get(int) const { return row; }
};

// One iteration, counted from 1, on a workgroup's band of rows. It then adds one to `done`, if any.
__device__ inline void relax(Grid next, Grid last, Part part, uint64_t iteration, uint64_t* done) {
  const size_t pitch = part.pitch;
  const int first = 1 + int(size_t(part.rows) * blockIdx.x / gridDim.x);
  const int end = 1 + int(size_t(part.rows) * (blockIdx.x + 1) / gridDim.x), band = end - first;
  const bool left = part.left.pe >= 0, right = part.right.pe >= 0;
  const auto await = [](uint64_t* signal, uint64_t value) {
    if (threadIdx.x == 0) rocshmem_uint64_wait_until(signal, ROCSHMEM_CMP_GE, value);
    __syncthreads();
  };
  const auto send_row = [&](int row, Neighbour to, uint64_t* signal) {
    rocshmem_double_put_signal_wg(next.cells + to.halo * pitch + 1, next.cells + row * pitch + 1,
                                  part.columns, signal, iteration, ROCSHMEM_SIGNAL_SET, to.pe);
  };
  const auto send_column = [&](int column, Neighbour to) {
    rocshmem_tile_put_wg(Column{next.cells + to.halo, part.pitch},
                         Column{next.cells + column, part.pitch}, Row{first}, Row{end}, to.pe, 0);
  };

  if (left) await(&last.from->left, iteration / 2 * part.rows);
  if (right) await(&last.from->right, iteration / 2 * part.rows);
  for (int turn = 0; turn < band; ++turn) {
    // The outermost rows come first, so that they travel while the rest are computed.
    const int row = turn == 0 ? end - 1 : first + turn - 1;
    const bool top = row == 1 && part.above.pe >= 0;
    const bool bottom = row == part.rows && part.below.pe >= 0;
    if (top) await(&last.from->above, iteration - 1);
    if (bottom) await(&last.from->below, iteration - 1);

    for (int column = 1 + threadIdx.x; column <= part.columns; column += blockDim.x) {
      const double* const old = last.cells + row * pitch + column;
      next.cells[row * pitch + column] = 0.25 * (*(old - pitch) + *(old + pitch) + old[-1] + old[1]);
    }

    if (top) send_row(row, part.above, &next.from->below);
    if (bottom) send_row(row, part.below, &next.from->above);
  }
  if (left) send_column(1, part.left);
  if (right) send_column(part.columns, part.right);

  if (!left && !right && !done) return;
  __syncthreads();
  if (threadIdx.x != 0) return;
  // Tiles and stores carry no signal of their own.
  rocshmem_fence();
  if (left) rocshmem_uint64_atomic_add(&next.from->right, band, part.left.pe);
  if (right) rocshmem_uint64_atomic_add(&next.from->left, band, part.right.pe);
  if (done) rocshmem_uint64_atomic_inc(done, rocshmem_my_pe());
}

__global__ void jacobi_step(Grid next, Grid last, Part part, uint64_t iteration) {
  relax(next, last, part, iteration, nullptr);
}

// All iterations in one kernel. Its workgroups wait for each other, so all must fit on the GPU.
__global__ void jacobi_solve(Grid odd, Grid even, Part part, uint64_t iterations, uint64_t* done) {
  for (uint64_t iteration = 1; iteration <= iterations; ++iteration) {
    const bool syncs = gridDim.x > 1 && iteration < iterations;
    relax(iteration % 2 ? odd : even, iteration % 2 ? even : odd, part, iteration, syncs ? done : nullptr);
    if (syncs && threadIdx.x == 0) rocshmem_uint64_wait_until(done, ROCSHMEM_CMP_GE, iteration * gridDim.x);
    __syncthreads();
  }
}
