#pragma once

#include "backends/cpu/context.hpp"
#include "backends/cpu/simd/cells.hpp"

// A formula's loop nest is seen as a matrix: its last axis counts columns, and the others, flattened, count rows.
namespace marquet::core::cpu {

// Consecutive rows of a loop nest, and the row of a Matrix at which they start.
struct Strip {
  int64_t row, count, place = 0;
};

struct Tile {
  std::span<const Strip> strips;
  Range columns;
};

// What a value varies with. One that varies with neither is held once for a whole tile.
enum Spread : uint8_t { by_nothing = 0, by_row = 1, by_column = 2, by_point = 3 };
inline Spread operator|(Spread left, Spread right) { return static_cast<Spread>(+left | +right); }

// A value of any type at each point of a tile, row-major.
struct Cells {
  const Number* data = nullptr;
  Spread spread = by_nothing;
};

// A tile small enough for all of a formula's values to be held at once.
struct Chunk : Tile {
  int64_t rows;
  int64_t place = 0;             // The column of a Matrix at which it starts.
  const Cells* cells = nullptr;  // By instruction.

  int64_t height(Spread spread) const { return (spread & by_row) != 0 ? rows : 1; }
  int64_t width(Spread spread) const { return (spread & by_column) != 0 ? columns.count : 1; }
  int64_t count(Spread spread) const { return height(spread) * width(spread); }

  // The same values, repeated as needed to have the wider spread.
  const Number* spread_out(Cells values, Spread spread, Scratch& scratch) const;
};

inline Number number_of(const Instruction& constant) {
  return is_float(constant.type) ? Number{.real = constant.real} : Number{.integer = constant.integer};
}

}  // namespace marquet::core::cpu
