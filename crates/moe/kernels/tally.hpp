// Tables that give each token its place among those with the same destination.
//
// A table has a column for each destination. Its first row has the totals, and one or more have 32
// tokens each. So places follow the tokens' order on every run, and a repeated choice counts once.
#pragma once

#include "lanes.hpp"

namespace oxshmem::moe {

// A workgroup's shared memory for making a table.
struct Scratch {
  static constexpr int WORDS = MAX_COUNTS;
  int words[WORDS];
  // The first choice whose expert does not exist.
  int bad_choice;
};

// How many earlier tokens `column` gets, or -1 if it does not get `token`.
OXSHMEM_DEVICE int place_in(const Tally* table, int columns, int column, int token) {
  const Tally tally = table[size_t(1 + token / 32) * columns + column];
  const uint32_t bit = 1u << token % 32;
  return tally.bits & bit ? tally.before + count_bits(tally.bits & (bit - 1)) : -1;
}

OXSHMEM_DEVICE size_t tallies_in(int columns, int tokens) {
  return size_t(1 + divide_up(most(tokens, 1), 32)) * columns;
}

// Calls `use(token, expert)` for the choices of tokens `first` to `end`, shared among the workgroup. It
// lowers `bad_choice` to any whose expert does not exist.
template <class Use>
OXSHMEM_DEVICE void for_each_choice(const int64_t* choices, Shape shape, int first, int end, int& bad_choice, Use use) {
  for_each_loaded(
      first * shape.top_k, end * shape.top_k, [&](int choice) { return choices[choice]; },
      [&](int choice, int64_t expert) {
        if (uint64_t(expert) < uint64_t(shape.experts)) {
          use(int(unsigned(choice) / unsigned(shape.top_k)), int(expert));
        } else if (expert != -1) {
          shared_min(bad_choice, choice);
        }
      });
}

// The workgroup makes a table. `mark(first, end, set)` calls `set(token, column)` for those tokens.
template <class Mark>
OXSHMEM_DEVICE void make_table(Tally* table, int columns, int tokens, Scratch& scratch, Mark mark) {
  const int all = divide_up(most(tokens, 1), 32), at_once = Scratch::WORDS / columns;
  OXSHMEM_UNROLL(1)
  for (int first = 0; first < all; first += at_once) {
    const int rows = least(at_once, all - first);
    MOE_BY_THREADS(i, rows * columns) scratch.words[i] = 0;
    sync();
    mark(32 * first, least(32 * (first + rows), tokens), [&](int token, int column) {
      shared_or(scratch.words[(token / 32 - first) * columns + column], int(1u << token % 32));
    });
    sync();
    MOE_BY_THREADS(column, columns) {
      int before = first == 0 ? 0 : table[column].before;
      for (int row = 0; row < rows; ++row) {
        const uint32_t bits = scratch.words[row * columns + column];
        table[size_t(1 + first + row) * columns + column] = {bits, before};
        before += count_bits(bits);
      }
      table[column] = {0, before};
    }
    sync();
  }
}

}  // namespace oxshmem::moe
