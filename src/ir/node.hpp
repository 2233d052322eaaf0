#pragma once

#include <variant>

#include "ir/formula.hpp"

namespace marquet::core {

// A tensor that an anchor reads, given as a formula over the axes of its own shape. It starts as a single load;
// fusion puts views, borders and arithmetic into it.
struct Operand {
  Shape shape;
  Formula formula;

  Type type() const { return formula.result().type; }
  bool operator==(const Operand&) const = default;
};

// No anchor: the epilogue is everything. Elementwise work, views, borders and gathers are all maps.
struct Map {
  bool operator==(const Map&) const = default;
};

// Folds the axes that `input` has after those of the domain. Result n folds the input's result n with folds[n], which
// is add, multiply, minimum, maximum, bit_and or bit_or. Pooling is a reduction whose input indexes a window.
struct Reduce {
  Operand input;
  std::vector<Op> folds;
  bool operator==(const Reduce&) const = default;
};

// Normalises each row, which is the last `row_axes` axes. The input has the domain's shape.
struct Normalize {
  enum Kind : uint8_t {
    softmax,
    log_softmax,
    standardize,      // (x - mean) / sqrt(variance + epsilon)
    root_mean_square  // x / sqrt(mean of squares + epsilon)
  };
  Operand input;
  Kind kind;
  int row_axes;
  double epsilon = 0;
  bool operator==(const Normalize&) const = default;
};

// Matrix products and convolutions of any rank. Borders are part of the input, so a window never leaves it.
//   result[g, n, p..., o] = sum over t... and c of input[g, n, p * stride + t * dilation..., c] * weights[g, o, t...,
//   c]
// A matrix product has no p or t, and a depthwise convolution has one c and one o.
// Operands are both f32, both f64, or integers: i8 and u8 in any mix sum exactly in i32, and wider ones in their type.
struct Contraction {
  Operand input, weights;
  Integers strides = {}, dilations = {};
  // If f16 or bf16, f32 operands may be rounded to it. If f8e4m3fn, the operands are its codes. Sums stay in f32.
  Type multiply = f32;
  // If set, the input's formula takes this anchor's result. Only a pass sets it, for a target that asks for that.
  std::optional<Normalize> normalize = {};

  int spatial_rank() const { return static_cast<int>(strides.size()); }
  Type result_type() const { return multiply == f8e4m3fn ? f32 : size_of(input.type()) == 1 ? i32 : input.type(); }
  bool operator==(const Contraction&) const = default;
};

// result[g, q, e] = sum over k of softmax over k (score[g, q, k]) * value[g, e, k], all in f32.
// The score is a formula over [g, q, k] whose `result` 0 is the sum over d of query[g, q, d] * key[g, k, d].
// Only a pass makes this anchor, and only for a target that asks for it.
struct Attention {
  Operand query, key, value, score;
  bool zero_undefined_rows = false;  // A row whose softmax is NaN, as when all of it is masked, has weights of 0.
  Type multiply = f32;
  bool operator==(const Attention&) const = default;
};

// Inclusive running sum or product along the last axis. The input has the domain's shape.
struct Scan {
  Operand input;
  Op fold;
  bool operator==(const Scan&) const = default;
};

// Stable sort along the last axis, with NaN as the largest value. The domain's last axis may be shorter than the
// input's and keeps the first entries. Result 0 is the value and result 1 its former position, an i64.
struct Sort {
  Operand input;
  bool descending;
  bool operator==(const Sort&) const = default;
};

// A map that updates part of its output, which starts as a copy of `base`, and may read it. Points run in order
// along the last axis of the domain; points that differ on another axis touch different elements.
struct Update {
  int base;                 // The plan places it in the output's memory, so a back end ignores this.
  bool ends_early = false;  // Whether a point that stores nothing is followed only by others that do not.
  bool operator==(const Update&) const = default;
};

// Has no epilogue and never becomes a kernel: the plan places each part inside the whole.
struct Concat {
  std::vector<int> parts;
  int axis, whole;
  bool operator==(const Concat&) const = default;
};

// A kernel that the caller wrote. It has no operands or epilogue, and takes whole row-major values, so nothing fuses
// with it. The domain is its grid, in groups.
struct Custom {
  std::vector<int> inputs, outputs;  // Sources, like those of loads and stores.
  std::string opencl_source, cuda_source, function;
  int threads;  // In a group.
  Shape sizes;  // Passed after the pointers.
  bool operator==(const Custom&) const = default;
};

using Anchor = std::variant<Map, Reduce, Normalize, Contraction, Attention, Scan, Sort, Update, Concat, Custom>;

// One core operation, fused or not. At each point of the domain the epilogue takes the anchor's results and stores.
struct Node {
  Anchor anchor;
  Shape domain;
  Formula epilogue;
  std::vector<int> origins = {};  // The source operators it came from, as positions in Graph::origins.

  template <class T>
  T* as() {
    return std::get_if<T>(&anchor);
  }
  template <class T>
  const T* as() const {
    return std::get_if<T>(&anchor);
  }
  std::vector<Operand*> operands();
  std::vector<const Operand*> operands() const;
  // The operands' formulas, then the epilogue.
  std::vector<Formula*> formulas();
  std::vector<const Formula*> formulas() const;
  // Every extent, index and guard in it.
  std::vector<Expr> expressions() const;
  // The sources it reads and writes, each once.
  std::vector<int> reads() const;
  std::vector<int> writes() const;
  void rename_sources(const std::function<int(int)>& rename);
};

// "map", "reduce", "contraction" and so on.
std::string_view anchor_name(const Node& node);
std::string to_string(const Node& node);
// What a fold starts from, as a constant instruction.
Instruction identity_of(Op fold, Type type);
// The same contraction as a plain reduction: what a back end runs for types that it has no schedule for.
Node contraction_as_reduce(const Node& node);

}  // namespace marquet::core
