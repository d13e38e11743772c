// One Jacobi iteration on this PE's rows. The kernel sends its own halo rows, so the host only
// queues launches.
//
// Iterations write two grids in turn. A neighbour's signal says that its row has come, and also
// that it has read the halo which the next iteration overwrites. Each grid has signals of its own,
// because those of two iterations may land in either order.
#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;

// This PE's rows, between two halo rows and two boundary columns.
struct Grid {
  double* cells;
  uint64_t* from_above;  // The number of the iteration whose row is in that halo.
  uint64_t* from_below;
};

struct Neighbour {
  int pe;        // -1 at the boundary.
  int halo_row;  // The row of its grid that mirrors this PE's outermost one.
};

struct Part {
  int size, rows;
  Neighbour above, below;
};

// Each workgroup takes whole rows. Iterations count from 1.
__global__ void jacobi_step(Grid next, Grid last, Part part, uint64_t iteration) {
  const size_t pitch = part.size + 2;
  const auto send = [&](int row, Neighbour to, uint64_t* signal) {
    rocshmem_double_put_signal_wg(next.cells + to.halo_row * pitch, next.cells + row * pitch, pitch,
                                  signal, iteration, ROCSHMEM_SIGNAL_SET, to.pe);
  };

  for (int turn = blockIdx.x; turn < part.rows; turn += gridDim.x) {
    // The outermost rows come first, so that they travel while the rest are computed.
    const int row = turn == 0 ? part.rows : turn;
    const bool top = row == 1 && part.above.pe >= 0;
    const bool bottom = row == part.rows && part.below.pe >= 0;
    if (top || bottom) {
      if (threadIdx.x == 0) {
        if (top) rocshmem_signal_wait_until(last.from_above, ROCSHMEM_CMP_GE, iteration - 1);
        if (bottom) rocshmem_signal_wait_until(last.from_below, ROCSHMEM_CMP_GE, iteration - 1);
      }
      __syncthreads();
    }

    for (int column = 1 + threadIdx.x; column <= part.size; column += blockDim.x) {
      const double* const old = last.cells + row * pitch + column;
      next.cells[row * pitch + column] = 0.25 * (*(old - pitch) + *(old + pitch) + old[-1] + old[1]);
    }

    if (top) send(row, part.above, next.from_below);
    if (bottom) send(row, part.below, next.from_above);
  }
}
