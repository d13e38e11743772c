// Tiles. Each group has a pair of tensors, of which every element is compared.
//
// Compile with: -DOXSHMEM_NO_INLINE -DOXSHMEM_NO_FLOAT16

#include "common.hpp"

namespace verify {

// A region of two tensors. With one dimension, only the first of each pair counts.
struct Region {
  int start[2], boundary[2], dest_stride[2], source_stride[2];
};

#if defined(OXSHMEM_KERNEL_SIDE)

template <int dimensions>
struct Tensor {
  using element_type = int;
  static constexpr int ndim = dimensions;
  int* data;
  const int* strides;

  IN_KERNEL int* data_handle() const { return data; }
  IN_KERNEL int stride(int i) const { return strides[i]; }
};

struct Tuple {
  const int* values;

  IN_KERNEL int get(int i) const { return values[i]; }
};

KERNEL tiles(Args args) {
  const size_t first = Group(args).index * args.count;
  const Region region = *reinterpret_cast<const Region*>(args.numbers);
  const Tensor<2> dest{reinterpret_cast<int*>(args.dest) + first, region.dest_stride};
  const Tensor<2> source{reinterpret_cast<int*>(args.source) + first, region.source_stride};
  const Tuple start{region.start}, boundary{region.boundary};
  const rocshmem_ctx_t ctx = open_context(args, nullptr);
  const int pe = pe_after(1), root = int(args.round) % rocshmem_n_pes();
  const Op op = args.form.op;
  int status = 0;
  if (args.form.has(VECTOR)) {
    const Tensor<1> to{dest.data, dest.strides}, from{source.data, source.strides};
    status = op == Op::Put ? rocshmem_tile_put(to, from, start, boundary, pe, 0)
                           : rocshmem_tile_get(to, from, start, boundary, pe, 0);
  } else if (op == Op::Put || op == Op::Get) {
    status = op == Op::Put ? STATUS_OF(ctx_tile_put, ctx, dest, source, start, boundary, pe, 0)
                           : STATUS_OF(ctx_tile_get, ctx, dest, source, start, boundary, pe, 0);
  } else if (first == 0) {
    status = op == Op::Broadcast
                 ? STATUS_OF(tile_broadcast, args.team, dest, source, start, boundary, root, 0)
                 : STATUS_OF(tile_allgather, args.team, dest, source, start, boundary, 0);
    status |= rocshmem_tile_collective_wait(args.team, 0);
  }
  EXPECT(status, ROCSHMEM_SUCCESS);
  close_context(args, ctx);
}

#else

enum class Layout { Contiguous, RowMajor, ColumnMajor, Arbitrary, Line };

// The destination has room for `stacked` tiles along dimension 0.
inline Region region_of(Layout layout, int rows, int columns, int stacked) {
  const int height = rows * stacked + 3, width = columns + 5;
  switch (layout) {
    case Layout::Contiguous: return {{0, 0}, {rows, columns}, {columns, 1}, {columns, 1}};
    case Layout::RowMajor: return {{1, 2}, {rows + 1, columns + 2}, {width, 1}, {width + 2, 1}};
    case Layout::ColumnMajor: return {{2, 1}, {rows + 2, columns + 1}, {1, height}, {1, rows + 3}};
    case Layout::Arbitrary: return {{1, 1}, {rows + 1, columns + 1}, {3 * width, 3}, {2, 2 * rows + 5}};
    default: return {{3, 0}, {rows * columns + 3, 1}, {1 + rows % 2, 0}, {1, 0}};
  }
}

inline void tiles_of(const Case& row, Layout layout) {
  const Op op = row.form.op;
  const bool collective = op == Op::Broadcast || op == Op::Fcollect;
  const int stacked = op == Op::Fcollect ? row.n_pes : 1;
  const Team reversed;
  Args args = row.args();
  args.team = reversed;
  // Empty, tiny, and with runs both short of and past the length that a group shares.
  for (const auto& [rows, columns] : {std::pair{0, 3}, {1, 1}, {5, 7}, {6, 150}, {131, 3}}) {
    step = "with " + to_string(rows) + " by " + to_string(columns) + " elements in layout " + to_string(int(layout));
    const Region region = region_of(layout, rows, columns, stacked);
    std::memcpy(args.numbers, &region, sizeof region);
    ++args.round;
    args.count = 3 * size_t(rows * stacked + 5) * (columns + 7);
    const size_t all = args.count * args.groups;
    const auto element = [](int pe, size_t index) { return int(mix(pe, index) | 1); };
    const Symmetric<int> dest(all), source(all);
    std::vector<int> values(all);
    for (size_t i = 0; i < all; ++i) values[i] = element(row.me, i);
    write(source, values);
    args.dest = reinterpret_cast<char*>(&dest[0]);
    args.source = reinterpret_cast<char*>(&source[0]);
    rocshmem_barrier_all();
    row.run("tiles", args);
    if (!collective) rocshmem_barrier_all();

    std::vector<int> wanted(all);
    for (size_t first = 0; first < (collective ? args.count : all); first += args.count) {
      for (int level = 0; level < stacked; ++level) {
        const int rank = op == Op::Broadcast ? int(args.round) % row.n_pes : level;
        const int origin = collective ? row.n_pes - 1 - rank : pe_after(op == Op::Get ? 1 : -1);
        for (int i = region.start[0]; i < region.boundary[0]; ++i) {
          for (int j = region.start[1]; j < region.boundary[1]; ++j) {
            wanted.at(first + (i + level * rows) * region.dest_stride[0] + j * region.dest_stride[1]) =
                element(origin, first + i * region.source_stride[0] + j * region.source_stride[1]);
          }
        }
      }
    }
    expect_same("the destination's element", read<int>(dest, all), wanted);
  }
}

template <Layout layout>
void tiles(const Case& row) {
  tiles_of(row, layout);
}

inline void collective_tiles(const Case& row) {
  for (const Layout layout : {Layout::Contiguous, Layout::RowMajor, Layout::ColumnMajor, Layout::Arbitrary}) {
    tiles_of(row, layout);
  }
}

#endif

}  // namespace verify
