#pragma once

#include "backends/cpu/formula/tile.hpp"

namespace marquet::core::cpu {

// Added to an offset for each guard that fails.
constexpr int64_t outside = -(int64_t{1} << 56);
inline bool is_outside(int64_t offset) { return offset < outside / 2; }

// Writes `count` numbers that are `step` apart, and returns their end.
inline int64_t* count_up(int64_t first, int64_t step, int64_t count, int64_t* out) {
  _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; ++i, first += step) out[i] = first;
  return out + count;
}

// Computes a guarded position for many points, as the sum of a part for each row, one for each column and, rarely,
// one for each point. What depends on a single axis is a stride or a table, which covers views and borders.
class Locator {
 public:
  // Results are in multiples of `unit`. `data` gives the spread of each earlier instruction.
  Locator(Expr position, const Guards& guards, int64_t unit, const Integers& extents, const Binding& binding,
          std::span<const Spread> data = {});

  Spread spread() const { return spread_; }
  // Whether the columns are `unit` apart, so that the row parts say everything.
  bool is_contiguous() const { return is_contiguous_; }
  bool has_guards() const { return has_guards_; }
  bool is_irregular() const { return !std::ranges::all_of(irregular_, &std::vector<Part>::empty); }
  bool has_point_part() const { return !irregular_[by_point].empty(); }

  // If every row is read at first + step * column, in a stretch of columns outside which guards fail.
  struct Run {
    Range columns;
    int64_t first, step;
  };
  std::optional<Run> run() const;
  // The first position and the step between rows, if it is contiguous and those say everything.
  std::optional<std::pair<int64_t, int64_t>> even_rows() const;

  // One for each row, or only the first if the spread is not by row. Likewise for columns.
  void rows(const Chunk& chunk, int64_t* out, Scratch scratch) const;
  void columns(const Chunk& chunk, int64_t* out, Scratch scratch) const;
  // The whole sum, for each point of the spread.
  void points(const Chunk& chunk, int64_t* out, Scratch scratch) const;

 private:
  struct Axis {
    int64_t extent, stride = 0;
    Integers table = {};  // Added to the multiple of the stride, if it is not empty.

    int64_t at(int64_t position) const { return position * stride + (table.empty() ? 0 : table[position]); }
  };
  // A term of the position or, if that is null, a guard.
  struct Part {
    const Term* term;
    Guard guard;
  };
  class Evaluator;

  void add_part(const Part& part, std::span<const Spread> data);
  void fill(const Axis& axis, int64_t start, Range positions, int64_t* out) const;
  void fill_rows(size_t last, int64_t base, Range rows, int64_t* out, Scratch scratch) const;
  void positions_along(int axis, const Chunk& chunk, Number* out) const;
  void add_irregular(Spread spread, const Chunk& chunk, int64_t* out, Scratch scratch) const;
  void join_row_axes();

  int64_t unit_, base_;
  Integers extents_;
  std::span<const int64_t> symbols_;
  const CellKernels* kernels_;
  std::vector<Axis> row_axes_;
  Axis column_axis_;
  std::array<std::vector<Part>, 4> irregular_;  // By spread.
  Spread spread_ = by_nothing;
  bool is_contiguous_, has_guards_;
};

}  // namespace marquet::core::cpu
