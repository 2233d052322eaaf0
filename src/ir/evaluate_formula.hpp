#pragma once

#include "ir/evaluate.hpp"

namespace marquet::core {

// A register: `real` for f32 and f64, and `integer` for every other type.
union Number {
  int64_t integer;
  double real;
};

// The definition of each scalar primitive. `type` is the instruction's, and `operand_type` its first argument's.
Number compute(Op op, Type type, Type operand_type, Number left, Number right);

// The definition of Normalize, in place.
void normalize_row(Normalize::Kind kind, double epsilon, std::span<Number> row);

struct FormulaContext {
  const ViewOf& view_of;
  std::span<const int64_t> symbols;
  std::span<const std::vector<Number>> anchor_results = {};  // Row-major over the shape.
  bool in_order = false;                                     // Each point sees the stores of those before it.
};

// Runs a formula at every point of `shape`, a run of points at a time. `take` is given each run's first point and
// count, and a column for each of the formula's results.
using TakeResults = std::function<void(int64_t first, int count, std::span<const Number* const> results)>;
Fault evaluate(const Formula& formula, const Integers& shape, const FormulaContext& context,
               const TakeResults& take = {});

}  // namespace marquet::core
