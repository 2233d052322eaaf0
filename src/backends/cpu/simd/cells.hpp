#pragma once

#include "ir/evaluate_formula.hpp"

// Loops over arrays of numbers of any type. They serve what does not fit a chain's 32-bit lanes.
namespace marquet::core::cpu {

// `out` may be `left`.
struct CellArrays {
  const Number *left, *right;
  int64_t count;
  Number* out;
  bool right_repeats = false;  // It is one number, which goes with every element.
};

struct CellKernels {
  // As core::compute.
  void (*compute)(Op op, Type type, Type operand_type, const CellArrays& arrays);
  // Takes the left element where the condition is not zero, and the right one elsewhere.
  void (*select)(const Number* conditions, const CellArrays& arrays);
  // Adds `turn` to a negative position, clamps it into [0, extent), and tells whether that clamp changed any.
  bool (*bound)(const Number* positions, int64_t turn, int64_t extent, int64_t count, Number* out);
  void (*count_up)(int64_t first, int64_t step, int64_t count, int64_t* out);
  void (*add_multiples)(const Number* terms, int64_t factor, int64_t count, int64_t* sums);
  // Between numbers and elements of a storage type.
  void (*widen)(Type type, const std::byte* from, int64_t count, Number* to);
  void (*narrow)(Type type, const Number* from, int64_t count, std::byte* to);
};

}  // namespace marquet::core::cpu
