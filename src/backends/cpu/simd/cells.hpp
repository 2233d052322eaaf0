#pragma once

#include "backends/cpu/simd/kernels.hpp"
#include "ir/evaluate_formula.hpp"

// Loops over arrays of numbers of any type. They serve what does not fit a chain's 32-bit lanes.
namespace marquet::core::cpu {

// Calls `function` with an unsigned number of that many bytes.
template <class Function>
void with_width(int64_t bytes, Function function) {
  if (bytes == 4) return function(uint32_t{});
  if (bytes == 8) return function(uint64_t{});
  return bytes == 2 ? function(uint16_t{}) : function(uint8_t{});
}

// `out` may be `left`.
struct CellArrays {
  const Number *left, *right;
  int64_t count;
  Number* out;
  bool right_repeats = false;  // It is one number, which goes with every element.
};

constexpr int64_t cell_block_rows = 4, cell_block_columns = 16;

struct CellKernels {
  // As core::compute.
  void (*compute)(Op op, Type type, Type operand_type, const CellArrays& arrays);
  // Takes the left element where the condition is not zero, and the right one elsewhere.
  void (*select)(const Number* conditions, const CellArrays& arrays);
  // Adds `turn` to a negative position, clamps it into [0, extent), and tells whether that clamp changed any.
  bool (*bound)(const Number* positions, int64_t turn, int64_t extent, int64_t count, Number* out);
  void (*count_up)(int64_t first, int64_t step, int64_t count, int64_t* out);
  void (*add_multiples)(const Number* terms, int64_t factor, int64_t count, int64_t* sums);
  // Adds `mark` to each sum whose position is not in [0, extent).
  void (*mark_outside)(const Number* positions, const Number* extents, int64_t mark, int64_t count, int64_t* sums);
  // Adds left * right to sums, in doubles or wrapping integers. Rows and columns count whole blocks.
  void (*multiply)(bool is_real, Matrix left, Matrix right, Matrix sums, int64_t rows, int64_t depth, int64_t columns);
  // Copies elements of any size that lie `stride` elements apart.
  void (*load_strided)(int64_t size, const std::byte* from, int64_t stride, int64_t count, std::byte* to);
  // Between numbers and elements of a storage type.
  void (*widen)(Type type, const std::byte* from, int64_t count, Number* to);
  void (*narrow)(Type type, const Number* from, int64_t count, std::byte* to);
};

}  // namespace marquet::core::cpu
