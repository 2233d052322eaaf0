#pragma once

#include "backends/cpu/formula/access.hpp"
#include "backends/cpu/formula/simplify.hpp"

namespace marquet::core::cpu {

// A formula made ready to run on tiles, for one set of sizes. All that fits 32-bit lanes becomes one chain. The rest,
// and whatever it depends on, is computed first as cells, and only once for a row or a column where it varies no more.
class Program {
 public:
  // The formula's results are written in `stored`, if it is given, and otherwise in their own types.
  Program(const Formula& formula, const Shape& shape, const Binding& binding, std::optional<Type> stored = {},
          Manner manner = Manner::plain);

  // The anchor's result n is read from matrices[n], and the formula's own result n is written there.
  void run(const Tile& tile, std::span<const Matrix> matrices, Context context) const;
  void run(Range rows, Range columns, std::span<const Matrix> matrices, const Context& context) const {
    const Strip strip{rows.first, rows.count};
    run({{&strip, 1}, columns}, matrices, context);
  }
  void run(Range rows, Range columns, Matrix matrix, const Context& context) const {
    run(rows, columns, {&matrix, 1}, context);
  }

  // If the formula only copies between a buffer and matrix 0: the place in the buffer, which can stand for the matrix.
  std::optional<Matrix> in_place(Range rows, Range columns, const Context& context) const;

  // Adds the memory that running on a tile will touch.
  void look_ahead(const Tile& tile, Lookahead& lookahead, Context& context) const;

  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }

 private:
  struct Line {
    std::optional<Access> access = {};
    std::optional<Locator> position = {};  // Of an instruction with an index or guards, but no access.
    bool is_needed = false, is_cells = false;
    bool is_overwritten = false;  // A load of what the formula also stores.
    int store = -1;               // One that takes these cells as they are, so that they can be computed in place.
  };

  void describe(int number, const Integers& extents, const Binding& binding, std::optional<Type> stored);
  bool is_by_point(int number) const { return (spreads_[number] | (rows_ == 1 ? by_row : by_nothing)) == by_point; }
  void choose_cells();
  void hoist_cells();
  void link_stores();
  void write_chain();
  void choose_chunks();
  // The load and the store, if the chain would do no more than those.
  std::optional<std::pair<const Access*, const Access*>> only_copy() const;

  void run_chunk(Chunk chunk, std::span<const Matrix> matrices, Context context) const;
  const Number* compute_cells(int number, const Chunk& chunk, std::span<const Matrix> matrices, Context& outer) const;
  const Number* load_cells(int number, const Chunk& chunk, std::span<const Matrix> matrices, Context& outer) const;
  void store_cells(int number, const Chunk& chunk, std::span<const Matrix> matrices, Context context) const;
  void check_bounds(int number, const Chunk& chunk, Number* out, Context context) const;
  void move_only(const Chunk& chunk, std::span<const Matrix> matrices, Context context) const;
  Rows held_rows(int number, const Chunk& chunk, std::span<const Matrix> matrices, Context& context) const;

  const Kernels* kernels_;
  std::span<const int64_t> symbols_;
  Formula formula_;
  std::vector<Line> lines_;
  std::map<int, ByteTable> tables_;
  std::vector<Spread> spreads_;
  std::vector<int> cell_lines_, operand_lines_;
  std::vector<ChainStep> steps_;
  int64_t slots_ = 0, rows_, columns_, chunk_rows_, chunk_columns_;
  bool only_moves_ = false;
  Manner manner_;
};

}  // namespace marquet::core::cpu
